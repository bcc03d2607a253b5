"""Labels as a file has them, before they meet their image."""

import cmath
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Size
from fieldlens.core.detections import CROWD, DIFFICULT, POINT, Detections

Point = Sequence[float]

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+")


class Labels(NamedTuple):
    """What one file says of one image."""

    file: Path
    format: str
    objects: Detections
    """In the file's own units, and `float64`, until they are fitted to the image."""
    names: tuple[str, ...]
    """What the objects' class ids mean, as the file spells them."""
    size: Size
    """Of the picture that they were drawn on; zeros where it is not recorded."""
    doubts: list[tuple[str, str]]
    """Kinds of problem, with their details."""
    is_normalised: bool = False
    """Boxes are shares of the upright image, and not pixels."""
    is_as_stored: bool = False
    """They were drawn on the picture before its EXIF orientation was applied."""
    is_pending: bool = False
    """An index lists the image, but nobody has labelled it yet."""

    @property
    def has_no_box(self) -> bool:
        """It has only shapes such as lines, so the image is not known to be empty."""
        return not self.objects and any(kind == "not a box" for kind, _ in self.doubts)


class LabelBuilder:
    """Collects the shapes of one image."""

    def __init__(self, width: object = 0, height: object = 0) -> None:
        self.size = number(width or 0), number(height or 0)
        self.boxes: list[list[float]] = []
        self.doubts: list[tuple[str, str]] = []
        self._names: dict[str, int] = {}
        self._class_ids: list[int] = []
        self._flags: list[int] = []
        self._groups: dict[tuple[str, str], int] = {}

    def add(
        self,
        name: object,
        points: Sequence[Point],
        difficult: bool = False,
        crowd: bool = False,
        group: object = None,
    ) -> None:
        """Add the box around some points. Shapes of one class and `group` are one object."""
        text = self._checked(name)
        if len(points) < 2:
            self.skip("point")
            return
        flag = DIFFICULT if difficult else 0
        if crowd:
            flag = CROWD
        index = len(self.boxes)
        if group is not None:
            index = self._groups.setdefault((tidy_name(text), str(group)), index)
        if index < len(self.boxes):
            self.boxes[index] = _around([*points, self.boxes[index][:2], self.boxes[index][2:]])
            self._flags[index] |= flag
        else:
            self.add_box(text, _around(points), flag)

    def add_point(self, name: object, point: Point, difficult: bool = False) -> None:
        """Add an object of which only the centre is marked."""
        self.add_box(self._checked(name), [*point, *point], POINT | (DIFFICULT if difficult else 0))

    def add_box(self, name: str, box: list[float], flag: int = 0) -> None:
        self.boxes.append(box)
        self._class_ids.append(self._names.setdefault(name, len(self._names)))
        self._flags.append(flag)

    def skip(self, shape: str) -> None:
        self.doubts.append(("not a box", f"a shape of type {shape}"))

    def build(self, file: Path, label_format: str, **facts: bool) -> Labels:
        objects = Detections(
            np.array(self.boxes, np.float64).reshape(-1, 4),
            np.ones(len(self.boxes), np.float32),
            np.array(self._class_ids, np.int64),
            flags=np.array(self._flags, np.uint8) if any(self._flags) else None,
        )
        width, height = self.size
        size = (round(width) or 1, round(height) or 1) if min(self.size) > 0 else (0, 0)
        return Labels(file, label_format, objects, tuple(self._names), size, self.doubts, **facts)

    def _checked(self, name: object) -> str:
        text = "" if name is None else str(name)
        if not tidy_name(text):
            raise ValueError(f"object {len(self.boxes) + 1} has no class name")
        return text


class Entry(NamedTuple):
    image: str
    """As the file names it, perhaps on another machine."""
    labels: Labels
    split: str = ""


class Index(NamedTuple):
    """A file with the labels of many images."""

    entries: list[Entry]
    names: Sequence[str] = ()
    """The classes that it declares, in its order."""
    implied: Sequence[Entry] = ()
    """Empty images that it covers without naming them, and that need not be there."""


@lru_cache(maxsize=1024)
def tidy_name(name: str) -> str:
    """A class name that every format can hold."""
    return unicodedata.normalize("NFC", _UNPRINTABLE.sub(" ", name)).strip()


def number(value: object) -> float:
    """A coordinate, written with a decimal point or a decimal comma."""
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError):
        result = math.nan
    if not -1e7 < result < 1e7:
        raise ValueError(f"expected a number of pixels, not {str(value)[:40]!r}")
    return result


def _around(points: Sequence[Point]) -> list[float]:
    (left, top), (right, bottom) = points[0], points[0]
    for x, y in points:  # a third of the time of `min` and `max`, for so few points
        if x < left:
            left = x
        elif x > right:
            right = x
        if y < top:
            top = y
        elif y > bottom:
            bottom = y
    return [left, top, right, bottom]


def as_points(pairs: Iterable[Sequence[object]]) -> list[Point]:
    return [(number(x), number(y)) for x, y in pairs]


def is_true(value: object) -> bool:
    if not value or value == "0":  # nearly always
        return False
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def rectangle(x: float, y: float, width: float, height: float) -> list[Point]:
    if width < 0 or height < 0:
        raise ValueError("a box cannot have a negative width or height")
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]


def rotated(points: Sequence[Point], degrees: float, pivot: Point) -> list[Point]:
    """Clockwise on the screen."""
    turn, centre = cmath.rect(1, math.radians(degrees)), complex(*pivot)
    return [(p.real, p.imag) for p in ((complex(x, y) - centre) * turn + centre for x, y in points)]


def rotated_box(corners: Sequence[float], degrees: float) -> list[Point]:
    """The outline of `x1 y1 x2 y2`, turned clockwise about its centre."""
    x1, y1, x2, y2 = corners
    if not degrees:
        return [(x1, y1), (x2, y2)]
    outline = [(x, y) for x in (x1, x2) for y in (y1, y2)]
    return rotated(outline, degrees, ((x1 + x2) / 2, (y1 + y2) / 2))


def around_ellipse(
    x: float, y: float, x_radius: float, y_radius: float, degrees: float = 0
) -> list[Point]:
    """Two corners of the box around an ellipse with these radii."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width, height = (
        math.hypot(x_radius * cos, y_radius * sin),
        math.hypot(x_radius * sin, y_radius * cos),
    )
    return [(x - width, y - height), (x + width, y + height)]
