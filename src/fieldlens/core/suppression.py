"""The one non-maximum suppression, shared by every model."""

from dataclasses import dataclass

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Floats
from fieldlens.core.boxes import iou, sides
from fieldlens.core.detections import Detections

SCORE_FLOOR = 0.001
"""The lowest confidence that is scored."""

_VOTER_IOU = 0.6
_VOTER_SHARE = 0.25
_VOTING_FLOOR = 0.04
"""Fainter boxes stay where they are: a young network has thousands."""
_FAINT_SHARE, _FEWEST_FAINT = 0.1, 1000


@dataclass(frozen=True)
class Suppression:
    iou: float = 0.55
    """Boxes that overlap more than this are one object."""
    by_class: bool = False
    """Otherwise classes compete: a fruit that could be green or red is still one fruit."""
    votes: bool = True


def suppress(found: Detections, rule: Suppression) -> Detections:
    """Keep the best of each cluster of boxes, best first."""
    rectangles = np.hstack([found.xyxy[:, :2], sides(found.xyxy)], dtype=float)
    if rule.by_class and len(found):  # each class gets a stretch of the plane to itself
        rectangles[:, 0] += found.class_ids * (np.ptp(found.xyxy) + 1.0)
    kept = cv2.dnn.NMSBoxes(rectangles, found.scores, 0.0, rule.iou)  # type: ignore[arg-type]
    return found[np.asarray(kept, np.int64)]


def select(boxes: Boxes, scores: Floats, conf: float, rule: Suppression) -> Detections:
    """Turn a network's `boxes[N, 4]` and `scores[N, C]` into detections scoring `conf` or more.

    With votes, a survivor moves to the score-weighted mean of the boxes that agree. Who votes
    depends on the survivor's score and not on `conf`, so a threshold never moves a box.
    """
    best = scores.max(axis=1)
    likely = np.flatnonzero(best >= min(conf, max(conf, _VOTING_FLOOR) * _VOTER_SHARE))
    voters = Detections(boxes[likely], best[likely], scores[likely].argmax(axis=1))
    kept = suppress(_without_haze(voters[voters.scores >= conf], len(boxes)), rule)
    if not rule.votes:
        return kept
    voted_on = kept[kept.scores >= _VOTING_FLOOR]
    # In blocks, so that a dense scene needs no matrix of all against all.
    moved = [_vote(voted_on[start : start + 64], voters) for start in range(0, len(voted_on), 64)]
    return kept.with_boxes(np.vstack([*moved, kept.xyxy[len(voted_on) :]]))


def _without_haze(found: Detections, cells: int) -> Detections:
    """A young network gives every cell a faint box, and suppression is quadratic in them."""
    most = (found.scores >= _VOTING_FLOOR).sum() + max(_FEWEST_FAINT, int(_FAINT_SHARE * cells))
    return found if len(found) <= most else found.best_first()[:most]


def _vote(kept: Detections, voters: Detections) -> Boxes:
    floors = kept.scores[:, None] * _VOTER_SHARE
    voters = voters[voters.scores >= floors.min()]
    agrees = (iou(kept.xyxy, voters.xyxy) > _VOTER_IOU) & (voters.scores >= floors)
    weights = agrees * voters.scores
    total = weights.sum(axis=1, keepdims=True)
    # einsum, because a matrix product would wake BLAS threads that fight the engine's.
    mean = np.einsum("kv,cv->kc", weights, voters.xyxy.T.copy()) / np.maximum(total, 1e-12)
    return np.where(total > 0, mean, kept.xyxy)
