"""A study by a paper's name, or from a user's TOML file."""

from pathlib import Path
from typing import Any

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.training.settings import read_toml
from fieldlens.zoo import PAPERS
from fieldlens.zoo.studies import Row, Study

_STUDY_KEYS = {"model": str, "settings": dict, "switches": dict, "rows": list}
_ROW_KEYS = {"label": str, "switches": list, "model": str}


def find_study(name: PathLike) -> Study:
    if str(name) in PAPERS:
        return PAPERS[str(name)].study
    path = Path(name)
    if not path.is_file():
        raise InputError(f"{name}: no such study; give a TOML file, or one of {', '.join(PAPERS)}")
    content = _checked(read_toml(path), _STUDY_KEYS, path)
    switches, model = content.get("switches", {}), content.get("model", "scout")
    _checked(switches, dict.fromkeys(switches, dict), path)
    if "rows" in content:
        rows = [_row(_checked(row, _ROW_KEYS, path), model) for row in content["rows"]]
    else:  # the baseline, each switch alone, then all together
        sets = [[], *([name] for name in switches), *[list(switches)] * (len(switches) > 1)]
        rows = [_row({"switches": names}, model) for names in sets]
    if unknown := [name for row in rows for name in row.switches if name not in switches]:
        raise InputError(f"{path}: no switch {unknown[0]!r}; choose from {', '.join(switches)}")
    if len({row.label for row in rows}) < max(2, len(rows)):
        raise InputError(f"{path}: a study needs two or more rows, each with a label of its own")
    return Study(model, switches, tuple(rows), content.get("settings", {}))


def _row(content: dict[str, Any], model: str) -> Row:
    switches = tuple(map(str, content.get("switches", ())))
    label = content.get("label") or " + ".join([content.get("model", model), *switches])
    return Row(label, switches, content.get("model"))


def _checked(table: Any, kinds: dict[str, Any], path: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{path}: expected a table, not {table!r}")
    for key, value in table.items():
        if key not in kinds:
            raise InputError(f"{path}: no key {key!r}; choose from {', '.join(kinds)}")
        if not isinstance(value, kinds[key]):
            wanted = {str: "text", dict: "a table", list: "a list"}[kinds[key]]
            raise InputError(f"{path}: {key} must be {wanted}, not {value!r}")
    return table
