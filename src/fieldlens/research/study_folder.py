"""A study's folder: what it was begun with, and which of its files are ours."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from fieldlens.core.errors import InputError
from fieldlens.core.files import write_atomically
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.versioned_json import dump_versioned, parse_versioned
from fieldlens.research.results import SEEDS, result_names
from fieldlens.research.trials import FORMAT_VERSION
from fieldlens.training.migration import SLACK_SECONDS
from fieldlens.training.run_folder import reading
from fieldlens.zoo import Spec

RECORD = "study.json"

_SEEDS_BEGINNING = "\ufeffmodel,seed,precision,recall".encode()


class StudyRecord(msgspec.Struct):
    """The content of study.json."""

    rows: dict[str, dict[str, Any]]
    """Each row's flat settings, by its label."""
    data: list[str]
    """The digests of the images that are trained on, and of those that are scored."""
    start_from: str | None = msgspec.field(name="starting weights")


def as_begun(specs: list[Spec], folder: Path) -> list[Spec]:
    """A setting that is newer than the study in `folder` stays off, as in its first rows."""
    if not (folder / RECORD).exists():
        return specs
    known = next(iter(_read(folder).rows.values()))
    return [Spec.from_flat({k: v for k, v in s.flat().items() if k in known}) for s in specs]


def claim_study(output: OutputFolder, record: StudyRecord) -> None:
    """Refuse a folder that holds another study, or where the results would replace the user's."""
    if not (output.path / RECORD).exists():
        output.require_empty(complaint="holds files, and is not a study")
        return
    stored = _read(output.path)
    with reading(output.path / RECORD):
        is_same = {
            "rows": _specs_in_order(stored) == _specs_in_order(record),
            "data": stored.data == record.data,
            "starting weights": stored.start_from == record.start_from,
        }
    if others := [name for name in is_same if not is_same[name]]:
        raise InputError(
            f"{output.path}: holds a study with other {others[0]}; repeat the command that began "
            f"it, or choose another --out"
        )
    results = result_names(len(record.rows))
    if not output.manifest.path.exists():
        output.manifest.adopt(_unlisted_results(output.path, results))
    output.claim(results)


def begin_study(output: OutputFolder, record: StudyRecord) -> None:
    if not (output.path / RECORD).exists():
        text = dump_versioned(FORMAT_VERSION, msgspec.to_builtins(record), indent=1)
        write_atomically(output.draft(RECORD), text)
        output.publish(RECORD)


def _read(folder: Path) -> StudyRecord:
    path = folder / RECORD
    with reading(path):
        return msgspec.convert(
            parse_versioned(path.read_bytes(), FORMAT_VERSION, path)[0], StudyRecord
        )


def _specs_in_order(record: StudyRecord) -> list[tuple[str, Spec]]:
    return [(label, Spec.from_flat(row)) for label, row in record.rows.items()]


def _unlisted_results(folder: Path, names: Sequence[str]) -> list[str]:
    """Up to version 0.4.0 no manifest was kept. A result that was saved later has been edited."""
    seeds = folder / SEEDS
    if not seeds.is_file() or not seeds.read_bytes().startswith(_SEEDS_BEGINNING):
        return []
    saved = {name: (folder / name).stat().st_mtime for name in names if (folder / name).is_file()}
    return [name for name in saved if saved[name] <= min(saved.values()) + SLACK_SECONDS]
