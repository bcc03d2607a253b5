"""Write a network as a model file that needs nothing else."""

import copy
import io
import warnings
from collections.abc import Sequence
from dataclasses import replace

import onnx
import torch

from fieldlens.core.nms import Suppression
from fieldlens.datasets.training_data import TrainingData
from fieldlens.networks import Deployed, DetectorNetwork
from fieldlens.runtime.input_cast import put_cast_first
from fieldlens.runtime.model_file import ModelInfo
from fieldlens.training.descriptions import describe_photos
from fieldlens.training.settings import Settings
from fieldlens.zoo.specs import TORCHVISION_HEADS, PostProcessing


def describe_model(
    settings: Settings, data: TrainingData, network: DetectorNetwork, learnt: Sequence[str]
) -> ModelInfo:
    """`learnt` has the fingerprints of the images that the starting weights were trained on."""
    appearance, scenes = describe_photos(data.train, data.sizes)
    info = ModelInfo(
        settings.model,
        data.names,
        data.sizes,
        trained_on=tuple(dict.fromkeys([*learnt, *(sample.fingerprint for sample in data.train)])),
        validated_on=tuple(sample.fingerprint for sample in data.val),
        enhance=network.spec.enhance,
        suppression=suppression_of(settings.spec.post_processing),
        needs_float32=network.spec.head in TORCHVISION_HEADS,
        appearance=appearance,
        scenes=scenes,
        finds_centres=data.has_points,
    )
    if not network.needs_window:
        return info
    side = settings.spec.sampling.patch_side
    windowed = replace(data.sizes, tile=side, whole_tiles=True)
    return replace(info, sizes=windowed, stride=side, window=side)


def suppression_of(spec: PostProcessing) -> Suppression:
    return Suppression(spec.nms_iou, spec.nms_by_class, spec.box_voting)


def to_onnx(network: DetectorNetwork, window: int) -> onnx.ModelProto:
    """`window` is the side of the input, if the network cannot leave that free."""
    free = {} if network.has_fixed_size else {"image": {1: "height", 2: "width"}}
    height, width = (64, 96) if free else (window, window)
    example = torch.zeros(1, height, width, 3, dtype=torch.uint8)
    deployed = Deployed(copy.deepcopy(network)).cpu().eval()
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but its successor takes ten times as long.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            deployed,
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["boxes", "scores"],
            dynamic_axes={**free, "boxes": {0: "N"}, "scores": {0: "N"}},
            opset_version=17,
            dynamo=False,
        )
    graph = onnx.load_from_string(buffer.getvalue())
    put_cast_first(graph)
    return graph
