"""The ways in which Ultralytics' detectors lay out their one output, and how to tell them apart.

The shape alone does not: with two classes, three of the four have six columns. Nor do a file's
notes, which older versions wrote fewer of.
"""

from dataclasses import dataclass

import numpy as np

from fieldlens.core.arrays import Boxes, Floats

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


def possible_layouts(output: Floats, classes: int, head: str, is_suppressed: bool) -> list[Layout]:
    """Those that fit the output, narrowed by the notes' `head` and their word on NMS."""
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
