"""How the scene moves through the frame, from the pictures alone."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldlens.core.arrays import Boxes, Floats, Pixels
from fieldlens.core.boxes import as_boxes, centres, sides
from fieldlens.core.images import resize, size_of

_SIDE, _CORNERS, _FEWEST_CORNERS = 320, 80, 5
_AGREEING_SHARE = 0.25
_KEY_REACH = 0.08 * _SIDE
_BRIDGED_FRAMES = 10
"""So many frames that match nothing, as when a branch sweeps past, keep the key frame."""


class CameraMotion:
    """Follows corners from a key frame by optical flow, and fits a shift, a turn and a zoom.

    The key frame is kept until the view has moved on, so a camera at rest gathers no drift.
    """

    def __init__(self) -> None:
        self._key: Pixels | None = None
        self._corners: NDArray[Any] | None = None
        self._pose: Floats = np.eye(3)
        self._step: Floats = np.eye(3)
        self._failures = 0

    def __call__(self, image: Pixels) -> Floats | None:
        """The 3x3 matrix that takes the last frame's pixels to this one's; None if unknown."""
        size = size_of(image)
        factor = max(1.0, max(size) / _SIDE)
        small = max(1, round(size[0] / factor)), max(1, round(size[1] / factor))
        view = cv2.cvtColor(resize(image, small), cv2.COLOR_RGB2GRAY)
        if self._key is None or self._key.shape != view.shape:
            is_first = self._key is None
            self._take_key(view)
            return np.eye(3) if is_first else None
        pose, agreeing = self._register(view, self._step @ self._pose)
        if agreeing < 2 * _AGREEING_SHARE:  # a jolt, or frames taken far apart
            second = self._register(view, _shift_between(self._key, view))
            pose, agreeing = max((pose, agreeing), second, key=lambda fit: fit[1])
        if agreeing < _AGREEING_SHARE:
            self._failures += 1
            if self._corners is None or self._failures > _BRIDGED_FRAMES:
                self._take_key(view)
            return None
        step = np.asarray(pose @ np.linalg.inv(self._pose), float)
        self._step = np.eye(3) if self._failures else step
        self._pose, self._failures = np.asarray(pose, float), 0
        if agreeing < 0.6 or np.hypot(*pose[:2, 2]) > _KEY_REACH:
            self._take_key(view)
        enlarge = np.diag([size[0] / small[0], size[1] / small[1], 1])
        return np.asarray(enlarge @ step @ np.linalg.inv(enlarge), float)

    def _take_key(self, view: Pixels) -> None:
        self._key, self._pose = view, np.eye(3)
        self._corners = cv2.goodFeaturesToTrack(view, _CORNERS, 0.01, _SIDE / 24)

    def _register(self, view: Pixels, guess: Floats) -> tuple[Floats, float]:
        """The pose of `view` against the key frame, and the share of corners that agree."""
        if self._corners is None or self._key is None:
            return guess, 0.0
        guessed = cv2.transform(self._corners, guess[:2])
        is_in_view = ((guessed >= 0) & (guessed < size_of(view))).all(axis=(1, 2))
        corners, guessed = self._corners[is_in_view], guessed[is_in_view]
        if len(corners) < _FEWEST_CORNERS:
            return guess, 0.0
        moved, is_found, _ = cv2.calcOpticalFlowPyrLK(
            self._key,
            view,
            corners,
            guessed,
            winSize=(15, 15),
            maxLevel=2,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        found = np.flatnonzero(is_found)
        if len(found) < _FEWEST_CORNERS or view.std() < 2:  # a blank view confirms any guess
            return guess, 0.0
        fit, agrees = cv2.estimateAffinePartial2D(
            corners[found], moved[found], ransacReprojThreshold=1.0, maxIters=100
        )
        if fit is None or agrees.sum() < _FEWEST_CORNERS or not 0.5 < np.hypot(*fit[0, :2]) < 2:
            return guess, 0.0
        return np.vstack([fit, (0, 0, 1)]), float(agrees.sum()) / len(corners)


def moved_by(motion: Floats, boxes: Boxes) -> Boxes:
    """Centres follow the motion, and sides only its zoom: a fruit's box does not grow in a turn."""
    xs, ys = np.hsplit(centres(boxes), 2)
    moved = xs * motion[:2, 0] + ys * motion[:2, 1] + motion[:2, 2]
    halves = sides(boxes) * (np.hypot(*motion[0, :2]) / 2)
    return as_boxes(np.hstack([moved - halves, moved + halves]))


def _shift_between(first: Pixels, second: Pixels) -> Floats:
    shift, _ = cv2.phaseCorrelate(first.astype(np.float32), second.astype(np.float32))
    return np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]])
