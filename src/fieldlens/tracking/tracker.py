"""The tracker as users call it, a frame at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fieldlens.core.arrays import Pixels
from fieldlens.core.detections import Detections
from fieldlens.core.images import ImageLike, as_photo, size_of
from fieldlens.core.overlays import draw_detections
from fieldlens.footage import Footage, Frame, map_frames
from fieldlens.runtime.predictor import DetectorLike, Predictor
from fieldlens.tracking.motion import CameraMotion
from fieldlens.tracking.tracks import Counted, TrackTable

_BLURRED_SHARE = 0.8
"""Of a model's threshold, which was chosen on sharp photos."""
_FAINT_SHARE = 0.5
"""Detections from this share of the threshold help to follow an object."""


class Tracker:
    """Follows and counts the objects of one video.

    `detector` is a model, its path, or any function from an RGB array to `Detections`; by default
    the shipped `fruit`. `conf` is by default 0.8 of its threshold.
    """

    def __init__(
        self,
        detector: DetectorLike = None,
        *,
        conf: float | None = None,
        scale: float | None = None,
    ) -> None:
        share = _BLURRED_SHARE if conf is None else 1
        self._predictor = Predictor(detector, conf, scale, share * _FAINT_SHARE)
        self._threshold = self._predictor.share_of_threshold(share)
        self._motion, self._tracks = CameraMotion(), TrackTable(self._threshold)
        self.class_name = self._predictor.class_name
        self.scale = scale
        """That of the last frame."""
        self.frames = 0
        self.unplaced_frames = 0
        """Those in which the camera's motion could not be told."""
        self.cuts = 0
        """Those of them in which most objects were new as well."""
        self._last_id = 0

    def __call__(self, frame: ImageLike, *, bgr: bool = False) -> Detections:
        image = as_photo(frame, bgr=bgr).pixels()
        self.scale = self._predictor.scale_for_frame(image)
        return self._update(image, self._predictor(image, self.scale))

    def follow(self, footage: Footage) -> Iterator[tuple[Frame, Detections]]:
        """Every frame with its tracks. Detection runs ahead on several threads."""

        def detect(job: tuple[Frame, float | None]) -> tuple[Frame, float | None, Detections]:
            frame, scale = job
            return frame, scale, self._predictor(frame.image, scale)

        jobs = ((frame, self._predictor.scale_for_frame(frame.image)) for frame in footage)
        for frame, scale, found in map_frames(detect, jobs, footage):
            self.scale = scale
            yield frame, self._update(frame.image, found, frame.number)

    @property
    def total(self) -> int:
        """The count so far. It can fall, when later frames speak against a doubtful object."""
        return self._tracks.total

    @property
    def objects(self) -> Sequence[Counted]:
        return self._tracks.counted

    @property
    def counts(self) -> dict[str, int]:
        """By class name."""
        counts = Counter(self.class_name(one.class_id) for one in self.objects)
        return dict.fromkeys(self._predictor.names, 0) | counts

    def draw(self, image: Pixels, tracks: Detections) -> Pixels:
        """A copy of an RGB frame, with each object's id and the count so far."""
        rows = zip(tracks.class_ids.tolist(), tracks.track_ids(), strict=True)
        labels = [f"{self.class_name(class_id)} #{track}" for class_id, track in rows]
        return draw_detections(image, tracks, (), labels, title=f"count: {self.total}")

    def _update(self, image: Pixels, found: Detections, number: int | None = None) -> Detections:
        motion = self._motion(image)
        self.frames += 1
        self.unplaced_frames += motion is None
        ids = self._tracks(found, motion, size_of(image), number)
        is_confident = found.scores >= self._threshold
        ids = ids[is_confident]
        if motion is None and (ids > self._last_id).sum() > len(ids) / 2:
            self.cuts += 1
        self._last_id = int(ids.max(initial=self._last_id))
        return replace(found[is_confident], ids=ids)
