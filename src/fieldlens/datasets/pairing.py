"""Find the labels and the class names that belong to each image."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fieldlens.datasets.formats import yolo
from fieldlens.datasets.formats.parsing import head_of
from fieldlens.datasets.indexes import Listing
from fieldlens.datasets.layout import LABEL_FOLDER, Layout
from fieldlens.datasets.problems import Problem

_IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?", re.IGNORECASE)
# Tools write no file for an empty image, but nor does someone who stopped labelling. Up to this
# share of a folder, images with no label file are taken as empty; past it they are left out.
_EMPTY_SHARE = 0.1
_LEAST_TRUSTED_FIRST = ".json", ".txt", ".xml"
"""A JSON file beside a photo may be anything, and VOC names its classes where YOLO does not."""


class Pair(NamedTuple):
    image: Path
    labels: Path | Listing | None
    """Its own file, or what an index says of it."""
    names: tuple[str, ...]
    """The classes that are declared for its folder: what the numbers in a YOLO file mean."""


def pair_up(layout: Layout, split: str, problems: list[Problem]) -> Iterator[Pair]:
    """The usable images of a split, in a fixed order. The rest are added to `problems`."""
    stems = {image.stem.casefold() for images in layout.splits.values() for image in images}
    by_folder = defaultdict(list)
    for image in layout.splits.get(split, []):
        by_folder[image.parts[:-1]].append(image)
    for images in sorted(by_folder.values(), key=lambda some: str(some[0].parent)):
        folder = images[0].parent
        label_folders = [] if layout.is_one_index else list(_label_folders(folder, layout.root))
        names = layout.names or _class_names(label_folders, layout.root)
        by_stem = _label_files(label_folders)
        problems += _orphans(
            [p for stem, p in by_stem.items() if stem.casefold() not in stems], folder
        )
        by_stem = {stem.casefold(): path for stem, path in by_stem.items()} | by_stem
        kinds = (path.suffix.lower() for stem, path in by_stem.items() if stem in stems)
        has_others, pairs = any(kind != ".json" for kind in kinds), []
        for image in sorted(images, key=lambda path: path.name):
            own = by_stem.get(stem := image.stem) or by_stem.get(stem.casefold())
            listing = layout.indexes.listings.get(image)
            if own and (listing or has_others) and own.suffix.lower() == ".json":
                own = own if b'"shapes"' in head_of(own) else None
            pairs.append(Pair(image, own or listing, names))
        yield from _usable(pairs, problems)


def _label_folders(folder: Path, root: Path) -> Iterator[Path]:
    """Where the labels of a folder of images may lie, likeliest first."""
    for swapped in (folder, *folder.parents[:2]):
        if _IMAGE_FOLDER.fullmatch(swapped.name) or (swapped == folder and root in folder.parents):
            twins = (twin / folder.relative_to(swapped) for twin in _labels_in(swapped.parent))
            yield from filter(Path.is_dir, twins)
    if folder.is_dir():
        yield from (folder, *_labels_in(folder))


def _labels_in(folder: Path) -> list[Path]:
    names = sorted(filter(LABEL_FOLDER.fullmatch, _names_in(folder)))
    return [folder / name for name in names if (folder / name).is_dir()]


def _label_files(folders: list[Path]) -> dict[str, Path]:
    """The most trusted file of each stem."""
    named = [(folder, name) for folder in reversed(folders) for name in sorted(_names_in(folder))]
    return {
        name[: -len(suffix)]: folder / name
        for suffix in _LEAST_TRUSTED_FIRST
        for folder, name in named
        if name.lower().endswith(suffix) and not name.startswith(".")
    }


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 (a tenth of the time)


def _class_names(label_folders: list[Path], root: Path) -> tuple[str, ...]:
    parents = [folder.parent for folder in label_folders if root in folder.parents]
    places = (*label_folders, *parents, root) if label_folders else ()
    paths = (folder / name for folder in places for name in yolo.CLASS_FILES)
    return next((yolo.read_class_names(path) for path in paths if path.is_file()), ())


def _orphans(files: list[Path], image_folder: Path) -> Iterator[Problem]:
    for path in files:
        # JSON and CVAT's XML are the indexes' business, and beside the images text may be anything.
        if path.suffix.lower() == ".xml":
            is_label = re.search(rb"<annotation[\s>]", head_of(path)) is not None
        else:
            is_label = path.suffix.lower() == ".txt" and path.parent != image_folder
        if is_label and path.name not in yolo.CLASS_FILES:
            yield Problem("missing image", str(path))


def _usable(pairs: list[Pair], problems: list[Problem]) -> Iterator[Pair]:
    # An index lists its empty images, so one that it omits was never looked at. A CSV cannot.
    lists_all = any(isinstance(p.labels, Listing) and p.labels.format != "csv" for p in pairs)
    bare = sum(pair.labels is None for pair in pairs)
    are_empty = not lists_all and bare <= _EMPTY_SHARE * len(pairs)
    for pair in pairs:
        is_waiting = isinstance(pair.labels, Listing) and pair.labels.marks is None
        if is_waiting or (pair.labels is None and not are_empty):
            problems.append(Problem("unlabelled", str(pair.image)))
            continue
        if pair.labels is None:
            problems.append(Problem("taken as empty", str(pair.image)))
        yield pair
