"""Heads, which turn feature maps into boxes and class scores."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fieldlens.networks.blocks import Level, conv_block

BINS = 12
"""A distance is a distribution over 0 to `BINS - 1` strides (Li et al., GFL, NeurIPS 2020)."""

_PRIOR_LOGIT = -7.0


class Prediction(NamedTuple):
    """A guess from each of N points of a batch of B images, in float32 and input pixels."""

    boxes: Tensor
    """`[B, N, 4]`, xyxy."""
    logits: Tensor
    """`[B, N, classes]`."""
    side_logits: Tensor
    """`[B, 4, BINS, N]`: how far left, up, right and down the box's sides lie."""
    points: Tensor
    """`[N, 2]`, xy."""
    strides: Tensor
    """`[N]`."""


class AnchorFreeHead(nn.Module):
    """Each cell gives its distances to the four sides of a box, and a score for each class."""

    def __init__(self, levels: Sequence[Level], classes: int) -> None:
        super().__init__()
        self.strides = [level.stride for level in levels]
        self.towers = nn.ModuleList(conv_block(width, width, 3) for width, _ in levels)
        # Sides start near their cell, and scores below the lowest that is ever reported.
        near = (-0.3 * torch.arange(BINS)).repeat(4)
        unlikely = torch.full((classes,), _PRIOR_LOGIT)
        self.sides = nn.ModuleList(_output(level.channels, near) for level in levels)
        self.scores = nn.ModuleList(_output(level.channels, unlikely) for level in levels)

    def forward(self, maps: list[Tensor]) -> Prediction:
        maps = [tower(features) for tower, features in zip(self.towers, maps, strict=True)]
        side_logits = _per_point(self.sides, maps).reshape(maps[0].shape[0], 4, BINS, -1)
        cells = [_cells(*pair) for pair in zip(maps, self.strides, strict=True)]
        points, strides = torch.cat(cells).float().split([2, 1], dim=1)
        bins = torch.arange(BINS, device=points.device).float()[:, None]
        distances = (side_logits.softmax(2) * bins).sum(2).transpose(1, 2) * strides
        boxes = torch.cat([points - distances[..., :2], points + distances[..., 2:]], 2)
        logits = _per_point(self.scores, maps).transpose(1, 2)
        return Prediction(boxes, logits, side_logits, points, strides[:, 0])


def _output(channels: int, bias: Tensor) -> nn.Conv2d:
    conv = nn.Conv2d(channels, len(bias), 1)
    conv.weight, conv.bias = nn.Parameter(0.1 * conv.weight), nn.Parameter(bias.clone())
    return conv


def _per_point(convs: nn.ModuleList, maps: list[Tensor]) -> Tensor:
    """`float32[B, channels, N]`, over all levels."""
    outputs = [conv(features).flatten(2) for conv, features in zip(convs, maps, strict=True)]
    return torch.cat(outputs, 2).float()


def _cells(features: Tensor, stride: int) -> Tensor:
    """The x and y of each cell's centre, and its stride."""
    rows, columns = (torch.arange(length, device=features.device) for length in features.shape[2:])
    xs, ys = torch.meshgrid(
        columns * stride + stride // 2, rows * stride + stride // 2, indexing="xy"
    )
    return torch.stack([xs, ys, torch.full_like(xs, stride)], 2).flatten(0, 1)
