"""The inference engines, loaded with their telemetry off."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fieldlens.core.arrays import Floats, Pixels
from fieldlens.core.errors import InputError
from fieldlens.runtime.model_file import METADATA_KEY, weights_file
from fieldlens.runtime.openvino_engine import OpenVino

_ONNX_PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}


class Network(Protocol):
    def __call__(self, batch: Pixels, /) -> Sequence[Floats]:
        """From `uint8[1, H, W, 3]` to `boxes[N, 4]` and `scores[N, C]`."""


class Engine(Protocol):
    """A model file, ready to run. Several threads may call it at once."""

    name: str
    metadata: Mapping[str, str]

    def __call__(self, batch: NDArray[Any], /) -> Sequence[Floats]: ...


class OnnxRuntime:
    def __init__(self, path: Path, threads: int | None, streams: int, device: str) -> None:
        onnxruntime, content = import_onnxruntime(), path.read_bytes()
        if _ONNX_PROVIDERS[device.partition(":")[0]] not in onnxruntime.get_available_providers():
            raise InputError(f"device {device} needs onnxruntime-gpu in place of onnxruntime")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1 if streams > 1 else threads or 0
        # Spinning workers would take cores from the threads that decode the next images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = _providers(device, content)
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers)
        except Exception as error:  # its errors share no narrower base class
            raise InputError(f"{path}: not an ONNX model, or a damaged one ({error})") from None
        # A provider that fails to start is replaced in silence, so ask which one runs.
        running = self._session.get_providers()[0].removesuffix("ExecutionProvider")
        self.name = f"ONNX Runtime {running}"
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._input = self._session.get_inputs()[0]

    def __call__(self, batch: NDArray[Any]) -> Sequence[Floats]:
        batch = batch.astype(np.float16) if self._input.type == "tensor(float16)" else batch
        return self._session.run(None, {self._input.name: batch})


def _providers(device: str, content: bytes) -> list[tuple[str, dict[str, Any]]]:
    kind, _, index = device.partition(":")
    card = {"device_id": index} if index else {}
    if kind != "tensorrt":
        return [(_ONNX_PROVIDERS[kind], card)]
    # Building takes minutes. The provider's own cache cannot tell a retrained model from the last.
    cache = Path.home() / ".cache/fieldlens/tensorrt" / hashlib.sha256(content).hexdigest()[:16]
    cache.mkdir(parents=True, exist_ok=True)
    caching = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache)}
    return [(_ONNX_PROVIDERS[kind], card | caching), (_ONNX_PROVIDERS["cuda"], card)]


class Ncnn:
    name = "ncnn f32"

    def __init__(self, path: Path, threads: int | None, streams: int) -> None:
        import ncnn

        self._ncnn, self._net, notes = ncnn, ncnn.Net(), path.with_suffix(".json")
        options = self._net.opt
        options.num_threads = 1 if streams > 1 else threads or options.num_threads
        # Arm would take float16, and so run another model than the one that was scored.
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        is_whole = notes.is_file() and not self._net.load_param(str(path))
        if not is_whole or self._net.load_model(str(weights_file(path))):
            raise InputError(f"{path}: not an ncnn model that fieldlens wrote, or a damaged one")
        self.metadata: Mapping[str, str] = {METADATA_KEY: notes.read_text("utf-8")}

    def __call__(self, batch: NDArray[Any]) -> Sequence[Floats]:
        mat, (height, width) = self._ncnn.Mat, batch.shape[1:3]
        planes = mat.from_pixels(batch[0], mat.PixelType.PIXEL_RGB, width, height)
        extractor = self._net.create_extractor()
        extractor.input("in0", planes)
        return [np.array(extractor.extract(name)[1]) for name in ("out0", "out1")]


def engines_for(path: Path, device: str) -> list[str]:
    """Those that are present and can run the file there, fastest first."""
    kind, colon, index = device.partition(":")
    if kind not in _ONNX_PROVIDERS or (colon and (kind == "cpu" or not index.isdigit())):
        raise InputError(f"unknown device {device!r}; choose from cpu, cuda[:N], tensorrt[:N]")
    able = {".xml": ["openvino"], ".param": ["ncnn"]}.get(path.suffix, ["openvino", "onnxruntime"])
    if device != "cpu" and "onnxruntime" not in able:
        raise InputError(f"{path}: runs only on a CPU")
    able = able if device == "cpu" else ["onnxruntime"]
    if not (present := [engine for engine in able if find_spec(engine)]):
        package = able[0] if device == "cpu" else "onnxruntime-gpu"
        raise InputError(f"{path}: needs an engine for {device}; run: pip install {package}")
    return present


def open_engine(
    path: Path, engine: str | None, device: str, threads: int | None, streams: int
) -> Engine:
    """Open a model file on the named engine, or on the fastest one present."""
    present = engines_for(path, device)
    if engine is not None and engine not in present:
        raise InputError(
            f"no engine {engine!r} is installed for this model on {device}; "
            f"choose from {', '.join(present)}"
        )
    if (engine := engine or present[0]) == "onnxruntime":
        return OnnxRuntime(path, threads, streams, device)
    return (OpenVino if engine == "openvino" else Ncnn)(path, threads, streams)


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Windows builds have a second channel
    return onnxruntime
