"""What `estimate` gives a person to check, and reads back: pictures of patches, and sheets."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2

from fieldlens.core.arrays import Pixels
from fieldlens.core.errors import InputError
from fieldlens.core.files import csv_rows, read_text
from fieldlens.core.images import encode_jpeg, resize, size_of
from fieldlens.core.tags import is_georeferenced
from fieldlens.core.views import Window
from fieldlens.jobs.media_files import open_photo

PATCHES = "patches"

_COLUMNS = "patch", "image", "x1", "y1", "x2", "y2", "count"
_MARGIN_SHARE, _SHOWN_SIDES = 0.08, (900, 2000)
_FRAME_COLOUR, _DIMMING = (255, 48, 214), 0.55
_MOST_COUNTED = 1e7


def sheet_name(number: int) -> str:
    """More patches get a new sheet, so that no file of the person's is ever rewritten."""
    return "sheet.csv" if number == 1 else f"sheet-{number}.csv"


def picture_name(patch: int) -> str:
    return f"{PATCHES}/{patch:03}.jpg"


def write_sheet(path: Path, rows: Sequence[tuple[int, str, Window]]) -> None:
    with csv_rows(path, _COLUMNS) as add:
        for patch, image, window in rows:
            add([patch, image, *window, None])


def read_sheet(path: Path, patches: range) -> dict[int, int]:
    """The counts that are filled in, by the number of their patch."""
    counts: dict[int, int] = {}
    for line, patch, count in _cells(path, "patch", "count"):
        number = _number(patch, path, line)
        if number not in patches or number in counts:
            raise InputError(
                f"{path}, line {line}: patch {patch} is repeated, or is not this sheet's"
            )
        if count:
            if not (value := _number(count, path, line)).is_integer():
                raise InputError(f"{path}, line {line}: a count is a whole number, not {count}")
            counts[int(number)] = int(value)
    return counts


def read_harvest(path: Path) -> dict[str, float]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    harvest: dict[str, float] = {}
    for line, tree, harvested in _cells(path, "tree", "harvested"):
        if tree in harvest:
            raise InputError(f"{path}, line {line}: {tree} is listed twice")
        harvest[tree] = _number(harvested, path, line)
    return harvest


def _cells(path: Path, *columns: str) -> Iterator[tuple[int, str, str]]:
    """Each row's line and its cells in two columns, however a spreadsheet has saved them."""
    text = read_text(path)
    try:
        for delimiter in ",;\t":
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
            for header in rows:
                names = [cell.strip().lower() for cell in header]
                if not set(columns) <= set(names):
                    continue
                for cells in rows:
                    if len(cells) > len(names) and any(cells[len(names) :]):
                        raise InputError(f"{path}, line {rows.line_num}: has too many cells")
                    row = dict(zip(names, map(str.strip, cells), strict=False))
                    first, second = (row.get(column, "") for column in columns)
                    if first or second:
                        yield rows.line_num, first, second
                return
    except csv.Error as error:
        raise InputError(f"{path}: {error}") from None
    raise InputError(f"{path}: needs the columns {' and '.join(columns)}")


def _number(cell: str, path: Path, line: int) -> float:
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
        raise InputError(
            f"{path}, line {line}: the mark in {cell} could be for thousands or decimals; "
            f"leave it out, or give fewer decimals"
        )
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < _MOST_COUNTED:
        raise InputError(f"{path}, line {line}: expected a number from 0, not {cell[:40]!r}")
    return value


def picture_of(path: Path, window: Window) -> bytes:
    """A framed patch in its dimmed surroundings. It has no boxes, which would sway the count."""
    margin = math.ceil(_MARGIN_SHARE * max(window[2] - window[0], window[3] - window[1]))
    image, inner = _with_margin(path, window, margin)
    zoom = min(max(max(size_of(image)), _SHOWN_SIDES[0]), _SHOWN_SIDES[1]) / max(size_of(image))
    width, height = (max(1, round(zoom * side)) for side in size_of(image))
    bright, (x1, y1, x2, y2) = resize(image, (width, height)), (round(zoom * at) for at in inner)
    canvas = cv2.convertScaleAbs(bright, alpha=_DIMMING)
    canvas[y1:y2, x1:x2] = bright[y1:y2, x1:x2]
    return encode_jpeg(cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), _FRAME_COLOUR, 2), 92)


def _with_margin(path: Path, window: Window, margin: int) -> tuple[Pixels, Window]:
    """Its pixels, and where the window lies in them."""
    if is_georeferenced(path):
        from fieldlens.maps.mosaic import open_mosaic

        with open_mosaic(path) as mosaic:
            patch = mosaic.read(window, margin)
        if patch is None:
            raise InputError(f"{path}: has no data at {window}")
        return patch.image, patch.core
    x1, y1, x2, y2 = window
    left, top = max(0, x1 - margin), max(0, y1 - margin)
    pixels = open_photo(path).pixels()[top : y2 + margin, left : x2 + margin]
    return pixels, (x1 - left, y1 - top, x2 - left, y2 - top)
