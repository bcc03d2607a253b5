"""A study by a paper's name, or from a user's TOML file."""

from pathlib import Path
from typing import Any

import msgspec

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.training.settings import read_toml
from fieldlens.zoo import PAPERS
from fieldlens.zoo.studies import Row, Study

_KEYS = "a study has model, settings, switches and rows, and a row has label, switches and model"


class _RowTable(msgspec.Struct, forbid_unknown_fields=True):
    label: str | None = None
    switches: list[str | int] = []
    model: str | None = None


class _StudyTable(msgspec.Struct, forbid_unknown_fields=True):
    model: str = "scout"
    settings: dict[str, Any] = {}
    switches: dict[str, dict[str, Any]] = {}
    rows: list[_RowTable] | None = None


def find_study(name: PathLike) -> Study:
    if str(name) in PAPERS:
        return PAPERS[str(name)].study
    path = Path(name)
    if not path.is_file():
        raise InputError(f"{name}: no such study; give a TOML file, or one of {', '.join(PAPERS)}")
    try:
        study = msgspec.convert(read_toml(path), _StudyTable)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {str(error).replace('`object`', 'a table')}; {_KEYS}") from None
    switches, tables = study.switches, study.rows
    if tables is None:  # the baseline, each switch alone, then all together
        tables = [_RowTable(), *(_RowTable(switches=[name]) for name in switches)]
        if len(switches) > 1:
            tables.append(_RowTable(switches=list(switches)))
    rows = [_row(table, study.model) for table in tables]
    if unknown := [name for row in rows for name in row.switches if name not in switches]:
        raise InputError(f"{path}: no switch {unknown[0]!r}; choose from {', '.join(switches)}")
    if len({row.label for row in rows}) < max(2, len(rows)):
        raise InputError(f"{path}: a study needs two or more rows, each with a label of its own")
    return Study(study.model, switches, tuple(rows), study.settings)


def _row(table: _RowTable, model: str) -> Row:
    switches = tuple(map(str, table.switches))
    return Row(table.label or " + ".join([table.model or model, *switches]), switches, table.model)
