"""The 8-connected pieces of a mask, measured by its runs of pixels.

A mask has some hundred times fewer runs than pixels, which makes this several times quicker than
OpenCV's own statistics.
"""

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices, Pixels


class Pieces:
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

    @property
    def boxes(self) -> Boxes:
        edges = np.full((4, self.count), np.inf)
        negated = self._lefts, self._rows, -self._lefts - self._lengths, -self._rows - 1
        for edge, values in zip(edges, negated, strict=True):
            np.minimum.at(edge, self._owners, values.astype(float))
        return abs(edges.T).astype(np.float32)

    def touching(self, mask: Pixels) -> Flags:
        """Whether each piece has a pixel of `mask`, which must be 0 outside the pieces."""
        flat, is_touched = mask.ravel(), np.zeros(self.count, bool)
        is_first = flat[1:] > flat[:-1]
        is_touched[self.labels.ravel()[np.flatnonzero(is_first) + 1]] = True
        is_touched[self.labels[mask[:, 0] > 0, 0]] = True
        return is_touched

    def areas_within(self, box: Boxes) -> Floats:
        x1, y1, x2, y2 = box
        lengths = np.minimum(self._lefts + self._lengths, x2) - np.maximum(self._lefts, x1)
        return self._sums(lengths.clip(0) * ((self._rows >= y1) & (self._rows < y2)))

    def parents_among(self, wholes: "Pieces") -> Indices:
        """The label in `wholes`, whose mask must contain this one, of each piece."""
        parents = np.zeros(self.count, np.int64)
        parents[self._owners] = wholes.labels[self._rows, self._lefts]
        return parents

    def fill(self, mask: Pixels, is_chosen: Flags, value: int) -> None:
        runs = np.flatnonzero(is_chosen[self._owners])
        lengths = self._lengths[runs]
        along = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        mask[
            np.repeat(self._rows[runs], lengths), np.repeat(self._lefts[runs], lengths) + along
        ] = value

    def _sums(self, values: Floats | Indices) -> Floats:
        return np.bincount(self._owners, values, self.count).astype(float)
