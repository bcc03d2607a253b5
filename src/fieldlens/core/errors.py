"""Errors that are shown as one message, with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

_EXTRA_MODULES = {
    "train": {
        *("torch", "torchvision", "timm", "onnx", "safetensors", "huggingface_hub"),
        *("matplotlib", "scipy", "tomli"),
    },
    "heic": {"pillow_heif"},
    "serve": {"fastapi", "pydantic", "starlette", "uvicorn"},
    "ncnn": {"ncnn"},
    "export": {"pnnx"},
    "maps": {"rasterio"},
    "cluster": {"ray"},
}


class InputError(ValueError):
    """A file, option or set-up is wrong. The message names it and the cause."""


class TrainingError(RuntimeError):
    """A training could not go on. Its last good checkpoint is intact."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of one of an extra's packages into its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRA_MODULES[extra]:
            raise
        raise InputError(
            f'{error.name} is not installed; in the fieldlens folder, run: pip install ".[{extra}]"'
        ) from None
