"""Heads, which turn the neck's maps into boxes and class scores.

A head is made from the `Level` of each input, the number of classes and the architecture.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fieldlens.networks.blocks import Convs, Level
from fieldlens.networks.box_coders import CODINGS, PRIOR_LOGIT, Prediction
from fieldlens.networks.torchvision_heads import FasterRcnnHead, SsdHead
from fieldlens.zoo import Architecture
from fieldlens.zoo.parts import choose_part
from fieldlens.zoo.specs import level_at

MAX_CLASS_WIDTH = 100
"""YOLOv8's class towers widen with the number of classes, up to this."""


class Towers(NamedTuple):
    """The layers of one level, before its outputs."""

    trunk: nn.Module
    box_width: int
    class_width: int
    boxes: nn.Module = nn.Identity()
    classes: nn.Module = nn.Identity()
    prior: float = PRIOR_LOGIT
    """The logit that scores start at."""
    starts_near: bool = False
    """Outputs start small, and boxes close round their cell."""


class DenseHead(nn.Module):
    """Any towers with any coding of boxes. Layers are named by level, so weights carry over."""

    def __init__(
        self,
        levels: Sequence[Level],
        classes: int,
        spec: Architecture,
        towers_for: Callable[[Level], Towers],
    ) -> None:
        super().__init__()
        self.strides = {level_at(level.stride): level.stride for level in levels}
        self.coding = CODINGS[spec.box_coding](spec)
        self.trunks, self.box_towers, self.class_towers = (nn.ModuleDict() for _ in range(3))
        self.box_outputs, self.class_outputs = nn.ModuleDict(), nn.ModuleDict()
        for name, level in zip(self.strides, levels, strict=True):
            towers = towers_for(level)
            self.trunks[name] = towers.trunk
            self.box_towers[name], self.class_towers[name] = towers.boxes, towers.classes
            gain = 0.1 if towers.starts_near else 1
            box_bias = self.coding.initial_bias(towers.starts_near)
            class_bias = torch.full((self.coding.per_cell * classes,), towers.prior)
            self.box_outputs[name] = _output(towers.box_width, box_bias, gain)
            self.class_outputs[name] = _output(towers.class_width, class_bias, gain)

    def forward(self, maps: list[Tensor]) -> Prediction:
        raw, logits, cells = [], [], []
        for index, ((name, stride), features) in enumerate(
            zip(self.strides.items(), maps, strict=True)
        ):
            features = self.trunks[name](features)
            raw.append(self.box_outputs[name](self.box_towers[name](features)))
            logits.append(self.class_outputs[name](self.class_towers[name](features)))
            first = index * self.coding.per_cell
            cells += [_cells(features, stride, first + a) for a in range(self.coding.per_cell)]
        return self.coding.decode(
            self._per_point(raw), self._per_point(logits).transpose(1, 2), torch.cat(cells)
        )

    def _per_point(self, outputs: list[Tensor]) -> Tensor:
        """`float32[B, numbers, N]`, by level, then anchor, row and column."""
        per_cell = self.coding.per_cell
        if per_cell > 1:
            outputs = [part for output in outputs for part in output.chunk(per_cell, 1)]
        return torch.cat([output.flatten(2) for output in outputs], 2).float()


def _output(channels: int, bias: Tensor, gain: float) -> nn.Conv2d:
    conv = nn.Conv2d(channels, len(bias), 1)
    conv.weight, conv.bias = nn.Parameter(gain * conv.weight), nn.Parameter(bias)
    return conv


def _cells(features: Tensor, stride: int, anchor: int) -> Tensor:
    """For each cell: the x and y of its centre, its stride, and `anchor`."""
    rows, columns = (torch.arange(length, device=features.device) for length in features.shape[2:])
    xs, ys = torch.meshgrid(
        columns * stride + stride // 2, rows * stride + stride // 2, indexing="xy"
    )
    constants = (torch.full_like(xs, value) for value in (stride, anchor))
    return torch.stack([xs, ys, *constants], 2).flatten(0, 1)


def _tower(conv: Convs, inputs: int, width: int) -> nn.Module:
    return nn.Sequential(conv(inputs, width, 3), conv(width, width, 3))


def _shared(levels: Sequence[Level], classes: int, spec: Architecture) -> DenseHead:
    def towers(level: Level) -> Towers:
        width = level.channels
        # Scores start below the lowest that is ever reported.
        return Towers(Convs.of(spec)(width, width, 3), width, width, prior=-7.0, starts_near=True)

    return DenseHead(levels, classes, spec, towers)


def _split(levels: Sequence[Level], classes: int, spec: Architecture) -> DenseHead:
    conv, finest = Convs.of(spec), levels[0].channels
    widths = max(64, finest // 4), max(finest, min(classes, MAX_CLASS_WIDTH))

    def towers(level: Level) -> Towers:
        box_tower, class_tower = (_tower(conv, level.channels, width) for width in widths)
        prior = math.log(5 / classes / (640 / level.stride) ** 2)
        return Towers(nn.Identity(), *widths, box_tower, class_tower, prior)

    return DenseHead(levels, classes, spec, towers)


def _decoupled(levels: Sequence[Level], classes: int, spec: Architecture) -> DenseHead:
    conv, width = Convs.of(spec), spec.channels(8)

    def towers(level: Level) -> Towers:
        trunk = conv(level.channels, width)
        return Towers(trunk, width, width, _tower(conv, width, width), _tower(conv, width, width))

    return DenseHead(levels, classes, spec, towers)


def _coupled(levels: Sequence[Level], classes: int, spec: Architecture) -> DenseHead:
    def towers(level: Level) -> Towers:
        width = 2 * level.channels
        return Towers(nn.Sequential(Convs.of(spec)(level.channels, width, 3)), width, width)

    return DenseHead(levels, classes, spec, towers)


def _depthwise(levels: Sequence[Level], classes: int, spec: Architecture) -> DenseHead:
    conv, width = Convs.of(spec), spec.channels(4)
    light = replace(conv, separable=True)

    def towers(level: Level) -> Towers:
        doubled = 2 * level.channels
        trunk = nn.Sequential(conv(level.channels, doubled, 3), conv(doubled, width))
        return Towers(trunk, width, width, _tower(light, width, width), _tower(light, width, width))

    return DenseHead(levels, classes, spec, towers)


_HEADS: dict[str, Callable[[Sequence[Level], int, Architecture], nn.Module]] = {
    "shared": _shared,
    "split": _split,
    "decoupled": _decoupled,
    "coupled": _coupled,
    "depthwise": _depthwise,
    "faster-rcnn": lambda levels, classes, _: FasterRcnnHead(levels, classes),
    "ssd": lambda levels, classes, _: SsdHead(levels, classes),
}


def build_head(levels: Sequence[Level], classes: int, spec: Architecture) -> nn.Module:
    return choose_part("head", spec.head, _HEADS)(levels, classes, spec)
