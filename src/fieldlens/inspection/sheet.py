"""A check's page: its figures, its problems, and the labels drawn on the images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Boxes
from fieldlens.core.boxes import rescale
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile, encode_jpeg
from fieldlens.core.overlays import Colour, class_colour, draw_boxes, shrunk_to
from fieldlens.core.pages import render
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.datasets.problems import DESCRIPTIONS, by_kind
from fieldlens.inspection.findings import Check

_SIDE, _SAMPLED, _SHOWN, _LISTED = 480, 36, 12, 100
_TITLE_END, _HEAD_BYTES = " · fieldlens check</title>".encode(), 4096
_WHITE, _YELLOW = (255, 255, 255), (255, 230, 0)


class _Figure(NamedTuple):
    name: str
    note: str = ""
    marked: Sequence[tuple[Boxes, Colour]] = ()


def require_replaceable(path: Path) -> None:
    """Refuse a path that holds anything but an earlier sheet, which its title gives away."""
    if path.is_file():
        with path.open("rb") as file:
            if _TITLE_END in file.read(_HEAD_BYTES):
                return
    if path.exists():
        raise InputError(f"{path}: is not a sheet that `check` wrote; choose another --out")


def draw_sheet(check: Check, title: str, paths: Mapping[str, Path]) -> str:
    samples, names = check.dataset.samples, check.dataset.names
    by_name = {sample.name: sample for sample in samples}
    broken = {p.file for p in check.dataset.problems if p.kind == "unreadable image"}

    def picture(figure: _Figure) -> tuple[_Figure, bytes]:
        photo = PhotoFile(paths[figure.name])
        size = shrunk_to(photo.size, _SIDE)
        canvas = photo.pixels(size).copy()
        if sample := by_name.get(figure.name):
            labels, thickness = sample.objects, 2 if len(sample.objects) < 50 else 1
            for class_id in np.unique(labels.class_ids).tolist():
                boxes = rescale(labels.xyxy[labels.class_ids == class_id], photo.size, size)
                draw_boxes(canvas, boxes, class_colour(class_id), thickness)
        for boxes, colour in figure.marked:
            draw_boxes(canvas, rescale(boxes, photo.size, size), colour, 2)
        return figure, encode_jpeg(canvas, quality=75)

    leaks = {leak.second: leak for leak in reversed(check.leaks) if broken.isdisjoint(leak[:2])}
    doubted = {p.file: p.kind for p in reversed(check.dataset.problems) if p.file in by_name}
    spread = np.linspace(0, len(samples) - 1, min(_SAMPLED, len(samples))).astype(int)
    galleries = {
        "Leaks, in pairs": [
            _Figure(name, leak.evidence)
            for leak in list(leaks.values())[: _SHOWN // 2]
            for name in leak[:2]
        ],
        "Labels that the model disputes": [
            _Figure(
                s.sample.name,
                s.reason,
                [(s.unlabelled.xyxy, _YELLOW), (s.mislabelled.xyxy, _YELLOW), (s.unseen, _WHITE)],
            )
            for s in check.suspects[:_SHOWN]
        ],
        "Images with problems": [_Figure(*item) for item in list(doubted.items())[-_SHOWN:]],
        "A spread of the images": [_Figure(samples[index].name) for index in spread],
    }
    return render(
        "inspection",
        "sheet.html",
        title=title,
        check=check,
        facts=check.as_json(),
        colours={name: class_colour(number) for number, name in enumerate(names)},
        problems=by_kind(check.dataset.problems),
        descriptions=DESCRIPTIONS,
        listed=_LISTED,
        galleries={
            heading: list(map_ahead(picture, figures, usable_cores()))
            for heading, figures in galleries.items()
            if figures
        },
    )
