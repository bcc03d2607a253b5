"""Darknet's assignment: by the shape of the anchor, in the cell that holds the centre."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fieldlens.networks import Prediction
from fieldlens.training.assigners.pairs import Assignment, find_pairs, rank_in_group
from fieldlens.training.batches import Targets
from fieldlens.training.overlap import centres_of, sides_of


@dataclass(frozen=True)
class AnchorAssigner:
    also_above: float = 1.0
    """Besides its best anchor, an object takes any whose shape has more than this IoU with its."""

    @torch.no_grad()
    def __call__(self, prediction: Prediction, targets: Targets) -> Assignment:
        assert prediction.anchors is not None
        places, strides = prediction.points, prediction.strides

        def holds_centre(boxes: Tensor) -> Tensor:
            offsets = (centres_of(boxes)[:, axis, None] - places[:, axis] for axis in (0, 1))
            across, down = ((-strides / 2 <= offset) & (offset < strides / 2) for offset in offsets)
            return across & down

        objects, points = find_pairs(targets.boxes, len(places), holds_centre)
        wanted, offered = sides_of(targets.boxes)[objects], prediction.anchors[points]
        shared = torch.minimum(wanted, offered).prod(1)
        fit = shared / (wanted.prod(1) + offered.prod(1) - shared)
        chosen = (rank_in_group(fit, objects) == 0) | (fit > self.also_above)
        objects, points, fit = objects[chosen], points[chosen], fit[chosen]
        wins = rank_in_group(fit, targets.image_ids[objects] * len(places) + points) == 0
        return Assignment(objects[wins], points[wins], torch.ones_like(fit[wins]))
