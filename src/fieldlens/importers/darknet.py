"""Darknet's `.weights` for YOLOv3 and YOLOv4: a header, then float32 values in layer order."""

import struct
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fieldlens.core.errors import InputError
from fieldlens.importers.imported import Imported, checked, meta_network, numbered
from fieldlens.networks.box_coders import ANCHORS_PER_CELL
from fieldlens.zoo import MODELS

_NORM_ORDER = "bias", "weight", "running_mean", "running_var"
_BOX_NUMBERS = 5
_LAYERS = {
    "yolov3": (
        *("backbone", "neck.top", "head.trunks.P5"),
        *("neck.descents.P4", "head.trunks.P4", "neck.descents.P3", "head.trunks.P3"),
    ),
    "yolov4": (
        *("backbone", "neck.top", "neck.descents", "head.trunks.P3"),
        *("neck.ascents.P4", "head.trunks.P4", "neck.ascents.P5", "head.trunks.P5"),
    ),
}


def read_darknet(path: Path) -> Imported:
    """The file names no network, so its length tells which it is, and how many classes it has."""
    with path.open("rb") as file:
        major, minor = struct.unpack("<2i", file.read(8).ljust(8))
    header = 20 if 10 * major + minor >= 2 else 16  # the count of images seen became 64 bits
    for model in _LAYERS:
        one, two = (sum(s.numel() for s in _file_order(model, n).values()) for n in (1, 2))
        extra, rest = divmod(path.stat().st_size - header - 4 * one, 4 * (two - one))
        if extra >= 0 and not rest:
            values = torch.from_numpy(np.fromfile(path, "<f4", offset=header))
            tensors = _unpack(values, _file_order(model, 1 + extra))
            return checked(path, model, MODELS[model].architecture, tensors, numbered(1 + extra))
    raise InputError(
        f"{path}: its length is not that of a whole YOLOv3 or YOLOv4; it may be cut short, or a "
        f"tiny or SPP variant"
    )


def _file_order(model: str, classes: int) -> dict[str, torch.Size]:
    """The name and shape of each tensor. An output has boxes and classes together, by anchor."""
    network = meta_network(MODELS[model].architecture, classes)
    order: dict[str, torch.Size] = {}
    for part in _LAYERS[model]:
        for name, module in network.get_submodule(part).named_modules(prefix=part):
            if isinstance(module, nn.Conv2d):
                width, block = module.out_channels, name.removesuffix(".0")
                order |= {f"{block}.1.{key}": torch.Size([width]) for key in _NORM_ORDER}
                order[f"{name}.weight"] = module.weight.shape
        if part.startswith("head."):
            output = part.replace("trunks", "{}_outputs")
            rows = ANCHORS_PER_CELL, _BOX_NUMBERS + classes
            order[f"{output}.bias"] = torch.Size(rows)
            order[f"{output}.weight"] = torch.Size([*rows, width, 1, 1])
    return order


def _unpack(values: Tensor, order: dict[str, torch.Size]) -> dict[str, Tensor]:
    tensors = {}
    chunks = values.split([shape.numel() for shape in order.values()])
    for (name, shape), chunk in zip(order.items(), chunks, strict=True):
        tensor = chunk.view(shape)
        if "{}" in name:
            tensors[name.format("box")] = tensor[:, :_BOX_NUMBERS].flatten(0, 1)
            tensors[name.format("class")] = tensor[:, _BOX_NUMBERS:].flatten(0, 1)
        else:
            tensors[name] = tensor
    return tensors
