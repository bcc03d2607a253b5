"""Task alignment (Feng et al., TOOD, ICCV 2021)."""

from dataclasses import dataclass

import torch

from fieldlens.networks import Prediction
from fieldlens.training.assigners.pairs import (
    Assignment,
    find_pairs,
    group_max,
    is_inside,
    rank_in_group,
)
from fieldlens.training.batches import Targets
from fieldlens.training.overlap import Overlap, paired_iou


@dataclass(frozen=True)
class TaskAlignedAssigner:
    """Gives an object those points inside it that already score and fit it best."""

    min_side: float
    overlap: Overlap = paired_iou
    top: int = 10
    score_power: float = 0.5
    iou_power: float = 6.0

    @torch.no_grad()
    def __call__(self, prediction: Prediction, targets: Targets) -> Assignment:
        object_count, point_count = len(targets.boxes), len(prediction.points)
        objects, points = find_pairs(
            targets.boxes, point_count, lambda b: is_inside(b, prediction.points, self.min_side)
        )
        images = targets.image_ids[objects]
        ious = self.overlap(prediction.boxes[images, points], targets.boxes[objects])
        # CIoU is negative where a box dwarfs its object, which must still pull on it.
        ious = ious.clamp(min=1e-4)
        scores = prediction.logits[images, points, targets.class_ids[objects]].sigmoid()
        alignment = scores**self.score_power * ious**self.iou_power + 1e-37

        chosen = (rank_in_group(alignment, objects) < self.top).nonzero()[:, 0]
        # A point that two objects chose goes to the one that it overlaps more.
        slots = (images * point_count + points)[chosen]
        chosen = chosen[rank_in_group(ious[chosen], slots) == 0]
        objects, points, ious, alignment = (t[chosen] for t in (objects, points, ious, alignment))

        relative = alignment / group_max(alignment, objects, object_count)
        return Assignment(objects, points, relative * group_max(ious, objects, object_count))
