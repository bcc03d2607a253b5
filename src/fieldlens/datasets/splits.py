"""Grouped, stratified splits: no source photo in two, and each class in proportion."""

import logging
import re
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

import numpy as np

from fieldlens.core.arrays import Flags, Floats, Indices
from fieldlens.core.errors import InputError
from fieldlens.datasets.dataset import Sample
from fieldlens.datasets.duplicates import source_groups

Groups = Sequence[Sequence[int]]

_LARGEST_GROUP_SHARE = 0.5
_LARGEST_OVERSHOOT, _LARGEST_TOP_UP = 1.5, 2.5
"""Times a split's share: as a rule, and where it would otherwise have under half of it."""

log = logging.getLogger(__name__)

_LARGEST_SHARE = 0.25
"""Of the images. Past it, keeping a source whole costs training more than a leak costs scores."""


def stratified_split(
    samples: Sequence[Sample],
    groups: Groups,
    shares: Sequence[float],
    seed: int,
    kept: Set[int] = frozenset(),
) -> Indices | None:
    """The split of each sample, or None if some split could get no objects.

    The first split is for training: it gets some of every class, and the groups in `kept`.
    """
    counts = _counts(samples, groups)
    totals, wanted = counts.sum(axis=0), np.divide(shares, sum(shares))
    portions = counts / np.maximum(totals, 1)
    portions[:, 0] *= np.sqrt(max(1, int((totals[1:] > 0).sum())))  # images weigh as all classes do
    # Large groups and rare classes go first, while there is still room to even them out.
    jitter = np.random.default_rng(seed).lognormal(0, 0.5, len(groups))
    order = sorted(np.argsort(-portions.max(axis=1) * jitter).tolist(), key=lambda g: g not in kept)
    lacking, chosen = np.outer(wanted, portions.sum(axis=0)), np.zeros(len(groups), np.int64)
    room, spare = _LARGEST_OVERSHOOT * wanted * len(samples), totals.copy()

    def can_be_spared(group: int) -> bool:
        return group not in kept and bool(((spare > counts[group]) | (counts[group] == 0)).all())

    for group in order:
        # The fall in squared error, over the share so that small splits are as exact as large.
        gains: Floats = (portions[group] * (2 * lacking - portions[group])).sum(axis=1) / wanted
        is_open: Flags = (room >= counts[group, 0]) & can_be_spared(group)
        is_open[0] = True
        chosen[group] = split = int(np.where(is_open, gains, -np.inf).argmax())
        lacking[split] -= portions[group]
        room[split] -= counts[group, 0]
        if split:
            spare -= counts[group]

    for split in range(1, len(shares)):
        own, due = counts[chosen == split].sum(axis=0), wanted[split] * len(samples)
        has_objects = own[1:].any()
        if has_objects and own[0] >= due / 2:
            continue
        if has_objects:
            largest = _LARGEST_TOP_UP * due - own[0]
        else:
            largest = _LARGEST_GROUP_SHARE * len(samples)
        fits = counts[:, 1:].any(axis=1) & (counts[:, 0] <= largest)
        if options := [g for g in order if fits[g] and not chosen[g] and can_be_spared(g)]:
            smallest = min(options, key=lambda group: counts[group, 0])
            chosen[smallest] = split
            spare -= counts[smallest]
        elif not has_objects:
            return None
    splits = np.zeros(len(samples), np.int64)
    for members, split in zip(groups, chosen.tolist(), strict=True):
        splits[list(members)] = split
    return splits


def _counts(samples: Sequence[Sample], groups: Groups) -> Indices:
    """For each group: its images, then its objects of each class."""
    class_ids = [sample.objects.class_ids for sample in samples]
    counts = np.zeros((len(groups), 2 + np.concatenate(class_ids).max(initial=-1)), int)
    for row, group in zip(counts, groups, strict=True):
        own = np.concatenate([class_ids[index] for index in group])
        row[0], row[1:] = len(group), np.bincount(own, minlength=len(row) - 1)
    return counts


def require_spare_image(samples: Sequence[Sample]) -> None:
    """Refuse unless some image with objects can be held out, and every class still be learnt."""
    classes = [np.unique(sample.objects.class_ids) for sample in samples if len(sample.objects)]
    if len(classes) < 2:
        raise InputError("training needs objects in at least two different images, or 20 in one")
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
    fewest = 2 if len(samples) >= 10 else 1
    wanted = min(max(round(share * len(samples)), fewest), at_most)
    most = max(1.5 * wanted, _LARGEST_SHARE * len(samples))
    paths = [sample.path for sample in samples]
    sources = source_groups(paths)
    known: set[int] = set()
    for group in sources:
        if learnt and any(samples[index].fingerprint in learnt for index in group):
            known.update(group)

    options = []
    for groups in _groupings(paths, sources, wanted, most):
        is_held = _split_off(samples, groups, wanted, known)
        if is_held is None:
            continue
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


def _split_off(
    samples: Sequence[Sample], groups: Groups, wanted: int, known: Set[int]
) -> Flags | None:
    """Which images go to validation; those in `known` only if no others can."""
    shares = max(1, len(samples) - wanted), wanted
    kept = {number for number, group in enumerate(groups) if not known.isdisjoint(group)}
    splits = stratified_split(samples, groups, shares, 0, kept)
    if splits is None and kept:
        splits = stratified_split(samples, groups, shares, 0)
    return None if splits is None else splits.astype(bool)


def _groupings(
    paths: Sequence[Path], sources: Groups, wanted: int, most: float
) -> Iterator[Groups]:
    """Ever finer groups, from those that leak nothing down to single images."""
    yield sources
    # With too few sources, as in one video, a run of neighbours leaks the least.
    photos: list[list[int]] = []
    for photo in source_groups(paths, join_retakes=False):
        photos += [photo] if len(photo) <= most else [[index] for index in photo]
    runs: list[list[int]] = [[]]
    for photo in sorted(photos, key=lambda photo: _natural_order(paths[photo[0]])):
        if runs[-1] and len(runs[-1]) + len(photo) > wanted:
            runs.append([])
        runs[-1] += photo
    yield runs
    yield [[index] for index in range(len(paths))]


def _natural_order(path: Path) -> list[str]:
    """A key that puts `frame90` before `frame100`."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in path.parts]
