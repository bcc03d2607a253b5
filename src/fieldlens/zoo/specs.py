"""What a network is made of, and how it is trained."""

from dataclasses import dataclass, field
from typing import Any


def _between(default: float, low: float, high: float) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class Architecture:
    backbone: str
    """A timm model name."""
    depth_stride: int = _between(16, 8, 32)
    """The backbone is cut after its last map of this stride."""
    head_levels: int = _between(0, 0, 3)
    """How many maps have a head, from stride 8 upward; 0 fits it to the objects."""
    width: int = _between(48, 8, 1024)
    """Channels in the neck and head."""
    frozen_stride: int = _between(4, 0, 32)
    """Pretrained layers up to this stride do not learn: they cost the most and change the least."""
    frozen_depthwise: bool = True
    """Nor do depthwise filters, whose gradients take a third of a step on a CPU."""


@dataclass(frozen=True)
class Recipe:
    backbone_weights: str = "imagenet"
    """The path of a local file, or one of the words "imagenet" (the model hub) and "random"."""
    batch: int = _between(10, 1, 4096)
    crop: int = _between(0, 0, 2048)
    """The side of a training crop in working pixels; 0 fits it to the objects."""
    learning_rate: float = _between(3e-3, 1e-8, 10)
    weight_decay: float = _between(0.3, 0, 10)
    box_weight: float = _between(7.5, 0, 1000)
    side_weight: float = _between(1.5, 0, 1000)
    on_object: float = _between(0.8, 0, 1)
    """The share of crops placed on an object; the rest fall anywhere."""
    zoom: float = _between(0.25, 0, 2)
    """Crops are scaled by up to e to this power, either way."""
    colour: float = _between(1.0, 0, 2)
    """The strength of changes to brightness, saturation and white balance."""
    flip_vertical: bool = False
    patience: float = _between(0.4, 0, 1)
    """Stop after this share of the budget with no better validation score; 1 never stops."""
