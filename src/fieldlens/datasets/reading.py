"""Read images' sizes and labels into a `Dataset`."""

import logging
import math
from collections.abc import Collection
from pathlib import Path

import numpy as np

from fieldlens.core.arrays import Size
from fieldlens.core.boxes import as_boxes, clip
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import PhotoFile
from fieldlens.datasets import voc, yolo
from fieldlens.datasets.dataset import Dataset, Labels, Sample
from fieldlens.datasets.layout import Layout, find_layout
from fieldlens.datasets.pairing import Pair, pair_up

log = logging.getLogger(__name__)


def read_dataset(
    data: PathLike | Layout, splits: Collection[str] = ("train", "val", "test")
) -> Dataset:
    """Read a YOLO or VOC data set. The files of splits not asked for are never opened."""
    layout = data if isinstance(data, Layout) else find_layout(data)
    read: list[tuple[Pair, Size, Labels, str]] = []
    unreadable = []
    for split in splits:
        for pair in pair_up(layout, split):
            try:
                photo = PhotoFile(pair.image)
            except InputError as error:
                log.warning("left out %s", error)
                unreadable.append(str(error))
            else:
                read.append((pair, photo.size, _read_labels(pair, photo), split))
    if not read:
        raise InputError(f"{layout.root}: no readable image has a YOLO (.txt) or VOC (.xml) label")

    declared = [name for pair, *_ in read for name in pair.names]
    used = {name for _, _, labels, _ in read for name in labels.class_names}
    in_order = sorted(used, key=lambda name: (int(name) if name.isdecimal() else math.inf, name))
    ids = {name: number for number, name in enumerate(dict.fromkeys(declared + in_order))}
    samples = (
        Sample(
            pair.image,
            _name_within(layout.root, pair.image),
            size,
            clip(labels.boxes, (0, 0, *size)),
            np.array([ids[name] for name in labels.class_names], np.int64),
            np.array(labels.difficult, bool),
            split,
        )
        for pair, size, labels, split in read
    )
    return Dataset(tuple(ids), tuple(samples), tuple(unreadable))


def _read_labels(pair: Pair, photo: PhotoFile) -> Labels:
    if pair.label_file is None:
        return Labels(as_boxes([]), [], [])
    if pair.label_file.suffix.lower() == ".xml":
        return voc.read_labels(pair.label_file, photo)
    return yolo.read_labels(pair.label_file, photo.size, pair.names)


def _name_within(root: Path, path: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
