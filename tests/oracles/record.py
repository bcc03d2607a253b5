"""Write an oracle's JSON. Run from `tests`, in an environment that has the tool itself:

python -m oracles.record yolov8n          # or yolov8n-p2; needs ultralytics
python -m oracles.record yolox-s          # or yolox-nano; needs yolox
python -m oracles.record yolov4 FILE.cfg  # or yolov3; needs OpenCV 4, and Darknet's cfg
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from oracles import CLASSES, IMAGE, checkpoint_tensors, write_darknet


def run_torch(network, pixels):
    state = network.state_dict()
    shapes = {k: list(v.shape) for k, v in state.items() if v.ndim and ".dfl." not in k}
    network.load_state_dict(
        state | {k: torch.tensor(v) for k, v in checkpoint_tensors(shapes).items()}
    )
    with torch.no_grad():
        return shapes, network.eval()(torch.tensor(pixels.copy()).permute(2, 0, 1)[None].float())


def yolov8(name):
    from ultralytics.nn.tasks import DetectionModel

    shapes, (output, _) = run_torch(DetectionModel(f"{name}.yaml", nc=CLASSES), IMAGE / 255)
    return shapes, output[0].T.numpy()


def yolox(name):
    from yolox.models import YOLOPAFPN, YOLOX, YOLOXHead

    width, separable = (0.25, True) if name == "yolox-nano" else (0.5, False)
    head = YOLOXHead(CLASSES, width, depthwise=separable)
    network = YOLOX(YOLOPAFPN(0.33, width, depthwise=separable), head)
    for module in network.modules():
        module.eps = 1e-3  # as their experiments set it
    shapes, output = run_torch(network, IMAGE[..., ::-1])
    return shapes, torch.cat([output[0, :, :4], output[0, :, 4:5] * output[0, :, 5:]], 1).numpy()


def darknet(name, config):
    import cv2

    text = re.sub(r"classes\s*=\s*80", f"classes={CLASSES}", Path(config).read_text())
    text = re.sub(r"filters\s*=\s*255", f"filters={3 * (5 + CLASSES)}", text)
    with tempfile.TemporaryDirectory() as folder:
        (cfg := Path(folder, "a.cfg")).write_text(text.replace("[yolo]", "[yolo]\nthresh=0"))
        network = cv2.dnn.readNetFromDarknet(cfg, write_darknet(Path(folder, "a.weights"), name))
    network.enableWinograd(False)
    network.setInput(cv2.dnn.blobFromImage(IMAGE, 1 / 255))
    output = np.vstack(network.forward(network.getUnconnectedOutLayersNames()))
    return {}, np.hstack([output[:, :4] * np.tile(IMAGE.shape[1::-1], 2), output[:, 5:]])


if __name__ == "__main__":
    name = sys.argv[1]
    tool = yolov8 if name.startswith("yolov8") else yolox if name.startswith("yolox") else darknet
    shapes, rows = tool(*sys.argv[1:])
    rows = [[float(f"{value:.7g}") for value in row] for row in rows]
    content = json.dumps({"shapes": shapes, "rows": rows}, separators=(",", ":"))
    Path(__file__).with_name(f"{name}.json").write_text(content + "\n")
