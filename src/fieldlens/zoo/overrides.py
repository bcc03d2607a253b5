"""Change a model's settings by name, with values as typed on a command line or in TOML."""

from collections.abc import Mapping
from dataclasses import Field, fields, replace
from typing import Any

from fieldlens.core.errors import InputError
from fieldlens.zoo.specs import Architecture, Recipe


def override(
    architecture: Architecture, recipe: Recipe, changes: Mapping[str, object]
) -> tuple[Architecture, Recipe]:
    known = {field.name: field for field in (*fields(architecture), *fields(recipe))}
    for name, value in changes.items():
        if name not in known:
            raise InputError(f"no setting {name!r}; choose from {', '.join(known)}")
        change = {name: _convert(known[name], value)}
        if hasattr(recipe, name):
            recipe = replace(recipe, **change)
        else:
            architecture = replace(architecture, **change)
    return architecture, recipe


def _convert(field: Field[Any], value: object) -> Any:
    text = str(value)
    if field.type is str:
        return text
    if field.type is bool:
        if text.lower() not in ("true", "false"):
            raise InputError(f"{field.name} must be true or false, not {text!r}")
        return text.lower() == "true"
    low, high = field.metadata["range"]
    try:
        number = int(text) if field.type is int else float(text)
        if low <= number <= high:
            return number
    except ValueError:
        pass
    kind = "a whole number" if field.type is int else "a number"
    raise InputError(f"{field.name} must be {kind} from {low:g} to {high:g}, not {text!r}")
