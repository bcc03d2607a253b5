"""YOLO labels: a text file an image, with `class cx cy width height` in shares of the image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fieldlens.core.boxes import centres, sides
from fieldlens.core.errors import InputError
from fieldlens.core.files import read_text
from fieldlens.datasets.dataset import Sample
from fieldlens.datasets.formats.labels import LabelBuilder, Labels

CLASS_FILES = ("classes.txt", "classes.names", "obj.names", "labels.txt", "_darknet.labels")

_BOX_RANGE = -0.05, 1.05
_CORNER_RANGE = -0.5, 1.5
"""The corners of a rotated box reach well past the image's edge."""


def read_labels(path: Path, names: Sequence[str], keypoint_values: int = 0) -> Labels:
    """Read boxes, or polygons as their boxes. With no `names`, a class is named by its number.

    In a pose data set, `keypoint_values` numbers follow each box.
    """
    builder = LabelBuilder()
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        try:
            class_id, box = _parse_line(line, keypoint_values)
            if names and class_id >= len(names):
                raise ValueError(f"class {class_id}, but only {len(names)} classes are named")
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        builder.add_box(names[class_id] if names else str(class_id), box)
    return builder.build(path, "yolo", is_normalised=True)


def read_class_names(path: Path) -> tuple[str, ...]:
    names = tuple(line.strip() for line in read_text(path).rstrip().splitlines())
    if names[:1] == ("__ignore__",):  # LabelMe's list, which numbers nothing
        return ()
    if "" in names:
        raise InputError(
            f"{path}, line {names.index('') + 1}: a blank line leaves the class numbers in doubt"
        )
    return names


def format_labels(sample: Sample) -> str:
    """YOLO has no mark for a crowd, and would make one giant object of it."""
    objects = sample.objects.without_crowds()
    boxes = objects.xyxy.astype(float) / (sample.size * 2)
    rows = np.hstack([centres(boxes), sides(boxes)])
    return "".join(
        f"{class_id} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
        for class_id, (x, y, width, height) in zip(objects.class_ids, rows, strict=True)
    )


def _parse_line(line: str, keypoint_values: int) -> tuple[int, list[float]]:
    try:
        class_id, *values = map(float, line.replace(",", ".").split())
    except ValueError:
        raise ValueError(f"expected 'class x y width height', not {line.strip()[:60]!r}") from None
    if class_id < 0 or not class_id.is_integer():
        raise ValueError(f"the class must be a whole number from 0, not {class_id:g}")
    if len(values) > 5 and (keypoint_values or _has_visibility_flags(values[4:])):
        if keypoint_values and len(values) - 4 not in (keypoint_values, keypoint_values + 1):
            raise ValueError(
                f"{len(values)} values after the class, where kpt_shape gives {4 + keypoint_values}"
            )
        values = values[:4]
    is_box = len(values) in (4, 5)  # a last, extra value is a detector's score
    if not is_box and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"{len(values)} values after the class are neither a box nor a polygon")
    low, high = _BOX_RANGE if is_box else _CORNER_RANGE
    for value in values:
        if not low <= value <= high:
            raise ValueError(f"{value:g} is not a share of the image, from 0 to 1")
    if not is_box:
        xs, ys = values[0::2], values[1::2]
        return int(class_id), [min(xs), min(ys), max(xs), max(ys)]
    x, y, width, height = values[:4]
    if width < 0 or height < 0:
        raise ValueError("a box cannot have a negative width or height")
    return int(class_id), [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _has_visibility_flags(values: list[float]) -> bool:
    """Whether these are keypoints as `x y visibility`, which need no `kpt_shape` to be known."""
    flags = values[2::3]
    if len(values) % 3 or not set(flags) <= {0, 1, 2}:
        return False
    # Two flags of 0 or 1 may also be the corners of a pentagon that lie on the image's edge.
    return len(flags) != 2 or 2 in flags or [0, 0, 0] in (values[:3], values[3:])
