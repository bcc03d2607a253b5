"""The images that a training learns from and is judged on, and the scale it works at."""

import hashlib
import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.plan import Sizes
from fieldlens.datasets.dataset import Sample
from fieldlens.datasets.layout import Layout, find_layout
from fieldlens.datasets.leaks import count_leaking, leak_warning
from fieldlens.datasets.reading import read_dataset
from fieldlens.datasets.sizing import choose_sizes
from fieldlens.datasets.splitting import hold_out

log = logging.getLogger(__name__)

_VALIDATION_SHARE = 0.1
# Validation is kept to a few seconds of decoding and of inference, however large the data.
_MAX_VALIDATION_IMAGES, _MAX_SOURCE_PIXELS, _MAX_WORKING_PIXELS = 300, 300e6, 40e6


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
        digest.update(sample.fingerprint.encode() + sample.boxes.tobytes())
        digest.update(sample.class_ids.tobytes())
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

    Validation avoids `learnt`, the fingerprints of images that the starting weights know. Unless
    the model `adapts`, it sees every photo whole and once, whatever the size of its objects.
    `held_out` names the validation images of a run that is resumed.
    """
    layout = data if isinstance(data, Layout) else find_layout(data)
    dataset = read_dataset(layout, ("train", "val"))
    train, val = dataset.split("train"), dataset.split("val")
    if not any(len(sample.boxes) for sample in train):
        raise InputError(f"{layout.root}: the training images have no labelled objects")
    sizes = choose_sizes(train, size)
    if not adapts:
        whole = math.ceil(sizes.scale * sizes.long_side)
        sizes = replace(sizes, adapts=False, zoom_out=1.0, tile=max(sizes.tile, whole))
    at_most = _affordable_count(train, sizes)

    trained_on = {sample.fingerprint for sample in train}.union(learnt)
    if copies := sum(sample.fingerprint in trained_on for sample in val):
        log.warning("left out %d validation images that are copies of training images", copies)
    val = [sample for sample in val if sample.fingerprint not in trained_on]
    if len(val) > at_most:
        log.info("validating on %d of the %d validation images, to keep to time", at_most, len(val))
        val = [val[index] for index in np.linspace(0, len(val) - 1, at_most).astype(int)]
    has_val, is_clean = any(len(sample.boxes) for sample in val), False
    if not has_val and (names := set(held_out)):
        train, val = ([s for s in train if (s.name in names) == held] for held in (False, True))
    elif not has_val:
        train, val, is_clean = hold_out(train, _VALIDATION_SHARE, at_most, set(learnt))
        log.info("held out %d images for validation", len(val))
    leaking = 0 if is_clean else count_leaking([s.path for s in val], [s.path for s in train])
    if leaking:
        log.warning(leak_warning(leaking, len(val)))

    long_sides = [max(sample.size) for sample in train + val]
    sizes = replace(sizes, long_side_range=(min(long_sides), max(long_sides)))
    return TrainingData(dataset.names, train, val, sizes, leaking)


def _affordable_count(samples: Sequence[Sample], sizes: Sizes) -> int:
    source = np.mean([math.prod(sample.size) for sample in samples])
    working = np.mean([math.prod(sizes.working_size(sample.size)) for sample in samples])
    count = min(_MAX_VALIDATION_IMAGES, _MAX_SOURCE_PIXELS / source, _MAX_WORKING_PIXELS / working)
    return max(3, int(count))
