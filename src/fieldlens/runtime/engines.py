"""The inference engines, loaded with their telemetry off."""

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
from fieldlens.runtime.onnx_engine import PROVIDERS, OnnxRuntime
from fieldlens.runtime.openvino_engine import OpenVino

_NCNN_OUT_OF_MEMORY = -100


class Network(Protocol):
    def __call__(self, batch: Pixels, /) -> Sequence[Floats]:
        """From `uint8[1, H, W, 3]` to `boxes[N, 4]` and `scores[N, C]`."""


class Engine(Protocol):
    """A model file, ready to run. Several threads may call it at once."""

    name: str
    metadata: Mapping[str, str]

    def __call__(self, batch: NDArray[Any], /) -> Sequence[Floats]: ...


class Ncnn:
    name = "ncnn f32"

    def __init__(self, path: Path, threads: int | None, streams: int) -> None:
        import ncnn

        self._ncnn, self._net, info_file = ncnn, ncnn.Net(), path.with_suffix(".json")
        options = self._net.opt
        options.num_threads = 1 if streams > 1 else threads or options.num_threads
        # Arm would take float16, and so run another model than the one that was scored.
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        has_graph = info_file.is_file() and self._net.load_param(str(path)) == 0
        if not has_graph or self._net.load_model(str(weights_file(path))) != 0:
            raise InputError(f"{path}: not an ncnn model that fieldlens wrote, or a damaged one")
        self.metadata: Mapping[str, str] = {METADATA_KEY: info_file.read_text("utf-8")}

    def __call__(self, batch: NDArray[Any]) -> Sequence[Floats]:
        mat, (height, width) = self._ncnn.Mat, batch.shape[1:3]
        planes = mat.from_pixels(batch[0], mat.PixelType.PIXEL_RGB, width, height)
        extractor = self._net.create_extractor()
        extractor.input("in0", planes)
        outputs = [extractor.extract(name) for name in ("out0", "out1")]
        if any(status == _NCNN_OUT_OF_MEMORY for status, _ in outputs):
            raise MemoryError("ncnn could not allocate a layer's output")
        return [np.array(output) for _, output in outputs]


def engines_for(path: Path, device: str) -> list[str]:
    """Those that are present and can run the file there, fastest first."""
    kind, colon, index = device.partition(":")
    if kind not in PROVIDERS or (colon and (kind == "cpu" or not index.isdigit())):
        raise InputError(f"unknown device {device!r}; choose from cpu, cuda[:N], tensorrt[:N]")
    able = {".xml": ["openvino"], ".param": ["ncnn"]}.get(path.suffix, ["openvino", "onnxruntime"])
    if device != "cpu":
        if "onnxruntime" not in able:
            raise InputError(f"{path}: runs only on a CPU")
        able = ["onnxruntime"]
    present = [engine for engine in able if find_spec(engine)]
    if not present:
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
    engine = engine or present[0]
    if engine == "onnxruntime":
        return OnnxRuntime(import_onnxruntime(), path, threads, streams, device)
    engine_class = OpenVino if engine == "openvino" else Ncnn
    return engine_class(path, threads, streams)


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Windows builds have a second channel
    return onnxruntime
