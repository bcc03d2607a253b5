"""The one type that every label format is read into and written from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Indices, Size
from fieldlens.core.files import fingerprint


class Labels(NamedTuple):
    """The content of one label file, in the pixels of the upright image."""

    boxes: Boxes
    class_names: list[str]
    difficult: list[bool]


@dataclass(frozen=True, eq=False)
class Sample:
    """An image and its objects."""

    path: Path
    name: str
    """The path within the data set, with forward slashes."""
    size: Size
    boxes: Boxes
    class_ids: Indices
    difficult: Flags
    """Objects that count neither as found nor as missed."""
    split: str = "train"

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.path)


@dataclass(frozen=True)
class Dataset:
    names: tuple[str, ...]
    samples: tuple[Sample, ...]
    unreadable: tuple[str, ...] = ()
    """Why each image that could not be opened is absent."""

    def split(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def renumbered(self, first_names: Sequence[str]) -> "Dataset":
        """The same data with `first_names` as its first classes, followed by any others."""
        names = list(dict.fromkeys([*first_names, *self.names]))
        new_ids = np.array([names.index(name) for name in self.names], np.int64)
        samples = (replace(sample, class_ids=new_ids[sample.class_ids]) for sample in self.samples)
        return replace(self, names=tuple(names), samples=tuple(samples))
