"""`--from` gives each class the outputs that were learnt under its name."""

from pathlib import Path

import pytest
import torch
from builders import narrow

from fieldlens.networks import Deployed
from fieldlens.training.class_outputs import match_classes
from fieldlens.training.start_weights import Start, starting_network


@pytest.mark.parametrize(
    ("trained", "names", "origins"),
    [
        ("apple pear", "pear apple", {0: 1, 1: 0}),
        ("apple pear plum", "plum fig", {0: 2}),
        ("Apple pear", "fig apple pear", {1: 0, 2: 1}),
        ("Pear pear", "pear Pear", {0: 1, 1: 0}),
        ("apple pear", "crop weed", {}),
        ("fruit", "apple pear", {0: 0, 1: 0}),
        ("0 1", "apple pear", {0: 0, 1: 1}),
        ("apple pear", "0 1", {0: 0, 1: 1}),
        ("0 1 2", "apple pear", {}),
        ("1 2", "0 1", {1: 0}),
    ],
)
def test_classes_match_by_name_and_by_position_only_without_names(trained, names, origins):
    assert match_classes(trained.split(), names.split()) == origins


def started(architecture, trained_names, names):
    """A network with class outputs that differ, and one that starts from it."""
    trained = starting_network(architecture, trained_names, 0, None, None).eval()
    with torch.no_grad():
        for name, values in trained.head.named_parameters():
            if name.endswith("bias"):
                values += torch.linspace(-1, 1, len(values))
    start = Start(Path("run"), "any", architecture, trained.state_dict(), trained_names)
    return trained, starting_network(architecture, names, 1, None, start).eval()


def scores(network):
    image = torch.randint(256, (1, 64, 64, 3), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return Deployed(network)(image.byte())[1]


@pytest.mark.parametrize("model", ["scout", "yolov3", "ssd"])
def test_reordered_classes_keep_their_scores(model):
    light = {"backbone": "c2f-darknet", "width": 8}
    before, after = started(narrow(model, **light).architecture, ("a", "b", "c"), ("c", "a", "b"))
    assert not torch.allclose(scores(before), scores(before)[:, [2, 0, 1]])
    torch.testing.assert_close(scores(after), scores(before)[:, [2, 0, 1]])


def test_faster_rcnn_keeps_each_class_its_boxes_too():
    architecture = narrow("faster-rcnn", backbone="c2f-darknet", width=8).architecture
    networks = started(architecture, ("a", "b"), ("b", "a"))
    before, after = (network.head.refiner.box_predictor for network in networks)
    assert torch.equal(after.cls_score.weight, before.cls_score.weight[[0, 2, 1]])
    assert torch.equal(after.bbox_pred.bias.view(3, 4), before.bbox_pred.bias.view(3, 4)[[0, 2, 1]])


def test_an_added_class_starts_anew_and_leaves_the_others(caplog):
    before, after = started(narrow("scout").architecture, ("a", "b"), ("new", "b", "a"))
    torch.testing.assert_close(scores(after)[:, [2, 1]], scores(before))
    assert after.head.class_outputs["P3"].bias[0] == -7
    assert "new anew, b as b, a as a" in caplog.text


def test_each_class_starts_as_the_only_one_that_was_learnt():
    before, after = started(narrow("scout").architecture, ("fruit",), ("apple", "pear"))
    torch.testing.assert_close(scores(after), scores(before).repeat(1, 2))
