"""SimOTA (Ge et al., YOLOX, 2021), with the narrower centre region of 2023."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_iou

from fieldlens.networks import Prediction
from fieldlens.training.assigners.pairs import Assignment
from fieldlens.training.batches import Targets
from fieldlens.training.overlap import centres_of

_OUTSIDE_COST = 1e6


@dataclass(frozen=True)
class SimOtaAssigner:
    """Gives an object its cheapest cells, and the more of them the better they already fit."""

    radius: float = 1.5
    top: int = 10
    iou_weight: float = 3.0

    @torch.no_grad()
    def __call__(self, prediction: Prediction, targets: Targets) -> Assignment:
        nothing, scores = targets.image_ids[:0], prediction.scores
        parts = [Assignment(nothing, nothing, scores.new_zeros(0))]
        for image in targets.image_ids.unique().tolist():
            objects = (targets.image_ids == image).nonzero()[:, 0]
            parts.append(self._assign(prediction, scores[image], image, targets, objects))
        return Assignment(*map(torch.cat, zip(*parts, strict=True)))

    def _assign(
        self, prediction: Prediction, scores: Tensor, image: int, targets: Targets, objects: Tensor
    ) -> Assignment:
        boxes = targets.boxes[objects]
        across, down = (
            (centres_of(boxes)[:, axis, None] - prediction.points[:, axis]).abs_()
            < self.radius * prediction.strides
            for axis in (0, 1)
        )
        is_central = across & down
        points = is_central.any(0).nonzero()[:, 0]
        ious = box_iou(boxes, prediction.boxes[image, points])
        probs = scores[points].sqrt().clamp(1e-7, 1 - 1e-7)
        # Cross-entropy with "no class at all", and then the change for the object's own class.
        class_cost = -(-probs).log1p().sum(1) - probs.logit().T[targets.class_ids[objects]]
        cost = class_cost - self.iou_weight * (ious + 1e-8).log()
        cost += _OUTSIDE_COST * ~is_central[:, points]

        top = min(self.top, len(points))
        counts = ious.topk(top).values.sum(1).long().clamp(min=1)
        is_within = torch.arange(top, device=counts.device) < counts[:, None]
        is_taken = torch.zeros_like(ious, dtype=torch.bool)
        is_taken.scatter_(1, cost.topk(top, largest=False).indices, is_within)
        claims = is_taken.sum(0)
        columns = claims.nonzero()[:, 0]
        rows = torch.where(claims > 1, cost.argmin(0), is_taken.byte().argmax(0))[columns]
        return Assignment(objects[rows], points[columns], ious[rows, columns])
