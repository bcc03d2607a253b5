from fieldlens.datasets.duplicates import leak_warning

__all__ = ["leak_warning"]
