"""`convert` and `split`: write a whole data set, images and all, to a new folder."""

import logging
import math
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.output_folder import new_folder
from fieldlens.core.progress import progress_bar
from fieldlens.datasets.dataset import SPLITS, Dataset, Sample
from fieldlens.datasets.duplicates import source_groups
from fieldlens.datasets.formats import coco
from fieldlens.datasets.layout import find_layout
from fieldlens.datasets.reader import read_dataset
from fieldlens.datasets.splits import stratified_split
from fieldlens.datasets.training_data import with_validation
from fieldlens.datasets.writer import (
    LABEL_FORMATS,
    check_format,
    write_labels,
    write_lines,
    write_text,
)

log = logging.getLogger(__name__)

_FOLDERS = {
    "yolo": ("{split}/images", "{split}/labels"),
    "voc": ("JPEGImages", "Annotations"),
    "coco": ("{split}", "annotations"),
    "labelme": ("{split}", "{split}"),
}
"""For each format, where its images and its labels go."""


def convert(data: PathLike, out: PathLike, *, to: str) -> Dataset:
    """Write the data set as "yolo", "voc", "coco" or "labelme", and give it with its splits.

    YOLO data with no val split gets the images that `train` would hold out.
    """
    check_format(to)
    layout = find_layout(data)
    layout.keep_out(Path(out))
    with new_folder(out, "convert") as folder:
        return _write_trainable(read_dataset(layout), to, folder)


def split(
    data: PathLike,
    out: PathLike,
    *,
    ratios: str | Sequence[float] = "8:1:1",
    seed: int = 0,
    to: str | None = None,
) -> Dataset:
    """Split all the images anew into train, val and test, by source photo and class.

    The format is `to`, or else the data's own, or COCO if that is not one that can be written.
    """
    shares = _shares(ratios)
    check_format(to or "coco")
    layout = find_layout(data)
    layout.keep_out(Path(out))
    with new_folder(out, "split") as folder:
        dataset = resplit(read_dataset(layout), shares, seed)
        own = dataset.formats[0] if dataset.formats[0] in LABEL_FORMATS else "coco"
        return _write_trainable(dataset, to or ("labelme" if dataset.has_points else own), folder)


def resplit(dataset: Dataset, shares: dict[str, float], seed: int) -> Dataset:
    if seed < 0:
        raise InputError(f"seed must be a whole number from 0, not {seed}")
    samples, names = dataset.samples, list(shares)
    groups = source_groups([sample.path for sample in samples])
    splits = stratified_split(samples, groups, list(shares.values()), seed)
    if splits is None:
        raise InputError(
            f"the {len(samples)} images come from {len(groups)} source photos, too few with "
            f"objects to fill {', '.join(names)} and leave every class in training"
        )
    log.info("%d images from %d source photos", len(samples), len(groups))
    assigned = (replace(sample, split=names[n]) for sample, n in zip(samples, splits, strict=True))
    return replace(dataset, samples=tuple(assigned))


def _write_trainable(dataset: Dataset, label_format: str, folder: Path) -> Dataset:
    """Ultralytics trains on no data that lacks a val split. Gives the data set as it is written."""
    if label_format == "yolo" and dataset.split("train") and not dataset.split("val"):
        try:
            dataset = with_validation(dataset)
        except InputError as error:
            log.warning("no image can be held out, so `val` names the training images: %s", error)
            write_dataset(dataset, label_format, folder)
            folders = _yolo_folders(dataset)
            write_data_yaml(folder, folders | {"val": folders["train"]}, dataset.names)
            return dataset
    write_dataset(dataset, label_format, folder)
    return dataset


def write_dataset(dataset: Dataset, label_format: str, folder: Path) -> None:
    """Images are copied byte for byte, under names that differ even without their suffixes."""
    _warn_of_losses(dataset, label_format)
    images, labels = _FOLDERS[label_format]
    copies = [
        replace(sample, name=name, path=folder / images.format(split=sample.split) / name)
        for sample, name in zip(dataset.samples, _distinct_names(dataset.samples), strict=True)
    ]
    with progress_bar("writing") as advance:
        for done, (sample, copy) in enumerate(zip(dataset.samples, copies, strict=True), 1):
            copy.path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sample.path, copy.path)
            advance(done / len(copies), "")

    for name in SPLITS:
        part = Dataset(dataset.names, tuple(copy for copy in copies if copy.split == name))
        if not part.samples:
            continue
        if label_format == "coco":
            write_text(folder / labels / f"instances_{name}.json", coco.format_dataset(part))
        else:
            write_labels(part, label_format, folder / labels.format(split=name))
        if label_format == "voc":
            write_lines(folder / f"ImageSets/Main/{name}.txt", (s.path.stem for s in part.samples))
    if label_format == "yolo":
        write_data_yaml(folder, _yolo_folders(dataset), dataset.names)
    elif label_format != "coco":
        write_lines(folder / "classes.txt", dataset.names)


def _yolo_folders(dataset: Dataset) -> dict[str, str]:
    return {name: _FOLDERS["yolo"][0].format(split=name) for name in SPLITS if dataset.split(name)}


def write_data_yaml(folder: Path, splits: dict[str, str], names: Sequence[str]) -> None:
    import yaml

    content = {"train": None, "val": None, **splits, "names": list(names)}  # Ultralytics needs both
    write_text(folder / "data.yaml", yaml.safe_dump(content, allow_unicode=True, sort_keys=False))


def _distinct_names(samples: Sequence[Sample]) -> list[str]:
    """Only a file's own name is used, so no path in a label file decides where anything goes."""
    taken, names = Counter(["classes"]), []
    for sample in samples:
        stem = base = " ".join(sample.path.stem.split()).lstrip(".") or "image"
        while taken[stem.casefold()]:
            taken[base.casefold()] += 1
            stem = f"{base}~{taken[base.casefold()]}"
        taken[stem.casefold()] = 1
        names.append(stem + sample.path.suffix)
    return names


def _shares(ratios: str | Sequence[float]) -> dict[str, float]:
    try:
        parts = [float(part) for part in (ratios.split(":") if isinstance(ratios, str) else ratios)]
    except ValueError:
        parts = []
    if len(parts) not in (2, 3) or not (parts[0] > 0 and all(0 <= p < math.inf for p in parts)):
        raise InputError(
            f"ratios must be train:val or train:val:test, such as 8:1:1, not {ratios!r}"
        )
    return {name: part for name, part in zip(SPLITS, parts, strict=False) if part}


def _warn_of_losses(dataset: Dataset, label_format: str) -> None:
    if dataset.has_points and label_format != "labelme":
        log.warning("points become squares of a guessed size; only labelme keeps them as points")
    crowds = sum(int(sample.objects.is_crowd.sum()) for sample in dataset.samples)
    difficult = sum(int(sample.objects.is_difficult.sum()) for sample in dataset.samples) - crowds
    if label_format == "yolo" and crowds + difficult:
        log.warning(
            f"YOLO labels have no flags: {difficult} difficult objects become ordinary ones, and "
            f"{crowds} crowd regions are left out. The other formats keep both"
        )
