"""`augment`: write a model's augmented patches as a data set."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from fieldlens.augment.image_cache import ImageCache
from fieldlens.augment.pipeline import Pipeline, spec_for_patch
from fieldlens.augment.scene import Scene
from fieldlens.augment.symmetry import fit_symmetry
from fieldlens.core.arrays import Pixels
from fieldlens.core.boxes import rescale
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, make_folder
from fieldlens.core.images import encode_jpeg, resize
from fieldlens.core.output_folder import new_folder
from fieldlens.core.overlays import class_colour, draw_boxes, sheet
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.core.progress import progress_bar
from fieldlens.datasets import Dataset, Sample
from fieldlens.datasets.conversion import write_data_yaml, write_dataset
from fieldlens.datasets.formats import yolo
from fieldlens.datasets.layout import find_layout
from fieldlens.datasets.object_sizes import choose_crop
from fieldlens.datasets.training_data import TrainingData, prepare_data
from fieldlens.datasets.writer import write_text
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
    spec = override(look_up(recipe), settings or {})
    if others := [name for name in settings or {} if name not in _SETTINGS]:
        raise InputError(
            f"{others[0]} does not change the copies; choose from {', '.join(_SETTINGS)}"
        )
    if seed < 0 or not (count is None or 0 < count <= MAX_COPIES):
        raise InputError(f"count must be from 1 to {MAX_COPIES}, and seed 0 or more")
    layout = find_layout(data)
    layout.keep_out(Path(out))
    with new_folder(out, "augment") as folder:
        prepared = prepare_data(
            layout,
            spec.sampling.size,
            adapts=spec.sampling.auto_scale,
            centres=spec.sampling.centres,
        )
        augmentation = fit_symmetry(spec.augmentation, prepared)
        side = spec.sampling.crop or choose_crop(prepared.sizes)
        count = count or len(prepared.train)
        # Validation stays on untouched photos: any held out of the copies would leak.
        val = tuple(replace(sample, split="val") for sample in prepared.val)
        write_dataset(Dataset(prepared.names, val), "yolo", folder)
        write_data_yaml(
            folder, {name: f"{name}/images" for name in ("train", "val")}, prepared.names
        )
        shown = _write_copies(prepared, augmentation, side, count, seed, folder / "train")
        (folder / "sheet.jpg").write_bytes(encode_jpeg(sheet(shown, _COLUMNS)))
    return Copies(Path(out), count, Path(out, "sheet.jpg"))


def _write_copies(
    data: TrainingData, spec: Augmentation, side: int, count: int, seed: int, folder: Path
) -> list[Pixels]:
    """Gives thumbnails of the first few."""
    cache = ImageCache(data.train, data.sizes)
    order = np.random.default_rng(seed).permutation(len(cache))
    copies_per_object = count / sum(len(sample.objects) for sample in data.train)
    make_folder(folder / "images")

    def write_copy(number: int) -> Pixels | None:
        rng, index = np.random.default_rng([seed, number]), int(order[number % len(order)])

        def recent() -> Scene:  # and so still in memory
            return cache[order[(number - rng.integers(cache.capacity)) % len(order)]]

        own = spec_for_patch(spec, copies_per_object, rng)
        image, objects = Pipeline(own, data.sizes, rng, recent)(cache[index], side)
        path = folder / f"images/{data.train[index].path.stem}_copy{number}.jpg"
        path.write_bytes(encode_jpeg(image, quality=95))
        copy = Sample(path, path.name, (side, side), objects)
        write_text(folder / f"labels/{path.stem}.txt", yolo.format_labels(copy))
        return _thumbnail(image, copy) if number < _SHOWN else None

    shown = []
    with progress_bar("augmenting") as advance:
        for done, thumbnail in enumerate(map_ahead(write_copy, range(count), usable_cores()), 1):
            if thumbnail is not None:
                shown.append(thumbnail)
            advance(done / count, "")
    return shown


def _thumbnail(image: Pixels, copy: Sample) -> Pixels:
    size = _THUMBNAIL, _THUMBNAIL
    canvas, boxes = resize(image, size).copy(), rescale(copy.objects.xyxy, copy.size, size)
    for class_id in np.unique(copy.objects.class_ids).tolist():
        draw_boxes(canvas, boxes[copy.objects.class_ids == class_id], class_colour(class_id), 1)
    return canvas
