"""Whether pictures continue one another across an edge, as tiles of one photo do."""

from collections.abc import Sequence

import cv2
import numpy as np

from fieldlens.core.arrays import Floats, Pixels
from fieldlens.datasets.sources.signature import SIDE, Rim

_LEAST_CORRELATION = 0.55
_SMOOTHING = 12.0
"""In pixels. Slower changes, such as sky over ground, are common to unrelated pictures."""


def any_adjoin(rims: Sequence[Rim]) -> bool:
    left, right, top, bottom = (_details(lines) for lines in zip(*rims, strict=True))
    for ends, starts in ((right, left), (bottom, top)):
        # What the pictures have at the same edge too, such as a frame or crop rows, is no seam.
        common = np.maximum(ends @ ends.T, starts @ starts.T).clip(0)
        if (ends @ starts.T - common > _LEAST_CORRELATION).any():
            return True
    return False


def _details(lines: Sequence[Pixels]) -> Floats:
    """`[N, SIDE]`, of unit length unless a line is blank."""
    rows = np.vstack([cv2.resize(line[None], (SIDE, 1)) for line in lines]).astype(np.float32)
    detail = cv2.GaussianBlur(rows, (5, 1), 1) - cv2.GaussianBlur(rows, (73, 1), _SMOOTHING)
    detail = 2 * np.tanh(detail / 8)  # or one strong edge in each would be enough to agree
    return detail / (np.linalg.norm(detail, axis=1, keepdims=True) + 1)
