"""The weights that a training starts from: a pretrained backbone, or an earlier run."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.networks import DetectorNetwork
from fieldlens.runtime.model_file import MODEL_FILE
from fieldlens.training.pretrained import find_backbone_weights
from fieldlens.training.run_folder import WEIGHTS, load_tensors
from fieldlens.training.settings import Settings
from fieldlens.zoo import Architecture

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """The weights of an earlier run."""

    path: Path
    model: str
    architecture: Architecture
    tensors: dict[str, Tensor]
    trained_on: tuple[str, ...]


def read_start(source: PathLike) -> Start:
    path = Path(source).resolve()
    path = path / WEIGHTS if path.is_dir() else path
    path = path.with_name(WEIGHTS) if path.name == MODEL_FILE else path
    tensors, notes = load_tensors(path)
    architecture = Architecture(**notes["architecture"])
    return Start(path, notes["model"], architecture, tensors, tuple(notes["trained_on"]))


def starting_network(settings: Settings, classes: int, start: Start | None) -> nn.Module:
    architecture = settings.architecture
    weights = None
    if not start:
        weights = find_backbone_weights(architecture.backbone, settings.recipe.backbone_weights)
    with torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        network = DetectorNetwork(architecture, classes, weights)
    if start:
        _keep_what_fits(network, start)
    return network


def _keep_what_fits(network: nn.Module, start: Start) -> None:
    own = network.state_dict()
    fitting = {k: v for k, v in start.tensors.items() if k in own and own[k].shape == v.shape}
    fresh = [name for name in own if name not in fitting]
    if any(name.startswith("backbone.") for name in fresh):
        raise InputError(f"{start.path}: its backbone is not the one that these settings describe")
    network.load_state_dict(fitting, strict=False)
    layers = dict.fromkeys(".".join(name.split(".")[:3]) for name in fresh)
    log.info("starting from %s; new layers: %s", start.path, ", ".join(layers) or "none")
