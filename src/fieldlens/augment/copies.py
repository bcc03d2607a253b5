"""`augment`: write a data recipe's crops as a data set."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from fieldlens.augment.library import Library
from fieldlens.augment.pipeline import Pipeline
from fieldlens.core.arrays import Pixels
from fieldlens.core.boxes import rescale
from fieldlens.core.drawing import class_colour, draw_boxes, sheet
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, make_folder
from fieldlens.core.images import encode_jpeg, resize
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.core.progress import progress_bar
from fieldlens.datasets import Dataset, Sample, yolo
from fieldlens.datasets.layout import find_layout
from fieldlens.datasets.preparing import TrainingData, prepare_data
from fieldlens.datasets.sizing import choose_crop
from fieldlens.datasets.writing import write_labels
from fieldlens.zoo import Augmentation, look_up
from fieldlens.zoo.overrides import override

MAX_COPIES = 1_000_000
_SHOWN, _COLUMNS, _THUMBNAIL = 24, 6, 320
_SETTINGS = "size", "crop", "auto_scale", *(field.name for field in fields(Augmentation))


@dataclass(frozen=True)
class Copies:
    out: Path
    count: int
    sheet: Path


def write_augmented(
    data: PathLike,
    out: PathLike,
    *,
    recipe: str = "scout",
    count: int | None = None,
    seed: int = 0,
    settings: Mapping[str, object] | None = None,
) -> Copies:
    """Write `count` augmented images with YOLO labels, by default one for each training image.

    `recipe` is a model's or a paper's name, and `settings` change it. The images that `train`
    would validate on go to `out` untouched, and are mixed into nothing.
    """
    folder, spec = Path(out), override(look_up(recipe), settings or {})
    if others := [name for name in settings or {} if name not in _SETTINGS]:
        raise InputError(
            f"{others[0]} does not change the copies; choose from {', '.join(_SETTINGS)}"
        )
    if seed < 0 or not (count is None or 0 < count <= MAX_COPIES):
        raise InputError(f"count must be from 1 to {MAX_COPIES}, and seed 0 or more")
    if any(folder.glob("[!.]*")):
        raise InputError(f"{folder}: holds files; choose a new or empty --out")
    if folder.resolve().is_relative_to(find_layout(data).root):
        raise InputError(f"{folder}: lies inside the data set, whose own images it would join")
    prepared = prepare_data(data, spec.recipe.size, adapts=spec.recipe.auto_scale)
    samples, sizes = prepared.train, prepared.sizes
    library, order = Library(samples, sizes), np.random.default_rng(seed).permutation(len(samples))
    side = spec.recipe.crop or choose_crop(sizes)
    for name in ("images", "labels"):
        make_folder(folder / "train" / name)

    def write_copy(number: int) -> Pixels | None:
        rng, index = np.random.default_rng([seed, number]), int(order[number % len(order)])
        reach = min(library.capacity, len(order))  # mixed-in images are ones already in memory
        pipeline = Pipeline(
            spec.augmentation,
            sizes,
            rng,
            lambda: library[order[(number - rng.integers(reach)) % len(order)]],
        )
        image, boxes, class_ids = pipeline(library[index], side)
        path = folder / f"train/images/{samples[index].path.stem}_copy{number}.jpg"
        path.write_bytes(encode_jpeg(image, quality=95))
        copy = Sample(path, path.name, (side, side), boxes, class_ids, np.zeros(len(boxes), bool))
        (folder / f"train/labels/{path.stem}.txt").write_text(yolo.format_labels(copy))
        return _thumbnail(image, copy) if number < _SHOWN else None

    count, shown = count or len(samples), []
    with progress_bar("augmenting") as advance:
        for done, thumbnail in enumerate(map_ahead(write_copy, range(count), usable_cores()), 1):
            shown += [] if thumbnail is None else [thumbnail]
            advance(done / count, "")
    (folder / "sheet.jpg").write_bytes(encode_jpeg(sheet(shown, _COLUMNS)))
    _write_validation(folder, prepared)
    return Copies(folder, count, folder / "sheet.jpg")


def _thumbnail(image: Pixels, copy: Sample) -> Pixels:
    size = _THUMBNAIL, _THUMBNAIL
    canvas, boxes = resize(image, size).copy(), rescale(copy.boxes, copy.size, size)
    for class_id in np.unique(copy.class_ids).tolist():
        draw_boxes(canvas, boxes[copy.class_ids == class_id], class_colour(class_id), 1)
    return canvas


def _write_validation(folder: Path, data: TrainingData) -> None:
    """The untouched photos to validate on: any held out of the copies would leak."""
    named = [replace(s, name=f"{n}_{s.path.name}") for n, s in enumerate(data.val)]
    write_labels(Dataset(data.names, tuple(named)), "yolo", folder / "val")
    for sample in named:
        shutil.copyfile(sample.path, folder / "val" / sample.name)
    index = f"train: train/images\nval: val\nnames: {json.dumps(data.names, ensure_ascii=False)}\n"
    (folder / "data.yaml").write_text(index, encoding="utf-8")
