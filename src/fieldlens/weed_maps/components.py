"""The 8-connected components of a mask, measured by its runs of pixels.

A mask has some hundred times fewer runs than pixels, which makes this several times quicker than
OpenCV's own statistics.
"""

from collections.abc import Iterator
from functools import cached_property

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices, Pixels

_PIXELS_AT_ONCE = 1 << 20


class Components:
    """Arrays are indexed by label, where 0 is the background and has nothing."""

    def __init__(self, mask: Pixels) -> None:
        self.count, labels = cv2.connectedComponents(mask)
        self.labels: Indices = labels.astype(np.int32, copy=False)
        # A blank column on the left ends each row's last run; one more pixel ends the last row's.
        flat = np.append(
            cv2.copyMakeBorder(mask, 0, 0, 1, 0, cv2.BORDER_CONSTANT, value=0), np.uint8(0)
        )
        changes = np.flatnonzero(flat[1:] != flat[:-1])
        self._rows, self._lefts = np.divmod(changes[::2], mask.shape[1] + 1)
        self._lengths = changes[1::2] - changes[::2]
        self._owners = self.labels[self._rows, self._lefts]
        self.areas: Indices = self._sums(self._lengths).astype(int)

    @property
    def centroids(self) -> Floats:
        middles = self._lefts + (self._lengths - 1) / 2, self._rows
        sums = np.column_stack([self._sums(middle * self._lengths) for middle in middles])
        return sums / np.maximum(self.areas, 1)[:, None]

    @cached_property
    def boxes(self) -> Boxes:
        edges = np.full((4, self.count), np.inf)
        edges[:, 0] = 0
        negated = self._lefts, self._rows, -self._lefts - self._lengths, -self._rows - 1
        for edge, values in zip(edges, negated, strict=True):
            np.minimum.at(edge, self._owners, values.astype(float))
        return abs(edges.T).astype(np.float32)

    def touching(self, mask: Pixels) -> Flags:
        """Whether each component has a pixel of `mask`."""
        return self._sums(self._highest(mask)) > 0

    def areas_within(self, box: Indices) -> tuple[Indices, Indices]:
        """The labels of the components that reach into a box, in order, and their pixels there."""
        x1, y1, x2, y2 = box
        runs = slice(*np.searchsorted(self._rows, (y1, y2)))
        lefts = self._lefts[runs]
        lengths = np.minimum(lefts + self._lengths[runs], x2) - np.maximum(lefts, x1)
        labels, places = np.unique(self._owners[runs][lengths > 0], return_inverse=True)
        return labels, np.bincount(places, lengths[lengths > 0], len(labels)).astype(int)

    def peaks(self, heights: Pixels) -> Indices:
        """The x and y of each one's highest pixel; of several, that nearest to its centroid."""
        tops = np.zeros(self.count, np.uint8)
        np.maximum.at(tops, self._owners, highest := self._highest(heights))
        centroids, best = self.centroids, np.full(self.count, np.inf)
        peaks = np.zeros((self.count, 2), int)
        for ys, xs in self._pixels_of(np.flatnonzero(highest == tops[self._owners])):
            is_top = heights[ys, xs] == tops[self.labels[ys, xs]]
            points, owners = np.c_[xs[is_top], ys[is_top]], self.labels[ys, xs][is_top]
            distances = np.hypot(*(points - centroids[owners]).T)
            np.minimum.at(best, owners, distances)
            is_best = distances == best[owners]
            labels, first = np.unique(owners[is_best], return_index=True)
            peaks[labels] = points[is_best][first]
        return peaks

    def parents_among(self, wholes: "Components") -> Indices:
        """The label in `wholes`, whose mask must contain this one, of each component."""
        parents = np.zeros(self.count, np.int64)
        parents[self._owners] = wholes.labels[self._rows, self._lefts]
        return parents

    def fill(self, mask: Pixels | Indices, is_chosen: Flags, value: int) -> None:
        for ys, xs in self._pixels_of(np.flatnonzero(is_chosen[self._owners])):
            mask[ys, xs] = value

    def remove(self, is_chosen: Flags) -> None:
        """These components keep their labels and boxes, but have no pixels from now on."""
        self.fill(self.labels, is_chosen, 0)
        self.areas[is_chosen], is_left = 0, ~is_chosen[self._owners]
        runs = self._rows, self._lefts, self._lengths, self._owners
        self._rows, self._lefts, self._lengths, self._owners = (part[is_left] for part in runs)

    def _pixels_of(self, runs: Indices) -> Iterator[tuple[Indices, Indices]]:
        """Rows and columns, a part at a time, since they take sixteen times a mask's memory."""
        parts = np.cumsum(self._lengths[runs]) // _PIXELS_AT_ONCE
        for part in np.split(runs, np.flatnonzero(np.diff(parts)) + 1):
            lengths = self._lengths[part]
            starts = np.repeat(self._lefts[part] - (np.cumsum(lengths) - lengths), lengths)
            yield np.repeat(self._rows[part], lengths), starts + np.arange(len(starts))

    def _highest(self, values: Pixels) -> Pixels:
        """The largest value along each run."""
        starts = self._rows * values.shape[1] + self._lefts
        bounds = np.column_stack([starts, starts + self._lengths]).ravel()
        return np.maximum.reduceat(values.ravel(), bounds[bounds < values.size])[::2]

    def _sums(self, values: Floats | Indices) -> Floats:
        return np.bincount(self._owners, values, self.count).astype(float)
