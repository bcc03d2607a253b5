"""Validation images for a data set that has none: about a tenth, sharing no source if it can."""

import logging
import re
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

import numpy as np

from fieldlens.core.arrays import Flags
from fieldlens.core.errors import InputError
from fieldlens.datasets.dataset import Sample
from fieldlens.datasets.duplicates import source_groups
from fieldlens.datasets.splits import Groups, deal

log = logging.getLogger(__name__)

_LARGEST_SHARE = 0.25
"""Of the images. Past it, keeping a source whole costs training more than a leak costs scores."""


def require_spare_image(samples: Sequence[Sample]) -> None:
    """Refuse unless some image with objects can be held out, and every class still be learnt."""
    classes = [np.unique(sample.objects.class_ids) for sample in samples if len(sample.objects)]
    if len(classes) < 2:
        raise InputError("training needs objects in at least two different images")
    images_with = np.bincount(np.concatenate(classes))
    if not any((images_with[own] > 1).all() for own in classes):
        raise InputError(
            "no image can be held out for validation, since each has a class that no other has; "
            "label more images, or add a val split"
        )


def hold_out(
    samples: Sequence[Sample], share: float, at_most: int, learnt: Set[str] = frozenset()
) -> tuple[list[Sample], list[Sample], bool]:
    """Training and validation images, the same for any seed, and whether they share no source.

    `learnt` has the fingerprints of images that the starting weights were trained on.
    """
    require_spare_image(samples)
    wanted = int(np.clip(round(share * len(samples)), 1 + (len(samples) >= 10), at_most))
    most = max(1.5 * wanted, _LARGEST_SHARE * len(samples))
    paths = [sample.path for sample in samples]
    sources = source_groups(paths)
    known: set[int] = set()
    for group in sources if learnt else ():
        if any(samples[index].fingerprint in learnt for index in group):
            known.update(group)

    groupings = _groupings(paths, sources, wanted, most)
    dealt = (_deal_off(samples, groups, wanted, known) for groups in groupings)
    options = []
    for is_held in (option for option in dealt if option is not None):
        options.append(is_held)
        # A few photos that the starting weights never saw are worth more than many that they did.
        is_unseen = bool(known) and not is_held[list(known)].any()
        least = 1 if is_unseen else wanted / 2
        if least <= is_held.sum() <= most:
            break
    else:
        is_held = min(options, key=lambda option: abs(int(option.sum()) - wanted))

    if is_held[list(known)].any():
        log.warning("the starting weights know the held-out photos, so validation will flatter")
    train = [sample for sample, held in zip(samples, is_held, strict=True) if not held]
    val = [sample for sample, held in zip(samples, is_held, strict=True) if held]
    return train, val, all(len(set(is_held[group])) == 1 for group in sources)


def _deal_off(
    samples: Sequence[Sample], groups: Groups, wanted: int, known: Set[int]
) -> Flags | None:
    """Which images go to validation; those in `known` only if no others can."""
    shares = max(1, len(samples) - wanted), wanted
    kept = {number for number, group in enumerate(groups) if not known.isdisjoint(group)}
    splits = deal(samples, groups, shares, 0, kept)
    if splits is None and kept:
        splits = deal(samples, groups, shares, 0)
    return None if splits is None else splits.astype(bool)


def _groupings(
    paths: Sequence[Path], sources: Groups, wanted: int, most: float
) -> Iterator[Groups]:
    """Ever finer groups, from those that leak nothing down to single images."""
    yield sources
    # With too few sources, as in one video, a run of neighbours leaks the least.
    pieces: list[list[int]] = []
    for photo in source_groups(paths, join_retakes=False):
        pieces += [photo] if len(photo) <= most else [[index] for index in photo]
    runs: list[list[int]] = [[]]
    for piece in sorted(pieces, key=lambda piece: _natural_order(paths[piece[0]])):
        if runs[-1] and len(runs[-1]) + len(piece) > wanted:
            runs.append([])
        runs[-1] += piece
    yield runs
    yield [[index] for index in range(len(paths))]


def _natural_order(path: Path) -> list[str]:
    """A key that puts `frame90` before `frame100`."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in path.parts]
