"""Weeds, as the vegetation that is surely not the crop."""

from fieldlens.field.weeds.batch import weeds
from fieldlens.field.weeds.mapper import WeedMapper
from fieldlens.field.weeds.weed_map import WeedMap

__all__ = ["WeedMap", "WeedMapper", "weeds"]
