"""Write a network as a model file that needs nothing else."""

import copy
import io
import warnings
from pathlib import Path

import onnx
import torch
from torch import nn

from fieldlens.core.files import write_atomically
from fieldlens.networks import Deployed
from fieldlens.runtime.model_file import METADATA_KEY, ModelInfo


def to_onnx(network: nn.Module) -> onnx.ModelProto:
    deployed = Deployed(copy.deepcopy(network)).cpu().eval()
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but its successor takes ten times as long.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            deployed,
            (torch.zeros(1, 64, 96, 3, dtype=torch.uint8),),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["boxes", "scores"],
            dynamic_axes={
                "image": {1: "height", 2: "width"},
                "boxes": {0: "N"},
                "scores": {0: "N"},
            },
            opset_version=17,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def save_model(graph: onnx.ModelProto, info: ModelInfo, path: Path) -> None:
    onnx.helper.set_model_props(graph, {METADATA_KEY: info.to_json()})
    write_atomically(path, graph.SerializeToString())
