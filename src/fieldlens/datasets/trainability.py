"""Whether a data set can be trained on: the one judgement that `check` and `train` share."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fieldlens.core.errors import InputError
from fieldlens.core.views import Sizes
from fieldlens.datasets.dataset import Dataset, Sample
from fieldlens.datasets.holdout import require_spare_image
from fieldlens.datasets.object_sizes import choose_sizes
from fieldlens.datasets.problems import Problem

# Validation is kept to a few seconds of decoding and of inference, however large the data.
_MAX_VALIDATION_IMAGES, _MAX_SOURCE_PIXELS, _MAX_WORKING_PIXELS = 300, 300e6, 40e6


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
    if all(sample.objects.is_difficult.all() for sample in val):  # so there is nothing to score
        val = []
        require_spare_image(train)
    return Trainable(train, val, copies, sizes, limit)


def untrained_classes(dataset: Dataset, root: Path) -> list[Problem]:
    """The classes that a model would have, and never learn."""
    train = dataset.split("train")
    learnt = {number for s in train for number in s.without_crowds().objects.class_ids.tolist()}
    if not learnt:  # the whole data set is refused
        return []
    others = (sample for sample in dataset.samples if sample.split != "train")
    scored = Counter(number for sample in others for number in sample.objects.class_ids.tolist())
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
