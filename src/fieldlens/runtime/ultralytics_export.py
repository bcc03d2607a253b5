"""A detector that Ultralytics exported to ONNX, made to look like one of our networks."""

import ast
from pathlib import Path

import numpy as np

from fieldlens.core.arrays import Boxes, Floats, Pixels
from fieldlens.core.boxes import as_boxes, rescale
from fieldlens.core.errors import InputError, is_out_of_memory
from fieldlens.core.images import resize, size_of
from fieldlens.core.nms import Suppression
from fieldlens.core.views import PAD_VALUE, Sizes
from fieldlens.runtime.engines import Engine
from fieldlens.runtime.model_file import ModelInfo
from fieldlens.runtime.ultralytics_layouts import DENSE, Layout, possible_layouts


class UltralyticsExport:
    """Fits an image to the exported size as that tool does: stretched for RT-DETR, else padded."""

    def __init__(self, engine: Engine, path: Path) -> None:
        notes = engine.metadata
        try:
            names = tuple(map(str, ast.literal_eval(notes["names"]).values()))
            height, width = ast.literal_eval(notes["imgsz"])
            options = dict(ast.literal_eval(notes.get("args", "{}")))
        except (KeyError, ValueError, SyntaxError, TypeError, AttributeError):
            raise InputError(
                f"{path}: an ONNX model, but not one that fieldlens or Ultralytics wrote"
            ) from None
        if (task := notes.get("task", "detect")) != "detect":
            raise InputError(f"{path}: is a model for the task {task!r}, and not a detector")
        if notes.get("batch", "1") != "1" and not options.get("dynamic"):
            raise InputError(f"{path}: takes {notes['batch']} images at once; export with batch=1")
        self._engine, self._size = engine, (width, height)
        is_suppressed = notes.get("end2end") == "True" or bool(options.get("nms"))
        self._layout = self._find_layout(path, len(names), is_suppressed)
        sizes = Sizes.fixed(max(width, height))
        rule = Suppression(iou=0.7 if self._layout == DENSE else 1.0, by_class=True, votes=False)
        self.info = ModelInfo("ultralytics", names, sizes, stride=1, suppression=rule)

    def __call__(self, batch: Pixels) -> tuple[Boxes, Floats]:
        source = size_of(batch[0])
        if self._layout.is_relative:
            boxes, scores = self._detect(resize(batch[0], self._size))
            return rescale(boxes, (1, 1), source), scores
        shrink = min(1, *np.divide(self._size, source))
        width, height = (max(1, round(side * shrink)) for side in source)
        left, top = (self._size[0] - width) // 2, (self._size[1] - height) // 2
        canvas = self._blank()
        canvas[top : top + height, left : left + width] = resize(batch[0], (width, height))
        boxes, scores = self._detect(canvas)
        return rescale(boxes - as_boxes([left, top] * 2), (width, height), source), scores

    def _find_layout(self, path: Path, classes: int, is_suppressed: bool) -> Layout:
        try:
            outputs = self._run(self._blank())
        except Exception as error:  # the engines' errors share no narrower base class
            if is_out_of_memory(error):
                raise
            raise InputError(
                f"{path}: does not run on an RGB image of {self._size[0]}x{self._size[1]}, "
                f"the size that it names"
            ) from None
        notes, layouts = self._engine.metadata, []
        # Masks come as a second output.
        if outputs[0].ndim == 3 and (len(outputs) == 1 or "task" in notes):
            layouts = possible_layouts(outputs[0][0], classes, notes.get("head", ""), is_suppressed)
        if len(layouts) == 1:
            return layouts[0]
        shapes = " and ".join("x".join(map(str, output.shape)) for output in outputs)
        cause = "can be read in more than one way" if layouts else "is not a known detector's"
        raise InputError(
            f"{path}: its output of shape {shapes}, for {classes} classes, {cause}; "
            f"export a YOLO or RT-DETR detector with a current Ultralytics"
        )

    def _detect(self, image: Pixels) -> tuple[Boxes, Floats]:
        return self._layout.decode(self._run(image)[0][0], len(self.info.names))

    def _run(self, image: Pixels) -> list[Floats]:
        planes = image.transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255
        return [output.astype(np.float32, copy=False) for output in self._engine(planes)]

    def _blank(self) -> Pixels:
        return np.full((self._size[1], self._size[0], 3), PAD_VALUE, np.uint8)
