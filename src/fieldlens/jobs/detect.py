"""Detect in a list of sources, and write tables, pictures, labels and maps."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fieldlens.core.arrays import Indices, Size
from fieldlens.core.boxes import rescale
from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import PhotoFile, encode_jpeg, size_of
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.overlays import draw_detections
from fieldlens.core.parallel import usable_cores
from fieldlens.core.tags import capture_time, gps_position
from fieldlens.datasets import Dataset, Sample
from fieldlens.datasets.writer import check_format, write_labels
from fieldlens.footage import Footage
from fieldlens.jobs.detection_tables import COUNTS, DETECTIONS, PHOTOS, PLACES, Tables
from fieldlens.jobs.remote import PhotoResult, PhotoStep
from fieldlens.jobs.runner import FrameResult, run_job
from fieldlens.jobs.sources import MAPS, PICTURES, Source, Sources, open_sources
from fieldlens.runtime import Model
from fieldlens.runtime.model import Findings, load_for
from fieldlens.runtime.predictor import Predictor
from fieldlens.tracking import Tracker

if TYPE_CHECKING:
    from fieldlens.jobs.survey import Survey

log = logging.getLogger(__name__)

_PICTURE_LONG_SIDE = 3072


@dataclass
class Batch:
    """What `detect` did. Each frame of a video counts as an image, and each object in it once."""

    out: Path
    counts: dict[str, int]
    """Objects by class, over all sources."""
    images: int = 0
    unreadable: list[str] = field(default_factory=list)
    unfamiliar: list[str] | None = None
    """The images that are unlike the training photos. None if the model cannot tell."""

    def add(self, counts: Iterable[int], images: int = 1) -> None:
        self.images += images
        for name, count in zip(self.counts, counts, strict=True):
            self.counts[name] += int(count)


class PhotoRecord(NamedTuple):
    """A journal stores it as a list."""

    size: Size
    objects: list[Any]
    captured: str | None
    position: tuple[float, float] | None
    scale: float | None = None
    is_unfamiliar: bool | None = None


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
    """Write `detections.csv`, `counts.csv`, `photos.csv`, `pictures/` and any maps.

    The same call resumes it.
    `labels` names formats (coco, yolo, voc, labelme) to write as well, each in a folder of that
    name. `pictures` are drawn by default, except for a live source, which runs for `seconds` or
    until Ctrl-C. With `frames` a folder is a video. `cell` is the side of a density raster's cells,
    in metres. `on_line` gets each image's JSON line when it is ready. A file that cannot be read
    is reported, and does not stop the rest.
    """
    labels = [labels] if isinstance(labels, str) else labels
    found = open_sources(sources, as_frames=frames, seconds=seconds)
    _check_options(found, labels, cluster)
    is_many = len(found.photos) >= 2 * (threads or usable_cores()) or found.has_long_ones
    predictor = Predictor(
        load_for(model, is_many, "cpu" if cluster else device, threads), conf, scale
    )
    batch, draws = Batch(Path(out), dict.fromkeys(predictor.names, 0)), found.draws(pictures)
    if predictor.model and predictor.model.info.scenes:
        batch.unfamiliar = []
    options = "detect", conf, scale, cell, draws
    task = _DetectTask(predictor, found, draws, labels, options, on_line, batch)
    batch.unreadable = run_job(task, found, out, cell, cluster, device)
    return batch


def _detect_in_photo(predictor: Predictor, photo: PhotoFile, draws: bool) -> PhotoResult:
    found, scale, is_unfamiliar = predictor.examine(photo)
    captured, position = capture_time(photo), gps_position(photo)
    record = PhotoRecord(photo.size, found.as_lists(), captured, position, scale, is_unfamiliar)
    if not draws:
        return PhotoResult(record, {})
    size = photo.size
    while max(size) > _PICTURE_LONG_SIDE:  # by halves, which a JPEG decoder gives almost free
        size = (size[0] + 1) // 2, (size[1] + 1) // 2
    shrunk = found.with_boxes(rescale(found.xyxy, photo.size, size))
    picture = draw_detections(photo.pixels(size), shrunk, predictor.names)
    return PhotoResult(record, {PICTURES: encode_jpeg(picture)})


def _check_options(sources: Sources, labels: Sequence[str], cluster: str | None) -> None:
    for label_format in labels:
        check_format(label_format)
    if labels and not (sources.photos or sources.mosaics):
        raise InputError("--labels is for photos and mosaics, and not for videos")
    if labels and sources.footage:
        log.warning("videos are counted, but get no labels")
    if cluster and not sources.photos:
        raise InputError("--cluster is for photos, and not for videos or mosaics")


@dataclass
class _DetectTask:
    predictor: Predictor
    sources: Sources
    draws: bool
    labels: Sequence[str]
    options: object
    on_line: Callable[[str], None] | None
    batch: Batch

    command = "detect"
    results: Sequence[str] = DETECTIONS, COUNTS, PHOTOS, PLACES, PICTURES, MAPS
    workers = 1
    map_ending = ""

    def __post_init__(self) -> None:
        self.drawn: Sequence[str] = [PICTURES] if self.draws else []
        self.map_bands: Sequence[str] = self.predictor.names
        self.on_photo: PhotoStep = partial(_detect_in_photo, draws=self.draws)
        self._samples: list[Sample] = []

    @contextmanager
    def writing(self, output: OutputFolder) -> Iterator[None]:
        for name in self.labels:  # someone may have corrected them
            output.require_empty(name, "already has labels")
        with Tables(output, self.sources, self.predictor.names, self.on_line) as self._tables:
            yield
        dataset = Dataset(tuple(self.predictor.names), tuple(self._samples))
        for name in self.labels:
            write_labels(dataset, name, output.draft(name), output.path / name)

    def add_photo(self, name: str, path: Path, record: Any) -> None:
        (width, height), lists, captured, position, scale, is_unfamiliar = PhotoRecord(*record)
        size = width, height
        findings = Findings(Detections.from_lists(*lists), scale, is_unfamiliar)
        self._tables.print_line(name, size, findings, captured, None)
        self._add_still(Sample(path, name, size, findings.detections), findings, position)

    def add_footage(self, name: str, footage: Footage) -> Generator[FrameResult, None, None]:
        predictor = self.predictor
        tracker = Tracker(predictor.detector, conf=predictor.conf, scale=predictor.scale)
        try:
            for frame, tracks in tracker.follow(footage):
                own, size, scale = frame.name_in(name), size_of(frame.image), tracker.scale
                findings = Findings(
                    tracks, scale, predictor.is_unfamiliar(frame.image, scale, tracks)
                )
                self._tables.print_line(own, size, findings, frame.captured, frame.seconds)
                self._add(own, findings)
                yield FrameResult(
                    frame, name, tracker.draw(frame.image, tracks) if self.draws else None
                )
        finally:  # what was seen before Ctrl-C or a cut counts too
            self.batch.add(tracker.counts.values(), tracker.frames)

    def add_mosaic(self, name: str, survey: "Survey") -> None:
        from fieldlens.jobs.object_map import map_objects

        found = Detections.join(list(map_objects(survey)))
        findings = Findings(found, survey.scale, survey.is_unfamiliar())
        self._add_still(Sample(survey.mosaic.path, name, survey.mosaic.size, found), findings)

    def _add_still(
        self, sample: Sample, findings: Findings, position: Sequence[float] | None = None
    ) -> None:
        self.batch.add(self._add(sample.name, findings, position))
        if self.labels:
            self._samples.append(sample)

    def _add(
        self, name: str, findings: Findings, position: Sequence[float] | None = None
    ) -> Indices:
        if findings.is_unfamiliar and self.batch.unfamiliar is not None:
            self.batch.unfamiliar.append(name)
        return self._tables.add(name, findings, position)
