"""Change a model's settings by name, with values as typed on a command line or in TOML."""

import re
from collections.abc import Mapping
from dataclasses import Field, fields
from difflib import get_close_matches
from typing import Any, Literal, get_args, get_origin

from fieldlens.core.errors import InputError
from fieldlens.zoo.specs import Architecture, Augmentation, Recipe, Spec

BUDGETS = "minutes", "epochs", "steps"

_FIELDS = {f.name: f for part in (Architecture, Recipe, Augmentation) for f in fields(part)}
_UNPUBLISHED = "c2f-darknet", "focus-darknet"
"""The backbones that timm has no weights for."""
_ON_ANCHORS = {"box_coding": "anchors", "class_weight": 1.0, "box_weight": 1.0}
_ON_DISTANCES = {"box_coding": "distances", "box_weight": 7.5, "side_weight": 1.5}
LOSS_SETTINGS: dict[str, dict[str, Any]] = {
    "aligned": _ON_DISTANCES | {"bins": 12, "class_weight": 1.0},
    "yolov8": _ON_DISTANCES | {"bins": 16, "class_weight": 0.5},
    "gfl": _ON_DISTANCES
    | {"bins": 17, "class_weight": 1.0, "box_weight": 2.0, "side_weight": 0.25},
    "yolox": {"box_coding": "centres", "class_weight": 1.0, "box_weight": 5.0},
    "yolov3": _ON_ANCHORS,
    "yolov3-paddle": _ON_ANCHORS,
    "yolov4": _ON_ANCHORS,
}
"""What comes with each loss, unless it is set as well."""


def override(spec: Spec, changes: Mapping[str, object]) -> Spec:
    asked = {name: _convert(name, value) for name, value in changes.items()}
    return Spec.from_flat(spec.flat() | _implied(asked, spec.flat()) | asked)


def changed(spec: Spec, **changes: object) -> Spec:
    return override(spec, changes)


def given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def layered(*layers: Mapping[str, object]) -> dict[str, object]:
    """Changes from several places, where later ones win; a later budget replaces any earlier."""
    changes: dict[str, object] = {}
    for layer in layers:
        replaced = BUDGETS if layer.keys() & BUDGETS else ()
        changes = {k: v for k, v in changes.items() if k not in replaced} | dict(layer)
    return changes


def format_setting(value: object) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, tuple):
        return ",".join(map(format_setting, value)) or "auto"
    if isinstance(value, bool):
        return str(value).lower()
    if value is None:
        return "unset"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _implied(asked: Mapping[str, Any], had: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that must follow those asked for."""
    implied: dict[str, Any] = {}
    if budgets := [name for name in BUDGETS if name in asked]:
        if len(budgets) > 1:
            raise InputError(f"give --{budgets[0]} or --{budgets[1]}, not both")
        implied |= dict.fromkeys(BUDGETS)
    new = {name: value for name, value in asked.items() if value != had[name]}
    implied |= LOSS_SETTINGS.get(new.get("loss", ""), {})
    if new.get("auto_scale"):
        implied["size"] = None
    if "backbone" in new:
        implied["backbone_weights"] = "random" if new["backbone"] in _UNPUBLISHED else "imagenet"
    if (implied | new).get("backbone_weights") == "random":
        implied |= {"frozen_stride": 0, "frozen_depthwise": False, "backbone_rate": 1.0}
    return implied


def _convert(name: str, value: object) -> Any:
    if name not in _FIELDS:
        guess = "".join(f" (did you mean {near}?)" for near in get_close_matches(name, _FIELDS, 1))
        raise InputError(f"no setting {name!r}{guess}; choose from {', '.join(_FIELDS)}")
    field = _FIELDS[name]
    if get_origin(field.type) is not tuple:
        return _convert_one(field, field.type, str(value))
    # The one pattern reads `P3,P4` from a command line and `['P3', 'P4']` from TOML.
    items = [] if value == "auto" else re.findall(r"[^\s,\[\]()'\"]+", str(value))
    if (length := field.metadata.get("length")) and len(items) != length:
        raise InputError(f"{name} must be {length} numbers with a comma between, not {value!r}")
    return tuple(_convert_one(field, get_args(field.type)[0], item) for item in items)


def _convert_one(field: Field[Any], kind: Any, text: str) -> Any:
    if kind is str:
        return text
    if kind is bool or get_origin(kind) is Literal:
        choices = {format_setting(choice): choice for choice in get_args(kind) or (True, False)}
        for word, choice in choices.items():
            if word.lower() == text.lower():
                return choice
        raise InputError(f"{field.name} must be {' or '.join(choices)}, not {text!r}")
    is_whole = int in (kind, *get_args(kind))
    low, high = field.metadata["range"]
    try:
        number = int(text) if is_whole else float(text)
        if low <= number <= high:
            return number
    except ValueError:
        pass
    noun = "a whole number" if is_whole else "a number"
    raise InputError(f"{field.name} must be {noun} from {low:g} to {high:g}, not {text!r}")
