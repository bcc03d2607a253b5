"""Which scored images share a source with those that were learnt."""

from collections.abc import Sequence
from pathlib import Path

from fieldlens.datasets.duplicates import links_across


def count_leaking(scored: Sequence[Path], learnt: Sequence[Path]) -> int:
    if not (scored and learnt):
        return 0
    links = links_across([*scored, *learnt], [0] * len(scored) + [1] * len(learnt)).links
    return len({link.first for link in links if link.is_leak})


def leak_warning(leaking: int, scored: int) -> str:
    """What must stand beside the scores; empty for a clean split."""
    return bool(leaking) * (
        f"Leaking split: {leaking} of the {scored} scored images share a source photo with "
        f"training images, so these scores flatter. `fieldlens split` makes a clean split."
    )
