"""The files of a run. Each is replaced whole, so a kill at any moment leaves a usable run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fieldlens.core.errors import InputError
from fieldlens.core.files import csv_rows, make_folder, replacing, write_atomically
from fieldlens.core.output_folder import DRAFTS
from fieldlens.core.versioned_json import dump_versioned, parse_versioned
from fieldlens.runtime.model_file import (
    METADATA_KEY,
    MODEL_FILE,
    RUN_FORMAT_VERSION,
    SETTINGS,
)
from fieldlens.training.migration import upgrade_content, upgrade_tensor_name

SPLIT, SCORES = "split.json", "scores.json"
WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
HISTORY, REPORT = "history.csv", "report.html"


@dataclass(frozen=True)
class Run:
    """A run folder, which can be passed wherever a model's path is wanted."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def model_file(self) -> Path:
        return self.path / MODEL_FILE

    @property
    def report(self) -> Path:
        return self.path / REPORT

    @property
    def scores(self) -> dict[str, Any]:
        """The exported model's scores on the validation images."""
        return self.read(SCORES)

    @property
    def held_out(self) -> list[str]:
        """The names of the validation images, once the training has stored them."""
        return self.read(SPLIT)["val"] if (self.path / SPLIT).exists() else []

    @property
    def is_started(self) -> bool:
        return (self.path / SETTINGS).exists()

    @property
    def is_finished(self) -> bool:
        return (self.path / SCORES).exists()

    def read(self, name: str) -> dict[str, Any]:
        return _parse((self.path / name).read_bytes(), self.path / name)[0]

    def save_checkpoint(self, tensors: Mapping[str, Tensor], progress: dict[str, Any]) -> None:
        """For the training that holds the folder. What a kill leaves among the drafts is tidied."""
        make_folder(self.path / DRAFTS)
        draft = self.path / DRAFTS / CHECKPOINT
        save_tensors(draft, tensors, progress)
        draft.replace(self.path / CHECKPOINT)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame `path` for content that msgspec refuses."""
    try:
        yield
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: damaged, or not written by fieldlens: {error}") from None


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, dump_versioned(RUN_FORMAT_VERSION, content, indent=1))


def write_history(path: Path, rows: Sequence[Mapping[str, float]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with replacing(path) as draft, csv_rows(draft, columns) as add:
        for row in rows:
            add(round(row[name], 6) if name in row else "" for name in columns)


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: dict[str, Any]) -> None:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as draft:  # straight to the file: a large checkpoint has over a gigabyte
        try:
            save_file(packed, draft, {METADATA_KEY: dump_versioned(RUN_FORMAT_VERSION, notes)})
        except SafetensorError as error:
            raise OSError(str(error)) from None


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            notes, is_old = _parse((file.metadata() or {}).get(METADATA_KEY, ""), path)
            # Copied, since Windows cannot replace a file that is still mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, FileNotFoundError):
        raise InputError(f"{path}: missing, or not weights that fieldlens wrote") from None
    return {upgrade_tensor_name(k) if is_old else k: v for k, v in tensors.items()}, notes


def _parse(text: str | bytes, source: Path) -> tuple[dict[str, Any], bool]:
    """The content in today's format, and whether it was stored in the first."""
    content, version = parse_versioned(text, RUN_FORMAT_VERSION, source)
    if version == 1:
        return upgrade_content(content), True
    return content, False
