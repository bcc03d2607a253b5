"""Whether two pictures are cuts of one photo, two shots of one scene, or neither."""

from typing import Literal

import cv2
import numpy as np

from fieldlens.core.arrays import Floats, Pixels
from fieldlens.core.images import size_of
from fieldlens.datasets.duplicates.signature import THUMBNAIL_SHRINK, Signature, orientations

Relation = Literal["copy", "retake"]

_MIN_SIMILARITY = 0.8 * 127**2
_INLIER_ERROR, _NEAR_ERROR = 1.5, 8.0
_FEW_INLIERS, _MANY_INLIERS = 4, 14
_MIN_SPREAD = 0.15
"""The share of the overlap that the inliers span. A logo or a date stamp spans less."""
_NO_PARALLAX = 0.6
"""In pixels. A camera that moved shifts near and far things unequally; editing a photo does not."""
_SAME_THUMBNAIL, _SAME_OVERLAP, _SAME_SCENE = 0.99, 0.96, 0.5


def compare(first: Signature, second: Signature) -> Relation | None:
    if relation := _by_keypoints(first, second):
        return relation
    return "copy" if _is_same_whole(first, second) else None


def _by_keypoints(first: Signature, second: Signature) -> Relation | None:
    here, there = _matches(first, second)
    if len(here) < _FEW_INLIERS:
        return None
    matrix, _ = cv2.estimateAffine2D(
        there, here, ransacReprojThreshold=_INLIER_ERROR, maxIters=3000
    )
    if matrix is None or not np.isfinite(matrix).all():
        return None
    most, least = np.linalg.svd(matrix[:, :2], compute_uv=False)
    if not 0.3 < least <= most < min(3.3, 2 * least):
        return None
    errors = np.hypot(*(there @ matrix[:, :2].T + matrix[:, 2] - here).T)
    inliers = here[errors < _INLIER_ERROR]
    count = len({(x, y) for x, y in (inliers // 4).tolist()})  # one blob, at any scale, is one
    if count < _FEW_INLIERS:
        return None
    overlap, correlation = _overlap(first.thumbnail, second.thumbnail, matrix.astype(float))
    if correlation >= _SAME_OVERLAP:
        return "copy"
    if count < _MANY_INLIERS or cv2.contourArea(cv2.convexHull(inliers)) < _MIN_SPREAD * overlap:
        return None
    if np.percentile(errors[errors < _NEAR_ERROR], 80) <= _NO_PARALLAX * max(1, most):
        return "copy"
    return "retake" if correlation >= _SAME_SCENE else None


def _matches(first: Signature, second: Signature) -> tuple[Floats, Floats]:
    """The keypoints whose descriptors are mutual nearest neighbours."""
    own = partners = np.zeros(0, int)
    if len(first.keypoints) and len(second.keypoints):
        ours, theirs = first.descriptors.astype(np.float32), second.descriptors.astype(np.float32)
        similarity = cv2.gemm(ours, theirs, 1, ours, 0, flags=cv2.GEMM_2_T)
        partners = similarity.argmax(axis=1)
        is_mutual = similarity.argmax(axis=0)[partners] == np.arange(len(partners))
        own = np.flatnonzero(is_mutual & (similarity.max(axis=1) > _MIN_SIMILARITY))
    return first.keypoints[own].astype(np.float32), second.keypoints[partners[own]].astype(
        np.float32
    )


def _overlap(first: Pixels, second: Pixels, matrix: Floats) -> tuple[float, float]:
    """The area that two thumbnails share, in keypoints' pixels, and how well they agree there."""
    linear, size = matrix[:, :2], size_of(first)
    matrix = np.c_[linear, matrix[:, 2] / THUMBNAIL_SHRINK + (linear.sum(axis=1) - 1) / 2]
    moved = cv2.warpAffine(second, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    covered = cv2.warpAffine(np.ones_like(second), matrix, size, flags=cv2.INTER_NEAREST)
    shared = cv2.erode(covered, np.ones((3, 3), np.uint8)) > 0
    agreement = _correlation(_detail(first)[shared], _detail(moved)[shared])
    return float(shared.sum()) * THUMBNAIL_SHRINK**2, agreement if shared.sum() >= 100 else 0.0


def _is_same_whole(first: Signature, second: Signature) -> bool:
    ours, ways = _detail(first.thumbnail), orientations(_detail(second.thumbnail))
    return any(w.shape == ours.shape and _correlation(ours, w) >= _SAME_THUMBNAIL for w in ways)


def _detail(picture: Pixels) -> Floats:
    grey = picture.astype(np.float32)
    return cv2.GaussianBlur(grey, (5, 5), 0.7) - cv2.GaussianBlur(grey, (9, 9), 1.8)


def _correlation(first: Floats, second: Floats) -> float:
    """The 1 keeps blank pictures, whose detail is rounding error, from inliers."""
    return float((first * second).sum() / np.sqrt((first**2).sum() * (second**2).sum() + 1))
