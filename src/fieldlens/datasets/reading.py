"""Read images' sizes and labels into a `Dataset`."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Boxes, Size
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import PhotoFile
from fieldlens.datasets.dataset import SPLITS, Dataset, Sample
from fieldlens.datasets.fitting import fit
from fieldlens.datasets.formats import labelme, voc, yolo
from fieldlens.datasets.formats.marks import Marks, tidy_name
from fieldlens.datasets.indexes import Listing
from fieldlens.datasets.layout import Layout, find_layout
from fieldlens.datasets.pairing import Pair, pair_up
from fieldlens.datasets.problems import Problem, report


class _Read(NamedTuple):
    pair: Pair
    split: str
    format: str
    size: Size
    boxes: Boxes
    marks: Marks


def read_dataset(data: PathLike | Layout, splits: Collection[str] = SPLITS) -> Dataset:
    """Read a data set in any known format. No image of a split not asked for is opened.

    Labels that cannot be read are an error. Whatever else is left out is logged.
    """
    layout = data if isinstance(data, Layout) else find_layout(data)
    dataset = read_what_can_be(layout, splits)
    for problem in dataset.problems:
        if problem.kind == "unreadable labels":
            raise InputError(problem.message)
    if not dataset.samples:
        cause = "".join(f" ({p.kind}: {p.message})" for p in dataset.problems[:1])
        raise InputError(
            f"{layout.root}: no readable image of {' or '.join(splits)} has YOLO, VOC, COCO, "
            f"LabelMe, CVAT, Label Studio or CSV labels{cause}"
        )
    report(dataset.problems)
    return dataset


def read_what_can_be(layout: Layout, splits: Collection[str] = SPLITS) -> Dataset:
    """Every fault becomes one of the data set's problems."""
    problems: list[Problem] = []
    pairs = ((pair, split) for split in splits for pair in pair_up(layout, split, problems))
    read = [one for pair, split in pairs if (one := _read(pair, split, problems))]

    declared = [name for names in dict.fromkeys(one.pair.names for one in read) for name in names]
    is_indexed = any(isinstance(one.pair.labels, Listing) for one in read)
    declared += layout.indexes.names if is_indexed else []
    # Where every image has a file of its own, an index is some other tool's leftover.
    is_wanted = is_indexed or not read or any(p.kind == "unlabelled" for p in problems)
    problems[:0] = [
        problem
        for split, problem in layout.indexes.problems
        if split in (None, *splits) and (is_wanted or not problem.is_fault)
    ]
    used = sorted({name for one in read for name in one.marks.names}, key=_numbers_first)
    tidy = {name: tidy_name(name) for name in declared + used}
    names = tuple(dict.fromkeys(filter(None, tidy.values())))
    ids = {name: names.index(tidied) for name, tidied in tidy.items() if tidied}
    problems += _similar_classes(tidy, layout.root)
    return Dataset(
        names,
        tuple(_sample(one, layout, ids) for one in read),
        tuple(dict.fromkeys(problems)),
        tuple(name for name, _ in Counter(one.format for one in read if one.format).most_common()),
    )


def _read(pair: Pair, split: str, problems: list[Problem]) -> _Read | None:
    try:
        photo = PhotoFile(pair.image)
    except InputError as error:
        problems.append(Problem.of("unreadable image", pair.image, error))
        return None
    file = pair.labels.file if isinstance(pair.labels, Listing) else pair.labels
    try:
        label_format, marks = _marks_of(pair)
        boxes, doubts = fit(marks, photo)
    except (ValueError, OSError) as error:
        problems.append(Problem.of("unreadable labels", file, getattr(error, "strerror", error)))
        return None
    problems += [Problem(kind, str(pair.image), detail) for kind, detail in doubts]
    if not len(boxes) and any(kind == "not a box" for kind, _ in doubts):  # so it is not empty
        problems.append(Problem("unlabelled", str(pair.image), "none of its shapes is a box"))
        return None
    return _Read(pair, split, label_format, photo.size, boxes, marks)


def _marks_of(pair: Pair) -> tuple[str, Marks]:
    labels = pair.labels
    if not isinstance(labels, Path):
        return (labels.format, labels.marks or Marks()) if labels else ("", Marks())
    match labels.suffix.lower():
        case ".xml":
            return "voc", voc.read_marks(labels)
        case ".json":
            return "labelme", labelme.read_marks(labels)
    return "yolo", yolo.read_marks(labels, pair.names)


def _sample(one: _Read, layout: Layout, ids: dict[str, int]) -> Sample:
    image, difficult = one.pair.image, np.zeros(len(one.boxes), bool)
    if one.marks.difficult:
        difficult[one.marks.difficult] = True
    class_ids = np.array([ids[name] for name in one.marks.names], np.int64)
    crowds = tuple(one.marks.crowds)
    return Sample(
        image, layout.name_of(image), one.size, one.boxes, class_ids, difficult, one.split, crowds
    )


def _numbers_first(name: str) -> tuple[float, str]:
    return float(name) if name.isdecimal() else math.inf, name.strip()


def _similar_classes(names: Iterable[str], root: Path) -> list[Problem]:
    """Spaces around a name are dropped, but whether "Pear" is "pear" only the user knows."""
    spellings: dict[str, dict[str, None]] = {}
    for name in names:
        spellings.setdefault("".join(name.casefold().replace("_", " ").split()), {})[name] = None
    return [
        Problem("similar classes", str(root), " and ".join(map(repr, alike)))
        for alike in spellings.values()
        if len(alike) > 1
    ]
