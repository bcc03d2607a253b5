"""Link each frame's detections to the objects that earlier frames showed.

Fruit stays where it hangs, so an object's place is carried along with the scene, also while a leaf
hides it and after it has left the frame. When it shows again, it is known.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices, Size
from fieldlens.core.boxes import area, centres, clip, sides
from fieldlens.core.detections import Detections
from fieldlens.tracking.association import UNMATCHED, match
from fieldlens.tracking.config import CONFIG
from fieldlens.tracking.motion import moved_by

NO_ID = 0

_TRACK = np.dtype(
    [
        ("box", "f4", 4),
        *((name, "i8") for name in ("id", "class_id", "first", "last", "sightings", "misses")),
        *((name, "i8") for name in ("confident", "duplicates")),
        *(
            (name, "f8")
            for name in ("score_sum", "class_lead", "uncertainty", "parallax", "evidence")
        ),
        ("carried", "f8", 2),
    ],
    align=True,
)


class Counted(NamedTuple):
    """An object that counts. `first` and `last` are the frames in which it was seen."""

    id: int
    class_id: int
    score: float
    first: int
    last: int
    sightings: int


class TrackTable:
    """Detections under `threshold` help to follow an object, and weigh against counting it."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._tracks: NDArray[Any] = np.zeros(0, _TRACK)
        self._settled: list[Counted] = []
        self._frame, self._last_id = -1, NO_ID

    def __call__(
        self, found: Detections, motion: Floats | None, size: Size, frame: int | None = None
    ) -> Indices:
        """The id of each detection, or `NO_ID` while its object has never been confident."""
        self._frame = self._frame + 1 if frame is None else frame
        self._predict(motion, size)
        tracks, is_confident = self._tracks, found.scores >= self._threshold
        maturity = tracks["confident"] / (tracks["confident"] + CONFIG.half_maturity_frames)
        owners, duplicated = match(
            found.xyxy, is_confident, tracks["box"], tracks["uncertainty"], maturity, size
        )
        is_new = owners == UNMATCHED
        is_missed = area(clip(tracks["box"], (0, 0, *size))) > 0.5 * area(tracks["box"])
        is_missed[owners[~is_new]] = False
        tracks["misses"] += is_missed
        tracks["duplicates"][duplicated] += 1
        self._correct(owners[~is_new], found.xyxy[~is_new], size)
        if is_new.any():
            owners[is_new] = self._begin(found.xyxy[is_new], size)
        ids = self._record(owners, found)
        self._forget()
        return ids

    @property
    def counted(self) -> list[Counted]:
        return sorted(self._settled + self._counted_among(self._tracks))

    @property
    def total(self) -> int:
        return len(self._settled) + int(self._counts(self._tracks).sum())

    def _predict(self, motion: Floats | None, size: Size) -> None:
        tracks = self._tracks
        if motion is None:
            tracks["uncertainty"] += 0.01 * max(size)
            return
        boxes = moved_by(motion, tracks["box"])
        steps = centres(boxes - tracks["box"])
        # What hangs nearer than the rest of the scene moves further, by a steady factor.
        tracks["box"] = boxes + np.tile(steps * tracks["parallax"][:, None], 2)
        tracks["carried"] += steps
        tracks["uncertainty"] += CONFIG.drift * np.hypot(*steps.T)

    def _correct(self, owners: Indices, boxes: Boxes, size: Size) -> None:
        """Move the tracks onto their detections, and update their drift and parallax."""
        tracks = self._tracks
        expected, is_cut = tracks["box"][owners], _at_edge(boxes, size)
        is_known = ~is_cut & ~_at_edge(expected, size)
        errors = ((boxes - expected) * is_known).reshape(-1, 2, 2).sum(axis=1)
        errors /= np.maximum(is_known.reshape(-1, 2, 2).sum(axis=1), 1)

        is_back = self._frame - tracks["last"][owners] > CONFIG.absence_frames
        if (has_left := is_back & is_cut.any(axis=1)).any():  # the rest have drifted as they did
            is_absent = self._frame - tracks["last"] > CONFIG.absence_frames
            most = tracks["uncertainty"][is_absent, None]
            drift = np.clip(np.median(errors[has_left], axis=0), -most, most)
            tracks["box"][is_absent] += CONFIG.gain * np.tile(drift, 2)

        # A box of another size shows more or less of its object, and not a movement.
        growth = np.tile(sides(boxes) / np.maximum(sides(clip(expected, (0, 0, *size))), 1), 2)
        is_more, is_less = growth > CONFIG.partial_ratio, growth < 1 / CONFIG.partial_ratio
        is_telling = (is_known & ~is_more & ~is_less).all(axis=1) & ~is_back
        is_telling &= sides(boxes).max(axis=1) < CONFIG.partial_ratio**2 * sides(boxes).min(axis=1)
        carried = tracks["carried"][owners] * is_telling[:, None]
        tracks["evidence"][owners] += np.square(carried).sum(axis=1)
        tracks["parallax"][owners] += (errors * carried).sum(axis=1) / tracks["evidence"][owners]

        is_outward = (boxes - expected) * (-1, -1, 1, 1) > 0
        shares = np.where(is_less & ~is_outward, CONFIG.gain**3, CONFIG.gain)
        shares[is_outward & (is_more | is_cut)] = 1
        # The frame's edge is not the object's: that side moves with the one opposite.
        moves = np.where(is_cut & ~is_outward, np.tile(errors, 2), boxes - expected)
        tracks["box"][owners] += shares * moves
        tracks["carried"][owners] = tracks["uncertainty"][owners] = 0

    def _begin(self, boxes: Boxes, size: Size) -> Indices:
        tracks, new = self._tracks, np.zeros(len(boxes), _TRACK)
        new["box"], new["first"] = boxes, self._frame
        new["evidence"] = (CONFIG.parallax_prior * max(size)) ** 2
        self._tracks = np.concatenate([tracks, new])
        return len(tracks) + np.arange(len(boxes))

    def _record(self, owners: Indices, found: Detections) -> Indices:
        seen = self._tracks[owners]
        seen["last"] = self._frame
        seen["sightings"] += 1
        seen["confident"] += found.scores >= self._threshold
        seen["score_sum"] += found.scores
        # A running majority vote, weighed by score.
        seen["class_lead"] += np.where(seen["class_id"] == found.class_ids, 1, -1) * found.scores
        seen["class_id"] = np.where(seen["class_lead"] < 0, found.class_ids, seen["class_id"])
        seen["class_lead"] = abs(seen["class_lead"])
        needs_id = np.flatnonzero((seen["id"] == NO_ID) & (seen["confident"] > 0))
        seen["id"][needs_id] = self._last_id + 1 + np.arange(len(needs_id))
        self._last_id += len(needs_id)
        self._tracks[owners] = seen
        return seen["id"].copy()

    def _forget(self) -> None:
        tracks = self._tracks
        is_gone = (tracks["sightings"] < CONFIG.min_hits) & (tracks["misses"] > CONFIG.max_misses)
        if len(tracks) > CONFIG.max_tracks:
            oldest = np.argsort(tracks["last"])[: len(tracks) - CONFIG.max_tracks * 9 // 10]
            is_gone[oldest] |= tracks["last"][oldest] < self._frame
        if is_gone.any():
            self._settled += self._counted_among(tracks[is_gone])
            self._tracks = tracks[~is_gone]

    def _counts(self, tracks: NDArray[Any]) -> Flags:
        """Among many frames anything doubtful is confident in one, so that is not enough."""
        sightings, misses = tracks["sightings"], tracks["misses"]
        needed = CONFIG.hits_per_sighting * sightings + CONFIG.hits_per_miss * misses
        fewest = np.minimum(sightings + misses, CONFIG.min_hits)
        # A double box now and then begins a second track on one object, beside the first.
        is_own = tracks["confident"] > tracks["duplicates"]
        return is_own & (tracks["confident"] >= needed.clip(fewest, CONFIG.most_hits_needed))

    def _counted_among(self, tracks: NDArray[Any]) -> list[Counted]:
        counted = tracks[self._counts(tracks)]
        counted["score_sum"] /= counted["sightings"]
        columns = ["id", "class_id", "score_sum", "first", "last", "sightings"]
        return [Counted(*row) for row in counted[columns].tolist()]


def _at_edge(boxes: Boxes, size: Size) -> Flags:
    """Whether each side of each box is at the frame's edge or past it."""
    return np.hstack(
        [boxes[:, :2] < CONFIG.edge_pixels, boxes[:, 2:] > np.subtract(size, CONFIG.edge_pixels)]
    )
