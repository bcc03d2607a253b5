"""Which points answer for which objects: task alignment (Feng et al., TOOD, ICCV 2021)."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fieldlens.networks import Prediction
from fieldlens.training.batches import Targets
from fieldlens.training.overlap import paired_iou


class Assignment(NamedTuple):
    """One row for each point that is to find an object."""

    objects: Tensor
    points: Tensor
    quality: Tensor
    """The score that the point should give, from 0 to 1."""


@dataclass(frozen=True)
class TaskAlignedAssigner:
    """Gives an object those points inside it that already score and fit it best.

    It works on the list of (object, point inside it) pairs, so a crowded image pads nothing.
    """

    top: int = 10
    score_power: float = 0.5
    iou_power: float = 6.0
    min_radius: float = 4.01
    """Half a cell of the finest map: an object between the points still gets the nearest."""

    @torch.no_grad()
    def __call__(self, prediction: Prediction, targets: Targets) -> Assignment:
        object_count, point_count = len(targets.boxes), len(prediction.points)
        centres = (targets.boxes[:, :2] + targets.boxes[:, 2:]) / 2
        radii = (centres - targets.boxes[:, :2]).clamp(min=self.min_radius)
        near_x, near_y = (
            (prediction.points[:, axis] - centres[:, axis, None]).abs() < radii[:, axis, None]
            for axis in range(2)
        )
        objects, points = (near_x & near_y).nonzero(as_tuple=True)
        images = targets.image_ids[objects]
        ious = paired_iou(prediction.boxes[images, points], targets.boxes[objects])
        scores = prediction.logits[images, points, targets.class_ids[objects]].sigmoid()
        alignment = scores**self.score_power * ious**self.iou_power + 1e-30

        table = alignment.new_zeros(object_count, point_count).index_put_(
            (objects, points), alignment
        )
        chosen = alignment >= table.topk(min(self.top, point_count)).values[objects, -1]
        # A point that two objects chose goes to the one that it overlaps more.
        slots = images * point_count + points
        chosen &= ious >= _group_max(ious * chosen, slots, len(prediction.boxes) * point_count)
        objects, points, ious, alignment = (t[chosen] for t in (objects, points, ious, alignment))

        relative = alignment / _group_max(alignment, objects, object_count)
        return Assignment(objects, points, relative * _group_max(ious, objects, object_count))


def _group_max(values: Tensor, groups: Tensor, group_count: int) -> Tensor:
    """For each value, the largest in its group."""
    return values.new_zeros(group_count).scatter_reduce_(0, groups, values, "amax")[groups]
