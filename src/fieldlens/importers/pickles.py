"""Read a torch checkpoint without running any of the code that it names."""

import pickle
import threading
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fieldlens.core.errors import InputError

_ALLOW_LIST_LOCK = threading.Lock()


class _Stub:
    """Stands in for any class or function of a pickle. It keeps its state, and does nothing."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


def read_pickle(path: Path) -> dict[str, Any]:
    """The checkpoint's dictionary, through torch's restricted reader."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path}: not a torch checkpoint, cut short, or from before torch 1.6")
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stubs: list[Any] = [(type("Stub", (_Stub,), {}), name) for name in names]
        with _ALLOW_LIST_LOCK, torch.serialization.safe_globals(stubs):
            content = torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, ValueError, TypeError, EOFError):
        content = None
    if not isinstance(content, dict):
        raise InputError(f"{path}: damaged, or cannot be read as tensors alone")
    return content


def attributes(saved: object) -> dict[str, Any]:
    """Those of a pickled object."""
    state = getattr(saved, "state", None)
    return state if isinstance(state, dict) else {}


def tensors_in(saved: object) -> dict[str, Tensor]:
    """The state dict, in float32, of a saved state dict or of a pickled module."""
    if not isinstance(saved, dict):
        parts = (attributes(saved).get(key, {}) for key in ("_parameters", "_buffers", "_modules"))
        saved = {name: value for part in parts for name, value in part.items()}
    tensors = {}
    for name, value in saved.items():
        if isinstance(value, Tensor):
            tensors[str(name)] = value.detach().float() if value.is_floating_point() else value
        elif isinstance(value, _Stub):
            tensors |= {f"{name}.{key}": tensor for key, tensor in tensors_in(value).items()}
    return tensors
