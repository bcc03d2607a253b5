"""The list of the files that one command wrote in a folder, and whether its job was completed.

It is stored as lines of JSON: a header, then a line for each file, added before the file appears.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fieldlens.core.files import write_atomically
from fieldlens.core.versioned_json import dump_versioned, parse_versioned

FORMAT_VERSION = 1

_BLOCK_BYTES = 1 << 20


class Checksum(NamedTuple):
    size: int
    digest: str

    @staticmethod
    def of(path: Path) -> "Checksum":
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
            return Checksum(file.tell(), digest.hexdigest()[:32])


GROWING = Checksum(-1, "")
"""Stands for any content, while a file is being written in place."""


class Manifest:
    """Names are paths within `folder`, with forward slashes."""

    def __init__(self, folder: Path, command: str) -> None:
        self._folder = folder
        self.path = folder / f".fieldlens-{command}.jsonl"
        self.is_complete: bool = False
        self.files: dict[str, list[Checksum]] = defaultdict(list)
        """A file that a stopped job was replacing may have either content. The newest is last."""
        if self.path.exists():
            self._read()

    def is_unchanged(self, name: str) -> bool:
        """Whether a file is there that holds what the command wrote."""
        path, checksums = self._folder / name, self.files.get(name)
        if not checksums or path.is_symlink() or not path.is_file():
            return False
        return GROWING in checksums or Checksum.of(path) in checksums

    def seems_unchanged(self, name: str) -> bool:
        """The same, told quickly by the file's size."""
        path, sizes = self._folder / name, {checksum.size for checksum in self.files.get(name, ())}
        return path.is_file() and (GROWING.size in sizes or path.stat().st_size in sizes)

    def add(self, name: str, checksum: Checksum) -> None:
        """Call `save` once before."""
        with self.path.open("a", encoding="utf-8") as file:
            file.write(_line(name, checksum))
        self.files[name].append(checksum)

    def save(self, is_complete: bool) -> None:
        lines = [_line(name, one) for name in sorted(self.files) for one in self.files[name]]
        header = dump_versioned(FORMAT_VERSION, {"complete": is_complete})
        write_atomically(self.path, "".join([f"{header}\n", *lines]))
        self.is_complete = is_complete

    def adopt(self, names: Iterable[str]) -> None:
        """List files as they now are."""
        for name in names:
            if (self._folder / name).is_file():
                self.files[name] = [Checksum.of(self._folder / name)]

    def _read(self) -> None:
        header, *lines = self.path.read_bytes().split(b"\n")
        content, _ = parse_versioned(header, FORMAT_VERSION, self.path)
        self.is_complete = content.get("complete", False)
        for line in lines:
            with suppress(ValueError, TypeError):  # a full disk can cut the last line short
                name, size, digest = json.loads(line)
                if ".." not in Path(name).parts and not Path(name).anchor:
                    self.files[name].append(Checksum(size, digest))


def _line(name: str, checksum: Checksum) -> str:
    return json.dumps([name, *checksum]) + "\n"
