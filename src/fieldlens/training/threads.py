"""A bound on the threads that a training computes with."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import cv2
import torch
from threadpoolctl import threadpool_limits

from fieldlens.core.errors import InputError
from fieldlens.core.parallel import limited_to, usable_cores

_ONNX_RUNTIME_THREADS = "ORT_INTRA_OP_NUM_THREADS"
"""The only way to reach the session that the INT8 calibrator opens for itself."""


@contextmanager
def limited_threads(threads: int | None) -> Iterator[None]:
    """Each library has one setting for the whole process, which is put back afterwards."""
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    with ExitStack() as limits:
        if threads:
            threads = min(threads, usable_cores())
            limits.callback(torch.set_num_threads, torch.get_num_threads())
            limits.callback(cv2.setNumThreads, cv2.getNumThreads())
            torch.set_num_threads(threads)
            cv2.setNumThreads(threads)
            limits.enter_context(threadpool_limits(threads, "blas"))
            limits.enter_context(limited_to(threads))
            limits.enter_context(_variable(_ONNX_RUNTIME_THREADS, str(threads)))
        yield


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
