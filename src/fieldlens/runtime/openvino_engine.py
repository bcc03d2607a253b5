"""OpenVINO, the fastest engine on x86."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldlens.core.arrays import Floats
from fieldlens.core.errors import InputError, is_out_of_memory
from fieldlens.runtime.model_file import METADATA_KEY, ModelInfo, weights_file

_CALLS_BEFORE_STATIC, _MAX_STATIC_SHAPES = 32, 4

Shape = tuple[int, ...]


class OpenVino:
    """An INT8 graph is compiled again for a shape that keeps coming, which saves a third of a call.

    Its results stay the same. Those of bfloat16 would not, and would then depend on earlier calls.
    """

    def __init__(self, path: Path, threads: int | None, streams: int) -> None:
        openvino = import_openvino()
        core = openvino.Core()
        try:
            weights = [weights_file(path).read_bytes()] if path.suffix == ".xml" else []
            graph = core.read_model(path.read_bytes(), *weights)
        except (RuntimeError, FileNotFoundError) as error:
            if is_out_of_memory(error):
                raise
            kind = "OpenVINO" if path.suffix == ".xml" else "ONNX"
            raise InputError(f"{path}: not an {kind} model, or a damaged one") from None
        has_info = graph.has_rt_info("framework")
        self.metadata: Mapping[str, str] = graph.get_rt_info("framework").value if has_info else {}
        ours = self.metadata.get(METADATA_KEY)
        is_int8 = any(node.get_type_name() == "FakeQuantize" for node in graph.get_ops())
        allows_bf16 = ours and not is_int8 and not ModelInfo.from_json(ours, path).needs_float32
        # Named outright, because on Arm the default is float16, too coarse for coordinates.
        has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        precision = "bf16" if has_bf16 and allows_bf16 else "f32"
        self.name = f"OpenVINO {'int8' if is_int8 else precision}"
        config = {
            "INFERENCE_PRECISION_HINT": precision,
            "NUM_STREAMS": str(streams),
            "INFERENCE_NUM_THREADS": threads or 0,
            "ENABLE_CPU_PINNING": False,
        }
        self._compile = partial(core.compile_model, device_name="CPU", config=config)
        self._dynamic = _Compiled(partial(self._compile, graph))
        self._graph = graph if is_int8 and graph.is_dynamic() else None
        self._static: dict[Shape, _Compiled] = {}
        self._calls, self._lock = Counter[Shape](), threading.Lock()
        # The bindings set up NumPy on the first array, and deadlock if two threads race to it.
        openvino.Tensor(np.zeros(1, np.uint8), shared_memory=True)

    def __call__(self, batch: NDArray[Any]) -> Sequence[Floats]:
        if self._graph and batch.shape not in self._static:
            self._count(batch.shape, self._graph)
        return self._static.get(batch.shape, self._dynamic)(batch)

    def _count(self, shape: Shape, graph: Any) -> None:
        with self._lock:
            self._calls[shape] += 1
            has_room = len(self._static) < _MAX_STATIC_SHAPES
            if self._calls[shape] == _CALLS_BEFORE_STATIC and has_room:
                self._static[shape] = self._dynamic
                # On a thread of its own, since a robot cannot wait for one slow frame.
                threading.Thread(target=self._compile_static, args=(graph.clone(), shape)).start()

    def _compile_static(self, graph: Any, shape: Shape) -> None:
        graph.reshape(list(shape))
        self._static[shape] = _Compiled(partial(self._compile, graph))


class _Compiled:
    def __init__(self, compile_model: Callable[[], Any]) -> None:
        self._compile, self._per_thread = compile_model, threading.local()
        self._model = compile_model()
        self._has_one_thread = self._model.get_property("INFERENCE_NUM_THREADS") == 1

    def __call__(self, batch: NDArray[Any]) -> Sequence[Floats]:
        model = self._model = self._model or self._compile()
        own = self._per_thread
        if getattr(own, "model", None) is not model:
            own.model, own.request = model, model.create_infer_request()
        try:
            return self._infer(own.request, batch)
        except RuntimeError as error:
            if is_out_of_memory(error):  # it would go on asking for as much, whatever the input
                self._model = own.model = own.request = None
            raise

    def _infer(self, request: Any, batch: NDArray[Any]) -> Sequence[Floats]:
        if not self._has_one_thread:
            return request.infer(batch, share_inputs=True).to_tuple()
        # On one thread, 2026.5's `infer` hides a failure and gives the last image's results.
        request.start_async(batch, share_inputs=True)
        request.wait()
        return request.results.to_tuple()


def import_openvino() -> Any:
    """Import OpenVINO without its model converter, which reports each import to Google."""
    converter = "openvino.tools.ovc"
    if "openvino" not in sys.modules:
        sys.modules[converter] = None  # type: ignore[assignment]
        try:
            import openvino
        finally:
            del sys.modules[converter]
    import openvino

    return openvino
