"""Detect in many photos, here or on a cluster, going on from where a stopped job was."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fieldlens.core.arrays import Size
from fieldlens.core.boxes import rescale
from fieldlens.core.cluster import Cluster
from fieldlens.core.detections import Detections
from fieldlens.core.drawing import draw_detections
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile, encode_jpeg
from fieldlens.core.journal import Journal, key_of
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.tags import capture_time, gps_position
from fieldlens.datasets.writing import with_suffix
from fieldlens.field.media_files import open_photo
from fieldlens.runtime import Model, load
from fieldlens.runtime.model_file import INT8_FILE, MODEL_FILE

_PICTURE_LONG_SIDE = 3072
_PHOTOS_A_TASK = 8


class Seen(NamedTuple):
    size: Size
    found: Detections
    captured: str | None
    position: tuple[float, float] | None

    def as_lists(self) -> list[Any]:
        return [self.size, self.found.as_lists(), self.captured, self.position]

    @staticmethod
    def from_lists(size: Any, found: Any, captured: Any, position: Any) -> "Seen":
        return Seen(tuple(size), Detections.from_lists(*found), captured, position)


Outcome = tuple[Seen, bytes | None] | InputError
"""With the drawn picture."""
Parcel = tuple[Path, bytes, float | None] | InputError
"""A photo on its way to a worker, with the scale to see it at."""


@dataclass(frozen=True)
class PhotoJob:
    model: Model
    conf: float | None
    scale: float | None
    output: OutputFolder
    pictures: Mapping[str, str]
    """The name of each photo's drawn copy; empty if none are drawn."""
    cluster: Cluster | None = None
    device: str = "cpu"

    def run(self, photos: Mapping[str, Path], journal: Journal) -> Iterator[Seen | InputError]:
        """A result for each photo, in order."""
        names, paths = list(photos), list(photos.values())
        keys = list(map(key_of, paths, with_suffix(names, ".jpg")))
        is_done = [
            bool(journal.get(key)) and (not self.pictures or self.output.keep(self.pictures[name]))
            for key, name in zip(keys, names, strict=True)
        ]
        left = [path for path, done in zip(paths, is_done, strict=True) if not done]
        fresh = self._on_cluster(self.cluster, left) if self.cluster else self._here(left)
        for name, path, key, done in zip(names, paths, keys, is_done, strict=True):
            if done:
                self._scale_of(open_photo(path))  # the rest get the scale that they would have
                yield Seen.from_lists(*journal.get(key))
            elif isinstance(outcome := next(fresh), InputError):
                yield outcome
            else:
                seen, picture = outcome
                if picture:
                    self.output.write(self.pictures[name], picture)
                journal.put(key, seen.as_lists())
                yield seen

    def _scale_of(self, photo: PhotoFile) -> float | None:
        return self.scale or self.model.shared_scale(photo)

    def _here(self, paths: Sequence[Path]) -> Iterator[Outcome]:
        def finish(_index: int, photo: Any, found: Detections) -> Outcome:
            return _outcome(photo, found, self.model.names, bool(self.pictures))

        return self.model.map(finish, paths, conf=self.conf, scale=self.scale, opener=open_photo)

    def _on_cluster(self, cluster: Cluster, paths: Sequence[Path]) -> Iterator[Outcome]:
        """The model and the photos are sent, so the machines need share no folder."""

        def parcel(path: Path) -> Parcel:
            try:
                photo = open_photo(path)
                return path, photo.content(), self._scale_of(photo)
            except InputError as error:
                return error

        if not self.model.path or self.model.path.suffix != ".onnx":
            raise InputError("a cluster takes a run, or an ONNX file")
        parcels = map(parcel, paths)
        tasks = iter(lambda: list(islice(parcels, _PHOTOS_A_TASK)), [])
        gpus = int(self.device != "cpu")
        path = self.model.path
        path = path.with_name(MODEL_FILE) if gpus and path.name == INT8_FILE else path
        shared = path.read_bytes(), bool(gpus), self.conf, bool(self.pictures)
        for outcomes in cluster.map(_detect_parcels, shared, tasks, gpus=gpus):
            yield from outcomes


def _detect_parcels(
    shared: tuple[bytes, bool, float | None, bool], parcels: Sequence[Parcel]
) -> list[Outcome]:
    model_file, has_gpu, conf, draws = shared
    model, outcomes = _received_model(model_file, has_gpu), list[Outcome]()
    for parcel in parcels:
        try:
            if isinstance(parcel, InputError):
                raise parcel
            photo = PhotoFile(*parcel[:2])
            found = model(photo, conf=conf, scale=parcel[2])
            outcomes.append(_outcome(photo, found, model.names, draws))
        except InputError as error:
            outcomes.append(error)
    return outcomes


@lru_cache(maxsize=1)
def _received_model(content: bytes, has_gpu: bool) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(content)
        return load(path, device="cuda" if has_gpu else "cpu", threads=1)


def _outcome(photo: PhotoFile, found: Detections, names: Sequence[str], draws: bool) -> Outcome:
    seen = Seen(photo.size, found, capture_time(photo), gps_position(photo))
    if not draws:
        return seen, None
    # By halves, which a JPEG decoder gives for next to nothing.
    size = photo.size
    while max(size) > _PICTURE_LONG_SIDE:
        size = (size[0] + 1) // 2, (size[1] + 1) // 2
    shrunk = found.with_boxes(rescale(found.xyxy, photo.size, size))
    return seen, encode_jpeg(draw_detections(photo.pixels(size), shrunk, names))
