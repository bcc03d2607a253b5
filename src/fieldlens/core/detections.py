"""What a detector returns, and what counts as a detector."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices, Pixels
from fieldlens.core.boxes import as_boxes


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, as parallel arrays."""

    xyxy: Boxes
    scores: Floats
    class_ids: Indices

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Flags | Indices | slice) -> "Detections":
        return Detections(self.xyxy[which], self.scores[which], self.class_ids[which])

    def with_boxes(self, xyxy: Boxes) -> "Detections":
        return replace(self, xyxy=as_boxes(xyxy))

    def best_first(self) -> "Detections":
        return self[np.argsort(-self.scores, kind="stable")]

    @staticmethod
    def empty() -> "Detections":
        return Detections(as_boxes([]), np.zeros(0, np.float32), np.zeros(0, np.int64))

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
