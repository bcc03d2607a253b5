"""The losses of anchor-free detectors whose scores estimate their boxes' quality."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fieldlens.networks import Prediction
from fieldlens.networks.box_coders import boxes_at_distances
from fieldlens.training.assigners.pairs import Assignment
from fieldlens.training.batches import Targets
from fieldlens.training.losses.terms import cross_entropy, scattered
from fieldlens.training.overlap import Overlap, complete_iou
from fieldlens.zoo.specs import LossSpec

Assigner = Callable[[Prediction, Targets], Assignment]


@dataclass(frozen=True)
class AlignedLoss:
    """YOLOv8's: cross-entropy with soft labels, which also weigh the box terms."""

    assigner: Assigner
    overlap: Overlap
    spec: LossSpec

    def __call__(self, prediction: Prediction, targets: Targets) -> dict[str, Tensor]:
        assigned = self.assigner(prediction, targets)
        total = assigned.quality.sum().clamp(min=1)
        class_loss = cross_entropy(prediction.logits, _soft_labels(prediction, targets, assigned))
        weights = assigned.quality / total
        return {
            "class_loss": self.spec.class_weight * class_loss.sum() / total,
            **_box_terms(prediction, targets, assigned, weights, self.overlap, self.spec),
        }


@dataclass(frozen=True)
class GeneralisedFocalLoss:
    """Quality focal loss, with box terms weighed by confidence (Li et al., NeurIPS 2020)."""

    assigner: Assigner
    spec: LossSpec

    def __call__(self, prediction: Prediction, targets: Targets) -> dict[str, Tensor]:
        assigned = self.assigner(prediction, targets)
        wanted, scores = _soft_labels(prediction, targets, assigned), prediction.scores
        class_loss = (wanted - scores).square() * cross_entropy(prediction.logits, wanted)
        weights = scores.detach()[targets.image_ids[assigned.objects], assigned.points].amax(1)
        weights = weights / weights.sum().clamp(min=1e-6)
        return {
            "class_loss": self.spec.class_weight * class_loss.sum() / max(1, len(weights)),
            **_box_terms(prediction, targets, assigned, weights, complete_iou, self.spec),
        }


def _soft_labels(prediction: Prediction, targets: Targets, assigned: Assignment) -> Tensor:
    objects, points, quality = assigned
    places = targets.image_ids[objects], points, targets.class_ids[objects]
    return scattered(prediction.logits, places, quality)


def _box_terms(
    prediction: Prediction,
    targets: Targets,
    assigned: Assignment,
    weights: Tensor,
    overlap: Overlap,
    spec: LossSpec,
) -> dict[str, Tensor]:
    images, boxes = targets.image_ids[assigned.objects], targets.boxes[assigned.objects]
    points, strides = prediction.points[assigned.points], prediction.strides[assigned.points, None]
    logits = prediction.raw[images, :, assigned.points].unflatten(1, (4, -1))
    # Decoded again from these few rows, which spares a backward pass over every point's bins.
    found = boxes_at_distances(logits[..., None], points[:, None], strides[:, None])[:, 0]
    distances = torch.cat([points - boxes[:, :2], boxes[:, 2:] - points], 1) / strides
    return {
        "box_loss": spec.box_weight * ((1 - overlap(found, boxes)) * weights).sum(),
        "side_loss": spec.side_weight
        * (_distribution_focal_loss(logits, distances) * weights).sum(),
    }


def _distribution_focal_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy with the two bins on either side of each distance."""
    bins = torch.arange(logits.shape[2], device=logits.device)
    wanted = (1 - (distances.clamp(0, len(bins) - 1)[..., None] - bins).abs()).clamp(min=0)
    return -(wanted * logits.log_softmax(2)).sum(2).mean(1)
