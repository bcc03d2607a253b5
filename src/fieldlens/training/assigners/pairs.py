"""Lists of (object, point) pairs, on which a crowded image pads nothing."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fieldlens.training.overlap import centres_of, sides_of

_CELLS_AT_ONCE = 4_000_000


class Assignment(NamedTuple):
    """One row for each point that is to find an object."""

    objects: Tensor
    points: Tensor
    quality: Tensor
    """The score that the point should give, from 0 to 1."""


def find_pairs(
    boxes: Tensor, point_count: int, test: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The objects and points where `test(boxes)[object, point]` holds, in bounded memory."""
    step = max(1, _CELLS_AT_ONCE // point_count)
    found = [test(some).nonzero() for some in boxes.split(step)]
    objects = torch.cat([pairs[:, 0] + step * index for index, pairs in enumerate(found)])
    return objects, torch.cat([pairs[:, 1] for pairs in found])


class PassingPairs:
    """Those that pass a test. Only the device knows how many they are, so the host waits for it."""

    def __init__(self, boxes: Tensor, point_count: int, test: Callable[[Tensor], Tensor]) -> None:
        self.objects, self.points = find_pairs(boxes, point_count, test)
        self.passes = torch.ones_like(self.objects, dtype=torch.bool)

    def best(self, values: Tensor, count: int) -> Tensor:
        """The rows of each object's largest `values`."""
        return (rank_in_group(values, self.objects) < count).nonzero()[:, 0]


class EveryPair:
    """Those that fail as well, so that every shape is known beforehand."""

    def __init__(self, boxes: Tensor, point_count: int, test: Callable[[Tensor], Tensor]) -> None:
        rows = torch.arange(len(boxes) * point_count, device=boxes.device)
        self.objects, self.points = rows // point_count, rows % point_count
        self.passes, self._table = test(boxes).flatten(), rows.view(len(boxes), point_count)

    def best(self, values: Tensor, count: int) -> Tensor:
        columns = values.view_as(self._table).topk(min(count, self._table.shape[1])).indices
        return self._table.gather(1, columns).flatten()


def is_worth_padding(boxes: Tensor, point_count: int) -> bool:
    return not boxes.is_cpu and len(boxes) * point_count <= _CELLS_AT_ONCE


def is_inside(boxes: Tensor, points: Tensor, min_side: float) -> Tensor:
    """`[boxes, points]`. A box counts as `min_side` across at least, or it could hold no point."""
    centres, radii = centres_of(boxes), sides_of(boxes).clamp(min=min_side) / 2
    across, down = (
        (points[:, axis] - centres[:, axis, None]).abs_() < radii[:, axis, None] for axis in (0, 1)
    )
    return across & down


def rank_in_group(values: Tensor, groups: Tensor) -> Tensor:
    """For each value, how many come before it in its group, largest first."""
    order = values.argsort(descending=True, stable=True)
    grouped, regrouping = groups[order].sort(stable=True)
    ranks = torch.arange(len(order), device=order.device) - torch.searchsorted(grouped, grouped)
    return torch.empty_like(ranks).scatter_(0, order[regrouping], ranks)


def group_max(values: Tensor, groups: Tensor, group_count: int) -> Tensor:
    """For each value, the largest in its group."""
    return values.new_zeros(group_count).scatter_reduce_(0, groups, values, "amax")[groups]
