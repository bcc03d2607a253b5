"""A detector that Ultralytics exported to ONNX, made to look like one of our networks."""

import ast
from pathlib import Path

import numpy as np

from fieldlens.core.arrays import Boxes, Floats, Pixels
from fieldlens.core.boxes import as_boxes, rescale
from fieldlens.core.errors import InputError
from fieldlens.core.images import resize, size_of
from fieldlens.core.plan import PAD_VALUE, Sizes
from fieldlens.core.suppression import Suppression
from fieldlens.runtime.engines import Engine
from fieldlens.runtime.model_file import ModelInfo


class UltralyticsExport:
    """Letterboxes an image to the exported size, as that tool does."""

    def __init__(self, engine: Engine, path: Path) -> None:
        notes = engine.metadata
        try:
            names = tuple(map(str, ast.literal_eval(notes["names"]).values()))
            height, width = ast.literal_eval(notes["imgsz"])
            options = ast.literal_eval(notes.get("args", "{}"))
        except (KeyError, ValueError, SyntaxError, TypeError, AttributeError):
            raise InputError(
                f"{path}: an ONNX model, but not one that fieldlens or Ultralytics wrote"
            ) from None
        if (task := notes.get("task", "detect")) != "detect":
            raise InputError(f"{path}: is a model for the task {task!r}, and not a detector")
        if notes.get("batch", "1") != "1" and not options.get("dynamic"):
            raise InputError(f"{path}: takes {notes['batch']} images at once; export with batch=1")
        self._engine, self._size = engine, (width, height)
        self._is_suppressed = notes.get("end2end") == "True" or bool(options.get("nms"))
        sizes = Sizes.fixed(max(width, height))
        rule = Suppression(iou=1.0 if self._is_suppressed else 0.7, by_class=True, votes=False)
        self.info = ModelInfo("ultralytics", names, sizes, stride=1, suppression=rule)

    def __call__(self, batch: Pixels) -> tuple[Boxes, Floats]:
        source = size_of(batch[0])
        shrink = min(1, *np.divide(self._size, source))
        width, height = (max(1, round(side * shrink)) for side in source)
        left, top = (self._size[0] - width) // 2, (self._size[1] - height) // 2
        canvas = np.full((1, 3, self._size[1], self._size[0]), PAD_VALUE, np.float32)
        pixels = resize(batch[0], (width, height)).transpose(2, 0, 1)
        canvas[0, :, top : top + height, left : left + width] = pixels
        boxes, scores = self._decode(self._engine(canvas / 255)[0][0].astype(np.float32))
        return rescale(boxes - as_boxes([left, top] * 2), (width, height), source), scores

    def _decode(self, output: Floats) -> tuple[Boxes, Floats]:
        if self._is_suppressed:  # rows of x1, y1, x2, y2, score and class
            is_own = output[:, 5:6] == np.arange(len(self.info.names))
            return output[:, :4], output[:, 4:5] * is_own
        centres, radii = output[:2].T, output[2:4].T / 2
        return np.hstack([centres - radii, centres + radii]), output[4:].T
