from fieldlens.zoo.catalogue import list_models

__all__ = ["list_models"]
