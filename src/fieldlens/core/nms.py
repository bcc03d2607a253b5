"""The one non-maximum suppression (NMS), with box voting, shared by every model."""

from dataclasses import dataclass

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Floats, Indices
from fieldlens.core.boxes import iou, sides
from fieldlens.core.detections import Detections
from fieldlens.core.neighbours import nearby_blocks, overlapping_pairs

SCORE_FLOOR = 0.001
"""The lowest confidence that is scored."""

_VOTER_IOU = 0.6
_VOTER_SHARE = 0.25
_VOTING_FLOOR = 0.04
"""Boxes that score less are not moved: a barely trained network has thousands."""
_TOP_K_SHARE, _MIN_TOP_K = 0.1, 1000
_MAX_AT_ONCE = 4096
"""OpenCV compares each box with every survivor, which is quickest up to about this many."""


@dataclass(frozen=True)
class Suppression:
    iou: float = 0.55
    """Boxes that overlap more than this are one object."""
    by_class: bool = False
    """Otherwise classes compete: a fruit that could be green or red is still one fruit."""
    votes: bool = True


def suppress(found: Detections, rule: Suppression) -> Detections:
    """Keep the best of each cluster of boxes, best first."""
    found = found.best_first()
    boxes = found.xyxy.astype(float)
    if rule.by_class and len(found):  # each class gets a stretch of the plane to itself
        boxes[:, ::2] += found.class_ids[:, None] * (np.ptp(boxes) + 1)
    return found[_greedy_nms(boxes, found.scores, rule.iou)]


def _greedy_nms(boxes: Floats, scores: Floats, max_iou: float) -> Indices:
    """Of boxes that are best first. The better half is settled first, and thins out the other."""
    if len(boxes) <= _MAX_AT_ONCE:
        rectangles = np.hstack([boxes[:, :2], sides(boxes)])
        kept = cv2.dnn.NMSBoxes(rectangles, scores, 0.0, max_iou)  # type: ignore[arg-type]
        return np.asarray(kept, np.int64)
    middle = len(boxes) // 2
    better = _greedy_nms(boxes[:middle], scores[:middle], max_iou)
    pairs = overlapping_pairs(boxes[middle:], boxes[better], max_iou)
    rest = np.delete(np.arange(middle, len(boxes)), pairs.rows[pairs.overlaps > max_iou])
    return np.append(better, rest[_greedy_nms(boxes[rest], scores[rest], max_iou)])


def select(boxes: Boxes, scores: Floats, conf: float, rule: Suppression) -> Detections:
    """Turn a network's `boxes[N, 4]` and `scores[N, C]` into detections scoring `conf` or more.

    With votes, a survivor moves to the score-weighted mean of the boxes that agree. Who votes
    depends on the survivor's score and not on `conf`, so a threshold never moves a box.
    """
    best = scores.max(axis=1)
    lowest_voter = max(conf, _VOTING_FLOOR) * _VOTER_SHARE
    likely = np.flatnonzero(best >= min(conf, lowest_voter))
    voters = Detections(boxes[likely], best[likely], scores[likely].argmax(axis=1))
    kept = suppress(_pre_nms_top_k(voters[voters.scores >= conf], len(boxes)), rule)
    if not rule.votes:
        return kept
    moved = kept.xyxy.copy()
    for rows, columns in nearby_blocks(kept.xyxy[kept.scores >= _VOTING_FLOOR], voters.xyxy):
        moved[rows] = _vote(kept[rows], voters[columns])
    return kept.with_boxes(moved)


def _pre_nms_top_k(found: Detections, cells: int) -> Detections:
    """Cap only the low scores, which a barely trained network gives to every cell."""
    top_k = (found.scores >= _VOTING_FLOOR).sum() + max(_MIN_TOP_K, int(_TOP_K_SHARE * cells))
    return found if len(found) <= top_k else found.best_first()[:top_k]


def _vote(kept: Detections, voters: Detections) -> Boxes:
    floors = kept.scores[:, None] * _VOTER_SHARE
    voters = voters[voters.scores >= floors.min()]
    agrees = (iou(kept.xyxy, voters.xyxy) > _VOTER_IOU) & (voters.scores >= floors)
    weights = agrees * voters.scores
    total = weights.sum(axis=1, keepdims=True)
    # einsum, because a matrix product would wake BLAS threads that fight the engine's.
    mean = np.einsum("kv,cv->kc", weights, voters.xyxy.T.copy()) / np.maximum(total, 1e-12)
    return np.where(total > 0, mean, kept.xyxy)
