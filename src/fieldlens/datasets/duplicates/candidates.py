"""Pairs of pictures that may show the same thing, found by locality-sensitive hashing."""

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from fieldlens.core.arrays import Indices
from fieldlens.datasets.duplicates.signature import (
    DESCRIPTOR_LENGTH,
    Signature,
    as_descriptors,
    orientations,
)

Entries = tuple[Indices, Indices]

_TABLES, _HASHES = 6, 5
_NEIGHBOURS = 6
"""How far a descriptor looks along its bucket, which bounds the cost of a common one."""
_MIN_SIMILARITY = 0.92 * 127**2
_MIN_VOTES = 2
_MOST_FOR_EACH = 12
_NOISE = np.random.default_rng(0).normal(
    size=(_TABLES * _HASHES, DESCRIPTOR_LENGTH, DESCRIPTOR_LENGTH)
)
_AXES = np.hstack(list(np.linalg.qr(_NOISE)[0])).astype(np.float32)


def index_entries(signature: Signature) -> Entries:
    """A picture's descriptors, and the bucket of each in every table.

    A hash is the axis, of a random set, that a descriptor points most along (Andoni et al., 2015).
    """
    descriptors = np.vstack([signature.descriptors, _global_descriptors(signature)])
    along = cv2.gemm(descriptors.astype(np.float32), _AXES, 1, _AXES, 0).reshape(
        -1, DESCRIPTOR_LENGTH
    )
    axes = abs(along).argmax(axis=1)
    hashes = 2 * axes + (along[np.arange(len(along)), axes] < 0)
    digits = (2 * DESCRIPTOR_LENGTH) ** np.arange(_HASHES)
    return descriptors, (hashes.reshape(-1, _TABLES, _HASHES) * digits).sum(axis=2).astype(np.int32)


def likely_pairs(entries: Sequence[Entries], sides: Indices) -> list[tuple[int, int]]:
    """Pictures on different `sides` that share descriptors, the likeliest first."""
    descriptors, buckets = (np.vstack(column) for column in zip(*entries, strict=True))
    owners = np.repeat(np.arange(len(entries), dtype=np.int32), [len(p) for p, _ in entries])
    count, rng, side_of = len(entries), np.random.default_rng(0), sides.astype(np.int32)[owners]

    def votes_in(table: Indices) -> Indices:
        """Each as a descriptor and a picture that has a similar one, in one integer."""
        order = np.argsort(table)
        keys, sorted_sides, found = table[order] >> 16, side_of[order], []
        for gap in range(1, _NEIGHBOURS + 1):
            is_pair = (keys[gap:] == keys[:-gap]) & (sorted_sides[gap:] != sorted_sides[:-gap])
            a, b = order[:-gap][is_pair], order[gap:][is_pair]
            rows = descriptors.take(a, axis=0), descriptors.take(b, axis=0)
            is_alike = np.einsum("ij,ij->i", *rows, dtype=np.int32) > _MIN_SIMILARITY
            a, b = a[is_alike], b[is_alike]
            found.append(np.minimum(a, b) * count + owners[np.maximum(a, b)])
        return np.concatenate(found)

    # Shuffled within a bucket, so that each table brings other neighbours together.
    tables = (t.astype(np.int64) << 16 | rng.integers(1 << 16, size=len(t)) for t in buckets.T)
    # A descriptor votes once for a picture.
    voters, seconds = np.divmod(reduce(np.union1d, map(votes_in, tables)), count)
    pairs, votes = np.unique(owners[voters].astype(np.int64) * count + seconds, return_counts=True)
    pairs = pairs[np.argsort(-votes, kind="stable")][: (votes >= _MIN_VOTES).sum()]

    chosen, taken = [], [0] * count
    for first, second in np.column_stack(np.divmod(pairs, count)).tolist():
        if min(taken[first], taken[second]) < _MOST_FOR_EACH:
            chosen.append((first, second))
            taken[first] += 1
            taken[second] += 1
    return chosen


def _global_descriptors(signature: Signature) -> Indices:
    """The whole picture in each orientation, for those too plain to have keypoints."""
    grey = signature.thumbnail.astype(np.float32)
    ways = orientations(cv2.resize(grey, (6, 6), interpolation=cv2.INTER_AREA))
    return as_descriptors(np.stack([way.ravel()[:DESCRIPTOR_LENGTH] for way in ways]))
