"""Weeds, as the vegetation that is surely not the crop."""

from fieldlens.weed_maps.mapper import WeedMapper
from fieldlens.weed_maps.weed_map import WeedMap

__all__ = ["WeedMap", "WeedMapper"]
