"""Write an ONNX graph in each engine's own format. Each writer gives the path that `load` takes."""

import subprocess
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import onnx
from onnx import numpy_helper

from fieldlens.core.errors import InputError, needs_extra
from fieldlens.core.files import write_atomically
from fieldlens.datasets.object_sizes import whole_frame
from fieldlens.runtime.input_cast import put_cast_first
from fieldlens.runtime.model_file import (
    METADATA_KEY,
    MODEL_FILE,
    NCNN_FILE,
    OPENVINO_FILE,
    ModelInfo,
)
from fieldlens.runtime.openvino_engine import import_openvino

_LARGEST_NCNN_WINDOW = 640
_NO_AXES = "-23303=0"


def save_model(graph: onnx.ModelProto, info: ModelInfo, path: Path) -> None:
    onnx.helper.set_model_props(graph, {METADATA_KEY: info.to_json()})
    write_atomically(path, graph.SerializeToString())


def write_onnx(graph: onnx.ModelProto, info: ModelInfo, folder: Path) -> Path:
    put_cast_first(graph)
    save_model(graph, info, folder / MODEL_FILE)
    return folder / MODEL_FILE


def write_openvino(graph: onnx.ModelProto, info: ModelInfo, folder: Path) -> Path:
    if not find_spec("openvino"):
        raise InputError("openvino is not installed; run: pip install openvino")
    openvino, source = import_openvino(), write_onnx(graph, info, folder)
    converted = openvino.Core().read_model(source.read_bytes())
    openvino.save_model(converted, folder / OPENVINO_FILE, compress_to_fp16=False)
    source.unlink()
    return folder


def write_ncnn(graph: onnx.ModelProto, info: ModelInfo, folder: Path) -> Path:
    """For one square window, since ncnn cannot lay out the grid of cells for any size."""
    with needs_extra("export"):
        import pnnx

    sizes = info.sizes
    whole = min(whole_frame(sizes.scale * sizes.long_side), _LARGEST_NCNN_WINDOW)
    side = info.window or whole
    graph = _taking_planes(graph, side)
    (folder / "source.onnx").write_bytes(graph.SerializeToString())
    command = pnnx.EXEC_PATH, "source.onnx", f"inputshape=[1,3,{side},{side}]", "fp16=0"
    if subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode:
        raise InputError(f"{info.architecture} cannot be converted to ncnn")

    layers = (folder / "source.ncnn.param").read_text()
    for axis in _summed_axes(graph):  # the converter loses the axis of a sum over one
        layers = layers.replace(f" {_NO_AXES} ", f" -23303=1,{axis - 1} ", 1)
    file = folder / NCNN_FILE
    file.write_text(layers)
    (folder / "source.ncnn.bin").rename(file.with_suffix(".bin"))
    windowed = replace(
        info, sizes=replace(sizes, tile=side, whole_tiles=True), stride=side, window=side
    )
    file.with_suffix(".json").write_text(windowed.to_json())
    for leftover in folder.glob("source*"):
        leftover.unlink()
    return folder


WRITERS = {"onnx": write_onnx, "openvino": write_openvino, "ncnn": write_ncnn}


def _taking_planes(source: onnx.ModelProto, side: int) -> onnx.ModelProto:
    """The graph from where it has made the pixels into float planes, which ncnn does itself."""
    graph = onnx.load_from_string(source.SerializeToString())
    first = next(node for node in graph.graph.node if "image" in node.input)
    second = next(node for node in graph.graph.node if first.output[0] in node.input)
    planes = onnx.helper.make_tensor_value_info(
        second.output[0], onnx.TensorProto.FLOAT, [1, 3, side, side]
    )
    graph.graph.input[0].CopyFrom(planes)
    graph.graph.node.remove(first)
    graph.graph.node.remove(second)
    return graph


def _summed_axes(graph: onnx.ModelProto) -> list[int]:
    producers = {name: node for node in graph.graph.node for name in node.output}
    sums = (node for node in graph.graph.node if node.op_type == "ReduceSum" and node.input[1:])
    axes = (numpy_helper.to_array(producers[node.input[1]].attribute[0].t) for node in sums)
    return [some.item() for some in axes if some.size == 1]
