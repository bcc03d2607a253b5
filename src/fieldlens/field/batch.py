"""Detect in many photos, and write tables, pictures and labels."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fieldlens.core.arrays import Size
from fieldlens.core.boxes import rescale
from fieldlens.core.detections import Detections
from fieldlens.core.drawing import draw_detections
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, csv_rows, make_folder
from fieldlens.core.images import Photo, encode_jpeg
from fieldlens.core.parallel import usable_cores
from fieldlens.core.progress import progress_bar
from fieldlens.datasets import Dataset, Sample
from fieldlens.datasets.writing import check_format, with_suffix, write_labels
from fieldlens.field.sources import find_images, protect_sources
from fieldlens.runtime import Model, load

log = logging.getLogger(__name__)

_DETECTION_COLUMNS = "image", "class", "score", "x1", "y1", "x2", "y2"
_PICTURE_LONG_SIDE = 3072


@dataclass
class Batch:
    """What `detect` did."""

    out: Path
    counts: dict[str, int]
    """Objects by class, over all images."""
    images: int = 0
    unreadable: list[str] = field(default_factory=list)


def detect(
    sources: PathLike | Iterable[PathLike],
    model: PathLike | Model,
    out: PathLike,
    *,
    conf: float | None = None,
    scale: float | None = None,
    labels: Sequence[str] = (),
    pictures: bool = True,
    device: str = "cpu",
    threads: int | None = None,
) -> Batch:
    """Write `detections.csv`, `counts.csv` and drawn `pictures/` for images and folders.

    `labels` names formats (coco, yolo, voc, labelme) to write as well, each in a folder of that
    name. An unreadable image is reported, gets no row, and does not stop the rest.
    """
    out = Path(out)
    sources = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    labels = [labels] if isinstance(labels, str) else labels
    images = find_images(sources, leave_out=[out.resolve(), (out / "pictures").resolve()])
    _check_outputs(out, sources, labels, pictures)
    if not isinstance(model, Model):
        cores = threads or usable_cores()
        streams = cores if len(images) >= 2 * cores else 1
        model = load(model, device=device, threads=threads, streams=streams)
    names = model.names
    picture_names = with_suffix(list(images), ".jpg")

    def finish(index: int, photo: Photo, found: Detections) -> tuple[Size, Detections]:
        if pictures:
            _save_picture(photo, found, names, out / "pictures" / picture_names[index])
        return photo.size, found

    results = model.map(finish, images.values(), conf=conf, scale=scale)
    make_folder(out)
    batch, samples = Batch(out, dict.fromkeys(names, 0)), []
    with (
        csv_rows(out / "detections.csv", _DETECTION_COLUMNS) as add_box,
        csv_rows(out / "counts.csv", ["image", "total", *names]) as add_count,
        progress_bar("detecting") as advance,
    ):
        for done, ((name, path), result) in enumerate(zip(images.items(), results, strict=True), 1):
            advance(done / len(images), f"{done} of {len(images)}")
            if isinstance(result, InputError):
                log.warning("skipped %s", result)
                batch.unreadable.append(str(result))
                continue
            size, found = result
            rows = zip(found.class_ids, found.scores.tolist(), found.xyxy.tolist(), strict=True)
            for class_id, score, box in rows:
                add_box([name, names[class_id], f"{score:.4f}", *(f"{x:.2f}" for x in box)])
                batch.counts[names[class_id]] += 1
            add_count([name, len(found), *np.bincount(found.class_ids, minlength=len(names))])
            batch.images += 1
            if labels:
                difficult = np.zeros(len(found), bool)
                samples.append(Sample(path, name, size, found.xyxy, found.class_ids, difficult))
    for label_format in labels:
        write_labels(Dataset(tuple(names), tuple(samples)), label_format, out / label_format)
    return batch


def _check_outputs(
    out: Path, sources: Sequence[PathLike], labels: Sequence[str], pictures: bool
) -> None:
    """Refuse to write over the user's photos, or over labels that someone may have corrected."""
    for label_format in labels:
        check_format(label_format)
        if any((out / label_format).glob("*")):
            raise InputError(f"{out / label_format}: already has labels; move them or change --out")
    if pictures:
        protect_sources(out / "pictures", sources, marker=out / "detections.csv")


def _save_picture(photo: Photo, found: Detections, names: Sequence[str], path: Path) -> None:
    # By halves, which a JPEG decoder gives for next to nothing.
    size = photo.size
    while max(size) > _PICTURE_LONG_SIDE:
        size = (size[0] + 1) // 2, (size[1] + 1) // 2
    shrunk = found.with_boxes(rescale(found.xyxy, photo.size, size))
    picture = draw_detections(photo.pixels(size), shrunk, names)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_jpeg(picture))
