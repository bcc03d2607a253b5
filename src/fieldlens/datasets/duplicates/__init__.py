"""Which images come from one photo, by their names and by what they show."""

from fieldlens.datasets.duplicates.links import (
    count_leaking,
    leak_warning,
    links_across,
    source_groups,
)

__all__ = ["count_leaking", "leak_warning", "links_across", "source_groups"]
