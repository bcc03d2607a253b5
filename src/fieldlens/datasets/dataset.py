"""The one type that every label format is read into and written from."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Indices, Size
from fieldlens.core.boxes import has_centre_in
from fieldlens.core.detections import Detections
from fieldlens.core.files import fingerprint
from fieldlens.datasets.problems import Problem

SPLITS = "train", "val", "test"


@dataclass(frozen=True, eq=False)
class Sample:
    """An image and its objects."""

    path: Path
    name: str
    """The path within the data set, with forward slashes."""
    size: Size
    objects: Detections
    split: str = "train"
    regions: Boxes | None = None
    """The parts that were labelled, if not the whole image."""

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.path)

    def is_labelled_at(self, boxes: Boxes) -> Flags:
        """Whether each box's centre lies where someone has looked."""
        if self.regions is None:
            return np.ones(len(boxes), bool)
        return np.any([has_centre_in(boxes, region) for region in self.regions], axis=0)

    def rows(self) -> Iterator[tuple[list[float], int, bool, bool]]:
        """Each object's box and class id, and whether it is difficult, and a crowd."""
        objects = self.objects
        columns = objects.xyxy, objects.class_ids, objects.is_difficult, objects.is_crowd
        return zip(*(column.tolist() for column in columns), strict=True)

    def without_crowds(self) -> "Sample":
        return replace(self, objects=self.objects.without_crowds())

    def renumbered(self, new_ids: Indices) -> "Sample":
        objects = replace(self.objects, class_ids=new_ids[self.objects.class_ids])
        return replace(self, objects=objects)


@dataclass(frozen=True)
class Dataset:
    names: tuple[str, ...]
    samples: tuple[Sample, ...]
    problems: tuple[Problem, ...] = ()
    """Whatever was left out, or taken on trust, in reading it."""
    formats: tuple[str, ...] = ()
    """Of its label files, the commonest first."""

    @property
    def unreadable(self) -> tuple[str, ...]:
        """Why each image that could not be opened is absent."""
        return tuple(p.message for p in self.problems if p.kind == "unreadable image")

    def split(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def counts(self) -> dict[str, Any]:
        """Of images, of boxes, and of boxes by class."""
        found = count_classes(self.samples)
        classes = {name: found[number] for number, name in enumerate(self.names)}
        return {"images": len(self.samples), "boxes": found.total(), "classes": classes}

    def counts_by_split(self) -> dict[str, dict[str, Any]]:
        parts = {name: tuple(self.split(name)) for name in SPLITS}
        return {name: Dataset(self.names, part).counts() for name, part in parts.items() if part}

    def as_one_class(self, name: str) -> "Dataset":
        return self._with_classes([name], [0] * len(self.names))

    def renumbered(self, first_names: Sequence[str]) -> "Dataset":
        """The same data with `first_names` as its first classes, followed by any others."""
        names = list(dict.fromkeys([*first_names, *self.names]))
        return self._with_classes(names, [names.index(name) for name in self.names])

    def without_classes(self, unused: Collection[int]) -> "Dataset":
        kept = [number not in unused for number in range(len(self.names))]
        return self._with_classes(list(compress(self.names, kept)), (np.cumsum(kept) - 1).tolist())

    @property
    def has_points(self) -> bool:
        return any(sample.objects.is_point.any() for sample in self.samples)

    def without_points(self) -> "Dataset":
        """Images and classes that had nothing else go too."""
        boxed = (s for s in self.samples if not (s.objects and s.objects.is_point.all()))
        samples = tuple(replace(s, objects=s.objects[~s.objects.is_point]) for s in boxed)
        gone = count_classes(self.samples).keys() - count_classes(samples).keys()
        return replace(self, samples=samples).without_classes(gone)

    def _with_classes(self, names: Sequence[str], new_ids: Sequence[int]) -> "Dataset":
        samples = tuple(sample.renumbered(np.array(new_ids, np.int64)) for sample in self.samples)
        return replace(self, names=tuple(names), samples=samples)


def count_classes(samples: Iterable[Sample]) -> Counter[int]:
    return Counter(number for sample in samples for number in sample.objects.class_ids.tolist())
