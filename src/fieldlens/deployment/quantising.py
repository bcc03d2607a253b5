"""INT8, as an ONNX graph that both OpenVINO and ONNX Runtime run in whole numbers."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from fieldlens.core.arrays import Pixels
from fieldlens.core.boxes import centres, rescale
from fieldlens.core.images import PhotoFile
from fieldlens.datasets import Sample
from fieldlens.runtime import Model
from fieldlens.runtime.engines import import_onnxruntime

_CALIBRATION_IMAGES, _CALIBRATION_SIDE = 48, 320


def quantised(model: Model, samples: Sequence[Sample], scratch: Path) -> onnx.ModelProto:
    """Ranges are measured on parts of `samples`."""
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_static

    assert model.path
    graph, feeds = onnx.load(model.path), ({"image": tile} for tile in _tiles(model, samples))
    # Only what goes into a layer is rounded, so boxes and scores come out, and stay, in float.
    options = {"OpTypesToExcludeOutputQuantization": ["Conv"], "CalibMovingAverage": True}
    logging.disable(logging.WARNING)  # it advises on steps that our graphs have no need of
    try:
        quantize_static(
            model.path,
            scratch / "int8.onnx",
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv", "Add"],
            nodes_to_quantize=_up_to_the_last_convolutions(graph),
            per_channel=True,
            reduce_range=True,  # on CPUs without VNNI, sums of full 8-bit weights overflow
            activation_type=QuantType.QUInt8,
            extra_options=options,
        )
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(scratch / "int8.onnx")


def _up_to_the_last_convolutions(graph: onnx.ModelProto) -> list[str]:
    """The names of the nodes before the decoding, whose own sums are of coordinates."""
    makers = {name: node for node in graph.graph.node for name in node.output}
    waiting, names = [node for node in graph.graph.node if node.op_type == "Conv"], set()
    while waiting:
        if (node := waiting.pop()).name not in names:
            names.add(node.name)
            waiting += [makers[name] for name in node.input if name in makers]
    return sorted(names)


def _tiles(model: Model, samples: Sequence[Sample]) -> Iterator[Pixels]:
    """Each is around an object, where the image has one."""
    side = model.info.stride if model.info.stride > 32 else _CALIBRATION_SIDE
    for sample in samples[:: -(-len(samples) // _CALIBRATION_IMAGES)]:
        size = model.info.sizes.working_size(sample.size)
        image = model.working_pixels(PhotoFile(sample.path), size)
        points = [*centres(rescale(sample.boxes, sample.size, size)), np.divide(size, 2)]
        left, top = np.minimum(points[0] - side / 2, np.subtract(size, side)).clip(0).astype(int)
        yield model.network_input(image[top : top + side, left : left + side])
