"""A training's report, with close-ups of the worst mistakes: one self-contained HTML file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from fieldlens.core.arrays import Boxes
from fieldlens.core.boxes import area, as_boxes, sides
from fieldlens.core.images import PhotoFile, encode_jpeg, resize
from fieldlens.core.overlays import draw_boxes
from fieldlens.core.pages import render
from fieldlens.evaluation import Scores
from fieldlens.evaluation.matches import Outcome
from fieldlens.evaluation.scores import COLUMNS, format_metric
from fieldlens.reports.plots import History, draw_plots

_SHOWN, _SHOWN_PER_IMAGE, _SIDE = 12, 4, 200
_LABEL_COLOUR, _DETECTION_COLOUR = (0, 229, 255), (255, 48, 214)


def training_report(
    title: str,
    scores: Scores,
    history: History,
    facts: Mapping[str, object],
    departures: Sequence[str],
    trust: str,
) -> str:
    return render(
        "reports",
        "report.html",
        metric=format_metric,
        title=title,
        scores=scores,
        columns=COLUMNS,
        last=history[-1],
        plots=draw_plots(scores, history),
        galleries={
            "Largest misses": _worst_misses(scores),
            "Most confident false alarms": _worst_false_alarms(scores),
        },
        facts=facts,
        departures=departures,
        trust=trust,
    )


@dataclass(frozen=True)
class Mistake:
    outcome: Outcome
    box: Boxes
    is_miss: bool
    caption: str
    severity: float

    def picture(self) -> bytes:
        """A JPEG of the surroundings: labels and detections in thin lines, the mistake in thick."""
        sample = self.outcome.sample
        side = int(min(max(64, 3 * float(sides(self.box).max())), *sample.size))
        corner = self.box.reshape(2, 2).mean(axis=0) - side / 2
        left, top = corner.clip(0, np.subtract(sample.size, side)).astype(int).tolist()
        patch = PhotoFile(sample.path).pixels()[top : top + side, left : left + side]
        canvas = resize(patch, (_SIDE, _SIDE)).copy()
        for boxes, colour, thickness in (
            (sample.objects.xyxy, _LABEL_COLOUR, 1),
            (self.outcome.found.xyxy, _DETECTION_COLOUR, 1),
            (self.box, _LABEL_COLOUR if self.is_miss else _DETECTION_COLOUR, 3),
        ):
            in_patch = boxes - as_boxes([left, top] * 2)
            draw_boxes(canvas, in_patch * _SIDE / side, colour, thickness)
        return encode_jpeg(canvas, quality=80)


def _worst_misses(scores: Scores) -> list[Mistake]:
    """The largest objects that were not found: size is no excuse for them."""

    def misses(outcome: Outcome) -> Iterable[Mistake]:
        missed = outcome.sample.objects[outcome.is_missed]
        for box, class_id, size in zip(
            missed.xyxy, missed.class_ids, area(missed.xyxy), strict=True
        ):
            yield Mistake(outcome, box[None], True, scores.names[class_id], size)

    return _worst(map(misses, scores.counted))


def _worst_false_alarms(scores: Scores) -> list[Mistake]:
    """The most confident detections that match no label."""

    def alarms(outcome: Outcome) -> Iterable[Mistake]:
        wrong = outcome.found[~outcome.is_right]
        for box, class_id, score in zip(wrong.xyxy, wrong.class_ids, wrong.scores, strict=True):
            yield Mistake(outcome, box[None], False, f"{scores.names[class_id]} {score:.2f}", score)

    return _worst(map(alarms, scores.counted))


def _worst(by_image: Iterable[Iterable[Mistake]]) -> list[Mistake]:
    def most_severe(mistakes: Iterable[Mistake], count: int) -> list[Mistake]:
        return sorted(mistakes, key=lambda mistake: -mistake.severity)[:count]

    shortlists = (most_severe(mistakes, _SHOWN_PER_IMAGE) for mistakes in by_image)
    return most_severe(chain.from_iterable(shortlists), _SHOWN)
