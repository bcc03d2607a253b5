"""Train, export and run Ultralytics with every advantage. Runs in the peer's own environment."""

import json
import math
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CORES = os.cpu_count() or 1
os.environ |= {
    "OMP_NUM_THREADS": str(CORES),
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "CI": "true",  # silences OpenVINO's and NNCF's telemetry
}

import timm  # noqa: E402
import torch  # noqa: E402
import ultralytics  # noqa: E402
import yaml  # noqa: E402
from PIL import Image  # noqa: E402
from ultralytics import YOLO  # noqa: E402
from ultralytics.nn import tasks  # noqa: E402
from ultralytics.utils import torch_utils  # noqa: E402

torch_utils.NUM_THREADS = CORES  # it would leave one core idle

STRONGEST = "yolov8n-imagenet"


class ImageNetBackbone(torch.nn.Module):
    """The backbone that scout starts from, down to stride 32, for the `TorchVision` slot."""

    def __init__(self) -> None:
        super().__init__()
        name = "mobilenetv4_conv_small.e2400_r224_in1k"
        source = timm.create_model(name, pretrained=True)
        self.stem = torch.nn.Sequential(source.conv_stem, source.bn1, source.blocks[0])
        self.stages = source.blocks[1:4]
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(source.pretrained_cfg[key]).view(3, 1, 1))

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        maps = [self.stem((images - self.mean) / self.std)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


def build(model: str, folder: Path) -> YOLO:
    if model != STRONGEST:
        return YOLO(model if model.endswith(".pt") else f"{model}.yaml")
    tasks.TorchVision = ImageNetBackbone
    config = tasks.yaml_model_load("yolov8n.yaml")
    # Their neck reads layers 4, 6 and 8, so the three maps are put at those numbers.
    layers = [[-1, 1, "TorchVision", [128]], *([-1, 1, "nn.Identity", []] for _ in range(8))]
    for index, (number, channels) in enumerate({4: 64, 6: 96, 8: 128}.items()):
        layers[number] = [0, 1, "Index", [channels, index]]
    config["backbone"][:9] = layers
    (folder / "yolov8n-imagenet.yaml").write_text(yaml.safe_dump(config))
    return YOLO(folder / "yolov8n-imagenet.yaml", task="detect")


def train(model: str, data: str, folder: str, options: str) -> None:
    """Leave `last.pt`, and its detections on the test split, in `folder`.

    `options` are the peer's own training arguments, as JSON.
    """
    out, arguments = Path(folder), json.loads(options)
    peer = build(model, out)
    # Its own channels_last option is ignored on a CPU.
    peer.add_callback(
        "on_train_start", lambda trainer: trainer.model.to(memory_format=torch.channels_last)
    )
    started = time.perf_counter()
    peer.train(
        data=data,
        project=str(out),
        name="run",
        exist_ok=True,
        device="cpu",
        cache="ram",
        val=False,
        plots=False,
        **{"nbs": 16} | arguments,
    )
    seconds = time.perf_counter() - started
    trained = YOLO(shutil.copy(out / "run/weights/last.pt", out))
    found = detections(trained, Path(data).parent / "test", arguments["imgsz"])
    outcome = {"version": ultralytics.__version__, "seconds": seconds, "found": found}
    (out / "test.json").write_text(json.dumps(outcome))


def detections(model: YOLO, folder: Path, size: int | list[int]) -> dict[str, Any]:
    options = {"imgsz": size, "conf": 0.001, "max_det": 3000, "verbose": False}
    return {p.name: model(p, **options)[0].boxes.data.tolist() for p in folder.glob("*.jpg")}


def export(folder: str, side: str, out: str) -> None:
    """Leave an OpenVINO INT8 form in `out`, no more padded than the test photos need."""
    data = Path(folder, "data")
    shapes = [Image.open(path).size[::-1] for path in (data / "test").glob("*.jpg")]
    size = [
        32 * math.ceil(int(side) / 32 * max(s[axis] / max(s) for s in shapes)) for axis in (0, 1)
    ]
    options = {"format": "openvino", "imgsz": size, "quantize": 8, "data": str(data / "data.yaml")}
    shutil.move(YOLO(Path(folder, "last.pt")).export(**options), out)
    found = detections(YOLO(out, task="detect"), data / "test", size)
    Path(out, "test.json").write_text(json.dumps(found))


def load(path: str) -> Callable[[str], Any]:
    """For a photo or a folder of them."""
    model = YOLO(path, task="detect")
    size = yaml.safe_load(Path(path, "metadata.yaml").read_text())["imgsz"]
    return lambda source: [len(r) for r in model(source, imgsz=size, stream=True, verbose=False)]


def load_sliced(path: str) -> Callable[[str], Any]:
    """SAHI with 640 px slices, as little overlap as ours, and no pass over the whole photo."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained(
        "ultralytics", path, task="detect", confidence_threshold=0.25, image_size=640, device="cpu"
    )
    options = {"slice_height": 640, "slice_width": 640, "perform_standard_pred": False}
    options |= {"overlap_height_ratio": 0.15, "overlap_width_ratio": 0.15, "verbose": 0}
    return lambda image: get_sliced_prediction(image, model, **options)


if __name__ == "__main__":
    {"train": train, "export": export}[sys.argv[1]](*sys.argv[2:])
