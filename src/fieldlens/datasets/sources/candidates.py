"""Pairs of pictures that may show the same thing, found without comparing all with all."""

from collections.abc import Sequence

import cv2
import numpy as np

from fieldlens.core.arrays import Indices
from fieldlens.datasets.sources.signature import (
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
    count, rng, found = len(entries), np.random.default_rng(0), [np.zeros(0, np.int64)]
    for table in buckets.T:
        # Shuffled within a bucket, so that each table brings other neighbours together.
        order = np.argsort(table.astype(np.int64) << 16 | rng.integers(1 << 16, size=len(table)))
        keys, starts = table[order], np.arange(len(order))
        for gap in range(1, _NEIGHBOURS + 1):
            starts = starts[starts < len(keys) - gap]
            starts = starts[keys[starts] == keys[starts + gap]]
            a, b = order[starts], order[starts + gap]
            a, b = np.sort([a, b], axis=0)[:, sides[owners[a]] != sides[owners[b]]]
            is_alike = np.einsum("ij,ij->i", patterns[a], patterns[b], dtype=np.int32) > _ALIKE
            found.append(a[is_alike] * count + owners[b[is_alike]])
        found = [np.unique(np.concatenate(found))]  # a pattern votes once for a picture
    voters, seconds = np.divmod(found[0], count)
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
