"""Whether pictures continue one another across an edge, as tiles of one photo do."""

from collections.abc import Sequence

import cv2
import numpy as np

from fieldlens.core.arrays import Floats, Pixels
from fieldlens.datasets.duplicates.signature import SIDE, Border

Edges = Sequence[Floats]
"""The details of some pictures' left, right, top and bottom edges."""

_LEAST_CORRELATION, _LEAST_OVER_CHANCE = 0.4, 0.12
_LEAST_TILED_SHARE, _MOST_GROUPS = 0.33, 40
_FINE, _COARSE = 2, 12
"""Blurs, in pixels. Slower changes, such as sky over ground, are common to unrelated pictures."""
_OPPONENT_COLOURS = np.array([[0.3, 0.6, 0.1], [3, -3, 0], [1.5, 1.5, -3]], np.float32)
"""Colour counts more than brightness, which in grass changes from one pixel to the next."""
_STRONG_EDGE = 8


def are_tiled(groups: Sequence[Sequence[Border]]) -> bool:
    """Whether pictures meet others of their own group, far more than luck would have it."""
    groups = groups[:: 1 + len(groups) // _MOST_GROUPS]
    edges = [[_details(lines) for lines in zip(*borders, strict=True)] for borders in groups]
    unrelated = edges[1:] + edges[:1]
    tiled = sum(map(_has_seam, edges, unrelated))
    return tiled >= max(2, _LEAST_TILED_SHARE * len(groups))


def _has_seam(own: Edges, unrelated: Edges) -> bool:
    # Unrelated pictures and reversed lines show how well so many pairs agree by luck.
    reversed_lines = [lines[:, ::-1] for lines in own]
    chance = max(_best_match(own, unrelated), _best_match(own, reversed_lines))
    return _best_match(own, own) > max(_LEAST_CORRELATION, chance + _LEAST_OVER_CHANCE)


def _best_match(first: Edges, second: Edges) -> float:
    """Of a right edge of the `first` to a left of the `second`, or of a bottom to a top."""
    best = 0.0
    for start, end in ((0, 1), (2, 3)):
        # What two pictures have at the same edge too, such as a frame or crop rows, is no seam.
        common = np.max([_correlations(first[e], second[e]) for e in (start, end)], axis=0)
        across = _correlations(first[end], second[start]) - common.clip(0)
        best = max(best, float(across.max()))
    return best


def _details(lines: Sequence[Pixels]) -> Floats:
    """`[N, SIDE, 3]`, each of unit length unless its line is blank."""
    rows = np.vstack([cv2.resize(line[None], (SIDE, 1)) for line in lines]) @ _OPPONENT_COLOURS.T
    fine, coarse = (cv2.GaussianBlur(rows, (6 * blur + 1, 1), blur) for blur in (_FINE, _COARSE))
    detail = np.tanh((fine - coarse) / _STRONG_EDGE)  # or one edge in each would be enough to agree
    return detail / (np.linalg.norm(detail, axis=(1, 2), keepdims=True) + 0.5)


def _correlations(first: Floats, second: Floats) -> Floats:
    return first.reshape(len(first), -1) @ second.reshape(len(second), -1).T
