"""Another tool's detections, from a COCO results file."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.nms import SCORE_FLOOR
from fieldlens.datasets import Dataset, Sample
from fieldlens.datasets.formats.documents import read_json

_GIVE_IDS = "add --ids with the COCO annotation file whose ids the results use"


def read_predictions(
    path: Path, ids: Path | None, dataset: Dataset, own_ids: Path | None = None
) -> list[Detections]:
    """The detections of each sample.

    Ids mean what the COCO file `ids` says, or the results file itself if it is a whole COCO file.
    Next comes `own_ids`, the data's own COCO file, unless the results name their images. Otherwise
    an image is known by its name, and classes are counted in the data's order.
    """
    content = _read_json(path)
    ids = ids or (own_ids if _has_bare_ids(content) else None)
    key = content if isinstance(content, dict) else None
    if ids:
        key = _read_json(ids)
    try:
        files = {str(image["id"]): image["file_name"] for image in key["images"]} if key else {}
        names = {int(kind["id"]): str(kind["name"]) for kind in key["categories"]} if key else None
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{ids or path}: lacks COCO's lists of images and categories") from None
    rows = content.get("annotations") if isinstance(content, dict) else content
    if not isinstance(rows, list):
        raise InputError(f"{path}: expected a list of detections")

    find, by_sample = _finder(dataset.samples, path), defaultdict(list)
    for number, row in enumerate(rows, 1):
        image, values = _parse(row, f"{path}: detection {number}")
        by_sample[find(str(files.get(image) or row.get("file_name") or image))].append(values)
    categories = {int(values[5]) for some in by_sample.values() for values in some}
    class_of = _classes(categories, names, dataset.names, path)
    return [_detections(by_sample[sample], class_of) for sample in dataset.samples]


def _has_bare_ids(content: Any) -> bool:
    return isinstance(content, list) and all(
        isinstance(row, dict) and isinstance(row.get("image_id"), int) and "file_name" not in row
        for row in content
    )


def _read_json(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    return read_json(path)


def _parse(row: Any, place: str) -> tuple[str, list[float]]:
    """The image's id; and x, y, width, height, score and category."""
    try:
        x, y, width, height = map(float, row["bbox"])
        values = [x, y, width, height, float(row["score"]), int(row["category_id"])]
        image = str(row["image_id"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(
            f"{place} needs image_id, category_id, score, and bbox as [x, y, width, height]"
        ) from None
    if not (all(map(math.isfinite, values)) and min(width, height) >= 0 and 0 <= values[4] <= 1):
        raise InputError(f"{place} has a negative size, or a score that is not from 0 to 1")
    return image, values


def _finder(samples: Sequence[Sample], source: Path) -> Callable[[str], Sample]:
    """Finds a sample by as much of its path as tells it apart, with or without the suffix."""
    known: dict[tuple[str, ...], list[Sample]] = defaultdict(list)
    for sample in samples:
        parts, stem = tuple(sample.name.split("/")), sample.path.stem
        # Tools write a name such as 0012.jpg as the number 12.
        keys = {(stem,), (str(int(stem)) if stem.isdecimal() else stem,)}
        for key in keys | {parts[start:] for start in range(len(parts))}:
            known[key].append(sample)

    @cache
    def find(name: str) -> Sample:
        path = PureWindowsPath(name)
        keys = [path.parts[start:] for start in range(len(path.parts))] + [(path.stem,)]
        matches = next(filter(None, map(known.get, keys)), [])
        if len(matches) != 1:
            cause = "could be several images" if matches else "is none of the images being scored"
            raise InputError(f"{source}: image {name!r} {cause}; check --split, or {_GIVE_IDS}")
        return matches[0]

    return find


def _classes(
    used: set[int], named: Mapping[int, str] | None, names: Sequence[str], source: Path
) -> dict[int, int]:
    """The class of each category id."""
    if named is not None:
        if unknown := {named.get(number, str(number)) for number in used} - set(names):
            raise InputError(
                f"{source}: the labels have no class {', '.join(sorted(unknown))}, only "
                f"{', '.join(names)}; classes match by name"
            )
        return {number: names.index(named[number]) for number in used}
    firsts = [first for first in (0, 1) if used <= set(range(first, first + len(names)))]
    if used and len(firsts) != 1:
        cause = "could count from 0 or from 1" if firsts else f"do not fit {len(names)} classes"
        raise InputError(f"{source}: the category ids {sorted(used)} {cause}; {_GIVE_IDS}")
    return {number: number - firsts[0] for number in used}


def _detections(rows: Sequence[Sequence[float]], class_of: Mapping[int, int]) -> Detections:
    table = np.array(rows, float).reshape(-1, 6)
    boxes = np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]])
    found = Detections.from_lists(boxes, table[:, 4], [class_of[int(n)] for n in table[:, 5]])
    return found[found.scores >= SCORE_FLOOR]
