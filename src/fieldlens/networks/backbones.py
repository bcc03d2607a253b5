"""Backbones, which turn an image into feature maps.

A backbone is made from the strides that are wanted and the architecture. It takes RGB in 0..255,
gives a map for each stride, finest first, and describes those in `levels`.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldlens.core.errors import InputError
from fieldlens.networks.attention import EffectiveSqueeze
from fieldlens.networks.blocks import Level
from fieldlens.networks.darknets import DARKNETS, Darknet
from fieldlens.networks.timm_backbone import TimmBackbone, load_weights
from fieldlens.zoo import Architecture
from fieldlens.zoo.parts import choose_part, is_registered
from fieldlens.zoo.specs import level_at, stride_of

_BACKBONES = dict.fromkeys(DARKNETS, Darknet)
_LAYERS, _GROWTH, _INNER = 3, 32, 128


def build_backbone(spec: Architecture, weights: Path | None) -> Any:
    """Any name that is neither built in nor registered is timm's."""
    name, strides = spec.backbone, _backbone_strides(spec)
    if name not in DARKNETS and (spec.second_conv != "plain" or spec.attention_at != "output"):
        raise InputError(
            f"{name} is used whole: second_conv and attention_at reach inside a Darknet only"
        )
    if name not in DARKNETS and not is_registered("backbone", name):
        return TimmBackbone(strides, spec, weights)
    backbone = choose_part("backbone", name, _BACKBONES)(strides, spec)
    if weights and name not in DARKNETS:  # a Darknet's file needs an importer
        load_weights(backbone, weights, name)
    return backbone


def _backbone_strides(spec: Architecture) -> list[int]:
    heads = spec.head_strides
    if heads[-1] > spec.depth_stride:
        raise InputError(f"a head on {level_at(heads[-1])} needs depth_stride={heads[-1]}")
    deepest = spec.depth_stride // (2 if spec.last_stage == "dense" else 1)
    strides = [stride for stride in (4, 8, 16, 32) if min(heads[0], deepest) <= stride <= deepest]
    finest, coarsest = {
        "output": (strides[0], spec.depth_stride),
        "stage": (2, deepest),
        "concat": (4, deepest),
    }[spec.attention_at]
    for name in spec.attention_levels or ():
        if not finest <= stride_of(name) <= coarsest:
            raise InputError(f"this network has no {spec.attention_at} at {name} for attention")
    return strides


class DenseStage(nn.Module):
    """A last stage made of a dense block (Huang et al., CVPR 2017), eSE and a shortcut."""

    def __init__(self, source: Level) -> None:
        super().__init__()
        widths = [source.channels + _GROWTH * index for index in range(_LAYERS + 1)]
        self.level = Level(widths[-1], 2 * source.stride)
        self.layers = nn.ModuleList(
            nn.Sequential(*_preactivated(width, _INNER, 1), *_preactivated(_INNER, _GROWTH, 3))
            for width in widths[:-1]
        )
        self.gate = EffectiveSqueeze(widths[-1])

    def forward(self, features: Tensor) -> Tensor:
        features = functional.avg_pool2d(features, 2)
        for layer in self.layers:
            features = torch.cat([features, layer(features)], 1)
        return features + self.gate(features)


def _preactivated(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), conv]
