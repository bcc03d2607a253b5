"""Hold out validation images so that no source photo is on both sides."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence, Set

import numpy as np

from fieldlens.core.errors import InputError
from fieldlens.datasets.dataset import Sample

log = logging.getLogger(__name__)

_ROBOFLOW_TAIL = re.compile(r"_[a-z]+\.rf\.[0-9a-f]+$", re.IGNORECASE)
_LARGEST_GROUP_SHARE = 0.5


def source_names(stems: Sequence[str]) -> list[str]:
    """The photo that each file name hints at.

    An ending marks a tile or a copy when it recurs after different beginnings, as `_3` does in
    `DSC_1352_3` and `DSC_1353_3`. The counters of `IMG_0001` and `IMG_0002` never recur.
    """
    words = [tuple(re.split(r"[\s_-]+", _ROBOFLOW_TAIL.sub("", stem))) for stem in stems]
    beginnings: defaultdict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    for name in words:
        for cut in range(1, len(name)):
            beginnings[name[cut:]].add(name[:cut])
    photos = {start for starts in beginnings.values() if len(starts) > 1 for start in starts}
    # A word with no number before a long counter is a camera's prefix: IMG_0001 and DSC_0001.
    cameras = {name[:1] for name in words if _is_camera_name(name)}
    photos -= cameras
    starts = ((name[:cut] for cut in range(1, len(name))) for name in words)
    return [
        "_".join(next(filter(photos.__contains__, options), name))
        for name, options in zip(words, starts, strict=True)
    ]


def hold_out(
    samples: Sequence[Sample], share: float, at_most: int, learnt: Set[str] = frozenset()
) -> tuple[list[Sample], list[Sample]]:
    """Split into training and validation: the same way for any seed, so that runs compare.

    `learnt` has the fingerprints of images that the starting weights were trained on.
    """
    wanted = int(np.clip(round(share * len(samples)), 1 + (len(samples) >= 10), at_most))
    sources = source_names([sample.path.stem for sample in samples])
    held = _choose(samples, sources, wanted, learnt)
    if not held and learnt:
        log.warning("the starting weights know every photo, so validation scores will flatter")
        held = _choose(samples, sources, wanted)
    if not held:
        held = _choose(samples, [sample.name for sample in samples], wanted)
        if not held:
            raise InputError("training needs objects in at least two different images")
        log.warning(
            "the file names suggest too few source photos to hold one out: validation shares "
            "photos with training, so its scores may flatter"
        )
    train = [sample for index, sample in enumerate(samples) if index not in held]
    return train, [samples[index] for index in sorted(held)]


def _choose(
    samples: Sequence[Sample], sources: Sequence[str], wanted: int, learnt: Set[str] = frozenset()
) -> set[int]:
    """Whole groups, with some objects among them, that leave training some of every class."""
    groups: defaultdict[str, list[int]] = defaultdict(list)
    source_of_copy: dict[str, str] = {}
    for index, (sample, source) in enumerate(zip(samples, sources, strict=True)):
        groups[source_of_copy.setdefault(sample.fingerprint, source)].append(index)
    left = np.bincount(np.concatenate([sample.class_ids for sample in samples]))
    members = list(groups.values())
    held: set[int] = set()
    for position in np.random.default_rng(0).permutation(len(members)):
        group = members[position]
        if any(samples[index].fingerprint in learnt for index in group):
            continue
        taken = np.bincount(np.concatenate([samples[i].class_ids for i in group]), None, len(left))
        fits = len(held) + len(group) <= (
            1.5 * wanted if held else _LARGEST_GROUP_SHARE * len(samples)
        )
        if fits and (held or taken.any()) and ((left > taken) | (taken == 0)).all():
            held.update(group)
            left -= taken
        if len(held) >= wanted:
            break
    return held


def _is_camera_name(words: tuple[str, ...]) -> bool:
    return len(words) > 1 and words[0].isalpha() and bool(re.fullmatch(r"\d{4,}", words[1]))
