"""The result of a check."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fieldlens.core.arrays import Floats
from fieldlens.core.boxes import area
from fieldlens.datasets import Dataset
from fieldlens.evaluation.scores import TINY_SHARE
from fieldlens.inspection.box_checks import Suspect

PERCENTILES = 0, 10, 50, 90, 100


class Leak(NamedTuple):
    first: str
    second: str
    evidence: str


@dataclass(frozen=True)
class Check:
    dataset: Dataset
    """The images that can be used, with every problem found."""
    leaks: list[Leak]
    plan: list[str]
    """What `train` will choose, and why."""
    suspects: list[Suspect]
    sheet: Path

    @property
    def has_faults(self) -> bool:
        return bool(self.leaks) or any(problem.is_fault for problem in self.dataset.problems)

    @cached_property
    def box_sides(self) -> Floats:
        """The square root of each box's area."""
        return np.sqrt(np.concatenate([[], *(area(s.objects.xyxy) for s in self.dataset.samples)]))

    @cached_property
    def tiny_share(self) -> float:
        samples = self.dataset.samples
        is_tiny = (area(s.objects.xyxy) < TINY_SHARE * math.prod(s.size) for s in samples)
        return sum(int(flags.sum()) for flags in is_tiny) / max(1, len(self.box_sides))

    @property
    def side_percentiles(self) -> dict[int, float]:
        if not len(self.box_sides):
            return {}
        values = np.percentile(self.box_sides, PERCENTILES).round(1).tolist()
        return dict(zip(PERCENTILES, values, strict=True))

    def as_json(self) -> dict[str, Any]:
        samples = self.dataset.samples
        return {
            "formats": self.dataset.formats,
            **self.dataset.counts(),
            "empty_images": sum(not len(sample.objects) for sample in samples),
            "difficult": sum(int(sample.objects.is_difficult.sum()) for sample in samples),
            "splits": self.dataset.counts_by_split(),
            "box_side_percentiles": self.side_percentiles,
            "tiny_share": self.tiny_share,
            "problems": [
                {"kind": p.kind, "is_fault": p.is_fault, "file": p.file, "message": p.message}
                for p in self.dataset.problems
            ],
            "leaks": [leak[:2] for leak in self.leaks],
            "leak_evidence": [leak.evidence for leak in self.leaks],
            "plan": self.plan,
            "suspects": [suspect.as_json() for suspect in self.suspects],
            "sheet": str(self.sheet),
        }
