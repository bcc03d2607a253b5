"""What a GPU is asked to do, checked without one."""

import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from builders import narrow, targets

import fieldlens
from fieldlens import InputError
from fieldlens.networks import DetectorNetwork
from fieldlens.runtime import engines
from fieldlens.runtime.model_file import INT8_FILE
from fieldlens.training.assigners import aligned
from fieldlens.training.losses import build_loss

# Two that contest their points, a speck, a large one, and an image with none.
BOXES = [[4, 4, 40, 40], [10, 8, 44, 42], [51, 51, 53, 53], [0, 0, 64, 60]]
OBJECTS = targets(BOXES, class_ids=[0, 1, 1, 0], image_ids=[0, 0, 0, 2])


def losses_and_gradients(name, objects, device="cpu"):
    torch.manual_seed(0)
    spec = narrow(name)
    network = DetectorNetwork(spec.architecture, 2).to(device)
    images = torch.randint(256, (3, 64, 64, 3), dtype=torch.uint8).to(device)
    losses = build_loss(spec)(network(images), objects.to(torch.device(device)))
    sum(losses.values()).backward()
    return losses, [p.grad for p in network.head.parameters()]


@pytest.mark.parametrize("name", ["scout", "yolov8n"])
def test_a_step_reads_no_value_back_from_the_device(name):
    """Meta tensors have no values, so whatever would wait for a GPU fails on them."""
    _, gradients = losses_and_gradients(name, OBJECTS, "meta")
    assert all(gradient.is_meta for gradient in gradients)


@pytest.mark.parametrize("objects", [OBJECTS, targets([])], ids=["objects", "none"])
@pytest.mark.parametrize("name", ["scout", "yolov8n"])
def test_padding_changes_no_loss_and_no_gradient(name, objects, monkeypatch):
    listed = losses_and_gradients(name, objects)
    monkeypatch.setattr(aligned, "is_worth_padding", lambda *_: True)
    torch.testing.assert_close(losses_and_gradients(name, objects), listed, atol=1e-4, rtol=1e-3)


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The providers that ONNX Runtime is asked for, while it runs on the CPU."""
    real, requests = engines.import_onnxruntime(), []

    def session(content, options, providers):
        requests.append(dict(providers))
        return real.InferenceSession(content, options)

    stand_in = SimpleNamespace(
        SessionOptions=real.SessionOptions,
        InferenceSession=session,
        get_available_providers=real.get_all_providers,
    )
    monkeypatch.setattr(engines, "import_onnxruntime", lambda: stand_in)
    monkeypatch.setattr(engines.Path, "home", lambda: tmp_path)
    return requests


def test_tensorrt_falls_back_to_the_same_card_and_caches_each_model_apart(run, asked):
    for model in (run, "fruit", run):
        fieldlens.load(model, device="tensorrt:1")
    assert list(asked[0]) == ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
    assert [options["device_id"] for options in asked[0].values()] == ["1", "1"]
    caches = [one["TensorrtExecutionProvider"]["trt_engine_cache_path"] for one in asked]
    assert caches[0] == caches[2] != caches[1]


def test_a_card_runs_the_float_form_of_a_run(run, asked, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    shutil.copy(run.model_file, copy / INT8_FILE)
    assert fieldlens.load(copy).path.name == INT8_FILE
    assert fieldlens.load(copy, device="cuda").path.name == "model.onnx"
    assert asked[-1] == {"CUDAExecutionProvider": {}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda"}, "pip install onnxruntime-gpu"),
        ({"engine": "onnxruntime"}, "onnxruntime"),
        ({"device": "tensorrt:x"}, "unknown device"),
    ],
)
def test_a_missing_engine_is_named(options, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=message):
        fieldlens.load(**options)
