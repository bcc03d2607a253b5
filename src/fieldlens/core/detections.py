"""The one type for the objects in an image, found or labelled, and what counts as a detector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices, Pixels
from fieldlens.core.boxes import as_boxes

DIFFICULT, CROWD, POINT = 1, 2, 4
"""Bits of `Detections.flags`."""


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in one image, as parallel arrays."""

    xyxy: Boxes
    scores: Floats
    """From 0 to 1. A label's is 1."""
    class_ids: Indices
    ids: Indices | None = None
    """In a video, an object has the same id, from 1, in every frame."""
    flags: Indices | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Flags | Indices | slice) -> "Detections":
        return Detections(*(None if part is None else part[which] for part in vars(self).values()))  # type: ignore[arg-type]

    @property
    def is_difficult(self) -> Flags:
        """Labels that count neither as found nor as missed. A crowd is one of them."""
        return self._has(DIFFICULT | CROWD)

    @property
    def is_crowd(self) -> Flags:
        """Labels that are not one object, but a region of any number."""
        return self._has(CROWD)

    @property
    def is_point(self) -> Flags:
        """Labels of which only the centre is known. Their boxes have a guessed size."""
        return self._has(POINT)

    def with_boxes(self, xyxy: Boxes) -> "Detections":
        return replace(self, xyxy=as_boxes(xyxy))

    def best_first(self) -> "Detections":
        return self[np.argsort(-self.scores, kind="stable")]

    def without_crowds(self) -> "Detections":
        return self if self.flags is None else self[~self.is_crowd]

    def track_ids(self) -> list[int | None]:
        return [None] * len(self) if self.ids is None else self.ids.tolist()

    def as_lists(self) -> list[Any]:
        return [self.xyxy.tolist(), self.scores.tolist(), self.class_ids.tolist()]

    @staticmethod
    def from_lists(boxes: Any, scores: Any, class_ids: Any) -> "Detections":
        return Detections(
            as_boxes(boxes), np.array(scores, np.float32), np.array(class_ids, np.int64)
        )

    @staticmethod
    def labels(boxes: Any, class_ids: ArrayLike, flags: ArrayLike | None = None) -> "Detections":
        classes = np.asarray(class_ids, np.int64)
        bits = None if flags is None else np.asarray(flags, np.uint8)
        return Detections(as_boxes(boxes), np.ones(len(classes), np.float32), classes, None, bits)

    @staticmethod
    def empty() -> "Detections":
        return Detections.from_lists([], [], [])

    @staticmethod
    def join(parts: "Sequence[Detections]") -> "Detections":
        """Their boxes, scores and classes."""
        parts = parts or [Detections.empty()]
        return Detections(
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.class_ids for part in parts]),
        )

    def _has(self, bits: int) -> Flags:
        return np.zeros(len(self), bool) if self.flags is None else self.flags & bits > 0


class Detector(Protocol):
    """Anything that finds objects in an image and gives their boxes in that image's pixels."""

    def __call__(self, image: Pixels, /) -> Detections: ...
