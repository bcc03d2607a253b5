"""Close-ups of a model's worst mistakes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fieldlens.core.arrays import Boxes
from fieldlens.core.boxes import area, as_boxes, sides
from fieldlens.core.images import PhotoFile, encode_jpeg, resize
from fieldlens.core.overlays import draw_boxes
from fieldlens.evaluation import Scores
from fieldlens.evaluation.matches import Outcome

_SHOWN, _SHOWN_PER_IMAGE, _SIDE = 12, 4, 200
_LABEL_COLOUR, _DETECTION_COLOUR = (0, 229, 255), (255, 48, 214)


@dataclass(frozen=True)
class Mistake:
    outcome: Outcome
    box: Boxes
    is_miss: bool
    caption: str
    gravity: float

    def picture(self) -> bytes:
        """A JPEG of the surroundings: labels and detections in thin lines, the mistake in thick."""
        sample = self.outcome.sample
        side = int(min(max(64, 3 * sides(self.box).max()), *sample.size))
        corner = self.box.reshape(2, 2).mean(axis=0) - side / 2
        left, top = corner.clip(0, np.subtract(sample.size, side)).astype(int).tolist()
        crop = PhotoFile(sample.path).pixels()[top : top + side, left : left + side]
        canvas = resize(crop, (_SIDE, _SIDE)).copy()
        for boxes, colour, thickness in (
            (sample.objects.xyxy, _LABEL_COLOUR, 1),
            (self.outcome.found.xyxy, _DETECTION_COLOUR, 1),
            (self.box, _LABEL_COLOUR if self.is_miss else _DETECTION_COLOUR, 3),
        ):
            draw_boxes(
                canvas, (boxes - as_boxes([left, top] * 2)) * _SIDE / side, colour, thickness
            )
        return encode_jpeg(canvas, quality=80)


def worst_misses(scores: Scores) -> list[Mistake]:
    """The largest objects that were not found: size is no excuse for them."""

    def misses(outcome: Outcome) -> Iterable[Mistake]:
        for index in np.flatnonzero(outcome.is_missed):
            box, name = (
                outcome.sample.objects.xyxy[[index]],
                scores.names[outcome.sample.objects.class_ids[index]],
            )
            yield Mistake(outcome, box, True, name, float(area(box)[0]))

    return _worst(misses(outcome.above(scores.threshold)) for outcome in scores.outcomes)


def worst_false_alarms(scores: Scores) -> list[Mistake]:
    """The most confident detections that match no label."""

    def alarms(outcome: Outcome) -> Iterable[Mistake]:
        wrong = outcome.found[~outcome.is_right]
        for box, class_id, score in zip(wrong.xyxy, wrong.class_ids, wrong.scores, strict=True):
            yield Mistake(outcome, box[None], False, f"{scores.names[class_id]} {score:.2f}", score)

    return _worst(alarms(outcome.above(scores.threshold)) for outcome in scores.outcomes)


def _worst(by_image: Iterable[Iterable[Mistake]]) -> list[Mistake]:
    def gravest(mistakes: Iterable[Mistake], count: int) -> list[Mistake]:
        return sorted(mistakes, key=lambda mistake: -mistake.gravity)[:count]

    return gravest(
        (m for mistakes in by_image for m in gravest(mistakes, _SHOWN_PER_IMAGE)), _SHOWN
    )
