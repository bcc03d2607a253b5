"""Deal images into splits so that no source photo is in two, and each class is in proportion."""

from collections.abc import Sequence, Set

import numpy as np

from fieldlens.core.arrays import Flags, Floats, Indices
from fieldlens.datasets.dataset import Sample

Groups = Sequence[Sequence[int]]

_LARGEST_GROUP_SHARE = 0.5
_LARGEST_OVERSHOOT, _LARGEST_TOP_UP = 1.5, 2.5
"""Times a split's share: as a rule, and where it would otherwise have under half of it."""


def deal(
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
    portions[:, 0] *= max(1, (totals[1:] > 0).sum()) ** 0.5  # images weigh as all classes do
    # Large groups and rare classes go first, while there is still room to even them out.
    luck = np.random.default_rng(seed).lognormal(0, 0.5, len(groups))
    order = sorted(np.argsort(-portions.max(axis=1) * luck).tolist(), key=lambda g: g not in kept)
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
        spare -= counts[group] * (split > 0)

    for split in range(1, len(shares)):
        own, due = counts[chosen == split].sum(axis=0), wanted[split] * len(samples)
        has_objects = own[1:].any()
        if has_objects and own[0] >= due / 2:
            continue
        largest = (
            _LARGEST_TOP_UP * due - own[0] if has_objects else _LARGEST_GROUP_SHARE * len(samples)
        )
        fits = counts[:, 1:].any(axis=1) & (counts[:, 0] <= largest)
        if options := [g for g in order if fits[g] and not chosen[g] and can_be_spared(g)]:
            chosen[smallest := min(options, key=lambda group: counts[group, 0])] = split
            spare -= counts[smallest]
        elif not has_objects:
            return None
    splits = np.zeros(len(samples), np.int64)
    for members, split in zip(groups, chosen.tolist(), strict=True):
        splits[list(members)] = split
    return splits


def _counts(samples: Sequence[Sample], groups: Groups) -> Indices:
    """For each group: its images, then its objects of each class."""
    classes = 1 + max(int(sample.objects.class_ids.max(initial=-1)) for sample in samples)
    objects = (
        np.concatenate([samples[index].objects.class_ids for index in group]) for group in groups
    )
    return np.c_[
        list(map(len, groups)), [np.bincount(ids, minlength=classes) for ids in objects]
    ].astype(int)
