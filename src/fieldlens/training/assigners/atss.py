"""Adaptive training sample selection (Zhang et al., CVPR 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_iou

from fieldlens.networks import Prediction
from fieldlens.training.assigners.pairs import Assignment, find_pairs, is_inside, rank_in_group
from fieldlens.training.batches import Targets
from fieldlens.training.overlap import centres_of, paired_iou


@dataclass(frozen=True)
class AtssAssigner:
    """Of the nearest cells on each level, takes those whose square prior fits unusually well."""

    min_side: float
    nearest: int = 9
    prior_strides: float = 8.0

    @torch.no_grad()
    def __call__(self, prediction: Prediction, targets: Targets) -> Assignment:
        places, radii = prediction.points, prediction.strides[:, None] * self.prior_strides / 2
        priors = torch.cat([places - radii, places + radii], 1)
        levels = prediction.strides.unique_consecutive(return_counts=True)[1].tolist()

        def is_chosen(boxes: Tensor) -> Tensor:
            distances = (centres_of(boxes)[:, None] - places).square().sum(2)
            near = torch.zeros_like(distances, dtype=torch.bool)
            for level, marks in zip(distances.split(levels, 1), near.split(levels, 1), strict=True):
                marks.scatter_(1, (-level).topk(min(self.nearest, level.shape[1])).indices, True)
            ious = box_iou(boxes, priors)
            candidates = ious[near].view(len(boxes), sum(min(self.nearest, n) for n in levels))
            bar = candidates.mean(1) + candidates.std(1) if len(boxes) else boxes[:, 0]
            # Round a small object all priors of a level fit alike, and none would pass that bar.
            bar = torch.minimum(bar, candidates.amax(1) * (1 - 1e-4))
            return near & (ious >= bar[:, None]) & is_inside(boxes, places, self.min_side)

        objects, points = find_pairs(targets.boxes, len(places), is_chosen)
        slots = targets.image_ids[objects] * len(places) + points
        wins = rank_in_group(paired_iou(priors[points], targets.boxes[objects]), slots) == 0
        objects, points = objects[wins], points[wins]
        found = prediction.boxes[targets.image_ids[objects], points]
        return Assignment(objects, points, paired_iou(found, targets.boxes[objects]))
