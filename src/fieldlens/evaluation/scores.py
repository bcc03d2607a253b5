"""Every figure that is reported for a set of detections."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fieldlens.core.arrays import Flags, Floats, Indices, Size
from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.datasets import Sample
from fieldlens.datasets.duplicates import leak_warning
from fieldlens.evaluation.average_precision import Ranking, SizeRange
from fieldlens.evaluation.confidence import choose_threshold
from fieldlens.evaluation.matches import Match, Outcome, candidate_pairs
from fieldlens.evaluation.matches import match as match_objects

Selector = Callable[[Detections, Size], Flags]


TINY_SHARE = 0.001
"""Of the image's area."""

_SIZES = {
    "tiny": SizeRange(0, TINY_SHARE, is_relative=True),
    "small": SizeRange(0, 32**2),
    "medium": SizeRange(32**2, 96**2),
    "large": SizeRange(96**2, math.inf),
    "all": SizeRange(0, math.inf),
}


@dataclass(frozen=True)
class Metrics:
    """Precision, recall and F1 are of the counted boxes, at IoU 0.5. None means "no objects"."""

    objects: int
    precision: float | None
    recall: float | None
    f1: float | None
    ap50: float | None
    ap70: float | None
    ap75: float | None
    ap50_95: float | None


COLUMNS = {
    "objects": "objects",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "ap50": "AP50",
    "ap70": "AP70",
    "ap75": "AP75",
    "ap50_95": "AP50-95",
}
"""The heading of each field of `Metrics`."""
HEADLINE = "precision", "recall", "ap50", "ap50_95"


def format_metric(value: float | None) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.3f}"


@dataclass(frozen=True)
class Scores:
    names: tuple[str, ...]
    threshold: float
    overall: Metrics
    classes: dict[str, Metrics]
    sizes: dict[str, Metrics]
    confusion: Indices
    """Rows are true classes and columns predicted ones; the last of each is background."""
    precision_at_recall: Floats
    """`[class, recall level]`, at IoU 0.5."""
    outcomes: list[Outcome]
    """Every image's detections, down to the lowest confidence."""
    counted: list[Outcome]
    """Those that count."""
    match: Match = "iou"
    leaking: int = 0
    """How many of the images share a source with training images."""

    @property
    def caveat(self) -> str:
        return leak_warning(self.leaking, len(self.outcomes))

    @property
    def counts(self) -> Indices:
        """The true and the found number of objects in each image, `[images, 2]`."""
        return np.array([(o.true_count, len(o.found)) for o in self.counted])

    @property
    def count_mae(self) -> float:
        return float(abs(np.diff(self.counts)).mean())

    @property
    def count_bias(self) -> float:
        """The mean of found less true: positive for overcounting."""
        return float(np.diff(self.counts).mean())

    def rows(self) -> list[tuple[str, Metrics]]:
        """The lines of a table: all objects, each class, and each size that occurs."""
        sizes = [(f"{name} objects", row) for name, row in self.sizes.items() if row.objects]
        return [("all", self.overall), *self.classes.items(), *sizes]

    def as_json(self) -> dict[str, Any]:
        return {
            "images": len(self.outcomes),
            "leaking_images": self.leaking,
            "threshold": self.threshold,
            "match": self.match,
            **asdict(self.overall),
            "count_mae": self.count_mae,
            "count_bias": self.count_bias,
            "classes": {name: asdict(metrics) for name, metrics in self.classes.items()},
            "sizes": {name: asdict(metrics) for name, metrics in self.sizes.items()},
            "confusion": {"labels": [*self.names, "background"], "rows": self.confusion.tolist()},
            "counts": [
                {"image": outcome.sample.name, "true": true, "found": found}
                for outcome, (true, found) in zip(self.outcomes, self.counts.tolist(), strict=True)
            ],
        }


def score(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    names: Sequence[str],
    threshold: float | None = None,
    *,
    match: Match = "iou",
    counts: Callable[[Detections], Detections] | None = None,
) -> Scores:
    """Score each sample's detections. With no `threshold`, the best for these data is chosen.

    `counts` gives the best of an image's detections, which then count in place of the threshold.
    """
    unnamed = set(Detections.join(found).class_ids.tolist()) - set(range(len(names)))
    if unnamed:
        raise InputError(
            f"a detection has class {min(unnamed)}, but only {len(names)} classes are named "
            f"({', '.join(names)}); give the detector `names`"
        )
    images = zip(samples, found, strict=True)
    found = [seen[sample.is_labelled_at(seen.xyxy)].best_first() for sample, seen in images]
    candidates = [candidate_pairs(s, seen, match) for s, seen in zip(samples, found, strict=True)]
    outcomes = list(map(match_objects, samples, found, candidates))
    threshold = choose_threshold(outcomes) if threshold is None else threshold
    confident = [outcome.above(threshold) for outcome in outcomes]
    if counts:
        chosen = map(counts, found)
        confident = [
            match_objects(sample, seen, pairs.subset(pairs.rows < len(seen)))
            for sample, seen, pairs in zip(samples, chosen, candidates, strict=True)
        ]

    ranking = Ranking(samples, found, candidates, len(names))
    tables = {name: ranking.precision_table(sizes) for name, sizes in _SIZES.items()}
    sizes = {name: _metrics(confident, _of_size(_SIZES[name]), tables[name]) for name in _SIZES}
    classes = {
        name: _metrics(confident, _of_class(class_id), tables["all"][[class_id]])
        for class_id, name in enumerate(names)
    }
    confusion = np.zeros((len(names) + 1,) * 2, np.int64)
    for outcome in confident:
        np.add.at(confusion, outcome.confusions(len(names), match), 1)
    overall = sizes.pop("all")
    curves = tables["all"][:, 0]
    return Scores(
        tuple(names),
        threshold,
        overall,
        classes,
        sizes,
        confusion,
        curves,
        outcomes,
        confident,
        match,
    )


def _of_class(class_id: int) -> Selector:
    return lambda objects, _size: objects.class_ids == class_id


def _of_size(sizes: SizeRange) -> Selector:
    return lambda objects, image_size: sizes.holds(objects.xyxy, image_size)


def _metrics(outcomes: Sequence[Outcome], select: Selector, table: Floats) -> Metrics:
    right = false = missed = 0
    for outcome in outcomes:
        sample, found = outcome.sample, outcome.found
        wanted = select(sample.objects, sample.size)
        right += int(wanted[outcome.objects[outcome.is_right]].sum())
        missed += int(wanted[outcome.is_missed].sum())
        false += int(select(found, sample.size)[~outcome.is_right].sum())
    objects = right + missed
    if not objects:
        return Metrics(0, 0.0 if false else None, None, None, None, None, None, None)
    by_iou = np.nanmean(table, axis=(0, 2)).tolist()
    return Metrics(
        objects,
        precision=right / max(1, right + false),
        recall=right / objects,
        f1=2 * right / (right + false + objects),
        ap50=by_iou[0],
        ap70=by_iou[4],
        ap75=by_iou[5],
        ap50_95=float(np.mean(by_iou)),
    )
