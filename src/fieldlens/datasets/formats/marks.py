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
    difficult: list[int] = field(default_factory=list)
    crowds: list[int] = field(default_factory=list)
    doubts: list[tuple[str, str]] = field(default_factory=list)
    """Kinds of problem, with their details."""

    def add(
        self, name: object, points: Sequence[Point], difficult: bool = False, crowd: bool = False
    ) -> None:
        """Add the box around some points."""
        if name is None or not tidy_name(str(name)):
            raise ValueError(f"object {len(self.boxes) + 1} has no class name")
        if len(points) < 2:
            self.pass_over("point")
            return
        if difficult or crowd:
            self.difficult.append(len(self.boxes))
            self.crowds += [len(self.boxes)] * crowd
        xs, ys = zip(*points, strict=True)
        self.boxes.append([min(xs), min(ys), max(xs), max(ys)])
        self.names.append(str(name))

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
    if not abs(result) < 1e7:
        raise ValueError(f"expected a number of pixels, not {str(value)[:40]!r}")
    return result


def as_points(pairs: Iterable[Sequence[object]]) -> list[Point]:
    return [(number(x), number(y)) for x, y in pairs]


def is_true(value: object) -> bool:
    return bool(value) and str(value).strip().lower() in ("1", "1.0", "true", "yes")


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


def around_ellipse(
    x: float, y: float, across: float, down: float, degrees: float = 0
) -> list[Point]:
    """Two corners of the box around an ellipse with these radii."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width, height = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    return [(x - width, y - height), (x + width, y + height)]
