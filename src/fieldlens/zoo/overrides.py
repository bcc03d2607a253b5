"""Change a model's settings by name, with values as typed on a command line or in TOML."""

import re
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from fieldlens.core.errors import InputError
from fieldlens.zoo.parts import is_registered
from fieldlens.zoo.specs import FIELDS, UNSET, LevelName, Spec

BUDGETS = "minutes", "epochs", "steps"

_WORDS = {"true": True, "false": False} | {level.lower(): level for level in get_args(LevelName)}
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
    return spec.with_flat(_implied(asked, spec.flat()) | asked)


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
        is_unpublished = new["backbone"] in _UNPUBLISHED or is_registered(
            "backbone", new["backbone"]
        )
        implied["backbone_weights"] = "random" if is_unpublished else "imagenet"
    if (implied | new).get("backbone_weights") == "random":
        implied |= {"frozen_stride": 0, "frozen_depthwise": False, "backbone_rate": 1.0}
    return implied


def _convert(name: str, value: object) -> Any:
    if name not in FIELDS:
        guess = "".join(f" (did you mean {near}?)" for near in get_close_matches(name, FIELDS, 1))
        raise InputError(f"no setting {name!r}{guess}; choose from {', '.join(FIELDS)}")
    _, setting = FIELDS[name]
    kind = get_args(setting.type)[0] if NoneType in get_args(setting.type) else setting.type
    if kind is str:
        return str(value)
    if get_origin(kind) is not tuple:
        return _convert_word(name, kind, str(value))
    # The one pattern reads `P3,P4` from a command line and `['P3', 'P4']` from TOML.
    words = [] if value == "auto" else re.findall(r"[^\s,\[\]()'\"]+", str(value))
    length = setting.metadata.get("length")
    if length and len(words) != length:
        raise InputError(f"{name} must be {length} numbers with a comma between, not {value!r}")
    return tuple(_convert_word(name, get_args(kind)[0], word) for word in words)


def _convert_word(name: str, kind: Any, text: str) -> Any:
    if kind in (int, float):
        low, high = FIELDS[name][1].metadata["range"]
        wanted = f"{'a whole number' if kind is int else 'a number'} from {low:g} to {high:g}"
        kind = Annotated[kind, msgspec.Meta(ge=low, le=high)]
    else:
        if UNSET.get(name) == "auto":
            kind = Literal[kind, "auto"]
        wanted = " or ".join(map(format_setting, get_args(kind) or (True, False)))
    try:
        return msgspec.convert(_parse_word(text), kind)
    except msgspec.ValidationError:
        raise InputError(f"{name} must be {wanted}, not {text!r}") from None


def _parse_word(text: str) -> object:
    """Python's numbers, since JSON's have no `.5`. Other words may be in either case."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _WORDS.get(text.lower(), text.lower())
