"""Errors that are shown as one message, with no traceback."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

_EXTRA_MODULES = {
    "train": {
        *("torch", "torchvision", "timm", "onnx", "safetensors", "huggingface_hub"),
        *("matplotlib", "scipy", "threadpoolctl", "tomli"),
    },
    "heic": {"pillow_heif"},
    "serve": {"fastapi", "pydantic", "starlette", "uvicorn"},
    "ncnn": {"ncnn"},
    "export": {"pnnx"},
    "maps": {"rasterio"},
    "cluster": {"ray"},
}

# Libraries in C++ have no class of error for it, only these words.
_OUT_OF_MEMORY = re.compile(
    r"out of memory"  # CUDA, MPS, image decoders
    r"|insufficient memory"  # OpenCV
    r"|not enough memory|paging file is too small"  # Windows
    r"|(can't|cannot|failed to) allocate"  # torch, the C library, ONNX Runtime, OpenVINO
    r"|bad_alloc|bad allocation"
    r"|_ALLOC_FAILED|_ALLOCATION_FAILED"  # cuBLAS, cuDNN
    r"|can't start new thread|failed to map segment",  # under a limit on the address space
    re.IGNORECASE,
)


class InputError(ValueError):
    """A file, option or set-up is wrong. The message names it and the cause."""


class TrainingError(RuntimeError):
    """A training could not go on. Its last good checkpoint is intact."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether this is how Python or one of our libraries says that memory ran out."""
    if isinstance(error, InputError):  # a file may have been blamed for it
        return isinstance(error.__context__, RuntimeError) and is_out_of_memory(error.__context__)
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    words = getattr(error, "strerror", None) or str(error)  # the first leaves out file names
    return bool(_OUT_OF_MEMORY.search(words))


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
