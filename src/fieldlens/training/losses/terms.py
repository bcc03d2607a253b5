"""Components that several losses share."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import sigmoid_focal_loss

from fieldlens.zoo.specs import LossSpec


def cross_entropy(logits: Tensor, wanted: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, wanted, reduction="none")


def objectness_loss(logits: Tensor, wanted: Tensor, spec: LossSpec) -> Tensor:
    """Cross-entropy for each point; focal (Lin et al., ICCV 2017) if the spec says so."""
    if not (spec.focal_gamma or spec.focal_alpha):
        return cross_entropy(logits, wanted)
    return sigmoid_focal_loss(logits, wanted, spec.focal_alpha or -1, spec.focal_gamma)


def scattered(like: Tensor, places: tuple[Tensor, ...], values: Tensor) -> Tensor:
    """Zeros in the shape of `like`, with `values` added at `places`."""
    return torch.zeros_like(like).index_put_(places, values, accumulate=True)


def class_cross_entropy(logits: Tensor, class_ids: Tensor, quality: Tensor) -> Tensor:
    """The summed cross-entropy of `[rows, classes]`, where each row has one true class."""
    rows = torch.arange(len(logits), device=logits.device)
    return cross_entropy(logits, scattered(logits, (rows, class_ids), quality)).sum()
