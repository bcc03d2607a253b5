"""A CSV with a row for each box, circle or point."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from fieldlens.core.errors import InputError
from fieldlens.core.files import read_text
from fieldlens.datasets.formats.documents import MAX_INDEX_BYTES, head_of, reading
from fieldlens.datasets.formats.labels import (
    Entry,
    Index,
    LabelBuilder,
    Point,
    is_true,
    number,
    rectangle,
)

_HEADINGS = {
    "image": r"(image|img|photo)?(file)?(name|path)|image(id|file)?|img|file|photo|文件名|图片",
    "class": r"(class|label|category)(name)?|类别|标签",
    "class id": r"(class|label|category)id",
    "x1": r"xmin|x1|left|minx",
    "y1": r"ymin|y1|top|miny",
    "x2": r"xmax|x2|right|maxx",
    "y2": r"ymax|y2|bottom|maxy",
    **{corner: corner for corner in ("x3", "y3", "x4", "y4")},
    "x": r"(bbox)?x",
    "y": r"(bbox)?y",
    "cx": r"cx|xc|xcent(er|re)|cent(er|re)x",
    "cy": r"cy|yc|ycent(er|re)|cent(er|re)y",
    "w": r"w|bboxw(idth)?",
    "h": r"h|bboxh(eight)?",
    "radius": r"r|radius|半径",
    "width": r"width",
    "height": r"height",
    "image width": r"(image|img)w(idth)?",
    "image height": r"(image|img)h(eight)?",
    "split": r"split|subset|set",
    "difficult": r"difficult",
    "crowd": r"iscrowd",
    "angle": r"angle|rotation|theta",
    "score": r"score|conf(idence)?",
}
_BOX_FORMATS = (
    ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"),
    ("x1", "y1", "x2", "y2"),
    ("cx", "cy", "w", "h"),
    ("x1", "y1", "w", "h"),
    ("x", "y", "w", "h"),
)
_POINT_FORMATS = ("x", "y", "radius"), ("cx", "cy", "radius"), ("x", "y"), ("cx", "cy")
_WITHOUT_HEADER = {name: at for at, name in enumerate(("image", "x1", "y1", "x2", "y2", "class"))}
_ROW_WITHOUT_HEADER = re.compile(r".+\.[a-zA-Z]+(\n[\d.]+){4}\n.+")
_TITLE_ROWS = 10


def read_index(path: Path, *, is_asked_for: bool, image: str = "") -> Index | None:
    """None for a table of something else, or of a detector's results, unless it was asked for.

    A table that is named like an `image` needs no column of images.
    """
    try:
        text = read_text(path, MAX_INDEX_BYTES)
    except InputError:
        if is_asked_for or any(_headers(head_of(path).decode("ascii", "ignore"), not image)):
            raise
        return None  # a table of something else need not be readable
    found = next(_headers(text, needs_image=not image), None)
    if not found and is_asked_for:
        raise InputError(f"{path}: needs columns such as image, class, xmin, ymin, xmax, ymax")
    if not found:
        return None
    delimiter, skipped, columns = found
    if "score" in columns and not is_asked_for:
        return None
    if not columns.keys() & {"class", "class id"}:
        if not (is_asked_for or image or _box_format(columns)):
            return None  # such as where each photo was taken
        _refuse_unknown_columns(text.splitlines()[skipped - 1].split(delimiter), columns, path)
    thousands = ","
    if delimiter == ";":
        thousands = "." if re.search(r"\d,\d", text) else ""
    builders: dict[tuple[str, str], LabelBuilder] = {}
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    try:
        for cells in islice(rows, skipped, None):
            row = {
                name: cells[at].strip() if at < len(cells) else "" for name, at in columns.items()
            }
            if any(row.values()) and _columns(cells) != columns:  # joined files repeat the header
                with reading(path, f"line {rows.line_num}"):
                    key = row.setdefault("image", image), row.get("split", "")
                    _add(builders.setdefault(key, LabelBuilder()), row, thousands)
    except csv.Error as error:
        raise InputError(f"{path}, line {rows.line_num}: {error}") from None
    if image and not builders:
        builders[image, ""] = LabelBuilder()
    largest = max((max(box) for one in builders.values() for box in one.boxes), default=2)
    return Index(
        [
            Entry(name, builder.build(path, "csv", is_normalised=largest < 1.5), split)
            for (name, split), builder in builders.items()
        ]
    )


def _headers(text: str, needs_image: bool) -> Iterator[tuple[str, int, dict[str, int]]]:
    """Delimiters that make sense of the text, with the rows before the boxes and the columns."""
    for delimiter in ",;\t|":
        lines = (line[:10_000] for line in text[:100_000].splitlines()[:_TITLE_ROWS])
        for count, cells in enumerate(next(csv.reader([x], delimiter=delimiter)) for x in lines):
            columns = _columns(cells)
            if columns and ("image" in columns or not needs_image):
                yield delimiter, count + 1, columns
            elif len(cells) == 6 and _ROW_WITHOUT_HEADER.fullmatch("\n".join(cells)):
                yield delimiter, count, _WITHOUT_HEADER


def _columns(cells: list[str]) -> dict[str, int]:
    """Where each known column is, if these cells are a header."""
    if any(cell.strip().isdecimal() for cell in cells):
        return {}
    words = [re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in cells]
    columns = {
        name: at
        for at, word in reversed(list(enumerate(words)))
        for name, pattern in _HEADINGS.items()
        if re.fullmatch(pattern, word) and word != "name"
    }
    if "name" in words:
        columns.setdefault("class" if "image" in columns else "image", words.index("name"))
    # Width and height are the box's, unless the box is given without them.
    has_box = bool(_box_format(columns))
    for word, own in (("width", "w"), ("height", "h")):
        if word in columns:
            columns.setdefault(f"image {word}" if has_box else own, columns.pop(word))
    # One side alone is a box with a column missing, and no point.
    is_point = bool(_formats(columns)) and not columns.keys() & {"w", "h"}
    return columns if is_point or _box_format(columns) else {}


def _formats(columns: Iterable[str]) -> list[tuple[str, ...]]:
    return list(filter(set(columns).issuperset, _BOX_FORMATS + _POINT_FORMATS))


def _box_format(columns: Iterable[str]) -> tuple[str, ...]:
    return next(filter(set(columns).issuperset, _BOX_FORMATS), ())


def _refuse_unknown_columns(headings: list[str], columns: dict[str, int], path: Path) -> None:
    """With no class column every box is of one class, which is wrong if one of these is it."""
    if others := [h for at, h in enumerate(headings) if at not in columns.values() and h.strip()]:
        raise InputError(
            f"{path}: no column is called class or label; rename the one of {', '.join(others)} "
            f"that is, or remove them"
        )


def _add(builder: LabelBuilder, row: dict[str, str], thousands: str) -> None:
    """`thousands` is the mark that may group digits in this file, if any."""
    formats = _formats(row)
    # Points may share a table with boxes or circles, and leave their sizes blank.
    keys = next((one for one in formats if any(row[key] for key in one[2:] or one)), formats[0])
    cells, name = [row[key] for key in keys], row.get("class", row.get("class id", "object"))
    if not row["image"]:
        raise ValueError("names no image")
    if not any(cells):  # an image with nothing in it
        return
    for cell in cells:
        if thousands and re.fullmatch(rf"[1-9]\d?[{thousands}]\d{{3}}", cell):
            mark = "comma" if thousands == "," else "point"
            raise ValueError(f"the {mark} in {cell} could mark thousands or decimals")
    if number(row.get("angle") or 0):
        raise ValueError(
            f"the angle {row['angle']} has no agreed unit or pivot in a CSV; export COCO or CVAT "
            f"labels, or remove the column if the boxes are upright"
        )
    values, difficult = [number(cell) for cell in cells], is_true(row.get("difficult"))
    if len(keys) == 2 or (keys[2] == "radius" and not values[2]):
        builder.add_point(name, values[:2], difficult)
    else:
        builder.add(name, _outline(keys, values), difficult, is_true(row.get("crowd")))
    # Beside the corners, `width` and `height` are the image's, unless they repeat the box's.
    x1, y1, x2, y2 = builder.boxes[-1]
    size = number(row.get("image width") or 0), number(row.get("image height") or 0)
    if math.dist(size, (x2 - x1, y2 - y1)) > 1.5:
        builder.size = size


def _outline(keys: tuple[str, ...], values: list[float]) -> list[Point]:
    if keys[2] == "x2":
        return list(zip(values[::2], values[1::2], strict=True))
    if keys[2] == "radius":
        x, y, radius = values
        return rectangle(x - radius, y - radius, 2 * radius, 2 * radius)
    x, y, width, height = values
    if keys[0] == "cx":
        return rectangle(x - width / 2, y - height / 2, width, height)
    return rectangle(x, y, width, height)
