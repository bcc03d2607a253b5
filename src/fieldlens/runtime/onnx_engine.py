"""ONNX Runtime: the engine for NVIDIA's GPUs, and for CPUs that OpenVINO does not serve."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldlens.core.arrays import Floats
from fieldlens.core.errors import InputError, is_out_of_memory
from fieldlens.runtime.input_cast import with_cast_first

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}
_FATAL_ONLY = 4
_NEEDS = {
    "cuda": 'NVIDIA\'s driver, CUDA and cuDNN (pip install "onnxruntime-gpu[cuda,cudnn]")',
    "tensorrt": "NVIDIA's driver, CUDA, cuDNN and TensorRT",
}


class OnnxRuntime:
    """Runs on the device that was asked for, or fails: it never takes another in its place."""

    def __init__(
        self, onnxruntime: Any, path: Path, threads: int | None, streams: int, device: str
    ) -> None:
        provider = PROVIDERS[device.partition(":")[0]]
        if provider not in onnxruntime.get_available_providers():
            raise InputError(f"device {device} needs onnxruntime-gpu in place of onnxruntime")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1 if streams > 1 else threads or 0
        # Spinning workers would take cores from the threads that decode the next images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.log_severity_level = _FATAL_ONLY  # or it logs each error that it also raises
        if device == "cpu":
            self._session = _cpu_session(onnxruntime, path, options)
        else:
            self._session = _gpu_session(onnxruntime, path, options, device)
        self._device = device
        self.name = f"ONNX Runtime {provider.removesuffix('ExecutionProvider')}"
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._input = self._session.get_inputs()[0]

    def __call__(self, batch: NDArray[Any]) -> Sequence[Floats]:
        batch = batch.astype(np.float16) if self._input.type == "tensor(float16)" else batch
        try:
            return self._session.run(None, {self._input.name: batch})
        except Exception as error:
            if self._device == "cpu":
                raise
            # A GPU that the build has no kernels for, or a missing cuDNN, shows only now.
            raise OSError(f"device {self._device} failed: {_one_line(error)}") from error


def _cpu_session(onnxruntime: Any, path: Path, options: Any) -> Any:
    content = path.read_bytes()
    try:
        with redirect_stdout(sys.stderr):  # it prints a banner when it fails
            return onnxruntime.InferenceSession(content, options, [(PROVIDERS["cpu"], {})])
    except Exception as error:  # its errors share no narrower base class
        if is_out_of_memory(error):
            raise
        raise InputError(f"{path}: not an ONNX model, or a damaged one ({error})") from None


def _gpu_session(onnxruntime: Any, path: Path, options: Any, device: str) -> Any:
    kind, content = device.partition(":")[0], path.read_bytes()
    if kind == "tensorrt" and not find_spec("onnx"):
        raise InputError(f"device {device} needs the onnx package; run: pip install onnx")
    providers = _gpu_providers(device, content)
    try:
        content = with_cast_first(content) if kind == "tensorrt" else content
        with redirect_stdout(sys.stderr):  # it prints its advice and its banners
            if hasattr(onnxruntime, "preload_dlls"):  # finds the CUDA that pip installed; from 1.21
                onnxruntime.preload_dlls()
            session = onnxruntime.InferenceSession(content, options, providers, enable_fallback=0)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{path}: cannot be run on device {device} ({_one_line(error)})") from None
    session.disable_fallback()  # older releases ignore `enable_fallback`
    # Even so, a provider whose libraries are missing is only left out.
    if PROVIDERS[kind] not in session.get_providers():
        raise InputError(f"device {device} did not start; it needs {_NEEDS[kind]}")
    return session


def _gpu_providers(device: str, content: bytes) -> list[tuple[str, dict[str, Any]]]:
    kind, _, index = device.partition(":")
    gpu = {"device_id": index} if index else {}
    if kind == "cuda":
        return [(PROVIDERS["cuda"], gpu)]
    # Building takes minutes. The provider's own cache cannot tell a retrained model from the last.
    cache = Path.home() / ".cache/fieldlens/tensorrt" / hashlib.sha256(content).hexdigest()[:16]
    cache.mkdir(parents=True, exist_ok=True)
    caching = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache)}
    # CUDA takes the layers that TensorRT lacks.
    return [(PROVIDERS["tensorrt"], gpu | caching), (PROVIDERS["cuda"], gpu)]


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
