"""JSON and XML within limits, and errors that name their place."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fieldlens.core.errors import InputError
from fieldlens.core.files import MAX_TEXT_BYTES, read_text

MAX_INDEX_BYTES = 512 << 20
"""For a file that holds a whole data set's labels, or an image. COCO's largest has 450 MB."""
MALFORMED = ValueError, KeyError, TypeError, AttributeError, IndexError, OverflowError


def head_of(path: Path, size: int = 1 << 16) -> bytes:
    """Enough of a file to tell its kind by ASCII words, which in UTF-16 have zeros between."""
    with path.open("rb", buffering=0) as file:
        return file.read(size).replace(b"\0", b"")


def is_blank(head: bytes) -> bool:
    """Nothing but spaces, or a byte order mark."""
    return not head.strip(b" \t\r\n\xef\xbb\xbf\xff\xfe")


def read_json(path: Path) -> Any:
    text = _content(path, MAX_INDEX_BYTES)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None


def read_xml(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> ElementTree.Element:
    text = _content(path, max_bytes)
    if "<!ENTITY" in text:
        raise InputError(f"{path}: declares XML entities, which no labelling tool does")
    try:
        return ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{path}: not valid XML: {error}") from None


def _content(path: Path, max_bytes: int) -> str:
    text = read_text(path, max_bytes)
    if not text or text.isspace():
        raise InputError(f"{path}: is empty")
    return text


@contextmanager
def reading(path: Path, place: str = "") -> Iterator[None]:
    """Turn whatever a wrongly shaped record raises into one message."""
    try:
        yield
    except InputError:
        raise
    except MALFORMED as error:
        raise malformed(error, path, place) from None


def malformed(error: Exception, path: Path, place: str = "") -> InputError:
    """For loops over single shapes, where `reading` would cost as much as the work."""
    where = f"{path}, {place}" if place else path
    if isinstance(error, KeyError):
        return InputError(f"{where}: lacks {error}")
    if isinstance(error, ValueError):
        return InputError(f"{where}: {error}")
    return InputError(f"{where}: has the wrong structure ({error})")
