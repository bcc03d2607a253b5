"""JSON that users keep, stamped with the version of its format."""

import json
from typing import Any

from fieldlens.core.errors import InputError


def dump_versioned(version: int, content: dict[str, Any], indent: int | None = None) -> str:
    return json.dumps({"format_version": version, **content}, indent=indent)


def parse_versioned(text: str | bytes, version: int, source: object) -> tuple[dict[str, Any], int]:
    """The content of `text` and its format version, provided that it is no newer than `version`."""
    try:
        content = json.loads(text)
        stored = content.pop("format_version")
        is_newer = stored > version
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{source}: damaged, or not written by fieldlens") from None
    if is_newer:
        raise InputError(f"{source}: written by a newer fieldlens; upgrade to open it")
    return content, stored
