"""The images that a training learns from and is judged on, and the scale it works at."""

import hashlib
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import PhotoFile
from fieldlens.core.views import Sizes
from fieldlens.datasets.dataset import Dataset, Sample
from fieldlens.datasets.holdout import hold_out
from fieldlens.datasets.layout import Layout, find_layout
from fieldlens.datasets.leaks import count_leaking, leak_warning
from fieldlens.datasets.problems import report
from fieldlens.datasets.reader import read_dataset
from fieldlens.datasets.trainability import Trainable, assess, untrained_classes

log = logging.getLogger(__name__)

_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class TrainingData:
    names: tuple[str, ...]
    train: list[Sample]
    val: list[Sample]
    sizes: Sizes
    leaking: int = 0
    """Validation images that share a source with training images."""

    def digest(self) -> str:
        return digest_of(self.train + self.val, self.names)


def digest_of(samples: Sequence[Sample], names: tuple[str, ...]) -> str:
    """Changes with any image, label or name, but not when the folder moves."""
    digest = hashlib.blake2b(repr(names).encode(), digest_size=8)
    for sample in samples:
        digest.update(sample.fingerprint.encode() + sample.objects.xyxy.tobytes())
        digest.update(sample.objects.class_ids.tobytes())
    return digest.hexdigest()


def prepare_data(
    data: PathLike | Layout,
    size: int | None,
    learnt: Sequence[str] = (),
    *,
    adapts: bool = True,
    held_out: Collection[str] = (),
) -> TrainingData:
    """Read the train and val splits, never test, and hold out validation if there is none.

    `size`, `learnt` and `adapts` are those of `assess`. `held_out` names the validation images
    of a run that is resumed, which keeps them whatever would be chosen now.
    """
    layout = data if isinstance(data, Layout) else find_layout(data)
    dataset = read_dataset(layout, ("train", "val"))
    try:
        usable = assess(dataset, size, learnt, adapts=adapts)
    except InputError as error:
        raise InputError(f"{layout.root}: {error}") from None
    report(untrained_classes(dataset, layout.root))
    if usable.copies:
        log.warning(
            "left out %d validation images that are copies of training images", usable.copies
        )

    is_clean = False
    if held_out:
        train, val = _stored_split(dataset, layout, held_out)
    elif usable.val:
        train, val = usable.train, _thinned(usable.val, usable.validation_limit)
    else:
        train, val, is_clean = _hold_out(usable, learnt)
    leaking = 0 if is_clean else count_leaking([s.path for s in val], [s.path for s in train])
    if leaking:
        log.warning(leak_warning(leaking, len(val)))

    long_sides = [max(sample.size) for sample in train + val]
    sizes = replace(usable.sizes, long_side_range=(min(long_sides), max(long_sides)))
    return TrainingData(dataset.names, train, val, sizes, leaking)


def with_validation(dataset: Dataset) -> Dataset:
    """The data set with a val split: its own, or else the images that `train` would hold out.

    Raises `InputError` for data that `train` refuses.
    """
    usable = assess(dataset)
    if usable.val:
        return dataset
    held_out = set(_hold_out(usable)[1])
    samples = (replace(s, split="val") if s in held_out else s for s in dataset.samples)
    return replace(dataset, samples=tuple(samples))


def _hold_out(
    usable: Trainable, learnt: Sequence[str] = ()
) -> tuple[list[Sample], list[Sample], bool]:
    train, val, is_clean = hold_out(
        usable.train, _VALIDATION_SHARE, usable.validation_limit, set(learnt)
    )
    log.info("held out %d of the %d training images for validation", len(val), len(usable.train))
    return train, val, is_clean


def _thinned(val: list[Sample], limit: int) -> list[Sample]:
    """An even spread of at most `limit` images, with something to score."""
    if len(val) <= limit:
        return val
    log.info("validating on %d of the %d validation images, to keep to time", limit, len(val))
    spread = [val[index] for index in np.linspace(0, len(val) - 1, limit).astype(int)]
    if all(sample.objects.is_difficult.all() for sample in spread):
        return [sample for sample in val if not sample.objects.is_difficult.all()][:limit]
    return spread


def _stored_split(
    dataset: Dataset, layout: Layout, held_out: Collection[str]
) -> tuple[list[Sample], list[Sample]]:
    """Training and validation images as a run began with them."""
    names, by_name = set(held_out), {sample.name: sample for sample in dataset.samples}
    for problem in dataset.problems:
        # The run may have begun when an image with no label file still counted as empty.
        path = Path(problem.file)
        if problem.kind == "unlabelled" and (name := layout.name_of(path)) in names:
            by_name[name] = Sample(
                path, name, PhotoFile(path).size, Detections.empty(), split="val"
            )
    train = [sample for sample in dataset.split("train") if sample.name not in names]
    return train, [by_name[name] for name in held_out if name in by_name]
