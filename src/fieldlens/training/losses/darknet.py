"""The losses of YOLOv3 and YOLOv4: summed over predictions, averaged over images."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torchvision.ops import box_iou

from fieldlens.networks import Prediction
from fieldlens.training.assigners.anchors import AnchorAssigner
from fieldlens.training.batches import Targets
from fieldlens.training.losses.terms import (
    class_cross_entropy,
    cross_entropy,
    objectness_loss,
    scattered,
)
from fieldlens.training.overlap import centres_of, complete_iou, sides_of
from fieldlens.zoo.specs import LossSpec

_IGNORED_IOU = 0.7
_BOXES_AT_ONCE = 128


@dataclass(frozen=True)
class DarknetLoss:
    assigner: AnchorAssigner
    box_term: Literal["squared", "absolute", "ciou"]
    """Darknet's or PaddlePaddle's error on the log of the size, or YOLOv4's overlap."""
    spec: LossSpec

    def __call__(self, prediction: Prediction, targets: Targets) -> dict[str, Tensor]:
        assert prediction.objectness is not None
        objects, points, ones = self.assigner(prediction, targets)
        places = targets.image_ids[objects], points
        is_object = scattered(prediction.objectness, places, ones)
        counts = (is_object > 0) | ~_is_near_an_object(prediction, targets)
        objectness = objectness_loss(prediction.objectness, is_object, self.spec) * counts
        classes = class_cross_entropy(prediction.logits[places], targets.class_ids[objects], ones)
        box_loss = self._box_loss(prediction, places, targets.boxes[objects])
        terms = {
            "object_loss": objectness.sum(),
            "class_loss": self.spec.class_weight * classes,
            "box_loss": self.spec.box_weight * box_loss.sum(),
        }
        return {name: total / len(prediction.boxes) for name, total in terms.items()}

    def _box_loss(
        self, prediction: Prediction, places: tuple[Tensor, Tensor], boxes: Tensor
    ) -> Tensor:
        if self.box_term == "ciou":
            return 1 - complete_iou(prediction.boxes[places], boxes)
        assert prediction.anchors is not None
        images, points = places
        raw, strides = prediction.raw[images, :4, points], prediction.strides[points, None]
        offsets = (centres_of(boxes) - prediction.points[points]) / strides + 0.5
        error = raw[:, 2:] - (sides_of(boxes) / prediction.anchors[points]).log()
        size_term = error.square() / 2 if self.box_term == "squared" else error.abs()
        frame = prediction.points[-1] + prediction.strides[-1] / 2
        size_weight = 2 - (sides_of(boxes) / frame).prod(1)  # small boxes count double
        return size_weight * (cross_entropy(raw[:, :2], offsets) + size_term).sum(1)


@torch.no_grad()
def _is_near_an_object(prediction: Prediction, targets: Targets) -> Tensor:
    """`[B, N]`: the ignore mask, of predictions that fit too well to count as background."""
    is_near = torch.zeros_like(prediction.boxes[..., 0], dtype=torch.bool)
    for image, found in enumerate(prediction.boxes):
        for boxes in targets.boxes[targets.image_ids == image].split(_BOXES_AT_ONCE):
            is_near[image] |= (box_iou(boxes, found) > _IGNORED_IOU).any(0)
    return is_near
