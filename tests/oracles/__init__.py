"""What other tools compute from seeded weights and a seeded image, as `record.py` wrote it down.

A JSON file has a network's outputs and, for a checkpoint, the names and shapes of its tensors.
"""

import json
import math
import struct
import zlib
from pathlib import Path

import numpy as np

CLASSES = 2
IMAGE = np.random.RandomState(0).randint(0, 256, (8, 12, 3), np.uint8).repeat(8, 0).repeat(8, 1)


def recorded(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())


def seeded(name, shape, gain=1.5):
    """Values that keep a signal alive through a network, so that a wrong layer shows."""
    noise = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape) * 2 - 1
    if len(shape) > 1:
        return np.float32(noise * gain * (3 / math.prod(shape[-3:])) ** 0.5)
    is_scale = name.endswith(("weight", "running_var"))
    return np.float32(is_scale + 0.2 * noise)


def checkpoint_tensors(shapes):
    # YOLOX is fed pixels up to 255.
    gain = 1.3 if "head.stems.0.conv.weight" in shapes else 1.5
    return {k: seeded(k, v, 0.01 if ".stem.conv.conv" in k else gain) for k, v in shapes.items()}


def write_darknet(path, model):
    """Our order only decides which values are variances; the oracle read the same bytes."""
    from fieldlens.importers.darknet import _file_order

    with path.open("wb") as file:
        file.write(struct.pack("<3iq", 0, 2, 5, 0))
        for name, shape in _file_order(model, CLASSES).items():
            file.write(
                seeded(name, tuple(shape), gain=0.85 if model == "yolov3" else 1.1).tobytes()
            )
    return path
