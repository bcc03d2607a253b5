"""Which images come from one photo, by their names and by what they show."""

from fieldlens.datasets.duplicates.links import Link, links_across, source_groups

__all__ = ["Link", "links_across", "source_groups"]
