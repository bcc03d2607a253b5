"""Overlap of matched pairs of `xyxy` boxes."""

import torch
from torch import Tensor


def paired_iou(first: Tensor, second: Tensor, *, generalised: bool = False) -> Tensor:
    """IoU of row with row. `generalised` takes off the empty share of the enclosing box."""
    low, high = torch.minimum(first, second), torch.maximum(first, second)
    shared = _area(high[:, :2], low[:, 2:])
    union = _area(first[:, :2], first[:, 2:]) + _area(second[:, :2], second[:, 2:]) - shared + 1e-7
    if not generalised:
        return shared / union
    enclosing = _area(low[:, :2], high[:, 2:]) + 1e-7
    return shared / union - (enclosing - union) / enclosing


def _area(top_left: Tensor, bottom_right: Tensor) -> Tensor:
    sides = (bottom_right - top_left).clamp(min=0)
    return sides[:, 0] * sides[:, 1]
