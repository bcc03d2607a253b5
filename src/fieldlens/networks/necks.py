"""Necks, which mix a backbone's maps.

A neck is made from the `Level` of each input and the architecture. It takes and gives a list of
maps, finest first, and describes those that it gives in `levels`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import FeaturePyramidNetwork

from fieldlens.core.errors import InputError
from fieldlens.networks.attention import Transformer
from fieldlens.networks.blocks import (
    C2f,
    Convs,
    Csp,
    Level,
    PyramidPool,
    alternating,
    concatenate,
    pooling_block,
    yolox_csp,
)
from fieldlens.zoo import Architecture
from fieldlens.zoo.parts import choose_part
from fieldlens.zoo.specs import level_at


class WeightedFusion(nn.Module):
    """BiFPN's fast normalised weights (Tan et al., CVPR 2020), for two maps about to be joined."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(2))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        weights = self.weights.relu()
        weights = weights / (weights.sum() + 1e-4)
        return [maps[0] * weights[0], maps[1] * weights[1]]


def _fusion(spec: Architecture) -> nn.Module:
    return WeightedFusion() if spec.fusion == "weighted" else nn.Identity()


class TopDownNeck(nn.Module):
    """Adds each coarser map into the next finer one, at one width."""

    def __init__(self, inputs: Sequence[Level], spec: Architecture) -> None:
        super().__init__()
        conv, width = Convs.of(spec), spec.width
        self.levels = [Level(width, s) for _, s in inputs if s <= spec.head_strides[-1]]
        self.laterals = nn.ModuleList(conv(level.channels, width) for level in inputs)
        self.mixers = nn.ModuleList(conv(width, width, 3) for _ in self.levels)
        self.weighers = nn.ModuleList(_fusion(spec) for _ in inputs[1:])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged: list[Tensor] = []
        for index in reversed(range(len(maps))):
            features = self.laterals[index](maps[index])
            if merged:
                features = torch.add(*self.weighers[index]([features, _upsample(merged[0])]))
            merged.insert(0, self.mixers[index](features) if index < len(self.mixers) else features)
        return merged[: len(self.mixers)]


class Merge(nn.Module):
    """Concatenates a map `arriving` from the next level with this level's own, and mixes them."""

    def __init__(
        self,
        spec: Architecture,
        block: nn.Module,
        *,
        arriving: nn.Module | None = None,
        own: nn.Module | None = None,
        is_own_first: bool = False,
    ) -> None:
        super().__init__()
        # Declared in the order of Darknet's weight files.
        self.arriving, self.own = arriving or nn.Identity(), own or nn.Identity()
        self.weigher, self.block = _fusion(spec), block
        self.is_own_first = is_own_first

    def forward(self, arriving: Tensor, own: Tensor, is_coarser: bool) -> Tensor:
        arriving = self.arriving(arriving)
        pair = self.weigher([_upsample(arriving) if is_coarser else arriving, self.own(own)])
        return self.block(concatenate(pair[::-1] if self.is_own_first else pair))


class PathNeck(nn.Module):
    """The YOLO necks: a block on the coarsest map, merges down to the finest, and merges back."""

    def __init__(
        self,
        inputs: Sequence[Level],
        spec: Architecture,
        *,
        width: Callable[[int], int],
        top: nn.Module,
        descend: Callable[[Level], Merge],
        ascend: Callable[[int], Merge] | None,
    ) -> None:
        super().__init__()
        self.levels = [Level(width(s), s) for _, s in inputs if s <= spec.head_strides[-1]]
        self.top = top
        self.descents = nn.ModuleDict({level_at(x.stride): descend(x) for x in inputs[-2::-1]})
        self.ascents = nn.ModuleDict(
            {level_at(stride): ascend(stride) for _, stride in self.levels[1:]} if ascend else {}
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        mixed = [self.top(maps[-1])]
        for merge, own in zip(self.descents.values(), maps[-2::-1], strict=True):
            mixed.insert(0, merge(mixed[0], own, is_coarser=True))
        for index, merge in enumerate(self.ascents.values(), 1):
            mixed[index] = merge(mixed[index - 1], mixed[index], is_coarser=False)
        return mixed[: len(self.levels)]


def _c2f_pan(inputs: Sequence[Level], spec: Architecture) -> nn.Module:
    conv, width = Convs.of(spec), spec.channels

    def descend(level: Level) -> Merge:
        joined = width(2 * level.stride) + level.channels
        return Merge(spec, C2f(conv, joined, width(level.stride), spec.depth))

    def ascend(stride: int) -> Merge:
        finer = width(stride // 2)
        block = C2f(conv, finer + width(stride), width(stride), spec.depth)
        return Merge(spec, block, arriving=conv(finer, finer, 3, 2))

    top = pooling_block(conv, inputs[-1].channels, width(inputs[-1].stride))
    return PathNeck(inputs, spec, width=width, top=top, descend=descend, ascend=ascend)


def _csp_pan(inputs: Sequence[Level], spec: Architecture) -> nn.Module:
    conv, width = Convs.of(spec), spec.channels

    def descend(level: Level) -> Merge:
        own = width(level.stride)
        layers: list[nn.Module] = [yolox_csp(conv, own + level.channels, own, spec.depth)]
        if level is not inputs[0]:
            layers.append(conv(own, width(level.stride // 2)))
        return Merge(spec, nn.Sequential(*layers))

    def ascend(stride: int) -> Merge:
        finer = width(stride // 2)
        block = yolox_csp(conv, 2 * finer, width(stride), spec.depth)
        return Merge(spec, block, arriving=conv(finer, finer, 3, 2))

    coarsest = inputs[-1]
    top = conv(coarsest.channels, width(coarsest.stride // min(2, len(inputs))))
    return PathNeck(inputs, spec, width=width, top=top, descend=descend, ascend=ascend)


def _half_width(spec: Architecture, stride: int) -> int:
    return spec.channels(stride) // 2


def _five_fpn(inputs: Sequence[Level], spec: Architecture) -> nn.Module:
    conv, width = Convs.of(spec), partial(_half_width, spec)

    def descend(level: Level) -> Merge:
        own = width(level.stride)
        block = alternating(conv, own + level.channels, own, 5)
        return Merge(spec, block, arriving=conv(width(2 * level.stride), own))

    top = alternating(conv, inputs[-1].channels, width(inputs[-1].stride), 5)
    return PathNeck(inputs, spec, width=width, top=top, descend=descend, ascend=None)


def _five_pan(inputs: Sequence[Level], spec: Architecture) -> nn.Module:
    conv, width = Convs.of(spec), partial(_half_width, spec)

    def descend(level: Level) -> Merge:
        own = width(level.stride)
        return Merge(
            spec,
            alternating(conv, 2 * own, own, 5),
            arriving=conv(width(2 * level.stride), own),
            own=conv(level.channels, own),
            is_own_first=True,
        )

    def ascend(stride: int) -> Merge:
        own = width(stride)
        block = alternating(conv, 2 * own, own, 5)
        return Merge(spec, block, arriving=conv(width(stride // 2), own, 3, 2))

    own = width(inputs[-1].stride)
    before = alternating(conv, inputs[-1].channels, own, 3)
    after = alternating(conv, 4 * own, own, 3)
    if spec.transformer:
        after[0] = Csp(conv, 4 * own, own // 2, own, [Transformer(own // 2)])
    top = nn.Sequential(before, PyramidPool(widest_first=True), after)
    return PathNeck(inputs, spec, width=width, top=top, descend=descend, ascend=ascend)


class FeaturePyramid(nn.Module):
    """torchvision's FPN."""

    def __init__(self, inputs: Sequence[Level], spec: Architecture) -> None:
        super().__init__()
        self.levels = [Level(spec.width, stride) for _, stride in inputs]
        self.pyramid = FeaturePyramidNetwork([level.channels for level in inputs], spec.width)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return list(self.pyramid({str(i): m for i, m in enumerate(maps)}).values())


class SsdExtras(nn.Module):
    """SSD's rescaled finest map, its dilated layers on the coarsest, and four coarser maps."""

    def __init__(self, inputs: Sequence[Level], spec: Architecture) -> None:
        super().__init__()
        width, (channels, stride) = spec.width, inputs[-1]
        self.scale = nn.Parameter(torch.full((inputs[0].channels,), 20.0))
        self.top = nn.Sequential(
            nn.MaxPool2d(3, 1, 1),
            *_conv_relu(channels, 4 * width, 3, padding=6, dilation=6),
            *_conv_relu(4 * width, 4 * width, 1),
        )
        self.levels = [*inputs[:-1], Level(4 * width, stride)]
        self.extras = nn.ModuleList()
        for outputs in (2 * width, width, width, width):
            channels, stride = self.levels[-1]
            narrow = _conv_relu(channels, outputs // 2, 1)
            halve = _conv_relu(outputs // 2, outputs, 3, stride=2)
            # Padded apart: oneDNN's bfloat16 gradient is NaN where it pads a map of one cell.
            self.extras.append(nn.Sequential(*narrow, nn.ZeroPad2d(1), *halve))
            self.levels.append(Level(outputs, 2 * stride))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [self.scale[:, None, None] * functional.normalize(maps[0]), *maps[1:]]
        maps[-1] = self.top(maps[-1])
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        return maps


def _conv_relu(inputs: int, outputs: int, kernel: int, **options: Any) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, **options)
    nn.init.xavier_uniform_(conv.weight)
    return [conv, nn.ReLU(inplace=True)]


def _upsample(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


_NECKS: dict[str, Callable[[Sequence[Level], Architecture], Any]] = {
    "top-down": TopDownNeck,
    "c2f-pan": _c2f_pan,
    "csp-pan": _csp_pan,
    "five-fpn": _five_fpn,
    "five-pan": _five_pan,
    "fpn": FeaturePyramid,
    "ssd-extras": SsdExtras,
}


def build_neck(inputs: Sequence[Level], spec: Architecture) -> Any:
    if spec.transformer and spec.neck != "five-pan":
        raise InputError("the transformer replaces a layer of the five-pan neck; set that neck")
    if spec.fusion == "weighted" and spec.neck in ("fpn", "ssd-extras"):
        raise InputError(f"the {spec.neck} neck has no weighted fusion")
    return choose_part("neck", spec.neck, _NECKS)(inputs, spec)
