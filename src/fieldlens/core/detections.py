"""What a detector returns, and what counts as a detector."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices, Pixels
from fieldlens.core.boxes import as_boxes

Found = TypeVar("Found", bound="Detections")


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, as parallel arrays."""

    xyxy: Boxes
    scores: Floats
    class_ids: Indices

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self: Found, which: Flags | Indices | slice) -> Found:
        return type(self)(*(array[which] for array in vars(self).values()))

    def with_boxes(self, xyxy: Boxes) -> "Detections":
        return replace(self, xyxy=as_boxes(xyxy))

    def best_first(self) -> "Detections":
        return self[np.argsort(-self.scores, kind="stable")]

    def as_lists(self) -> list[Any]:
        return [self.xyxy.tolist(), self.scores.tolist(), self.class_ids.tolist()]

    @staticmethod
    def from_lists(boxes: Any, scores: Any, class_ids: Any) -> "Detections":
        return Detections(
            as_boxes(boxes), np.array(scores, np.float32), np.array(class_ids, np.int64)
        )

    @staticmethod
    def empty() -> "Detections":
        return Detections.from_lists([], [], [])

    @staticmethod
    def join(parts: "list[Detections]") -> "Detections":
        parts = parts or [Detections.empty()]
        return Detections(
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.class_ids for part in parts]),
        )


class Detector(Protocol):
    """Anything that finds objects in an image and gives their boxes in that image's pixels."""

    def __call__(self, image: Pixels, /) -> Detections: ...
