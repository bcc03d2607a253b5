"""Links between images that share a source, from every kind of evidence."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fieldlens.core.errors import InputError
from fieldlens.core.files import fingerprint
from fieldlens.core.images import PhotoFile
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.core.progress import progress_bar
from fieldlens.datasets.duplicates.alignment import compare
from fieldlens.datasets.duplicates.candidates import Entries, index_entries, likely_pairs
from fieldlens.datasets.duplicates.names import are_near_frames, likely_sources, sure_sources
from fieldlens.datasets.duplicates.seams import are_tiled
from fieldlens.datasets.duplicates.signature import Border, Signature, signature_of

_MOST_LINKS_BY_KEY = 12
_LEAST_OVERLAPPING_SHARE = 0.2


class Link(NamedTuple):
    first: int
    second: int
    evidence: str
    """One of "same file", "copy", "frame", "name" and "retake" (another shot of the scene)."""

    @property
    def is_leak(self) -> bool:
        return self.evidence != "retake"


class Survey(NamedTuple):
    links: list[Link]
    damaged: dict[int, str]
    """Why each image that could not be decoded could not."""


def links_across(paths: Sequence[Path], sides: Sequence[Hashable]) -> Survey:
    """Pairs on different sides that share a source, each with its strongest evidence."""
    modified = tuple(path.stat().st_mtime_ns if path.exists() else 0 for path in paths)
    survey, borders = _survey(tuple(paths), tuple(sides), modified)
    sources = sure_sources([path.stem for path in paths])
    is_trusted = _are_confirmed(sources, sides, survey.links, borders)
    by_name = _sharing(sources, sides, "name") if is_trusted else ()
    links = {link[:2]: link for link in survey.links if not link.is_leak}
    links |= {link[:2]: link for link in [*by_name, *survey.links] if link.is_leak}
    return Survey(sorted(links.values()), survey.damaged)


def source_groups(paths: Sequence[Path], *, join_retakes: bool = True) -> list[list[int]]:
    """The indices of images that should stay on one side of any split.

    Without `join_retakes`, a group is one photo with its tiles and copies, and not a whole scene.
    """
    names = likely_sources([path.stem for path in paths])
    parents = {name: name for name in names}

    def root_of(name: str) -> str:
        while parents[name] != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    for first, second, evidence in links_across(paths, names).links:
        if join_retakes or evidence not in ("frame", "retake"):
            parents[root_of(names[second])] = root_of(names[first])
    groups = defaultdict(list)
    for index, name in enumerate(names):
        groups[root_of(name)].append(index)
    return list(groups.values())


def _are_confirmed(
    sources: Sequence[str],
    sides: Sequence[Hashable],
    links: Sequence[Link],
    borders: dict[int, Border],
) -> bool:
    """Whether images that are named as one photo often do overlap, or meet edge to edge.

    The naming is judged as a whole, since a few tiles that were kept of a photo need not touch.
    """
    members = defaultdict(list)
    for index in borders:
        members[sources[index]].append(index)
    split = {source for source, own in members.items() if len({sides[i] for i in own}) > 1}
    overlapping = {sources[a] for a, b, why in links if why == "copy" and sources[a] == sources[b]}
    if not split:
        return False
    if len(overlapping) >= _LEAST_OVERLAPPING_SHARE * len(split):
        return True
    return are_tiled(
        [[borders[index] for index in own] for own in members.values() if len(own) > 1]
    )


@lru_cache(maxsize=4)  # a study asks the same of every run
def _survey(
    paths: tuple[Path, ...], sides: tuple[Hashable, ...], _modified: object
) -> tuple[Survey, dict[int, Border]]:
    identities: list[str] = []
    signatures: dict[int, Signature] = {}
    entries, damaged = [], {}
    with progress_bar("comparing images") as advance:
        for index, (identity, seen) in enumerate(map_ahead(_examine, paths, usable_cores())):
            identities.append(identity)
            if isinstance(seen, InputError):
                damaged[index] = str(seen)
            else:
                signatures[index] = seen[0]
                entries.append(seen[1])
            advance((index + 1) / len(paths), "")

    links = {link[:2]: link for link in _sharing(identities, sides, "same file")}
    numbers, whole = {side: n for n, side in enumerate(dict.fromkeys(sides))}, list(signatures)
    likely = likely_pairs(entries, np.array([numbers[sides[i]] for i in whole])) if whole else []
    pairs = [(whole[a], whole[b]) for a, b in likely if (whole[a], whole[b]) not in links]
    verdicts = map_ahead(
        lambda p: compare(signatures[p[0]], signatures[p[1]]), pairs, usable_cores()
    )
    for (a, b), verdict in zip(pairs, verdicts, strict=True):
        if verdict:
            is_frame = verdict == "retake" and are_near_frames(paths[a].stem, paths[b].stem)
            links[a, b] = Link(a, b, "frame" if is_frame else verdict)
    borders = {index: signature.border for index, signature in signatures.items()}
    return Survey(list(links.values()), damaged), borders


def _examine(path: Path) -> tuple[str, tuple[Signature, Entries] | InputError]:
    try:
        signature = signature_of(PhotoFile(path))
    except InputError as error:
        return str(path), error
    return fingerprint(path), (signature, index_entries(signature))


def _sharing(keys: Sequence[str], sides: Sequence[Hashable], evidence: str) -> Iterator[Link]:
    """Link each image to some of those on other sides that have its key."""
    members: defaultdict[str, dict[Hashable, list[int]]] = defaultdict(dict)
    for index, (key, side) in enumerate(zip(keys, sides, strict=True)):
        if len(members[key]) <= _MOST_LINKS_BY_KEY or side in members[key]:
            members[key].setdefault(side, []).append(index)
    for index, (key, own) in enumerate(zip(keys, sides, strict=True)):
        for side, others in members[key].items():
            if side != own:
                for other in others[:_MOST_LINKS_BY_KEY]:
                    yield Link(min(index, other), max(index, other), evidence)


def count_leaking(scored: Sequence[Path], learnt: Sequence[Path]) -> int:
    if not (scored and learnt):
        return 0
    links = links_across([*scored, *learnt], [0] * len(scored) + [1] * len(learnt)).links
    return len({link.first for link in links if link.is_leak})


def leak_warning(leaking: int, scored: int) -> str:
    """What must stand beside the scores; empty for a clean split."""
    if not leaking:
        return ""
    return (
        f"Leaking split: {leaking} of the {scored} scored images share a source photo with "
        f"training images, so these scores flatter. `fieldlens split` makes a clean split."
    )
