"""`count`: each object of a video once, by class."""

import json
import logging
import tempfile
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import IO

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, csv_rows
from fieldlens.core.output_folder import OutputFolder
from fieldlens.footage import Footage, LiveFeed
from fieldlens.jobs.runner import FrameResult, play
from fieldlens.jobs.sources import Source, open_footage
from fieldlens.runtime.model import load_for
from fieldlens.runtime.predictor import DetectorLike
from fieldlens.tracking import Tracker

log = logging.getLogger(__name__)

_SUMMARY, _OBJECTS, _TRACKS, _VIDEO = "count.json", "objects.csv", "tracks.csv", "counted.mp4"
_TABLES = _SUMMARY, _OBJECTS, _TRACKS
_OBJECT_COLUMNS = "track", "class", "score", "first_frame", "last_frame", "sightings"
_TRACK_COLUMNS = "frame", "seconds", "track", "class", "score", "x1", "y1", "x2", "y2"
_DOUBTFUL_SHARE = 0.1


@dataclass(frozen=True)
class Count:
    total: int
    classes: dict[str, int]
    frames: int
    unplaced_frames: int
    """Those in which the camera's motion could not be told."""
    complete: bool
    """False if a live source was lost for a while."""


def count(
    source: Source,
    model: DetectorLike = None,
    out: PathLike | None = None,
    *,
    conf: float | None = None,
    scale: float | None = None,
    video: bool = False,
    seconds: float | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> Count:
    """Count in a video file, a folder of frames, a camera or a stream.

    `out` gets `tracks.csv`, `objects.csv`, `count.json` and, with `video`, a drawn copy. A live
    source is counted for `seconds`, or until Ctrl-C. A video that is cut short, or whose frames do
    not overlap, raises `InputError` after those files are written.
    """
    footage = open_footage(source, seconds)
    if video and not out:
        raise InputError("--video needs --out")
    with ExitStack() as opened:
        output = OutputFolder(out, "count", replaces=[_VIDEO]) if out else None
        if output:
            opened.enter_context(output)
            output.protect([] if footage.is_live else [str(source)])
            output.claim([*_TABLES, _VIDEO] if video else _TABLES)
        detector = load_for(model, is_many=not footage.is_live, device=device, threads=threads)
        tracker = Tracker(detector, conf=conf, scale=scale)
        # Sightings wait on disk, since only the end of the video shows which objects count.
        sightings = opened.enter_context(tempfile.TemporaryFile("w+"))
        damage = _track(tracker, footage, output, video, sightings)
        is_whole = not damage and not (isinstance(footage, LiveFeed) and footage.outages)
        result = Count(
            tracker.total, tracker.counts, tracker.frames, tracker.unplaced_frames, is_whole
        )
        if output:
            _write(output, tracker, sightings, result)
        if damage:
            raise InputError(f"{damage}, so there is no whole count ({result.total} up to there)")
    if result.unplaced_frames > _DOUBTFUL_SHARE * result.frames:
        log.warning(
            f"the camera's motion could not be told in {result.unplaced_frames} of {result.frames} "
            f"frames, so the count may be off"
        )
    return result


def _track(
    tracker: Tracker, footage: Footage, output: OutputFolder | None, draws: bool, sightings: IO[str]
) -> InputError | None:
    """Gives the reason why the count is not whole, if there is one."""

    def results() -> Generator[FrameResult, None, None]:
        for frame, tracks in tracker.follow(footage):
            if output:
                seen = frame.number, frame.seconds, tracks.track_ids(), tracks.as_lists()
                print(json.dumps(seen), file=sightings)
            picture = tracker.draw(frame.image, tracks) if draws else None
            yield FrameResult(frame, f"{tracker.total} so far", picture)

    def withdraw_earlier_count(_result: FrameResult) -> None:
        """Only once a frame has come, so that a source which cannot be opened costs nothing."""
        if output and tracker.frames == 1:
            output.remove([*_TABLES, _VIDEO])
            output.write(_SUMMARY, json.dumps({"complete": False}).encode())

    video = output.draft(_VIDEO) if output and draws else None
    if error := play(results(), footage, video, withdraw_earlier_count):
        if not tracker.frames:
            raise error
        return error
    if tracker.cuts > max(1, _DOUBTFUL_SHARE * tracker.frames):
        return InputError(
            f"{tracker.cuts} of {tracker.frames} frames do not overlap the one before (for "
            f"separate photos, use `fieldlens detect`)"
        )
    return None


def _write(output: OutputFolder, tracker: Tracker, sightings: IO[str], result: Count) -> None:
    """The summary comes last, since it says that the rest is whole."""
    classes = {one.id: tracker.class_name(one.class_id) for one in tracker.objects}
    with csv_rows(output.draft(_OBJECTS), _OBJECT_COLUMNS) as add:
        for one in tracker.objects:
            add([one.id, classes[one.id], f"{one.score:.4f}", one.first, one.last, one.sightings])
    sightings.seek(0)
    with csv_rows(output.draft(_TRACKS), _TRACK_COLUMNS) as add:
        for number, seconds, ids, (boxes, scores, _) in map(json.loads, sightings):
            time = "" if seconds is None else f"{seconds:.3f}"
            for track, score, box in zip(ids, scores, boxes, strict=True):
                if track in classes:
                    corners = (f"{x:.2f}" for x in box)
                    add([number, time, track, classes[track], f"{score:.4f}", *corners])
    output.publish()
    output.write(_SUMMARY, json.dumps(asdict(result), indent=1).encode())
