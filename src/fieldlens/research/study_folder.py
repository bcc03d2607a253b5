"""A study's folder: what it was begun with, and which of its files are ours."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fieldlens.core.errors import InputError
from fieldlens.core.files import write_atomically
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.versioned_json import dump_versioned, parse_versioned
from fieldlens.research.results import SEEDS, result_names
from fieldlens.research.trials import FORMAT_VERSION
from fieldlens.training.migration import SLACK_SECONDS
from fieldlens.zoo import Spec

RECORD = "study.json"

_SEEDS_BEGINNING = "\ufeffmodel,seed,precision,recall".encode()


def as_begun(specs: list[Spec], folder: Path) -> list[Spec]:
    """A setting that is newer than the study in `folder` stays off, as in its first rows."""
    if not (folder / RECORD).exists():
        return specs
    known = next(iter(_read(folder)["rows"].values()))
    return [Spec.from_flat({k: v for k, v in s.flat().items() if k in known}) for s in specs]


def claim_study(output: OutputFolder, record: Mapping[str, Any]) -> None:
    """Refuse a folder that holds another study, or where the results would replace the user's."""
    if not (output.path / RECORD).exists():
        output.require_empty(complaint="holds files, and is not a study")
        return
    stored = _read(output.path)
    stored["rows"] = {label: Spec.from_flat(row).flat() for label, row in stored["rows"].items()}
    for key, value in record.items():
        if json.dumps(value) != json.dumps(stored[key]):  # as text, since the order of rows counts
            raise InputError(
                f"{output.path}: holds a study with other {key}; repeat the command that began it, "
                f"or choose another --out"
            )
    results = result_names(len(record["rows"]))
    if not output.manifest.path.exists():
        output.manifest.adopt(_unlisted_results(output.path, results))
    output.claim(results)


def begin_study(output: OutputFolder, record: dict[str, Any]) -> None:
    if not (output.path / RECORD).exists():
        write_atomically(output.draft(RECORD), dump_versioned(FORMAT_VERSION, record, indent=1))
        output.publish(RECORD)


def _read(folder: Path) -> dict[str, Any]:
    return parse_versioned((folder / RECORD).read_bytes(), FORMAT_VERSION, folder / RECORD)[0]


def _unlisted_results(folder: Path, names: Sequence[str]) -> list[str]:
    """Up to version 0.4.0 no manifest was kept. A result that was saved later has been edited."""
    if not (
        (folder / SEEDS).is_file() and (folder / SEEDS).read_bytes().startswith(_SEEDS_BEGINNING)
    ):
        return []
    saved = {name: (folder / name).stat().st_mtime for name in names if (folder / name).is_file()}
    return [name for name in saved if saved[name] <= min(saved.values()) + SLACK_SECONDS]
