"""Detect in a list of sources, and write tables, pictures, labels and maps."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from fieldlens.core.cluster import connect
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, make_folder
from fieldlens.core.images import size_of
from fieldlens.core.parallel import usable_cores
from fieldlens.core.progress import progress_bar
from fieldlens.datasets import Dataset, Sample
from fieldlens.datasets.writing import check_format, write_labels
from fieldlens.field.detecting.photos import PhotoJob
from fieldlens.field.detecting.tables import DETECTIONS, Tables
from fieldlens.field.finder import Finder
from fieldlens.field.footage import Footage, VideoWriter, until_stopped
from fieldlens.field.journal import Journal, open_journal
from fieldlens.field.sources import Source, Sources, open_sources, protect_sources
from fieldlens.field.tracking import Tracker
from fieldlens.runtime import Model
from fieldlens.runtime.model import check_options, load_for

log = logging.getLogger(__name__)


@dataclass
class Batch:
    """What `detect` did. Each frame of a video counts as an image, and each object in it once."""

    out: Path
    counts: dict[str, int]
    """Objects by class, over all sources."""
    images: int = 0
    unreadable: list[str] = field(default_factory=list)

    def add(self, counts: Iterable[int]) -> None:
        for name, count in zip(self.counts, counts, strict=True):
            self.counts[name] += int(count)

    def skip(self, error: InputError) -> None:
        log.warning("skipped %s", error)
        self.unreadable.append(str(error))


def detect(
    sources: Source | Iterable[Source],
    model: PathLike | Model | None = None,
    out: PathLike = "found",
    *,
    conf: float | None = None,
    scale: float | None = None,
    labels: Sequence[str] = (),
    pictures: bool | None = None,
    frames: bool = False,
    seconds: float | None = None,
    cell: float = 1.0,
    on_line: Callable[[str], None] | None = None,
    device: str = "cpu",
    threads: int | None = None,
    cluster: str | None = None,
) -> Batch:
    """Write `detections.csv`, `counts.csv`, `pictures/` and any maps. The same call resumes it.

    `labels` names formats (coco, yolo, voc, labelme) to write as well, each in a folder of that
    name. `pictures` are drawn by default, except for a live source, which runs for `seconds` or
    until Ctrl-C. With `frames` a folder is a video. `cell` is the side of a density raster's cells,
    in metres. `on_line` gets each image's JSON line when it is ready. A file that cannot be read
    is reported, and does not stop the rest.
    """
    out, labels = Path(out), [labels] if isinstance(labels, str) else labels
    own = [path.resolve() for path in (out, out / "pictures", out / "maps")]
    found = open_sources(sources, own, as_frames=frames, seconds=seconds)
    drawn = out / "pictures" if pictures or (pictures is None and not found.is_live) else None
    check_options(conf, scale)
    _check_outputs(out, found, labels, drawn)
    found.check_maps(out / "maps", cell, marker=out / DETECTIONS)
    if cluster and (found.footage or found.mosaics):
        raise InputError("--cluster is for photos, and not for videos or mosaics")
    is_many = len(found.photos) >= 2 * (threads or usable_cores()) or found.has_long_ones
    model = load_for(model, is_many, "cpu" if cluster else device, threads)
    batch = Batch(out, dict.fromkeys(model.names, 0))

    with ExitStack() as opened:
        workers = opened.enter_context(connect(cluster)) if cluster else None
        make_folder(out)
        journal = opened.enter_context(
            open_journal(out, model, ("detect", conf, scale, cell, bool(drawn)))
        )
        tables = opened.enter_context(Tables(out, model.names, bool(found.footage), on_line))
        job = PhotoJob(model, conf, scale, drawn, workers, device)
        samples = _in_photos(found, job, journal, tables, batch, keeps=bool(labels))
        tracker, finder = (
            partial(Tracker, model, conf=conf, scale=scale),
            Finder(model, conf, scale),
        )
        for name, footage in found.footage.items():
            film = drawn and drawn / found.film_name(name)
            _in_footage(name, footage, tracker(), film, tables, batch)
        for name, stem in found.map_stems(out / "maps").items():
            _in_mosaic(name, found.mosaics[name], finder, (stem, cell), journal, tables, batch)
        for label_format in labels:
            write_labels(Dataset(tuple(model.names), samples), label_format, out / label_format)
    return batch


def _check_outputs(out: Path, sources: Sources, labels: Sequence[str], drawn: Path | None) -> None:
    """Refuse to write over the user's photos, or over labels that someone may have corrected."""
    for label_format in labels:
        check_format(label_format)
        if sources.footage or sources.mosaics:
            raise InputError("--labels is for photos, and not for videos or mosaics")
        if any((out / label_format).glob("*")):
            raise InputError(f"{out / label_format}: already has labels; move them or change --out")
    if drawn:
        protect_sources(drawn, sources.paths, marker=out / DETECTIONS)


def _in_photos(
    sources: Sources, job: PhotoJob, journal: Journal, tables: Tables, batch: Batch, keeps: bool
) -> tuple[Sample, ...]:
    photos, samples = sources.photos, []
    if not photos:
        return ()
    with progress_bar("detecting") as advance:
        results = zip(photos.items(), job.run(photos, journal), strict=True)
        for done, ((name, path), seen) in enumerate(results, 1):
            advance(done / len(photos), f"{done} of {len(photos)}")
            if isinstance(seen, InputError):
                batch.skip(seen)
                continue
            size, found = seen.size, seen.found
            tables.print_line(name, size, found, seen.captured, None)
            tables.add_counts(name, counts := tables.add_boxes(name, found), seen.position)
            batch.add(counts)
            batch.images += 1
            if keeps:
                difficult = np.zeros(len(found), bool)
                samples.append(Sample(path, name, size, found.xyxy, found.class_ids, difficult))
    return tuple(samples)


def _in_footage(
    name: str, footage: Footage, tracker: Tracker, film: Path | None, tables: Tables, batch: Batch
) -> None:
    with ExitStack() as opened, until_stopped(footage):
        advance = opened.enter_context(progress_bar("detecting"))
        writer = film and opened.enter_context(closing(VideoWriter(film, footage)))
        try:
            for frame, tracks in tracker.follow(footage):
                own = frame.name_in(name)
                tables.print_line(own, size_of(frame.image), tracks, frame.captured, frame.seconds)
                tables.add_counts(own, tables.add_boxes(own, tracks))
                if writer:
                    writer.write(tracker.draw(frame.image, tracks))
                advance(frame.progress, name)
        except InputError as error:
            if footage.is_live:
                raise
            batch.skip(InputError(f"the rest of {error}") if tracker.frames else error)
    batch.add(tracker.counts.values())
    batch.images += tracker.frames


def _in_mosaic(
    name: str,
    path: Path,
    finder: Finder,
    maps: tuple[Path, float],
    journal: Journal,
    tables: Tables,
    batch: Batch,
) -> None:
    from fieldlens.field.detecting.mosaics import map_objects
    from fieldlens.field.maps.mosaic import open_mosaic
    from fieldlens.field.maps.survey import Survey

    counts = np.zeros(len(finder.names), int)
    try:
        with open_mosaic(path) as mosaic:
            for found in map_objects(Survey(mosaic, finder, *maps, finder.names), finder, journal):
                counts += tables.add_boxes(name, found)
    except InputError as error:
        batch.skip(error)
    else:
        tables.add_counts(name, counts)
        batch.add(counts)
        batch.images += 1
