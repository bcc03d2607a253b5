"""Overlap of matched pairs of `xyxy` boxes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Overlap = Callable[[Tensor, Tensor], Tensor]

_EPS = 1e-7


def centres_of(boxes: Tensor) -> Tensor:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def sides_of(boxes: Tensor) -> Tensor:
    return boxes[:, 2:] - boxes[:, :2]


def paired_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU of row with row."""
    shared, union, _ = _compare(first, second)
    return shared / union


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU less the empty share of the enclosing box (Rezatofighi et al., CVPR 2019)."""
    shared, union, enclosing = _compare(first, second)
    whole = _area(enclosing) + _EPS
    return shared / union - (whole - union) / whole


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU less penalties for distant centres and unlike shapes (Zheng et al., AAAI 2020)."""
    shared, union, enclosing = _compare(first, second)
    iou = shared / union
    distance = (centres_of(first) - centres_of(second)).square().sum(1)
    angles = [torch.atan(s[:, 0] / (s[:, 1] + _EPS)) for s in map(sides_of, (first, second))]
    shape = (4 / math.pi**2) * (angles[0] - angles[1]).square()
    weight = (shape / (1 - iou + shape + _EPS)).detach()
    return iou - distance / (enclosing.square().sum(1) + _EPS) - weight * shape


def _compare(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The shared area, the united area, and the sides of the enclosing box."""
    low, high = torch.minimum(first, second), torch.maximum(first, second)
    shared = _area((low[:, 2:] - high[:, :2]).clamp(min=0))
    union = _area(sides_of(first)) + _area(sides_of(second)) - shared + _EPS
    return shared, union, high[:, 2:] - low[:, :2]


def _area(sides: Tensor) -> Tensor:
    return sides[:, 0] * sides[:, 1]
