"""Other tools' weights give those tools' outputs, and run none of their code."""

import shutil
import sys
import types
from collections import OrderedDict
from pathlib import Path

import numpy as np
import oracles
import pytest
import timm
import torch
from builders import write
from safetensors.torch import save_file

import fieldlens
from fieldlens import InputError
from fieldlens.networks import Deployed
from fieldlens.training.start_weights import read_start, starting_network
from fieldlens.zoo import look_up
from fieldlens.zoo.overrides import changed


def recorded_tensors(name):
    values = oracles.checkpoint_tensors(oracles.recorded(name)["shapes"])
    return OrderedDict((key, torch.tensor(value)) for key, value in values.items())


def save_as_ultralytics(path, tensors):
    """A tree of pickled modules, whose classes are gone by the time that it is read."""
    home = sys.modules["absent_tool"] = types.ModuleType("absent_tool")
    home.Layer = type("Layer", (torch.nn.Module,), {"__module__": home.__name__})
    root = home.Layer()
    for name, tensor in tensors.items():
        *parents, leaf = name.split(".")
        module = root
        for part in parents:
            module = module._modules.setdefault(part, home.Layer())
        if "running" in leaf:
            module.register_buffer(leaf, tensor)
        else:
            setattr(module, leaf, torch.nn.Parameter(tensor))
    root.names, root.args = {0: "apple", 1: "梨"}, types.SimpleNamespace(data=Path("data.yaml"))
    torch.save({"epoch": -1, "best": np.float64(0.5), "model": None, "ema": root}, path)
    del sys.modules["absent_tool"]
    return path


def checkpoint(name, folder):
    if name.startswith("yolov8"):
        return save_as_ultralytics(folder / "best.pt", recorded_tensors(name))
    if name.startswith("yolox"):
        torch.save({"model": recorded_tensors(name), "best_ap": np.float64(0.4)}, folder / "a.pth")
        return folder / "a.pth"
    return oracles.write_darknet(folder / "a.weights", name)


def outputs(start, spec=None):
    network = starting_network(spec or start.architecture, start.names, 0, None, start)
    with torch.no_grad():
        boxes, scores = Deployed(network).eval()(torch.tensor(oracles.IMAGE[None]))
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], scores])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["yolov8n", "yolov8n-p2", "yolox-nano", "yolox-s", "yolov3", "yolov4"]
)
def test_imported_weights_give_their_own_tools_outputs(name, tmp_path, caplog):
    path = checkpoint(name, tmp_path)
    start = read_start(path)
    path.unlink()
    ours, theirs = outputs(start), np.array(oracles.recorded(name)["rows"])
    if name in ("yolov3", "yolov4"):  # OpenCV lists levels and anchors in another order
        ours, theirs = np.sort(ours, axis=0), np.sort(theirs, axis=0)
    assert (start.model, len(start.names)) == (name.removesuffix("-p2"), 2)
    assert "100.0% of the parameters; new layers: none" in caplog.text
    assert theirs[:, 4:].std() > 1e-3
    np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-4)


def test_odconv_joins_trained_weights_without_changing_their_outputs(tmp_path):
    start = read_start(checkpoint("yolov8n", tmp_path))
    dynamic = changed(look_up("yolov8n"), second_conv="odconv").architecture
    np.testing.assert_allclose(outputs(start, dynamic), outputs(start), atol=0.02)


@pytest.mark.slow
def test_a_checkpoint_can_be_trained_from_and_explained(cli, orchard, tmp_path):
    path = checkpoint("yolov8n", tmp_path)
    options = "--steps", 1, "--size", 64, "--batch", 2, "--out", tmp_path / "run"
    status, _, messages = cli("train", orchard, "--from", path, *options)
    assert (status, "starts from best.pt" in messages) == (0, True)
    assert fieldlens.load(tmp_path / "run").info.architecture == "yolov8n"
    image = next(orchard.glob("test/images/*"))
    assert fieldlens.explain(image, path, tmp_path / "heat", class_name="梨").pictures[0].exists()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copy, (__file__, str(self.path))


def test_a_pickles_code_is_never_run(tmp_path):
    content = {"model": recorded_tensors("yolox-nano"), "extra": Trap(tmp_path / "sprung")}
    torch.save(content, tmp_path / "a.pth")
    assert read_start(tmp_path / "a.pth").model == "yolox-nano"
    assert not (tmp_path / "sprung").exists()
    torch.load(tmp_path / "a.pth", weights_only=False)
    assert (tmp_path / "sprung").exists()


@pytest.mark.slow
def test_files_that_are_not_those_networks_are_refused(tmp_path):
    whole = recorded_tensors("yolov8n")
    cut = checkpoint("yolov8n", tmp_path)
    cut.write_bytes(cut.read_bytes()[:100_000])
    torch.save({"fc.weight": torch.zeros(2, 2)}, tmp_path / "other.pth")
    with_masks = whole | {"model.22.proto.cv1.conv.weight": torch.zeros(2, 2, 1, 1)}
    for path, cause in {
        cut: "cut short",
        tmp_path / "other.pth": "neither a YOLOv8 nor a YOLOX",
        save_as_ultralytics(tmp_path / "seg.pt", with_masks): "not a standard yolov8n",
        save_as_ultralytics(tmp_path / "stem.pt", dict(list(whole.items())[:20])): "not a YOLOv8",
        write(tmp_path / "tiny.weights", "abc"): "not that of a whole YOLOv3",
        write(tmp_path / "best.onnx", ""): "only detects",
    }.items():
        with pytest.raises(InputError, match=cause):
            read_start(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "activation"),
    [
        ("yolov3", torch.nn.LeakyReLU(0.1)),
        ("yolov4", torch.nn.Mish()),
        ("isd-yolov3", None),
    ],
)
def test_a_local_imagenet_file_gives_timms_maps(model, activation, tmp_path):
    spec = look_up(model).architecture
    torch.manual_seed(0)
    theirs = timm.create_model(spec.backbone).eval()
    for name, module in list(theirs.named_modules()):
        if isinstance(module, torch.nn.LeakyReLU):
            theirs.set_submodule(name, activation)
    state = {
        k: torch.tensor(oracles.seeded(k, v.shape, 1.1)) if v.ndim else v
        for k, v in theirs.state_dict().items()
    }
    theirs.load_state_dict(state)
    save_file(state, tmp_path / "model.safetensors")
    backbone = starting_network(
        spec, ["pear"], 0, tmp_path / "model.safetensors", None
    ).backbone.eval()
    images = torch.tensor(oracles.IMAGE).permute(2, 0, 1)[None].float()
    mean, std = (torch.tensor(theirs.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        maps = theirs.forward_intermediates((images / 255 - mean) / std, intermediates_only=True)
        for ours in backbone(images):
            (same,) = (other for other in maps if other.shape == ours.shape)
            torch.testing.assert_close(ours, same, atol=1e-3, rtol=1e-3)
    other = look_up("yolov4" if model != "yolov4" else "yolov3").architecture
    with pytest.raises(InputError, match="not the safetensors weights"):
        starting_network(other, ["pear"], 0, tmp_path / "model.safetensors", None)
    (tmp_path / "model.safetensors").unlink()
