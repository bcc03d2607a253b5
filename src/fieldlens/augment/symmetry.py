"""Whether mirrors and quarter turns keep the classes apart, judged from the labelled objects.

A small kernel classifier is scored on objects that it did not learn. A move confuses two classes
when it makes one pass for the other, and learning from moved copies then loses their difference.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from fieldlens.augment.patches import Patches, describe, sample_patches
from fieldlens.core.arrays import Flags, Floats
from fieldlens.datasets.training_data import TrainingData
from fieldlens.zoo import Augmentation

log = logging.getLogger(__name__)

Move = tuple[bool, int]
"""Whether it mirrors, and then by how many quarters it turns."""

_STILL: Move = False, 0
_MIRRORS: list[Move] = [_STILL, (True, 0)]
_TURNS: list[Move] = [(False, turns) for turns in range(4)]
_ALL: list[Move] = list(product((False, True), range(4)))

_RIDGE = 0.5
_LEAST_ACCURACY = 0.7
"""Classes that are not told apart even as they were labelled are no evidence."""
_LEAST_MARGIN_KEPT = 0.7
"""The share of the margin between two classes that must be left after learning moved copies."""
_SIGNIFICANCE = 0.01
"""Seven objects, all taken for the other class once they are moved, are enough for two classes."""


def fit_symmetry(spec: Augmentation, data: TrainingData) -> Augmentation:
    """The spec with `symmetry` decided, if that was left to the data."""
    if spec.symmetry is not None:
        return spec
    patches = sample_patches(data.train)
    if patches is None:
        return replace(spec, symmetry="full")
    spec = replace(spec, turned=0.0)  # it slows the learning of classes of like shapes
    classifier = _Classifier(patches)
    mirrored = classifier.confused_by(_MIRRORS)
    turned = classifier.confused_by(_TURNS)
    if spec.flip_horizontal and not (mirrored or turned):  # together they also mirror downwards
        turned = classifier.confused_by(_ALL)
    for moves, pair in (("left-right mirrors", mirrored), ("quarter turns", turned)):
        if pair:
            first, second = (data.names[number] for number in pair)
            log.info("leaving out %s, which would confuse %s with %s", moves, first, second)
    if mirrored:
        return replace(spec, symmetry="none" if turned else "turns")
    if turned:
        return replace(spec, symmetry="mirror")
    log.info("keeping mirrors and quarter turns, which confuse no classes")
    return replace(spec, symmetry="full")


class _Classifier:
    """Kernel ridge regression, whose leave-one-out scores have a closed form."""

    def __init__(self, patches: Patches) -> None:
        self._classes, self._labels = np.unique(patches.class_ids, return_inverse=True)
        self._kernels = _kernels(patches)
        plain = self._scores(self._kernels[_STILL], list(self._kernels.values()))
        self._plain = dict(zip(self._kernels, plain, strict=True))

    def confused_by(self, moves: Sequence[Move]) -> tuple[int, int] | None:
        """The two classes that a group of moves confuses most, if it confuses any."""
        # Averaging a kernel over a group of moves is learning from every moved copy.
        averaged = np.mean([self._kernels[move] for move in moves], axis=0)
        (augmented,) = self._scores(averaged, [averaged])
        # The more classes there are, the more pairs can look confused by luck.
        significance, kept = _SIGNIFICANCE / max(1, len(self._classes) - 1), {}
        for pair in combinations(range(len(self._classes)), 2):
            before, after = self._margin(self._plain[_STILL], pair), self._margin(augmented, pair)
            if before <= 0 or after >= _LEAST_MARGIN_KEPT * before:
                continue
            is_right = self._is_right(self._plain[_STILL], pair)
            if is_right.mean() < _LEAST_ACCURACY:
                continue
            moved = (self._is_right(self._plain[move], pair) for move in moves)
            if min(_p_value(is_right, one) for one in moved) <= significance:
                kept[pair] = after / before
        if not kept:
            return None
        first, second = self._classes[list(min(kept, key=kept.__getitem__))].tolist()
        return first, second

    def _scores(self, kernel: Floats, queries: Sequence[Floats]) -> list[Floats]:
        """For each query kernel, `[N, classes]`: each object's scores, as learnt without it."""
        members = np.eye(len(self._classes))[self._labels]
        targets = members / members.sum(axis=0)  # so that rare classes count as much
        inverse = np.linalg.inv(kernel + _RIDGE * np.eye(len(kernel)))
        weights = inverse @ targets
        own_shares = ((query * inverse).sum(axis=1) / inverse.diagonal() for query in queries)
        return [
            query @ weights - share[:, None] * weights
            for query, share in zip(queries, own_shares, strict=True)
        ]

    def _leads(self, scores: Floats, pair: tuple[int, int]) -> list[Floats]:
        """For the objects of each of two classes, how far their own scores above the other."""
        first, second = pair
        lead = scores[:, first] - scores[:, second]
        return [lead[self._labels == first], -lead[self._labels == second]]

    def _is_right(self, scores: Floats, pair: tuple[int, int]) -> Flags:
        return np.concatenate(self._leads(scores, pair)) > 0

    def _margin(self, scores: Floats, pair: tuple[int, int]) -> float:
        return float(sum(leads.mean() for leads in self._leads(scores, pair)))


def _kernels(patches: Patches) -> dict[Move, Floats]:
    """For each move, how like each moved object is to each object as it was labelled."""
    features = {move: describe(patches.moved(*move)) for move in _ALL}
    count = len(patches.class_ids)
    likeness = np.zeros((len(_ALL), count, count), np.float32)
    for kind, still in enumerate(features[_STILL]):
        moved = np.stack([features[move][kind] for move in _ALL])
        squares = (moved**2).sum(axis=2)[:, :, None] + (still**2).sum(axis=1)
        distances = (squares - 2 * moved @ still.T).clip(0)
        likeness += np.exp(-distances / (distances.mean() + 1e-3))
    return dict(zip(_ALL, likeness / len(features[_STILL]), strict=True))


def _p_value(before: Flags, after: Flags) -> float:
    """McNemar's exact test that fewer are right after than before."""
    lost, gained = int((before & ~after).sum()), int((after & ~before).sum())
    as_uneven = sum(math.comb(lost + gained, count) for count in range(gained + 1))
    return float(as_uneven / 2 ** (lost + gained))
