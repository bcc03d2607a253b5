"""Find fruit, pests, crops and weeds in field photos."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fieldlens.core.errors import InputError, needs_extra

if TYPE_CHECKING:
    from fieldlens.core.detections import Detections
    from fieldlens.evaluation import evaluate
    from fieldlens.field import detect
    from fieldlens.runtime import Model, load
    from fieldlens.showcase import demo
    from fieldlens.training import train

__all__ = ["Detections", "InputError", "Model", "demo", "detect", "evaluate", "load", "train"]

# Imported on first use, so that loading a model never pays for the training stack.
_HOMES = {
    "Detections": "core.detections",
    "Model": "runtime",
    "demo": "showcase",
    "detect": "field",
    "evaluate": "evaluation",
    "load": "runtime",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fieldlens' has no attribute {name!r}")
    with needs_extra("train"):
        return getattr(import_module(f"fieldlens.{_HOMES[name]}"), name)
