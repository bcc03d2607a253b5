"""Read images' sizes and labels into a `Dataset`."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Boxes, Size
from fieldlens.core.boxes import as_boxes
from fieldlens.core.detections import CROWD, DIFFICULT, Detections
from fieldlens.core.errors import InputError
from fieldlens.core.files import GBK, PathLike, decode
from fieldlens.core.images import PhotoFile
from fieldlens.datasets.agreement import Fitted, difference
from fieldlens.datasets.class_lists import ClassList
from fieldlens.datasets.dataset import SPLITS, Dataset, Sample
from fieldlens.datasets.formats import labelme, voc, yolo
from fieldlens.datasets.formats.marks import Marks, tidy_name
from fieldlens.datasets.indexes import Listing
from fieldlens.datasets.label_geometry import fit
from fieldlens.datasets.layout import Layout, find_layout
from fieldlens.datasets.pairs import Pair, Pairing
from fieldlens.datasets.problems import Problem, by_kind, report, summary


class _Read(NamedTuple):
    pair: Pair
    split: str
    format: str
    size: Size
    boxes: Boxes
    marks: Marks
    labels: Path | Listing | None
    """Where the marks came from."""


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
        if unread := by_kind(dataset.problems).get("unread labels"):
            raise InputError(
                f"{layout.root}: no image is labelled, and there are {summary(unread)}"
            )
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
    pairing = Pairing(layout, problems)
    pairs = ((pair, split) for split in splits for pair in pairing.pairs(split))
    read = [one for pair, split in pairs if (one := _read(pair, split, problems))]

    is_indexed = any(isinstance(one.labels, Listing) for one in read)
    problems[:0] = _of_indexes(layout, splits, problems, is_used=is_indexed or not read)
    sources = _sources_of_names(read, layout.indexes.names if is_indexed else {})
    tidy = {name: tidy_name(name) for name in sources}
    names = tuple(dict.fromkeys(filter(None, tidy.values())))
    ids = {name: names.index(tidied) for name, tidied in tidy.items() if tidied}
    problems += _similar_classes(tidy, layout.root)
    problems += _unsure_encodings(sources)
    return Dataset(
        names,
        tuple(_sample(one, layout, ids) for one in read),
        tuple(dict.fromkeys(problems)),
        tuple(name for name, _ in Counter(one.format for one in read if one.format).most_common()),
    )


def _of_indexes(
    layout: Layout, splits: Collection[str], others: list[Problem], *, is_used: bool
) -> list[Problem]:
    """Where every image has a file of its own, an index is some other tool's leftover."""
    problems = [problem for split, problem in layout.indexes.problems if split in (None, *splits)]
    kinds = {problem.kind for problem in others}
    if is_used or "unlabelled" in kinds:
        return problems
    doubts = [problem for problem in problems if not problem.is_fault]
    if "taken as empty" not in kinds:
        return doubts
    broken = (problem for problem in problems if problem.kind == "unreadable labels")
    return doubts + [problem._replace(kind="unread labels") for problem in broken]


def _read(pair: Pair, split: str, problems: list[Problem]) -> _Read | None:
    try:
        photo = PhotoFile(pair.image)
    except InputError as error:
        problems.append(Problem.of("unreadable image", pair.image, error))
        return None
    if not pair.labels:
        return _Read(pair, split, "", photo.size, as_boxes([]), Marks(), None)

    versions: list[tuple[_Read, list[tuple[str, str]]]] = []
    for labels in pair.labels:
        if isinstance(labels, Path) and labels.suffix.lower() == ".txt" and pair.classes.conflict:
            problems.append(pair.classes.conflict)
            return None
        try:
            label_format, marks = _marks_of(labels, pair.classes)
            boxes, doubts = fit(marks, photo)
        except (ValueError, OSError) as error:
            kind = "unread labels" if versions else "unreadable labels"
            problems.append(Problem.of(kind, _file_of(labels), getattr(error, "strerror", error)))
            if not versions:
                return None
        else:
            versions.append(
                (_Read(pair, split, label_format, photo.size, boxes, marks, labels), doubts)
            )

    # An image whose shapes are all points or lines is not empty.
    boxed = [
        (one, doubts) for one, doubts in versions if len(one.boxes) or not one.marks.has_others
    ]
    first, doubts = (boxed or versions)[0]
    problems += [Problem(kind, str(pair.image), detail) for kind, detail in doubts]
    if not boxed:
        problems.append(Problem("unlabelled", str(pair.image), "none of its shapes is a box"))
        return None
    for other, _ in boxed[1:]:
        if conflict := _conflict(first, other):
            problems.append(conflict)
            return None
    return first


def _marks_of(labels: Path | Listing, classes: ClassList) -> tuple[str, Marks]:
    if isinstance(labels, Listing):
        return labels.format, labels.marks or Marks()
    match labels.suffix.lower():
        case ".xml":
            return "voc", voc.read_marks(labels)
        case ".json":
            return "labelme", labelme.read_marks(labels)
    return "yolo", yolo.read_marks(labels, classes.names, classes.keypoint_values)


def _file_of(labels: Path | Listing | None) -> Path | None:
    return labels.file if isinstance(labels, Listing) else labels


def _conflict(first: _Read, other: _Read) -> Problem | None:
    def fitted(one: _Read) -> Fitted:
        return Fitted(one.marks, one.boxes, one.format != "yolo" or bool(one.pair.classes.names))

    if not (how := difference(fitted(other), fitted(first), first.size)):
        return None
    detail = (
        f"labels {first.pair.image.name} otherwise than {_file_of(first.labels)} does ({how}); "
        f"remove the one that is out of date"
    )
    return Problem("unreadable labels", str(_file_of(other.labels)), detail)


def _sources_of_names(read: list[_Read], indexed: dict[str, Path]) -> dict[str, Path | None]:
    """Every class with the first file to name it: the declared in their order, then the rest."""
    declared: dict[str, Path | None] = {}
    for classes in dict.fromkeys(one.pair.classes for one in read):
        declared |= {name: classes.file for name in classes.names if name not in declared}
    declared |= {name: file for name, file in indexed.items() if name not in declared}
    users = {name: one for one in reversed(read) for name in one.marks.names}
    others = sorted(users.keys() - declared.keys(), key=_numbers_first)
    return declared | {name: _file_of(users[name].labels) for name in others}


def _unsure_encodings(sources: dict[str, Path | None]) -> Iterator[Problem]:
    """The bytes of "Äpfel" in a Western code page are also good GBK, so only the user can tell."""
    first_names = {file: name for name, file in reversed(sources.items()) if not name.isascii()}
    for file, name in first_names.items():
        if file and decode(file.read_bytes(), file).encoding == GBK:
            western = name.encode(GBK, "replace").decode("cp1252", "replace")
            detail = (
                f"has the class {name!r} if its encoding is GBK, or {western!r} if it is Western; "
                f"save it as UTF-8 to settle that"
            )
            yield Problem("unsure encoding", str(file), detail)


def _sample(one: _Read, layout: Layout, ids: dict[str, int]) -> Sample:
    flags = None
    if one.marks.difficult:
        flags = np.zeros(len(one.boxes), np.uint8)
        flags[list(one.marks.difficult)] = DIFFICULT
        flags[list(one.marks.crowds)] = CROWD
    objects = Detections.labels(one.boxes, [ids[name] for name in one.marks.names], flags)
    return Sample(one.pair.image, layout.name_of(one.pair.image), one.size, objects, one.split)


def _numbers_first(name: str) -> tuple[float, str, str]:
    return float(name) if name.isdecimal() else math.inf, name.strip(), name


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
