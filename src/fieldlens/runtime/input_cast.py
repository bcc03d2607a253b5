"""The first two nodes of our graphs, in the order that TensorRT takes."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import ModelProto


def with_cast_first(content: bytes) -> bytes:
    """A model file as TensorRT takes it. Files from 0.4.0 and before have the other order."""
    import onnx

    model = onnx.load_from_string(content)
    put_cast_first(model)
    return model.SerializeToString()


def put_cast_first(model: "ModelProto") -> None:
    """Turn "Transpose the input, then Cast" into "Cast, then Transpose", in place.

    The result is the same, but in TensorRT no layer but a Cast may read uint8.
    """
    graph = model.graph
    first = [node for node in graph.node if graph.input[0].name in node.input]
    if [node.op_type for node in first] != ["Transpose"]:
        return
    between = first[0].output[0]
    second = [node for node in graph.node if between in node.input]
    if [node.op_type for node in second] != ["Cast"]:
        return

    transpose, cast = (type(node).FromString(node.SerializeToString()) for node in first + second)
    cast.input[0], cast.output[0] = first[0].input[0], between
    transpose.input[0], transpose.output[0] = between, second[0].output[0]
    first[0].CopyFrom(cast)
    second[0].CopyFrom(transpose)
    for stale in [value for value in graph.value_info if value.name == between]:
        graph.value_info.remove(stale)
