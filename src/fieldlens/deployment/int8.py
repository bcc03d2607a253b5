"""Post-training INT8 quantisation, as an ONNX graph that OpenVINO and ONNX Runtime both run."""

import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from fieldlens.core.arrays import Pixels
from fieldlens.core.boxes import centres, rescale
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile
from fieldlens.datasets import Sample
from fieldlens.runtime import Model
from fieldlens.runtime.engines import import_onnxruntime

_CALIBRATION_IMAGES, _CALIBRATION_SIDE = 48, 320


def quantised(graph: onnx.ModelProto, model: Model, samples: Sequence[Sample]) -> onnx.ModelProto:
    """`graph` is that of `model`. Ranges are calibrated on patches of `samples`."""
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_static

    feeds = ({"image": patch} for patch in _calibration_patches(model, samples))
    # Only what goes into a layer is quantised, so boxes and scores stay in float.
    options = {"OpTypesToExcludeOutputQuantization": ["Conv"], "CalibMovingAverage": True}
    logging.disable(logging.WARNING)  # it advises on steps that our graphs have no need of
    with ExitStack() as held:
        held.callback(logging.disable, logging.NOTSET)
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory()))
        onnx.save(graph, scratch / "float.onnx")
        quantize_static(
            scratch / "float.onnx",
            scratch / "int8.onnx",
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv", "Add"],
            nodes_to_quantize=_before_the_last_convolutions(graph),
            per_channel=True,
            reduce_range=True,  # on CPUs without VNNI, sums of full 8-bit weights overflow
            activation_type=QuantType.QUInt8,
            extra_options=options,
        )
        return onnx.load(scratch / "int8.onnx")


def _before_the_last_convolutions(graph: onnx.ModelProto) -> list[str]:
    """The last ones cost little, and quantising their inputs would at least double the error."""
    producers = {name: node for node in graph.graph.node for name in node.output}
    inputs = (node.input[0] for node in graph.graph.node if node.op_type == "Conv")
    waiting, names = [producers[name] for name in inputs if name in producers], set()
    while waiting:
        node = waiting.pop()
        if node.name not in names:
            names.add(node.name)
            waiting += [producers[name] for name in node.input if name in producers]
    return sorted(names)


def _calibration_patches(model: Model, samples: Sequence[Sample]) -> Iterator[Pixels]:
    """Each is around an object, where the image has one."""
    side = model.info.window or _CALIBRATION_SIDE
    for sample in samples[:: math.ceil(len(samples) / _CALIBRATION_IMAGES)]:
        size = model.info.sizes.working_size(sample.size)
        try:
            image = model.working_pixels(PhotoFile(sample.path), size)
        except InputError:  # training has named it, and left it out too
            continue
        points = [*centres(rescale(sample.objects.xyxy, sample.size, size)), np.divide(size, 2)]
        left, top = np.minimum(points[0] - side / 2, np.subtract(size, side)).clip(0).astype(int)
        yield model.network_input(image[top : top + side, left : left + side])
