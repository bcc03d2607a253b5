"""Running a model file: engines, tiling and the choice of scale. Imports no torch."""

from fieldlens.runtime.model import Model, load

__all__ = ["Model", "load"]
