"""Every model's way from a spec to a model file."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import CPU, narrow, targets

from fieldlens import InputError
from fieldlens.datasets.training_data import prepare_data
from fieldlens.deployment.formats import save_model
from fieldlens.networks import Deployed, DetectorNetwork
from fieldlens.runtime import load
from fieldlens.runtime.engines import open_engine
from fieldlens.training.export import describe_model, to_onnx
from fieldlens.training.learner import Learner
from fieldlens.training.run_folder import load_tensors, save_tensors
from fieldlens.training.schedule import ScheduleState
from fieldlens.training.settings import Settings
from fieldlens.zoo import MODELS
from fieldlens.zoo.overrides import changed

FAMILIES = (
    "scout",
    "yolov8n",
    "yolov3",
    "yolov4",
    "yolox-s",
    "yolov4-vegetable",
    "faster-rcnn",
    "ssd",
)


DISTINCT = [name for name in MODELS if name not in ("yolov8s", "yolov8x", "yolox-tiny")]
"""Those left out differ from another in width alone, which `narrow` takes away."""
MIXES = {
    "CBAM in scout": ("scout", {"attention": "cbam", "fusion": "weighted", "dropout": 0.2}),
    "ODConv in YOLOX": ("yolox-s", {"second_conv": "odconv", "head_levels": "P2,P3,P4"}),
    "anchors in YOLOv8": (
        "yolov8n",
        {"loss": "yolov4", "anchors": MODELS["yolov4"].flat()["anchors"]},
    ),
    "ResNet in YOLOv8": ("yolov8n", {"backbone": "test_resnet", "attention": "shuffle"}),
    "ConvNeXt in YOLOX": ("yolox-s", {"backbone": "test_convnext"}),
    "ViT in YOLOv4": ("yolov4", {"backbone": "test_vit", "last_stage": "dense"}),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "changes"),
    [*((name, {}) for name in DISTINCT), *MIXES.values()],
    ids=[*DISTINCT, *MIXES],
)
def test_learns_saves_loads_and_exports(name, changes, tmp_path):
    torch.manual_seed(0)
    spec = narrow(name, **changes)
    learner = Learner(DetectorNetwork(spec.architecture, 2), spec, CPU)
    images = torch.randint(256, (2, 96, 96, 3), dtype=torch.uint8)
    boxes = [[8, 8, 20, 22], [30, 30, 70, 60], [2, 4, 94, 90]]
    sum(learner._losses(images, targets(boxes)).values()).backward()
    idle = [n for n, p in learner.network.named_parameters() if p.requires_grad and p.grad is None]
    assert all(name.startswith("backbone.body.norm.") for name in idle)  # a ViT's, after its taps
    learner.step(0, images, targets(boxes), ScheduleState(rate=1e-3))

    save_tensors(tmp_path / "weights", learner.network.state_dict(), {})
    loaded = DetectorNetwork(spec.architecture, 2)
    loaded.load_state_dict(load_tensors(tmp_path / "weights")[0])
    (tmp_path / "model.onnx").write_bytes(to_onnx(loaded, window=96).SerializeToString())
    shape = (96, 96) if loaded.has_fixed_size else (128, 160)
    image = torch.randint(256, (1, *shape, 3), dtype=torch.uint8)
    with torch.no_grad():
        expected = Deployed(learner.network).eval()(image)
    for engine in (None, "onnxruntime"):
        found = open_engine(tmp_path / "model.onnx", engine, "cpu", 1, 1)(image.numpy())
        for ours, theirs in zip(found, expected, strict=True):
            if name == "faster-rcnn":  # proposals of almost equal scores may change places
                ours, theirs = np.sort(ours, axis=0), np.sort(theirs, axis=0)
            np.testing.assert_allclose(ours, theirs, atol=1e-4 * float(theirs.max()), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FAMILIES, "yolov8-orange", "isd-yolov3", "yolox-psyllid"])
def test_odd_batches_of_one_train(name, hardware):
    torch.manual_seed(0)
    spec = narrow(name)
    learner = Learner(DetectorNetwork(spec.architecture, 1), spec, hardware)
    image = torch.randint(256, (1, 128, 128, 3), dtype=torch.uint8)
    crowd = [[x, y, x + 6, y + 6] for x in range(0, 120, 3) for y in range(0, 125, 5)]
    for step, boxes in enumerate([[], [[30, 30, 33, 33]], crowd]):
        losses = learner.step(step, image, targets(boxes), ScheduleState(rate=1e-4))
        assert all(value.isfinite() for value in losses.values())
        assert (losses["box_loss"] > 0) == bool(boxes)
    assert learner.is_finite()


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("scout", {"attention": "cbma"}, "choose from none, cbam, shuffle"),
        ("scout", {"neck": "pan"}, "choose from top-down"),
        ("scout", {"head": "tiny"}, "choose from shared"),
        ("scout", {"backbone": "resnet5"}, "or a timm model, or add your own"),
        ("scout", {"loss": "l2"}, "choose from aligned"),
        ("scout", {"head_levels": "P5"}, "needs depth_stride=32"),
        ("scout", {"head_levels": "2"}, "must be P2 or P3"),
        ("scout", {"second_conv": "odconv"}, "inside a Darknet only"),
        ("scout", {"attention": "cbam", "attention_levels": "P5"}, "no output at P5"),
        ("scout", {"head": "ssd"}, "loss=torchvision"),
        ("yolov8n", {"transformer": True}, "five-pan"),
        ("yolov8n", {"focal_gamma": 2}, "for objectness"),
        ("yolov8n", {"box_coding": "centres"}, "needs box_coding=distances"),
        ("yolov8n", {"scale_range": "0.5"}, "2 numbers"),
        ("yolov8n", {"mosiac": 0}, "did you mean mosaic"),
        ("yolov3", {"head_levels": "P2,P3,P4,P5"}, "anchors=auto"),
        ("yolov3", {"attention": "cbam", "attention_at": "concat"}, "concatenates nothing"),
    ],
)
def test_a_switch_that_cannot_work_says_why(name, changes, cause):
    def build():
        spec = narrow(name, **changes)
        Learner(DetectorNetwork(spec.architecture, 1), spec, CPU)

    with pytest.raises(InputError, match=cause):
        build()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in DISTINCT if name[-1] not in "ml"])
def test_every_model_detects_in_tiles(name, orchard, tmp_path):
    spec = changed(narrow(name), crop=96, size=96)
    data, path = prepare_data(orchard, 96, adapts=spec.sampling.auto_scale), tmp_path / "model.onnx"
    network = DetectorNetwork(spec.architecture, 2).eval()
    info = describe_model(Settings(spec, name), data, network, ())
    info = replace(info, sizes=replace(info.sizes, tile=96, reach=32, zoom_out=1.0))
    save_model(to_onnx(network, 96), info, path)
    model, shapes = load(path, engine="onnxruntime"), []
    engine = model.network

    def best_of_tile(batch):
        shapes.append(batch.shape)
        boxes, scores = engine(batch)
        assert np.isfinite(boxes).all()
        # Untrained scores say nothing, so each tile is given one object, in its middle.
        return np.float32([[40, 40, 56, 56]]), np.ones_like(scores[:1])

    model.network = best_of_tile
    found = model(np.zeros((160, 224, 3), np.uint8), scale=1)
    assert shapes == [(1, 96, 96, 3)] * 6
    assert sorted(found.xyxy[:, :2].tolist()) == [[x, y] for x in (40, 104, 168) for y in (40, 104)]


@pytest.mark.slow
def test_models_that_pool_over_the_map_need_their_window():
    with torch.device("meta"):
        specs = {name: narrow(name).architecture for name in MODELS}
        specs["SE alone"] = replace(specs["isd-yolov3"], last_stage="own")
        windowed = {name for name, spec in specs.items() if DetectorNetwork(spec, 1).needs_window}
    assert windowed == {
        *("yolov8-orange", "yolov8-vcj", "isd-yolov3", "yolox-psyllid", "yolov4-vegetable"),
        *("faster-rcnn", "ssd", "SE alone"),
    }


def test_the_manual_lists_every_setting(request):
    manual = (request.config.rootpath / "docs/settings.md").read_text(encoding="utf-8")
    first_cells = " ".join(line.split("|")[1] for line in manual.splitlines() if line[:3] == "| `")
    assert sorted(first_cells.split("`")[1::2]) == sorted(MODELS["scout"].flat())
