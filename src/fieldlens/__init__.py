"""Find fruit, pests, crops and weeds in field photos."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fieldlens.core.errors import InputError, needs_extra

if TYPE_CHECKING:
    from fieldlens.augment.copies import write_augmented
    from fieldlens.core.detections import Detections
    from fieldlens.datasets.exporting import convert, split
    from fieldlens.datasets.fetching import fetch
    from fieldlens.deployment.exporting import export
    from fieldlens.deployment.timing import bench
    from fieldlens.evaluation import evaluate
    from fieldlens.evaluation.weed_scores import evaluate_weeds
    from fieldlens.field.counting import count
    from fieldlens.field.depth import locate
    from fieldlens.field.detecting import detect
    from fieldlens.field.tracking import Tracker
    from fieldlens.field.weeds import WeedMapper, weeds
    from fieldlens.inspection import check
    from fieldlens.research import ablate, explain, list_models
    from fieldlens.runtime import Model, load
    from fieldlens.server import serve
    from fieldlens.showcase import demo
    from fieldlens.training import train
    from fieldlens.zoo.parts import register

__all__ = [
    "Detections",
    "InputError",
    "Model",
    "Tracker",
    "WeedMapper",
    "ablate",
    "bench",
    "check",
    "convert",
    "count",
    "demo",
    "detect",
    "evaluate",
    "evaluate_weeds",
    "explain",
    "export",
    "fetch",
    "list_models",
    "load",
    "locate",
    "register",
    "serve",
    "split",
    "train",
    "weeds",
    "write_augmented",
]

# The hub client reads this when it is imported, which timm does.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Imported on first use, so that loading a model never pays for the training stack.
_HOMES = {
    "Detections": "core.detections",
    "Model": "runtime",
    "Tracker": "field.tracking",
    "WeedMapper": "field.weeds",
    "ablate": "research",
    "bench": "deployment.timing",
    "check": "inspection",
    "convert": "datasets.exporting",
    "count": "field.counting",
    "demo": "showcase",
    "detect": "field.detecting",
    "evaluate": "evaluation",
    "evaluate_weeds": "evaluation.weed_scores",
    "explain": "research",
    "export": "deployment.exporting",
    "fetch": "datasets.fetching",
    "list_models": "research",
    "load": "runtime",
    "locate": "field.depth",
    "register": "zoo.parts",
    "serve": "server",
    "split": "datasets.exporting",
    "train": "training",
    "weeds": "field.weeds",
    "write_augmented": "augment.copies",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fieldlens' has no attribute {name!r}")
    with needs_extra("serve" if name == "serve" else "train"):
        return getattr(import_module(f"fieldlens.{_HOMES[name]}"), name)
