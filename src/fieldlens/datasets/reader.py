"""Read images' sizes and labels into a `Dataset`."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import PhotoFile
from fieldlens.datasets.centres import with_boxes_for_points
from fieldlens.datasets.class_names import (
    ClassList,
    name_sources,
    similar_classes,
    unsure_encodings,
)
from fieldlens.datasets.dataset import SPLITS, Dataset, Sample
from fieldlens.datasets.formats import labelme, voc, yolo
from fieldlens.datasets.formats.labels import LabelBuilder, Labels, tidy_name
from fieldlens.datasets.label_geometry import difference, fit
from fieldlens.datasets.layout import Layout, find_layout
from fieldlens.datasets.pairs import Pair, Pairing, file_of
from fieldlens.datasets.problems import Problem, by_kind, report, summary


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
        raise InputError(f"{layout.root}: {_why_empty(dataset, splits)}")
    report(dataset.problems)
    return dataset


def read_what_can_be(layout: Layout, splits: Collection[str] = SPLITS) -> Dataset:
    """Every fault becomes one of the data set's problems."""
    problems: list[Problem] = []
    pairing = Pairing(layout, problems)
    pairs = ((split, pair) for split in splits for pair in pairing.pairs(split))
    read = [(split, pair, labels) for split, pair in pairs if (labels := _read(pair, problems))]
    used = [labels for _, _, labels in read]

    is_indexed = any(labels.file in layout.indexes.taken for labels in used if labels.format)
    problems[:0] = _of_indexes(layout, splits, problems, is_used=is_indexed or not read)
    lists = (pair.classes for _, pair, _ in read)
    sources = name_sources(lists, layout.indexes.names if is_indexed else {}, used)
    problems += similar_classes(sources, layout.root)
    problems += unsure_encodings(sources)
    names = tuple(dict.fromkeys(filter(None, map(tidy_name, sources))))
    ids = {name: number for number, name in enumerate(names)}
    samples = []
    for split, pair, labels in read:
        new_ids = np.array([ids[tidy_name(name)] for name in labels.names], np.int64)
        own = labels.objects
        objects = Detections(own.xyxy, own.scores, new_ids[own.class_ids], flags=own.flags)
        samples.append(Sample(pair.image, layout.name_of(pair.image), labels.size, objects, split))
    samples = with_boxes_for_points(samples)
    formats = Counter(labels.format for labels in used if labels.format)
    commonest = tuple(name for name, _ in formats.most_common())
    return Dataset(names, tuple(samples), tuple(dict.fromkeys(problems)), commonest)


def _why_empty(dataset: Dataset, splits: Collection[str]) -> str:
    if unread := by_kind(dataset.problems).get("unread labels"):
        return f"no image is labelled, and there are {summary(unread)}"
    cause = "".join(f" ({p.kind}: {p.message})" for p in dataset.problems[:1])
    return (
        f"no readable image of {' or '.join(splits)} has YOLO, VOC, COCO, "
        f"LabelMe, CVAT, Label Studio, Cell Counter or CSV labels{cause}"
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


def _read(pair: Pair, problems: list[Problem]) -> Labels | None:
    """An image's labels, fitted to it. None if it is left out, as a problem."""
    try:
        photo = PhotoFile(pair.image)
    except InputError as error:
        problems.append(Problem.of("unreadable image", pair.image, error))
        return None
    if not pair.labels:
        return fit(LabelBuilder().build(pair.image, ""), photo)

    versions: list[Labels] = []
    for source in pair.labels:
        if isinstance(source, Path) and source.suffix.lower() == ".txt" and pair.classes.conflict:
            problems.append(pair.classes.conflict)
            return None
        try:
            versions.append(fit(_labels_of(source, pair.classes), photo))
        except (ValueError, OSError) as error:
            kind = "unread labels" if versions else "unreadable labels"
            problems.append(Problem.of(kind, file_of(source), getattr(error, "strerror", error)))
            if not versions:
                return None

    first, *others = [labels for labels in versions if not labels.has_no_box] or versions[:1]
    problems += [Problem(kind, str(pair.image), detail) for kind, detail in first.doubts]
    if first.has_no_box:
        problems.append(
            Problem("unlabelled", str(pair.image), "none of its shapes is a box or a point")
        )
        return None
    for other in others:
        # With no list of classes, YOLO's numbers cannot be compared with names.
        by_name = bool(pair.classes.names) or "yolo" not in (first.format, other.format)
        if how := difference(other, first, by_name=by_name):
            detail = (
                f"labels {pair.image.name} otherwise than {first.file} does ({how}); "
                f"remove the one that is out of date"
            )
            problems.append(Problem("unreadable labels", str(other.file), detail))
            return None
    return first


def _labels_of(source: Path | Labels, classes: ClassList) -> Labels:
    if isinstance(source, Labels):
        return source
    match source.suffix.lower():
        case ".xml":
            return voc.read_labels(source)
        case ".json":
            return labelme.read_labels(source)
    return yolo.read_labels(source, classes.names, classes.keypoint_values)
