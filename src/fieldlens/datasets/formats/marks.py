from fieldlens.datasets.formats.labels import tidy_name

__all__ = ["tidy_name"]
