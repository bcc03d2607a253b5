"""Backbones, attention blocks, necks, heads and losses from users' own files.

A run stores only a part's name, so opening someone else's run never runs their code.
"""

import importlib.util
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike

Factory = TypeVar("Factory", bound=Callable[..., Any])

_KINDS = "backbone", "attention", "neck", "head", "loss"
_REGISTERED: dict[str, dict[str, Any]] = {kind: {} for kind in _KINDS}
_PLUGINS: dict[Path, None] = {}


def register(kind: str, name: str) -> Callable[[Factory], Factory]:
    """Decorate a class or function, so that the setting `kind` can be `name`."""
    if kind not in _REGISTERED:
        raise InputError(f"no kind of part {kind!r}; choose from {', '.join(_REGISTERED)}")

    def add(factory: Factory) -> Factory:
        _REGISTERED[kind][name] = factory
        return factory

    return add


def is_registered(kind: str, name: str) -> bool:
    return name in _REGISTERED[kind]


def choose_part(kind: str, name: str, built_in: Mapping[str, Factory]) -> Factory:
    if name in built_in and is_registered(kind, name):
        raise InputError(f"{kind} {name!r} is built in; register yours under another name")
    known = {**built_in, **_REGISTERED[kind]}
    if name not in known:
        raise InputError(
            f"no {kind} {name!r}; choose from {', '.join(known)}, or add your own with --plugin"
        )
    return known[name]


def load_plugin(file: PathLike) -> None:
    """Run a Python file for the parts that it registers."""
    path = Path(file)
    spec = importlib.util.spec_from_file_location(f"fieldlens_plugin_{path.stem}", path)
    if not (spec and spec.loader and path.is_file()):
        raise InputError(f"{path}: no such Python file")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    _PLUGINS[path.resolve()] = None


def plugin_files() -> list[Path]:
    """Those that were run, for another process to run too."""
    return list(_PLUGINS)
