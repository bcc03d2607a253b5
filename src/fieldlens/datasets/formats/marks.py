"""Labels as a file has them, before they meet their image."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

Point = Sequence[float]

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+")


@dataclass
class Marks:
    size: tuple[float, float] = (0, 0)
    """Of the picture that they were drawn on; zeros where it is not recorded."""
    is_relative: bool = False
    """Boxes are shares of the upright image, and not pixels."""
    boxes: list[list[float]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    difficult: set[int] = field(default_factory=set)
    crowds: set[int] = field(default_factory=set)
    doubts: list[tuple[str, str]] = field(default_factory=list)
    """Kinds of problem, with their details."""
    groups: dict[tuple[str, str], int] = field(default_factory=dict)
    """The box of each class and group id."""

    def add(
        self,
        name: object,
        points: Sequence[Point],
        difficult: bool = False,
        crowd: bool = False,
        group: object = None,
    ) -> None:
        """Add the box around some points. Shapes of one class and `group` are one object."""
        text = "" if name is None else str(name)
        if not tidy_name(text):
            raise ValueError(f"object {len(self.boxes) + 1} has no class name")
        if len(points) < 2:
            self.pass_over("point")
            return
        index = len(self.boxes)
        if group is not None:
            index = self.groups.setdefault((tidy_name(text), str(group)), index)
        if index < len(self.boxes):
            self.boxes[index] = _around([*points, self.boxes[index][:2], self.boxes[index][2:]])
        else:
            self.boxes.append(_around(points))
            self.names.append(text)
        if difficult or crowd:
            self.difficult.add(index)
        if crowd:
            self.crowds.add(index)

    @property
    def has_others(self) -> bool:
        """Shapes that were passed over."""
        return any(kind == "not a box" for kind, _ in self.doubts)

    def pass_over(self, shape: str) -> None:
        self.doubts.append(("not a box", f"a shape of type {shape}"))


class Entry(NamedTuple):
    image: str
    """As the file names it, perhaps on another machine."""
    marks: Marks | None
    """None for an image that nobody has labelled yet."""
    split: str = ""


class Index(NamedTuple):
    """A file with the labels of many images."""

    format: str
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
    if min(width, height) < 0:
        raise ValueError("a box cannot have a negative width or height")
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]


def turned(points: Sequence[Point], degrees: float, pivot: Point) -> list[Point]:
    """Clockwise on the screen."""
    turn, centre = (
        complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees))),
        complex(*pivot),
    )
    return [(p.real, p.imag) for p in ((complex(x, y) - centre) * turn + centre for x, y in points)]


def turned_box(corners: Sequence[float], degrees: float) -> list[Point]:
    """The outline of `x1 y1 x2 y2`, turned clockwise about its centre."""
    x1, y1, x2, y2 = corners
    if not degrees:
        return [(x1, y1), (x2, y2)]
    outline = [(x, y) for x in (x1, x2) for y in (y1, y2)]
    return turned(outline, degrees, ((x1 + x2) / 2, (y1 + y2) / 2))


def around_ellipse(
    x: float, y: float, across: float, down: float, degrees: float = 0
) -> list[Point]:
    """Two corners of the box around an ellipse with these radii."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width, height = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    return [(x - width, y - height), (x + width, y + height)]
