"""A user's own backbone and head."""

import pytest
import torch
from builders import narrow, write
from safetensors.torch import load_file, save_file

import fieldlens
from fieldlens import InputError
from fieldlens.networks import DetectorNetwork
from fieldlens.zoo import parts

PLUGIN = """
from torch import nn

import fieldlens
from fieldlens.networks import Convs, DenseHead, Level, Towers


@fieldlens.register("backbone", "patches")
class Patches(nn.Module):
    def __init__(self, strides, architecture):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(3, 32, stride, stride) for stride in strides)
        self.levels = [Level(32, stride) for stride in strides]

    def forward(self, images):
        return [conv(images / 255) for conv in self.convs]


@fieldlens.register("head", "pointwise")
def pointwise(inputs, classes, architecture):
    def towers(level):
        return Towers(Convs.of(architecture)(level.channels, 24), box_width=24, class_width=24)

    return DenseHead(inputs, classes, architecture, towers)
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_REGISTERED", {kind: {} for kind in parts._REGISTERED})
    monkeypatch.setattr(parts, "_PLUGINS", {})
    return write(tmp_path / "my_parts.py", PLUGIN)


@pytest.mark.slow
def test_a_backbone_and_a_head_train_and_detect_without_their_file(cli, orchard, plugin, tmp_path):
    run = tmp_path / "run"
    settings = "backbone=patches", "head=pointwise", "crop=64", "int8=false"
    command = "train", orchard, "--steps=2", "--batch=2", "--out", run
    command += tuple(f"--set={setting}" for setting in settings)
    status, _, messages = cli(*command)
    assert (status, "--plugin" in messages) == (2, True)
    assert cli(*command, "--plugin", plugin)[0] == 0
    weights = load_file(run / "weights.safetensors")
    assert weights["backbone.convs.0.weight"].shape == (32, 3, 8, 8)
    assert weights["head.class_outputs.P3.weight"].shape == (2, 24, 1, 1)
    plugin.unlink()
    assert cli("eval", orchard, "--model", run)[0] == 0


def test_a_backbone_takes_its_weights_from_a_file(plugin, tmp_path):
    parts.load_plugin(plugin)
    architecture, path = narrow("scout", backbone="patches").architecture, tmp_path / "weights"
    saved = DetectorNetwork(architecture, 1).backbone.state_dict()
    save_file(saved, path)
    torch.testing.assert_close(DetectorNetwork(architecture, 1, path).backbone.state_dict(), saved)
    save_file({"other": torch.zeros(1)}, path)
    with pytest.raises(InputError, match="not the safetensors weights of patches"):
        DetectorNetwork(architecture, 1, path)


def test_a_switch_inside_a_backbone_is_refused(plugin):
    parts.load_plugin(plugin)
    with pytest.raises(InputError, match="inside a Darknet only"):
        DetectorNetwork(narrow("yolov8n", backbone="patches", second_conv="odconv").architecture, 1)


@pytest.mark.parametrize(("kind", "name"), [("backbone", "c2f-darknet"), ("head", "split")])
def test_a_built_in_part_cannot_be_replaced(plugin, kind, name):
    fieldlens.register(kind, name)(torch.nn.Identity)
    with pytest.raises(InputError, match=f"{kind} '{name}' is built in"):
        DetectorNetwork(narrow("yolov8n").architecture, 1)
