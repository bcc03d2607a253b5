"""Whether an image can be weeded at all: it is bright enough, and shows the model's own crop."""

import numpy as np

from fieldlens.core.arrays import Pixels
from fieldlens.core.detections import Detections
from fieldlens.runtime.appearance import object_features
from fieldlens.runtime.predictor import Predictor

TOO_DARK, NO_CROP, OTHER_CROP = "too dark", "no crop found", "unlike the model's crop"
"""Why all of an image's vegetation is unknown."""
MAY_BE_CROP = "at the edge or near the crop"
"""Why some of it is."""

_DARKEST_LEVEL, _BRIGHT_SHARE = 30, 0.02
"""So much of an image must be brighter than this, or its colours are mostly noise."""
_JUDGED_CROPS = 3
_SCORES, _MOST_DISTANCES = (0, 0.95, 1), (0.25, 1.39, 2.0)
"""How unlike the training objects a crop may look: more, the higher the model scores it."""
_SCORE_MARGIN = 0.2
"""A model that stores no appearance must score this share of the way from its threshold to 1."""


def is_too_dark(image: Pixels) -> bool:
    step = max(1, max(image.shape) // 100)
    return bool((image[::step, ::step, 1] > _DARKEST_LEVEL).mean() < _BRIGHT_SHARE)


def doubt_about(
    predictor: Predictor, image: Pixels, scale: float | None, crops: Detections, found: Detections
) -> str | None:
    """None if `crops` show the model's own crop. A detector that is no model is taken on trust.

    A model of another crop also finds something in many photos, so a box alone proves little.
    `found` has the crops, and whatever else the model knows.
    """
    if not len(crops):
        return NO_CROP
    if not (model := predictor.model):
        return None
    if model.info.is_generic:  # it finds fruit, and no plants
        return OTHER_CROP
    best = found[np.argsort(-found.scores)[:_JUDGED_CROPS]]
    scores, threshold = model.own_scores(best.scores), model.info.threshold
    score = float(scores[0])
    if not model.info.appearance:
        return None if score >= threshold + _SCORE_MARGIN * (1 - threshold) else NO_CROP
    judged = best[scores >= min(threshold, score)]
    distances = model.info.appearance.distances(object_features(image, judged.xyxy))
    is_like = np.median(distances) <= np.interp(score, _SCORES, _MOST_DISTANCES)
    if is_like and not predictor.is_unfamiliar(image, scale, found):
        return None
    return OTHER_CROP if score >= threshold else NO_CROP
