"""Pair each image with its labels and class names, and decide about those that have none."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fieldlens.datasets.class_names import ClassList, class_list
from fieldlens.datasets.formats.labels import Labels
from fieldlens.datasets.label_files import LabelFiles, by_folder, most_trusted_first
from fieldlens.datasets.layout import Layout
from fieldlens.datasets.problems import Problem
from fieldlens.datasets.unread import UnreadFiles, problem_of
from fieldlens.datasets.writer import LABEL_FORMATS

# Tools write no file for an empty image, but nor does someone who stopped labelling. Up to this
# share of a folder, images with no label file are taken as empty; past it they are left out.
_EMPTY_SHARE = 0.1


class Pair(NamedTuple):
    image: Path
    labels: list[Path | Labels]
    """Its own files, and then what indexes say of it. The first is used, if the rest agree."""
    classes: ClassList


def file_of(labels: Path | Labels) -> Path:
    return labels.file if isinstance(labels, Labels) else labels


class Pairing:
    def __init__(self, layout: Layout, problems: list[Problem]) -> None:
        """Images that cannot be used are added to `problems`."""
        self._layout, self._problems = layout, problems
        self._files = LabelFiles(layout)

    def pairs(self, split: str) -> Iterator[Pair]:
        """The usable images of a split, in a fixed order."""
        first = len(self._problems)
        for images in by_folder(self._layout.splits.get(split, [])):
            yield from self._of_folder(images, split)
        bare = {problem.kind for problem in self._problems[first:] if not problem.detail}
        if bare & {"unlabelled", "taken as empty"}:
            self._problems += self._unread.problems(split, only_likely="unlabelled" not in bare)

    def _of_folder(self, images: list[Path], split: str) -> Iterator[Pair]:
        folder, indexes = images[0].parent, self._layout.indexes
        yamls = [one for one in self._layout.yamls if one.covers(folder)]
        classes = class_list(yamls, self._files.class_files(folder))
        claims = self._files.claims(folder)
        self._problems += [Problem("missing image", str(f)) for one in claims for f in one.orphans]

        pairs = []
        for image in sorted(images, key=lambda path: path.name):
            own = most_trusted_first([file for one in claims for file in one.files.get(image, ())])
            listed = [one for one in indexes.labels.get(image, ()) if not one.is_pending]
            labels: list[Path | Labels] = [*own, *listed]
            if len(labels) > 1:  # what `detect --labels` proposed contradicts nobody
                labels = [one for one in labels if not self._is_proposed(one)] or labels
            pairs.append(Pair(image, labels, classes))
        # An index lists its empty images, so one that it omits was never looked at. A CSV cannot.
        used = (labels for pair in pairs for labels in pair.labels[:1])
        formats = {labels.format for labels in used if isinstance(labels, Labels)}
        bare = [pair.image for pair in pairs if not pair.labels]
        are_empty = formats <= {"csv"} and len(bare) <= _EMPTY_SHARE * len(pairs)

        for pair in pairs:
            image = pair.image
            if pair.labels:
                yield pair
            elif why := next((one.denied[image] for one in claims if image in one.denied), None):
                self._problems.append(Problem("unlabelled", str(image), why))
            elif file := self._unread.named_like(image, split):
                self._problems += [problem_of(file), Problem("unlabelled", str(image))]
            elif are_empty and image not in indexes.labels:
                self._problems.append(Problem("taken as empty", str(image)))
                yield pair
            else:
                self._problems.append(Problem("unlabelled", str(image)))

    def _is_proposed(self, labels: Path | Labels) -> bool:
        folders = (job / name for job in self._layout.jobs for name in LABEL_FORMATS)
        return any(file_of(labels).is_relative_to(folder) for folder in folders)

    @cached_property
    def _unread(self) -> UnreadFiles:
        return UnreadFiles(self._layout, self._files.accounted_for())
