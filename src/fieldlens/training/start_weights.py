"""The weights that a training starts from: a pretrained backbone, a run, or another tool's."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.importers import IMPORTERS
from fieldlens.importers.timm_darknets import read_timm_darknet
from fieldlens.networks import DetectorNetwork
from fieldlens.networks.blocks import Graft
from fieldlens.networks.darknets import DARKNETS
from fieldlens.runtime.model_file import MODEL_FILE, resolve_name
from fieldlens.training.class_outputs import carry_over
from fieldlens.training.pretrained import HubUnreachableError, find_backbone_weights
from fieldlens.training.run_folder import WEIGHTS, load_tensors, reading
from fieldlens.zoo import Architecture, Spec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """A trained network's weights, under our names for them."""

    path: Path
    model: str
    architecture: Architecture
    tensors: dict[str, Tensor]
    names: tuple[str, ...]
    loss: str | None = None
    trained_on: tuple[str, ...] = ()
    source: str | None = None
    """The run or file that was asked for, as an absolute path."""


class WeightsNotes(msgspec.Struct, kw_only=True):
    """What a run's weights file says about itself."""

    model: str
    architecture: dict[str, Any]
    loss: str | None = None
    names: tuple[str, ...]
    trained_on: tuple[str, ...]


def read_start(source: PathLike) -> Start:
    path = asked = resolve_name(source).resolve()
    importer = IMPORTERS.get(path.suffix.lower())
    if importer and path.is_file():
        return replace(Start(path, *importer(path)), source=str(asked))
    if path.is_dir():
        path /= WEIGHTS
    if path.suffix.lower() == ".onnx":
        if path.name != MODEL_FILE or not path.with_name(WEIGHTS).exists():
            raise InputError(
                f"{source}: an ONNX file only detects; give the run, or its checkpoint"
            )
        path = path.with_name(WEIGHTS)
    tensors, content = load_tensors(path)
    with reading(path):
        notes = msgspec.convert(content, WeightsNotes)
        spec = Spec.from_flat(notes.architecture).architecture
    return Start(
        path, notes.model, spec, tensors, notes.names, notes.loss, notes.trained_on, str(asked)
    )


def resolve_backbone(
    spec: Spec, start: Start | None, is_required: bool
) -> tuple[Spec, Path | None]:
    """The file of the backbone's weights, if it needs one, and a spec that says what it got.

    A model that freezes nothing for good can learn from random weights, so it goes on without
    those that cannot be downloaded, unless `is_required`.
    """
    architecture, choice = spec.architecture, spec.initialisation.backbone_weights
    if start and start.architecture.backbone == architecture.backbone:
        return spec, None
    try:
        if file := find_backbone_weights(architecture.backbone, choice):
            return spec, file
    except HubUnreachableError as error:
        if is_required or architecture.frozen_stride or architecture.frozen_depthwise:
            raise
        log.warning("%s", error)
        spec = spec.with_flat({"backbone_rate": 1.0})
    if choice != "random" or architecture.backbone not in DARKNETS:
        log.warning("the backbone starts from random weights, and will need far longer to learn")
    return spec.with_flat({"backbone_weights": "random", "frozen_share": 0.0}), None


def starting_network(
    spec: Architecture,
    names: Sequence[str],
    seed: int,
    backbone_file: Path | None,
    start: Start | None,
) -> DetectorNetwork:
    """A network for the classes `names`, with whatever the file and `start` give it."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = DetectorNetwork(spec, len(names), backbone_file)
    if backbone_file and spec.backbone in DARKNETS:
        tensors = read_timm_darknet(backbone_file, spec.backbone)
        if "stages.P1.stem.0.weight" in _load(network.backbone, tensors):
            raise InputError(
                f"{backbone_file}: does not fit a {spec.backbone} of width {spec.width}"
            )
    if start:
        _keep_what_fits(network, names, start)
    return network


def _keep_what_fits(network: DetectorNetwork, names: Sequence[str], start: Start) -> None:
    tensors, own = start.tensors, network.state_dict()
    if start.architecture.backbone != network.spec.backbone:
        tensors = {k: v for k, v in tensors.items() if not k.startswith("backbone.")}
    elif any(name.startswith("backbone.body.") and name not in tensors for name in own):
        raise InputError(
            f"{start.path}: its backbone was cut at stride {start.architecture.depth_stride} and "
            f"folded up to {start.architecture.frozen_stride}, and lacks layers that these "
            f"settings need"
        )
    fresh = _load(network, carry_over(tensors, start.names, own, names))
    sizes = {name: parameter.numel() for name, parameter in network.named_parameters()}
    share = 1 - sum(sizes.get(name, 0) for name in fresh) / sum(sizes.values())
    if not share:
        raise InputError(f"{start.path}: none of its weights fit this model")
    layers = dict.fromkeys(".".join(name.split(".")[:3]) for name in fresh if name in sizes)
    log.info(
        f"starting from {start.path}, which gives {share:.1%} of the parameters; "
        f"new layers: {', '.join(layers) or 'none'}"
    )


def _load(network: nn.Module, tensors: Mapping[str, Tensor]) -> list[str]:
    """Load what fits by name and shape, graft new blocks on, and give the names left over."""
    own = network.state_dict()
    fitting = {k: v for k, v in tensors.items() if k in own and own[k].shape == v.shape}
    network.load_state_dict(fitting, strict=False)
    for name, module in network.named_modules():
        prefix = f"{name}."
        if isinstance(module, Graft) and not any(key.startswith(prefix) for key in fitting):
            module.graft(
                {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
            )
    return [name for name in own if name not in fitting]
