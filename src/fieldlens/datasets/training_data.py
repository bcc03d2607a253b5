"""What training learns from and is judged on, and its scale; `check` asks the same questions."""

import hashlib
import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import PhotoFile
from fieldlens.core.views import Sizes
from fieldlens.datasets.centres import loose_classes, with_even_boxes
from fieldlens.datasets.dataset import Dataset, Sample, count_classes
from fieldlens.datasets.duplicates import count_leaking, leak_warning
from fieldlens.datasets.layout import Layout, find_layout
from fieldlens.datasets.object_sizes import choose_sizes
from fieldlens.datasets.problems import Problem, report
from fieldlens.datasets.reader import read_dataset
from fieldlens.datasets.regions import STRIP, strip_held_out, with_likely_regions, with_regions
from fieldlens.datasets.splits import hold_out, require_spare_image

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

    @property
    def has_points(self) -> bool:
        return any(sample.objects.is_point.any() for sample in self.train + self.val)

    def digest(self) -> str:
        return digest_of(self.train + self.val, self.names)


@dataclass(frozen=True)
class Trainable:
    train: list[Sample]
    val: list[Sample]
    """Those of the val split that can validate. If none can, some of `train` must be held out."""
    copies: int
    """Images of the val split that are left out, since they are also learnt."""
    sizes: Sizes
    validation_limit: int
    """The most images that validation has time for."""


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
    centres: str = "loose",
    may_cut: bool = False,
) -> TrainingData:
    """Read the train and val splits, never test, and hold out validation if there is none.

    `size`, `learnt` and `adapts` are those of `assess`. `held_out` names the validation images
    of a run that is resumed, which keeps them whatever would be chosen now.
    `centres` is the setting of that name. With `may_cut`, a strip of a photo may validate.
    """
    layout = data if isinstance(data, Layout) else find_layout(data)
    dataset = as_learnt(read_dataset(layout, ("train", "val")), centres)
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
    if held_out and not any(name.endswith(STRIP) for name in held_out):
        train, val = _stored_split(dataset, layout, held_out)
    elif usable.val:
        train, val = usable.train, _thinned(usable.val, usable.validation_limit)
    elif may_cut and (parts := strip_held_out(usable.train)):
        (train, val), is_clean = parts, True
        log.info("held out a strip of %s for validation", val[0].path.name)
    else:
        train, val, is_clean = _hold_out(usable, learnt)
    leaking = 0 if is_clean else count_leaking([s.path for s in val], [s.path for s in train])
    if leaking:
        log.warning(leak_warning(leaking, len(val)))

    long_sides = [max(sample.size) for sample in train + val]
    sizes = replace(usable.sizes, long_side_range=(min(long_sides), max(long_sides)))
    return TrainingData(dataset.names, train, val, sizes, leaking)


def as_learnt(dataset: Dataset, centres: str = "loose") -> Dataset:
    """With the regions that were labelled, and with loose boxes as points."""
    dataset = with_regions(dataset)
    if centres == "never":
        return dataset.without_points() if dataset.has_points else dataset
    samples = list(dataset.samples)
    if centres == "loose" and (loose := loose_classes(dataset.split("train"))):
        names = ", ".join(dataset.names[number] for number in loose)
        log.info("the boxes of %s are mostly background, so their centres are learnt", names)
        samples = with_even_boxes(samples, loose)
    return replace(dataset, samples=tuple(with_likely_regions(samples)))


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
    if any(map(_can_be_scored, spread)):
        return spread
    return list(filter(_can_be_scored, val))[:limit]


def _can_be_scored(sample: Sample) -> bool:
    return not sample.objects.is_difficult.all()


def _stored_split(
    dataset: Dataset, layout: Layout, held_out: Collection[str]
) -> tuple[list[Sample], list[Sample]]:
    """Training and validation images as a run began with them."""
    names, by_name = set(held_out), {sample.name: sample for sample in dataset.samples}
    for problem in dataset.problems:
        # The run may have begun when an image with no label file still counted as empty.
        path = Path(problem.file)
        name = layout.name_of(path)
        if problem.kind == "unlabelled" and name in names:
            by_name[name] = Sample(path, name, PhotoFile(path).size, Detections.empty(), "val")
    train = [sample for sample in dataset.split("train") if sample.name not in names]
    return train, [by_name[name] for name in held_out if name in by_name]


def assess(
    dataset: Dataset, size: int | None = None, learnt: Collection[str] = (), *, adapts: bool = True
) -> Trainable:
    """What training can use of a data set. Every refusal of its labels is raised here.

    `learnt` has the fingerprints of images that the starting weights know. Unless the model
    `adapts`, it sees every photo whole and once, whatever the size of its objects.
    """
    train, given = dataset.split("train"), dataset.split("val")
    if not train:
        raise InputError("there are no labelled training images")
    sizes = choose_sizes(train, size)
    if not adapts:
        whole = math.ceil(sizes.scale * sizes.long_side)
        sizes = replace(sizes, adapts=False, zoom_out=1.0, tile=max(sizes.tile, whole))
    limit = _validation_limit(train, sizes)

    trained_on = {sample.fingerprint for sample in train}.union(learnt) if given else set()
    val = [sample for sample in given if sample.fingerprint not in trained_on]
    copies = len(given) - len(val)
    if not any(map(_can_be_scored, val)):
        val = []
        if not strip_held_out(train):
            require_spare_image(train)
    return Trainable(train, val, copies, sizes, limit)


def untrained_classes(dataset: Dataset, root: Path) -> list[Problem]:
    """The classes that a model would have, and never learn."""
    learnt = count_classes(sample.without_crowds() for sample in dataset.split("train"))
    if not learnt:  # the whole data set is refused
        return []
    scored = count_classes(sample for sample in dataset.samples if sample.split != "train")
    problems = []
    for number, name in enumerate(dataset.names):
        if number in learnt:
            continue
        kind, detail = "unused class", f"{name} has no training box"
        if scored[number]:
            kind, detail = "class not in train", f"{detail}, but {scored[number]} in other splits"
        problems.append(Problem(kind, str(root), detail))
    return problems


def _validation_limit(samples: Sequence[Sample], sizes: Sizes) -> int:
    source = np.mean([math.prod(sample.size) for sample in samples])
    working = np.mean([math.prod(sizes.working_size(sample.size)) for sample in samples])
    count = min(_MAX_VALIDATION_IMAGES, _MAX_SOURCE_PIXELS / source, _MAX_WORKING_PIXELS / working)
    return max(3, int(count))
