"""What the models cost: against their publications where those say, else against our records."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import torchvision

from fieldlens import InputError, list_models
from fieldlens.networks.cost import measure_cost
from fieldlens.zoo import MODELS, look_up
from fieldlens.zoo.catalogue import MAX_CLASSES, evaluate, recorded_costs
from fieldlens.zoo.overrides import changed

P2 = {"head_levels": "P2,P3,P4,P5"}


def listed(classes):
    return {listing.name: listing for listing in list_models(classes)}


def measured(name, changes, classes):
    size = listed(classes)[name].size
    return measure_cost(changed(look_up(name), **changes).architecture, classes, size)


@pytest.mark.slow
@pytest.mark.parametrize("cost", recorded_costs(), ids=lambda c: f"{c.model}-{c.min_classes}")
def test_the_recorded_costs_are_those_of_the_built_networks(cost):
    """If this fails after a model was changed, run scripts/record_costs.py."""
    spec = MODELS[cost.model]
    architecture = replace(spec.architecture, head_levels=spec.architecture.head_levels or ("P3",))
    assert cost.size == (spec.sampling.size or 640)
    # torchvision's heads really run, which takes seconds, and memory for each class.
    is_run = cost.model in ("faster-rcnn", "ssd")
    for classes in [20] if is_run else [cost.min_classes, cost.max_classes]:
        built = measure_cost(architecture, classes, cost.size)
        assert evaluate(cost.parameters, classes) == built.parameters
        assert evaluate(cost.flops, classes) / 1e9 == built.gflops


def test_every_model_is_listed_once_for_any_number_of_classes():
    for classes in (*range(1, 130), MAX_CLASSES):
        assert [listing.name for listing in list_models(classes)] == list(MODELS)
    for classes in (0, MAX_CLASSES + 1):
        with pytest.raises(InputError, match="from 1 to 10000"):
            list_models(classes)


def test_models_prints_one_json_list(cli):
    listings = json.loads(cli("models", "--json", "--classes", 1)[1])
    assert {"name": "yolov8n", "parameters": 3_011_027, "gflops": 8.08, "size": 640} in listings


@pytest.mark.slow
def test_models_needs_no_torch():
    program = "import sys; sys.modules['torch'] = None; from fieldlens.cli import main; main()"
    command = sys.executable, "-c", program, "models"
    assert b"3,157,184" in subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


@pytest.mark.parametrize(
    ("name", "parameters", "gflops"),
    [
        ("yolov8n", 3_157_184, 8.7),
        ("yolov8s", 11_166_544, 28.6),
        ("yolov8m", 25_902_624, 78.9),
        ("yolov8l", 43_691_504, 165.2),
        ("yolov8x", 68_229_632, 257.8),
    ],
)
def test_yolov8_has_its_published_costs(name, parameters, gflops):
    ours = listed(80)[name]
    assert ours.parameters == parameters
    assert ours.gflops == pytest.approx(gflops, abs=0.06)


def test_yolov8x_with_a_p2_head_has_its_published_parameters():
    bin_values = 16  # which Ultralytics stores as a weight, and counts here
    assert measured("yolov8x", P2, 80).parameters + bin_values == 66_637_536


@pytest.mark.parametrize(
    ("name", "millions", "decimals", "gflops"),
    [("yolox-s", 9.0, 1, 26.8), ("yolox-tiny", 5.06, 2, 6.45), ("yolox-nano", 0.91, 2, 1.08)],
)
def test_yolox_has_its_published_costs_which_are_rounded(name, millions, decimals, gflops):
    ours = listed(80)[name]
    assert round(ours.parameters / 1e6, decimals) == millions
    assert ours.gflops == pytest.approx(gflops, rel=0.03)


def test_yolov4_has_its_published_gflops():
    assert listed(80)["yolov4"].gflops == pytest.approx(128.5, rel=0.002)


def test_faster_rcnn_and_ssd_have_the_parameters_of_torchvisions_own():
    detection, blank = torchvision.models.detection, {"weights_backbone": None, "num_classes": 4}
    with torch.device("meta"):
        theirs = detection.fasterrcnn_resnet50_fpn(**blank), detection.ssd300_vgg16(**blank)
    counts = [sum(p.numel() for p in network.parameters()) for network in theirs]
    assert [listed(3)[name].parameters for name in ("faster-rcnn", "ssd")] == counts


@pytest.mark.parametrize(
    ("name", "changes", "classes", "parameters", "gflops"),
    [
        ("yolov3", {}, 80, 61_949_149, 140.69),
        ("yolov4", {}, 80, 64_363_101, 128.39),
        ("yolox-s", {}, 80, 8_968_255, 26.69),
        ("yolox-tiny", {}, 80, 5_055_855, 6.41),
        ("yolox-nano", {}, 80, 912_159, 1.05),
        ("yolov8x", P2, 80, 66_637_520, 316.92),
        ("yolov8n", P2, 1, 2_926_676, 12.17),
        ("yolov8-orange", {}, 1, 10_469_004, 33.7),
        ("yolov8-orange", {"odconv_kernels": 1}, 1, 10_413_640, 33.7),
        ("yolov8-orange", {"second_conv": "plain"}, 1, 10_411_311, 33.7),
        ("yolov8s", {"fusion": "weighted"}, 1, 11_135_979, 28.43),
        ("yolov8-vcj", {}, 1, 2_937_524, 12.2),
        ("yolov8-vcj", {"attention_at": "stage"}, 1, 2_929_640, 12.2),
        ("isd-yolov3", {}, 1, 32_425_414, 84.2),
        ("isd-yolov3", {"last_stage": "own"}, 1, 47_665_958, 96.1),
        ("yolox-psyllid", {}, 1, 8_981_942, 26.5),
        ("yolov4-vegetable", {}, 7, 65_301_025, 129.7),
        ("yolov4", {"head": "depthwise"}, 7, 63_969_996 + 396_032, 129.0),
    ],
)
def test_costs_that_were_only_computed_do_not_change(name, changes, classes, parameters, gflops):
    """No publication gives these figures, and the five papers give none for their models."""
    cost = measured(name, changes, classes) if changes else listed(classes)[name]
    assert cost.parameters == parameters
    assert cost.gflops == pytest.approx(gflops, rel=0.01)
