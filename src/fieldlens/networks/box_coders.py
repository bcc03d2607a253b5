"""How a head's raw numbers stand for boxes."""

from typing import NamedTuple

import torch
from torch import Tensor

from fieldlens.core.errors import InputError
from fieldlens.zoo import Architecture

ANCHORS_PER_CELL = 3
PRIOR_LOGIT = -4.595
"""The logit of 1%."""

_MAX_LOG_SIZE = 8.0


class Prediction(NamedTuple):
    """What each of N points predicts in a batch of B images, in float32 and input pixels."""

    boxes: Tensor
    """`[B, N, 4]`, xyxy."""
    logits: Tensor
    """`[B, N, classes]`."""
    raw: Tensor
    """`[B, K, N]`: the numbers that the boxes were decoded from."""
    points: Tensor
    """`[N, 2]`, xy: the centres of the cells."""
    strides: Tensor
    """`[N]`."""
    objectness: Tensor | None = None
    """`[B, N]` logits, where the coding has them."""
    anchors: Tensor | None = None
    """`[N, 2]`, width and height, likewise."""

    @property
    def scores(self) -> Tensor:
        scores = self.logits.sigmoid()
        return scores if self.objectness is None else scores * self.objectness.sigmoid()[..., None]


class Distances:
    """How far left, up, right and down the sides lie, each as a distribution over strides."""

    per_cell = 1

    def __init__(self, spec: Architecture) -> None:
        self.bins = spec.bins

    def initial_bias(self, is_near: bool) -> Tensor:
        """Of a cell's raw numbers."""
        one_side = -0.3 * torch.arange(self.bins) if is_near else torch.ones(self.bins)
        return one_side.repeat(4)

    def decode(self, raw: Tensor, logits: Tensor, cells: Tensor) -> Prediction:
        """`cells` has a row for each point: x, y, stride, and the index of its anchor."""
        points, strides = cells[:, :2].float(), cells[:, 2:3].float()
        boxes = boxes_at_distances(raw.reshape(raw.shape[0], 4, self.bins, -1), points, strides)
        return Prediction(boxes, logits, raw, points, strides[:, 0])


def boxes_at_distances(logits: Tensor, points: Tensor, strides: Tensor) -> Tensor:
    """From `[B, 4, bins, N]` to `[B, N, 4]`."""
    bins = torch.arange(int(logits.shape[2]), device=logits.device).float()[:, None]
    distances = (logits.softmax(2) * bins).sum(2).transpose(1, 2) * strides
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], 2)


class Centres:
    """YOLOX's: the centre from the cell's corner and the log of the size, in strides."""

    per_cell = 1

    def __init__(self, spec: Architecture) -> None:
        pass

    def initial_bias(self, is_near: bool) -> Tensor:
        return torch.tensor([0, 0, 0, 0, PRIOR_LOGIT]).repeat(self.per_cell)

    def decode(self, raw: Tensor, logits: Tensor, cells: Tensor) -> Prediction:
        points, strides = cells[:, :2].float(), cells[:, 2:3].float()
        centres = points + (raw[:, :2].transpose(1, 2) - 0.5) * strides
        boxes = _around(centres, raw, strides)
        return Prediction(boxes, logits, raw, points, strides[:, 0], raw[:, 4])


class Anchors(Centres):
    """Darknet's: the logit of the centre within the cell, and the log of the size in anchors."""

    per_cell = ANCHORS_PER_CELL

    def __init__(self, spec: Architecture) -> None:
        self.anchors, self.stretch = spec.anchors or (), spec.grid_stretch
        wanted = 2 * self.per_cell * len(spec.head_strides)
        if len(self.anchors) != wanted:
            raise InputError(
                f"{len(spec.head_strides)} head levels take {wanted} numbers as anchors, not "
                f"{len(self.anchors)}; anchors=auto fits them to your objects"
            )

    def decode(self, raw: Tensor, logits: Tensor, cells: Tensor) -> Prediction:
        points, strides = cells[:, :2].float(), cells[:, 2:3].float()
        anchors = raw.new_tensor(self.anchors).view(-1, 2)[cells[:, 3]]
        reach = strides + 8 * self.stretch
        centres = points + (raw[:, :2].transpose(1, 2).sigmoid() - 0.5) * reach
        boxes = _around(centres, raw, anchors)
        return Prediction(boxes, logits, raw, points, strides[:, 0], raw[:, 4], anchors)


def _around(centres: Tensor, raw: Tensor, units: Tensor) -> Tensor:
    radii = raw[:, 2:4].transpose(1, 2).clamp(max=_MAX_LOG_SIZE).exp() * (units / 2)
    return torch.cat([centres - radii, centres + radii], 2)


CODINGS: dict[str, type[Distances | Centres]] = {
    "distances": Distances,
    "centres": Centres,
    "anchors": Anchors,
}
