"""Bring what a run of format version 1 stored up to today's format."""

import re
from typing import Any

_HEAD_LAYERS = {"towers": "trunks", "sides": "box_outputs", "scores": "class_outputs"}
_UNSTORED = {"stretch": 0.08}


def upgrade_content(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 counted head levels from P3, and nested its settings."""
    if "architecture" in content:
        content["architecture"] = _with_named_levels(content["architecture"])
    if settings := content.get("settings"):
        nested = _with_named_levels(settings.pop("architecture")) | settings.pop("recipe")
        content["settings"] = _UNSTORED | settings | nested
    return content


def upgrade_tensor_name(name: str) -> str:
    return re.sub(
        r"\bhead\.(towers|sides|scores)\.(\d)",
        lambda old: f"head.{_HEAD_LAYERS[old[1]]}.P{3 + int(old[2])}",
        name,
    )


def _with_named_levels(architecture: dict[str, Any]) -> dict[str, Any]:
    levels = [f"P{level}" for level in (3, 4, 5) if 2**level <= architecture["depth_stride"]]
    named = {"head_levels": levels[: architecture["head_levels"]]}
    return architecture | named | {"depth_stride": 2 ** int(levels[-1][1])}
