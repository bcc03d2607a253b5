"""Task alignment (Feng et al., TOOD, ICCV 2021)."""

from dataclasses import dataclass

import torch

from fieldlens.networks import Prediction
from fieldlens.training.assigners.pairs import (
    Assignment,
    EveryPair,
    PassingPairs,
    group_max,
    is_inside,
    is_worth_padding,
    rank_in_group,
)
from fieldlens.training.batches import Targets
from fieldlens.training.overlap import Overlap, paired_iou

_TINY = 1e-37


@dataclass(frozen=True)
class TaskAlignedAssigner:
    """Gives an object those points inside it that already score and fit it best."""

    min_side: float
    overlap: Overlap = paired_iou
    top: int = 10
    score_power: float = 0.5
    iou_power: float = 6.0
    may_pad: bool = False
    """Whether the loss ignores rows of no quality. With them, a GPU is never waited for."""

    @torch.no_grad()
    def __call__(self, prediction: Prediction, targets: Targets) -> Assignment:
        object_count, point_count = len(targets.boxes), len(prediction.points)
        pads = self.may_pad and is_worth_padding(targets.boxes, point_count)
        pair_type = EveryPair if pads else PassingPairs
        pairs = pair_type(
            targets.boxes, point_count, lambda b: is_inside(b, prediction.points, self.min_side)
        )
        objects, points = pairs.objects, pairs.points
        images = targets.image_ids[objects]
        ious = self.overlap(prediction.boxes[images, points], targets.boxes[objects])
        # CIoU is negative where a box dwarfs its object, which must still pull on it.
        ious = ious.clamp(min=1e-4) * pairs.passes
        scores = prediction.logits[images, points, targets.class_ids[objects]].sigmoid()
        alignment = (scores**self.score_power * ious**self.iou_power + _TINY) * pairs.passes

        chosen = pairs.best(alignment, self.top)
        objects, points, images, ious = (t[chosen] for t in (objects, points, images, ious))
        # A point that two objects chose goes to the one that it overlaps more.
        wins = rank_in_group(ious, images * point_count + points) == 0
        ious, alignment = ious * wins, alignment[chosen] * wins

        relative = alignment / group_max(alignment, objects, object_count).clamp(min=_TINY)
        rows = objects, points, relative * group_max(ious, objects, object_count)
        return Assignment(*(rows if pads else (column[wins] for column in rows)))
