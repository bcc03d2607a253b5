"""YOLOX's loss."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fieldlens.networks import Prediction
from fieldlens.training.assigners.simota import SimOtaAssigner
from fieldlens.training.batches import Targets
from fieldlens.training.losses.terms import class_cross_entropy, objectness_loss, scattered
from fieldlens.training.overlap import centres_of, paired_iou, sides_of
from fieldlens.zoo.specs import LossSpec


@dataclass(frozen=True)
class YoloxLoss:
    assigner: SimOtaAssigner
    spec: LossSpec

    def __call__(self, prediction: Prediction, targets: Targets) -> dict[str, Tensor]:
        assert prediction.objectness is not None
        objects, points, quality = self.assigner(prediction, targets)
        places, boxes = (targets.image_ids[objects], points), targets.boxes[objects]
        is_object = scattered(prediction.objectness, places, torch.ones_like(quality))
        classes = class_cross_entropy(
            prediction.logits[places], targets.class_ids[objects], quality
        )
        box_loss = (
            self.spec.box_weight * (1 - paired_iou(prediction.boxes[places], boxes) ** 2).sum()
        )
        if targets.is_calm:
            strides = prediction.strides[points, None]
            offsets = (centres_of(boxes) - prediction.points[points]) / strides + 0.5
            wanted = torch.cat([offsets, (sides_of(boxes) / strides).log()], 1)
            box_loss = box_loss + (prediction.raw[places[0], :4, points] - wanted).abs().sum()
        terms = {
            "object_loss": objectness_loss(prediction.objectness, is_object, self.spec).sum(),
            "class_loss": self.spec.class_weight * classes,
            "box_loss": box_loss,
        }
        return {name: total / max(1, len(objects)) for name, total in terms.items()}
