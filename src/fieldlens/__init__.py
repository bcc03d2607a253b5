"""Find fruit, pests, crops and weeds in field photos."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fieldlens.core.errors import InputError, needs_extra

if TYPE_CHECKING:
    from fieldlens.augment.copies import write_augmented
    from fieldlens.core.detections import Detections
    from fieldlens.datasets.conversion import convert, split
    from fieldlens.datasets.downloads import fetch
    from fieldlens.deployment.exporter import export
    from fieldlens.deployment.latency import bench
    from fieldlens.evaluation import evaluate
    from fieldlens.evaluation.weed_scores import evaluate_weeds
    from fieldlens.inspection import check
    from fieldlens.jobs.count import count
    from fieldlens.jobs.detect import detect
    from fieldlens.jobs.estimate import estimate
    from fieldlens.jobs.weeds import weeds
    from fieldlens.research import ablate, explain
    from fieldlens.runtime import Model, load
    from fieldlens.server import serve
    from fieldlens.showcase import demo
    from fieldlens.tracking import Tracker
    from fieldlens.tracking.depth import locate
    from fieldlens.training import train
    from fieldlens.weed_maps import WeedMapper
    from fieldlens.zoo.catalogue import list_models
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
    "estimate",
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
    "Tracker": "tracking",
    "WeedMapper": "weed_maps",
    "ablate": "research",
    "bench": "deployment.latency",
    "check": "inspection",
    "convert": "datasets.conversion",
    "count": "jobs.count",
    "demo": "showcase",
    "detect": "jobs.detect",
    "estimate": "jobs.estimate",
    "evaluate": "evaluation",
    "evaluate_weeds": "evaluation.weed_scores",
    "explain": "research",
    "export": "deployment.exporter",
    "fetch": "datasets.downloads",
    "list_models": "zoo.catalogue",
    "load": "runtime",
    "locate": "tracking.depth",
    "register": "zoo.parts",
    "serve": "server",
    "split": "datasets.conversion",
    "train": "training",
    "weeds": "jobs.weeds",
    "write_augmented": "augment.copies",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fieldlens' has no attribute {name!r}")
    with needs_extra("serve" if name == "serve" else "train"):
        return getattr(import_module(f"fieldlens.{_HOMES[name]}"), name)
