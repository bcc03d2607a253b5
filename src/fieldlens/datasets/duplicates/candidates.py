"""Pairs of pictures that may show the same thing, found without comparing all with all."""

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from fieldlens.core.arrays import Indices
from fieldlens.datasets.duplicates.signature import (
    PATTERN_LENGTH,
    Signature,
    as_patterns,
    each_way_round,
)

Entries = tuple[Indices, Indices]

_TABLES, _HASHES = 6, 5
_NEIGHBOURS = 6
"""How far a pattern looks along its bucket, which bounds the cost of one that is everywhere."""
_ALIKE = 0.92 * 127**2
_MIN_VOTES = 2
_MOST_FOR_EACH = 12
_NOISE = np.random.default_rng(0).normal(size=(_TABLES * _HASHES, PATTERN_LENGTH, PATTERN_LENGTH))
_AXES = np.hstack(list(np.linalg.qr(_NOISE)[0])).astype(np.float32)


def index_entries(signature: Signature) -> Entries:
    """A picture's patterns, and the bucket of each in every table.

    A hash is the axis, of a random set, that a pattern points most along (Andoni et al., 2015).
    """
    patterns = np.vstack([signature.patterns, _outlines(signature)])
    along = cv2.gemm(patterns.astype(np.float32), _AXES, 1, _AXES, 0).reshape(-1, PATTERN_LENGTH)
    axes = abs(along).argmax(axis=1)
    hashes = 2 * axes + (along[np.arange(len(along)), axes] < 0)
    digits = (2 * PATTERN_LENGTH) ** np.arange(_HASHES)
    return patterns, (hashes.reshape(-1, _TABLES, _HASHES) * digits).sum(axis=2).astype(np.int32)


def likely_pairs(entries: Sequence[Entries], sides: Indices) -> list[tuple[int, int]]:
    """Pictures on different `sides` that share patterns, the likeliest first."""
    patterns, buckets = (np.vstack(column) for column in zip(*entries, strict=True))
    owners = np.repeat(np.arange(len(entries), dtype=np.int32), [len(p) for p, _ in entries])
    count, rng, side_of = len(entries), np.random.default_rng(0), sides.astype(np.int32)[owners]

    def votes_in(table: Indices) -> Indices:
        """Each as the number of a pattern and of a picture that has its like, in one integer."""
        order = np.argsort(table)
        keys, sorted_sides, found = table[order] >> 16, side_of[order], []
        for gap in range(1, _NEIGHBOURS + 1):
            is_pair = (keys[gap:] == keys[:-gap]) & (sorted_sides[gap:] != sorted_sides[:-gap])
            a, b = order[:-gap][is_pair], order[gap:][is_pair]
            rows = patterns.take(a, axis=0), patterns.take(b, axis=0)
            is_alike = np.einsum("ij,ij->i", *rows, dtype=np.int32) > _ALIKE
            a, b = a[is_alike], b[is_alike]
            found.append(np.minimum(a, b) * count + owners[np.maximum(a, b)])
        return np.concatenate(found)

    # Shuffled within a bucket, so that each table brings other neighbours together.
    tables = (t.astype(np.int64) << 16 | rng.integers(1 << 16, size=len(t)) for t in buckets.T)
    # A pattern votes once for a picture.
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


def _outlines(signature: Signature) -> Indices:
    """The whole picture as one pattern, each way round, for those too plain to have landmarks."""
    coarse = cv2.resize(
        signature.thumbnail.astype(np.float32), (6, 6), interpolation=cv2.INTER_AREA
    )
    return as_patterns(np.stack([way.ravel()[:PATTERN_LENGTH] for way in each_way_round(coarse)]))
