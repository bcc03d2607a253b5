"""A detector that Ultralytics exported to ONNX, made to look like one of our networks.

Its output has one of four layouts. The shape alone does not tell which: with two classes, three of
them have six columns. Nor does the metadata, of which older versions wrote less.
"""

import ast
from dataclasses import dataclass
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

_LARGEST_SHARE = 1.5
"""No coordinate that is a share of the image passes this, and some in pixels always do."""
_ROUNDING = 0.001
"""An engine's quick sigmoid can pass 0 and 1 by a little."""


@dataclass(frozen=True)
class Layout:
    is_by_column: bool = False
    """A candidate is a column, and not a row."""
    has_class_ids: bool = False
    """After the box come a score and a class, and not a score for each class."""
    has_corners: bool = False
    """The box is x1, y1, x2, y2, and not a centre and a size."""
    is_relative: bool = False
    """The box is in shares of an image that was stretched to the input, and not letterboxed."""

    def fits(self, output: Floats, classes: int) -> bool:
        """Whether a network's output for some image, less the batch axis, can be read this way."""
        rows = output.T if self.is_by_column else output
        if rows.ndim != 2 or rows.shape[1] != (6 if self.has_class_ids else 4 + classes):
            return False
        boxes, scores = rows[:, :4], rows[:, 4:]
        if self.has_class_ids:
            scores, class_ids = scores.T
            if not np.isin(class_ids[scores > 0], range(classes)).all():
                return False
        if not ((scores >= -_ROUNDING) & (scores <= 1 + _ROUNDING)).all():
            return False
        if not boxes.any():  # NMS found nothing
            return self.has_corners
        return bool(boxes.max() <= _LARGEST_SHARE) == self.is_relative

    def decode(self, output: Floats, classes: int) -> tuple[Boxes, Floats]:
        """`boxes[N, 4]` as corners, in the output's own unit, and `scores[N, classes]`."""
        rows = output.T if self.is_by_column else output
        boxes, scores = rows[:, :4], rows[:, 4:]
        if self.has_class_ids:
            scores = scores[:, :1] * (scores[:, 1:] == np.arange(classes))
        if not self.has_corners:
            centres, radii = boxes[:, :2], boxes[:, 2:] / 2
            boxes = np.hstack([centres - radii, centres + radii])
        return boxes, scores


DENSE = Layout(is_by_column=True)
"""YOLOv8 and its like, before NMS."""
SUPPRESSED = Layout(has_class_ids=True, has_corners=True)
"""YOLOv10, YOLO26 end to end, and any YOLO exported with `nms=True`."""
QUERIES = Layout(is_relative=True)
"""RT-DETR, from older versions."""
BEST_QUERIES = Layout(has_class_ids=True, is_relative=True)
"""RT-DETR."""


def _possible_layouts(output: Floats, classes: int, head: str, is_suppressed: bool) -> list[Layout]:
    """Those that fit the output, narrowed by what the metadata says of the head and NMS."""
    yolo, detr = [DENSE, SUPPRESSED], [BEST_QUERIES, QUERIES]
    allowed = detr if head == "RTDETRDecoder" else yolo
    if not (head or is_suppressed):
        allowed = yolo + detr
    fitting = [layout for layout in allowed if layout.fits(output, classes)]
    if BEST_QUERIES in fitting and QUERIES in fitting:
        # The last column is all whole numbers. It holds classes, unless some have no score.
        has_class_ids = not output[output[:, 4] == 0, 5].any()
        fitting.remove(QUERIES if has_class_ids else BEST_QUERIES)
    if is_suppressed and SUPPRESSED in fitting:
        return [SUPPRESSED]
    return fitting


class UltralyticsExport:
    """Fits an image to the exported size as that tool does: stretched for RT-DETR, else padded."""

    def __init__(self, engine: Engine, path: Path) -> None:
        metadata = engine.metadata
        try:
            names = tuple(map(str, ast.literal_eval(metadata["names"]).values()))
            height, width = ast.literal_eval(metadata["imgsz"])
            options = dict(ast.literal_eval(metadata.get("args", "{}")))
        except (KeyError, ValueError, SyntaxError, TypeError, AttributeError):
            raise InputError(
                f"{path}: an ONNX model, but not one that fieldlens or Ultralytics wrote"
            ) from None
        if (task := metadata.get("task", "detect")) != "detect":
            raise InputError(f"{path}: is a model for the task {task!r}, and not a detector")
        if metadata.get("batch", "1") != "1" and not options.get("dynamic"):
            raise InputError(f"{path}: has a batch of {metadata['batch']}; export with batch=1")
        self._engine, self._size = engine, (width, height)
        is_suppressed = metadata.get("end2end") == "True" or bool(options.get("nms"))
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
        metadata, layouts = self._engine.metadata, []
        # Masks come as a second output.
        if outputs[0].ndim == 3 and (len(outputs) == 1 or "task" in metadata):
            head = metadata.get("head", "")
            layouts = _possible_layouts(outputs[0][0], classes, head, is_suppressed)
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
