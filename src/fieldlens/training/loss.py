"""The loss of an anchor-free detector whose scores estimate its boxes' quality."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fieldlens.networks import Prediction
from fieldlens.training.assigner import TaskAlignedAssigner
from fieldlens.training.batches import Targets
from fieldlens.training.overlap import paired_iou


@dataclass(frozen=True)
class DetectionLoss:
    assigner: TaskAlignedAssigner
    box_weight: float
    side_weight: float

    def __call__(self, prediction: Prediction, targets: Targets) -> dict[str, Tensor]:
        """Named terms, whose sum is to be minimised."""
        objects, points, quality = self.assigner(prediction, targets)
        images = targets.image_ids[objects]
        wanted = torch.zeros_like(prediction.logits)
        wanted[images, points, targets.class_ids[objects]] = quality
        surprise = functional.binary_cross_entropy_with_logits(
            prediction.logits, wanted, reduction="sum"
        )
        fit = paired_iou(prediction.boxes[images, points], targets.boxes[objects], generalised=True)
        total_quality = quality.sum().clamp(min=1)
        side_surprise = _side_surprise(prediction, images, points, targets.boxes[objects])
        return {
            "class_loss": surprise / total_quality,
            "box_loss": self.box_weight * ((1 - fit) * quality).sum() / total_quality,
            "side_loss": self.side_weight * (side_surprise * quality).sum() / total_quality,
        }


def _side_surprise(prediction: Prediction, images: Tensor, points: Tensor, boxes: Tensor) -> Tensor:
    """Distribution focal loss: cross-entropy with the two bins on either side of each distance."""
    logits, centres = prediction.side_logits[images, :, :, points], prediction.points[points]
    bins = torch.arange(logits.shape[2], device=logits.device)
    distances = torch.cat([centres - boxes[:, :2], boxes[:, 2:] - centres], 1)
    in_strides = (distances / prediction.strides[points, None]).clamp(0, len(bins) - 1)
    wanted = (1 - (in_strides[..., None] - bins).abs()).clamp(min=0)
    return -(wanted * logits.log_softmax(2)).sum(2).mean(1)
