"""The vegetable paper's preprocessing, which evens out noise and shade."""

import cv2
import numpy as np

from fieldlens.core.arrays import Pixels

_GAMMA_TABLE = np.rint(255 * np.linspace(0, 1, 256) ** 0.8).astype(np.uint8)


def enhance(image: Pixels) -> Pixels:
    """A 3x3 median filter, a gamma of 0.8, then CLAHE on lightness (clip 2, 8x8 tiles)."""
    lab = cv2.cvtColor(cv2.LUT(cv2.medianBlur(image, 3), _GAMMA_TABLE), cv2.COLOR_RGB2Lab)
    lab[..., 0] = cv2.createCLAHE(2.0, (8, 8)).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_Lab2RGB)
