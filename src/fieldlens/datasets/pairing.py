"""Find the label file and the class names that belong to each image."""

import logging
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from fieldlens.datasets import yolo
from fieldlens.datasets.layout import Layout

log = logging.getLogger(__name__)

_IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?", re.IGNORECASE)
_LABEL_FOLDER = re.compile(r"labels?|annotations?|xmls?|txts?|标注|标签", re.IGNORECASE)
# Tools write no file for an empty image, but nor does someone who stopped labelling. Up to this
# share of a folder, images with no label file are taken as empty; past it they are left out.
_EMPTY_SHARE = {"train": 0.1, "val": 0.5, "test": 0.5}


class Pair(NamedTuple):
    image: Path
    label_file: Path | None
    names: tuple[str, ...]
    """What the class numbers in a YOLO file mean, if anything says so."""


def pair_up(layout: Layout, split: str) -> Iterator[Pair]:
    """The usable images of a split, in a fixed order."""
    stems = {image.stem.casefold() for images in layout.splits.values() for image in images}
    ordered = sorted(layout.splits.get(split, []), key=lambda path: (str(path.parent), path.name))
    for folder, images in groupby(ordered, lambda path: path.parent):
        label_folders = list(_label_folders(folder, layout.root))
        names = layout.names or _class_names(label_folders, layout.root)
        files = _label_files(label_folders)
        _report_orphans([path for path in files if path.stem.casefold() not in stems], folder)
        by_stem = {path.stem.casefold(): path for path in files} | {p.stem: p for p in files}
        pairs = [
            Pair(image, by_stem.get(image.stem, by_stem.get(image.stem.casefold())), names)
            for image in images
        ]
        yield from _usable(pairs, _EMPTY_SHARE[split])


def _label_folders(folder: Path, root: Path) -> Iterator[Path]:
    """Where the labels of a folder of images may lie, likeliest first."""
    for swapped in (folder, *folder.parents[:2]):
        if _IMAGE_FOLDER.fullmatch(swapped.name) or (swapped == folder and root in folder.parents):
            twins = (twin / folder.relative_to(swapped) for twin in _labels_in(swapped.parent))
            yield from filter(Path.is_dir, twins)
    if folder.is_dir():
        yield from (folder, *_labels_in(folder))


def _labels_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.glob("*") if _LABEL_FOLDER.fullmatch(p.name) and p.is_dir())


def _label_files(folders: list[Path]) -> list[Path]:
    """The least trusted first: VOC wins over YOLO, since it names its classes."""
    files = [path for folder in reversed(folders) for path in sorted(folder.glob("[!.]*"))]
    return [path for suffix in (".txt", ".xml") for path in files if path.suffix.lower() == suffix]


def _class_names(label_folders: list[Path], root: Path) -> tuple[str, ...]:
    parents = [folder.parent for folder in label_folders if root in folder.parents]
    paths = (f / name for f in (*label_folders, *parents, root) for name in yolo.CLASS_FILES)
    return next((yolo.read_class_names(path) for path in paths if path.is_file()), ())


def _report_orphans(files: list[Path], image_folder: Path) -> None:
    # Beside the images, a text file could be anything.
    labels = (p for p in files if p.parent != image_folder or p.suffix.lower() == ".xml")
    if orphans := [path for path in labels if path.name not in yolo.CLASS_FILES]:
        log.warning("%d label files have no image, such as %s", len(orphans), orphans[0])


def _usable(pairs: list[Pair], empty_share: float) -> list[Pair]:
    bare = [pair.image for pair in pairs if pair.label_file is None]
    if not bare:
        return pairs
    where = f"{bare[0].parent}: {len(bare)} of {len(pairs)} images have no label file"
    if len(bare) <= empty_share * len(pairs):
        log.info("%s, and are taken as empty", where)
        return pairs
    advice = "an empty .txt file marks an image as empty"
    log.warning("%s (such as %s), and are left out; %s", where, bare[0].name, advice)
    return [pair for pair in pairs if pair.label_file]
