"""Write a network as a model file that needs nothing else."""

import copy
import io
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
import torch

from fieldlens.core.arrays import Floats
from fieldlens.core.boxes import rescale
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile
from fieldlens.core.nms import Suppression
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.datasets.training_data import TrainingData
from fieldlens.networks import Deployed, DetectorNetwork
from fieldlens.runtime.appearance import Appearance, training_features
from fieldlens.runtime.input_cast import put_cast_first
from fieldlens.runtime.model_file import ModelInfo
from fieldlens.training.settings import Settings
from fieldlens.zoo.specs import TORCHVISION_HEADS, PostProcessing

_MOST_PHOTOS, _MOST_OBJECTS = 96, 288


def describe_model(
    settings: Settings, data: TrainingData, network: DetectorNetwork, learnt: Sequence[str]
) -> ModelInfo:
    """`learnt` has the fingerprints of the images that the starting weights were trained on."""
    info = ModelInfo(
        settings.model,
        data.names,
        data.sizes,
        trained_on=tuple(dict.fromkeys([*learnt, *(sample.fingerprint for sample in data.train)])),
        validated_on=tuple(sample.fingerprint for sample in data.val),
        enhance=network.spec.enhance,
        suppression=suppression_of(settings.spec.post_processing),
        needs_float32=network.spec.head in TORCHVISION_HEADS,
        appearance=_fit_appearance(data),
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


def _fit_appearance(data: TrainingData) -> Appearance | None:
    """From a few objects of evenly spaced photos, so that the time does not grow with the data."""
    labelled = [sample for sample in data.train if not sample.objects.is_difficult.all()]
    samples = [labelled[index] for index in _evenly(len(labelled), _MOST_PHOTOS)]

    def describe(turn: int) -> Floats | None:
        sample = samples[turn]
        boxes = sample.objects.xyxy[~sample.objects.is_difficult]
        size = data.sizes.working_size(sample.size)
        chosen = boxes[_evenly(len(boxes), _MOST_OBJECTS // len(samples))]
        try:
            image = PhotoFile(sample.path).pixels(size)
        except InputError:  # training names the file when it meets it
            return None
        return training_features(image, rescale(chosen, sample.size, size), turn)

    described = map_ahead(describe, range(len(samples)), usable_cores())
    features = [rows for rows in described if rows is not None]
    return Appearance.fit(features) if features else None


def _evenly(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).astype(int).tolist()
