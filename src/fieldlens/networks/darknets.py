"""The backbones of YOLOv3, v4, X and v8, as stages that each halve the map."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from fieldlens.core.errors import InputError
from fieldlens.networks.attention import gate_for
from fieldlens.networks.blocks import (
    Bottleneck,
    C2f,
    Convs,
    Csp,
    Gate,
    Level,
    Normalise,
    pooling_block,
    yolox_csp,
)
from fieldlens.networks.odconv import OdConv
from fieldlens.zoo import Architecture
from fieldlens.zoo.specs import level_at, stride_of

Layers = dict[str, nn.Module]

DARKNET_UNITS = {2: 1, 4: 2, 8: 8, 16: 8, 32: 4}
"""Residual units in the stage of each stride."""


class Darknet(nn.Module):
    """From RGB in 0..255 to one map for each of `strides`."""

    def __init__(self, strides: Sequence[int], spec: Architecture) -> None:
        super().__init__()
        self.levels = [Level(spec.channels(stride), stride) for stride in strides]
        # YOLOX takes its pixels as they are.
        scale = 1 / 255 if spec.backbone == "focus-darknet" else 1
        self.normalise = Normalise([0] * 3, [scale] * 3)
        self.stages = nn.ModuleDict()
        for stride in (s for s in (2, 4, 8, 16, 32) if s <= strides[-1]):
            layers = DARKNETS[spec.backbone](spec, stride, gate_for(spec, "concat", stride))
            layers["gate"] = gate_for(spec, "stage", stride)(spec.channels(stride))
            self.stages[level_at(stride)] = nn.Sequential(OrderedDict(layers))
        self._frozen = [name for name in self.stages if stride_of(name) <= spec.frozen_stride]
        for name in self._frozen:
            self.stages[name].requires_grad_(False)
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.normalise(images)]
        for stage in self.stages.values():
            maps.append(stage(maps[-1]))
        return maps[-len(self.levels) :]

    def train(self, mode: bool = True) -> "Darknet":
        super().train(mode)
        for name in self._frozen:
            self.stages[name].eval()
        return self


class Focus(nn.Module):
    """Moves each 2x2 block of pixels into channels, going down before across."""

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([images[..., y::2, x::2] for x in (0, 1) for y in (0, 1)], 1)


def _down(spec: Architecture, conv: Convs, stride: int, second_at: int) -> nn.Module:
    """The convolution that opens a stage; that of stride `second_at` is the backbone's second."""
    inputs, outputs = spec.channels(stride // 2), spec.channels(stride)
    if stride == second_at and spec.second_conv == "odconv":
        return conv.around(OdConv(inputs, outputs, 2, spec.odconv_kernels), outputs)
    return conv(inputs, outputs, 3, 2)


def _c2f_stage(spec: Architecture, stride: int, gate: Gate) -> Layers:
    conv, width = Convs.of(spec), spec.channels(stride)
    if stride == 2:
        return {"down": conv.dense(3, width, 3, 2)}
    units = spec.depth * (2 if stride in (8, 16) else 1)
    return {
        "down": _down(spec, conv, stride, 4),
        "block": C2f(conv, width, width, units, True, gate),
    }


def _focus_stage(spec: Architecture, stride: int, gate: Gate) -> Layers:
    conv, width = Convs.of(spec), spec.channels(stride)
    if stride == 2:
        return {"focus": Focus(), "stem": conv.dense(12, width, 3)}
    layers = {"down": _down(spec, conv, stride, 4)}
    if stride == 32:
        layers["pool"] = pooling_block(conv, width, width)
    units = spec.depth * (3 if stride in (8, 16) else 1)
    return layers | {"block": yolox_csp(conv, width, width, units, stride < 32, gate)}


def _darknet_opening(spec: Architecture, conv: Convs, stride: int) -> Layers:
    stem = {"stem": conv.dense(3, spec.channels(1), 3)} if stride == 2 else {}
    return stem | {"down": _down(spec, conv, stride, 2)}


def _residual_stage(spec: Architecture, stride: int, gate: Gate) -> Layers:
    if gate is not nn.Identity:
        raise InputError("darknet53 concatenates nothing: set attention_at to stage or output")
    conv, width = Convs.of(spec), spec.channels(stride)
    layers = _darknet_opening(spec, conv, stride)
    units = (
        Bottleneck(conv(width, width // 2), conv(width // 2, width, 3))
        for _ in range(DARKNET_UNITS[stride])
    )
    return layers | {"block": nn.Sequential(*units)}


def _csp_stage(spec: Architecture, stride: int, gate: Gate) -> Layers:
    conv, width = replace(Convs.of(spec), activation="mish"), spec.channels(stride)
    layers = _darknet_opening(spec, conv, stride)
    half = width if stride == 2 else width // 2
    units = [
        Bottleneck(conv(half, width // 2), conv(width // 2, half, 3))
        for _ in range(DARKNET_UNITS[stride])
    ]
    return layers | {"block": Csp(conv, width, half, width, [*units, conv(half, half)], gate)}


DARKNETS: dict[str, Callable[[Architecture, int, Gate], Layers]] = {
    "c2f-darknet": _c2f_stage,
    "focus-darknet": _focus_stage,
    "darknet53": _residual_stage,
    "cspdarknet53": _csp_stage,
}
