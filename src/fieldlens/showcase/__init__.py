"""The demo, which needs no data of the user's."""

from fieldlens.showcase.tour import Demo, demo

__all__ = ["Demo", "demo"]
