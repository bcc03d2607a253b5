"""Two models' detections side by side, where they differ most."""

from collections.abc import Mapping, Sequence

import numpy as np

from fieldlens.core.boxes import rescale
from fieldlens.core.images import PhotoFile, encode_jpeg
from fieldlens.core.overlays import draw_boxes, sheet, shrunk_to
from fieldlens.datasets import Sample
from fieldlens.evaluation.matches import UNMATCHED

Sightings = Mapping[str, Sequence[Sequence[float]]]
"""By image: rows of a box and the index of the object that it found."""

_SHOWN, _SIDE = 3, 640
ALONE, SHARED, FALSE = (255, 230, 0), (0, 229, 255), (255, 48, 214)


def draw_disagreements(samples: Sequence[Sample], models: Mapping[str, Sightings]) -> bytes:
    """A JPEG with a row for each photo, and a column for each of two models."""

    def found_by_one(sample: Sample) -> set[float]:
        first, second = ({row[4] for row in seen[sample.name]} for seen in models.values())
        return (first ^ second) - {UNMATCHED}

    scored = [s for s in samples if all(s.name in seen for seen in models.values())]
    panels, titles = [], []
    for sample in sorted(scored, key=lambda sample: -len(found_by_one(sample)))[:_SHOWN]:
        size = shrunk_to(sample.size, _SIDE)
        for label, seen in models.items():
            rows = np.array(seen[sample.name]).reshape(-1, 5)
            canvas = PhotoFile(sample.path).pixels(size).copy()
            boxes = rescale(rows[:, :4], sample.size, size)
            is_false = rows[:, 4] == UNMATCHED
            is_alone = np.isin(rows[:, 4], list(found_by_one(sample)))
            draw_boxes(canvas, boxes[is_false], FALSE, 1)
            draw_boxes(canvas, boxes[~is_false & ~is_alone], SHARED, 1)
            draw_boxes(canvas, boxes[is_alone], ALONE, 3)
            panels.append(canvas)
            titles.append(f"{label}: {is_alone.sum()} found alone, {sample.path.name}")
    return encode_jpeg(sheet(panels, len(models), titles))
