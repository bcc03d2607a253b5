"""Boxes that overlap, found without comparing all with all."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices
from fieldlens.core.boxes import iou

_PAIRS_IN_A_BLOCK = 1 << 15


class Pairs(NamedTuple):
    """The entries of a sparse `[N, M]` matrix of overlaps."""

    rows: Indices
    columns: Indices
    overlaps: Floats

    def subset(self, which: Indices | Flags) -> "Pairs":
        return Pairs(self.rows[which], self.columns[which], self.overlaps[which])

    @staticmethod
    def join(parts: "list[Pairs]") -> "Pairs":
        empty = Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32))
        return Pairs(*map(np.concatenate, zip(empty, *parts, strict=True)))


def nearby_blocks(first: Boxes, second: Boxes) -> Iterator[tuple[Indices, Indices]]:
    """Small groups of `first`, each with all of `second` that may overlap it.

    The groups are the leaves of a k-d tree over the four coordinates, so that a few huge boxes
    get a branch to themselves.
    """
    waiting = [(np.arange(len(first)), np.arange(len(second)))]
    while waiting:
        rows, columns = waiting.pop()
        if len(rows) <= 1 or len(rows) * len(columns) <= _PAIRS_IN_A_BLOCK:
            if len(rows) and len(columns):
                yield rows, columns
            continue
        own = np.ascontiguousarray(first[rows].T)
        left, top, right, bottom = np.ascontiguousarray(second[columns].T)
        middle = len(rows) // 2
        order = np.argpartition(own[np.ptp(own, axis=1).argmax()], middle)
        for half in (order[:middle], order[middle:]):
            x1, y1, x2, y2 = own.take(half, axis=1)
            is_apart = (left > x2.max()) | (right < x1.min())
            is_apart |= (top > y2.max()) | (bottom < y1.min())
            waiting.append((rows[half], columns[~is_apart]))


def overlapping_pairs(
    first: Boxes, second: Boxes, threshold: float, overlap: Callable[[Boxes, Boxes], Floats] = iou
) -> Pairs:
    """The entries of `overlap(first, second)` that are above 0 and reach `threshold`, unordered."""
    parts = []
    for rows, columns in nearby_blocks(first, second):
        block = overlap(first[rows], second[columns])
        down, across = np.nonzero(block >= threshold if threshold > 0 else block > 0)
        parts.append(Pairs(rows[down], columns[across], block[down, across]))
    return Pairs.join(parts)
