"""Write a data set's labels in a labelling tool's format."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from fieldlens.core.errors import InputError
from fieldlens.datasets.dataset import Dataset
from fieldlens.datasets.formats import coco, labelme, voc, yolo

LABEL_FORMATS = {"coco": ".json", "yolo": ".txt", "voc": ".xml", "labelme": ".json"}


def check_format(name: str) -> None:
    if name not in LABEL_FORMATS:
        raise InputError(f"no label format {name!r}; choose from {', '.join(LABEL_FORMATS)}")


def write_labels(
    dataset: Dataset, label_format: str, folder: Path, destination: Path | None = None
) -> None:
    """Write labels under `folder`, in the same subfolders as their images.

    Paths in them lead from `destination`, where `folder` is a draft that will be moved there.
    """
    if label_format == "coco":
        write_text(folder / "annotations.json", coco.format_dataset(dataset))
        return
    names = with_suffix([sample.name for sample in dataset.samples], LABEL_FORMATS[label_format])
    paths = [folder / name for name in names]
    for sample, path in zip(dataset.samples, paths, strict=True):
        if label_format == "yolo":
            write_text(path, yolo.format_labels(sample))
        elif label_format == "voc":
            write_text(path, voc.format_labels(sample, dataset.names))
        else:
            parent = (destination or folder) / path.parent.relative_to(folder)
            write_text(path, labelme.format_labels(sample, dataset.names, parent))
    if label_format == "yolo":  # LabelImg wants the names beside the labels
        for parent in {path.parent for path in paths}:
            write_lines(parent / "classes.txt", dataset.names)


def with_suffix(names: Sequence[str], suffix: str) -> list[str]:
    """Swap each name's suffix, keeping the names distinct even where case does not count."""
    swapped = [str(PurePosixPath(name).with_suffix(suffix)) for name in names]
    uses = Counter(name.casefold() for name in [*swapped, "classes.txt"])
    distinct = []
    for old, new in zip(names, swapped, strict=True):
        if uses[new.casefold()] > 1:
            stem = old
            while uses[(stem + suffix).casefold()]:
                stem += "_"
            new = stem + suffix
            uses[new.casefold()] = 1
        distinct.append(new)
    return distinct


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="replace")
