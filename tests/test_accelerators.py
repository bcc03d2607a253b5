"""What a GPU is asked to do, checked without one."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from builders import CPU, narrow, targets
from scenery import texture, write_video
from torch.utils import _foreach_utils

import fieldlens
from fieldlens import InputError
from fieldlens.networks import DetectorNetwork
from fieldlens.runtime import engines
from fieldlens.runtime.model_file import INT8_FILE, MODEL_FILE, SHIPPED
from fieldlens.training.assigners import aligned
from fieldlens.training.export import to_onnx
from fieldlens.training.hardware import Hardware, choose_hardware
from fieldlens.training.learner import Learner
from fieldlens.training.losses import build_loss
from fieldlens.training.schedule import ScheduleState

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


def stepped(name, hardware, **changes):
    """The weights after one update, and whether any BatchNorm read a channels-last map."""
    torch.manual_seed(0)
    spec = narrow(name, max_gradient_norm=1.0, **changes)
    learner, layouts = Learner(DetectorNetwork(spec.architecture, 2), spec, hardware), []
    for module in learner.network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.register_forward_hook(lambda _, maps, __: layouts.append(maps[0].stride()))
    images = torch.randint(256, (3, 64, 64, 3), dtype=torch.uint8)
    learner.step(0, images, OBJECTS, ScheduleState(rate=1e-3))
    return learner.network.state_dict(), any(strides[1] < strides[3] for strides in layouts)


@pytest.mark.parametrize(("name", "optimiser"), [("scout", "muon"), ("yolov8-orange", "sgd")])
def test_a_step_is_the_same_under_the_limits_of_mps(name, optimiser, monkeypatch):
    """MPS has no foreach kernels for clipping, and gets channels-last gradients wrong."""
    usual, is_channels_last = stepped(name, CPU, optimiser=optimiser)
    assert is_channels_last
    mps = Hardware(torch.device("mps"), torch.float32)
    monkeypatch.setattr(Hardware, "memory_format", mps.memory_format)
    for module in (_foreach_utils, torch.nn.utils.clip_grad):
        monkeypatch.setattr(module, "_device_has_foreach_support", lambda _: False)
    limited, is_channels_last = stepped(name, CPU, optimiser=optimiser)
    assert not is_channels_last
    torch.testing.assert_close(limited, usual, atol=3e-3, rtol=1e-3)


@pytest.fixture
def gpus(monkeypatch):
    """Pretend to have GPUs of these compute capabilities, and a build of torch for `builds`."""

    def install(*capabilities, builds="sm_75 sm_80 sm_90a sm_100 compute_120"):
        def capability(gpu):
            return capabilities[gpu if isinstance(gpu, int) else gpu.index or 0]

        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", builds.split)

    return install


@pytest.mark.parametrize(
    ("capabilities", "chosen"),
    [
        ([(6, 1)], "cpu"),
        ([(7, 0)], "cpu"),
        ([(11, 0)], "cpu"),
        ([(7, 5)], "cuda"),
        ([(8, 9)], "cuda"),
        ([(13, 0)], "cuda"),
        ([(6, 1), (8, 6)], "cuda:1"),
    ],
)
def test_only_a_gpu_that_torch_has_kernels_for_is_chosen(gpus, capabilities, chosen, caplog):
    gpus(*capabilities)
    assert str(choose_hardware(None).device) == chosen
    assert ("no kernels for cuda:0" in caplog.text) == (chosen != "cuda")


@pytest.mark.parametrize("device", ["cuda", "cuda:0"])
def test_asking_for_too_old_a_gpu_names_the_cause(gpus, device):
    gpus((6, 1))
    with pytest.raises(InputError, match=r"compute capability 6\.1; install the build"):
        choose_hardware(device)


def test_an_amd_gpu_is_not_judged_by_nvidias_numbers(gpus):
    gpus((9, 0), builds="gfx90a gfx1100")
    assert choose_hardware(None).device.type == "cuda"


@pytest.fixture
def gpu_build(monkeypatch, tmp_path):
    """onnxruntime-gpu, down to its printing and its silent fallback, but running on the CPU."""
    real = engines.import_onnxruntime()
    state = SimpleNamespace(asked=[], graphs=[], missing=set(), is_preloaded=False, fault=None)

    class Session(real.InferenceSession):
        def __init__(self, content, options, providers, **_):
            state.asked.append(dict(providers))
            state.graphs.append(onnx.load_from_string(content))
            super().__init__(content, options, ["CPUExecutionProvider"])
            print("*************** EP Error ***************")
            started = [name for name in dict(providers) if name not in state.missing]
            self.started = started if state.is_preloaded else []

        def get_providers(self):
            return [*self.started, "CPUExecutionProvider"]

        def run(self, *arguments):
            if state.fault and not self._enable_fallback:
                raise RuntimeError(state.fault)
            return super().run(*arguments)

    def preload_dlls():
        print("Skip loading CUDA and cuDNN DLLs since torch is imported.")
        state.is_preloaded = True

    stand_in = SimpleNamespace(
        SessionOptions=real.SessionOptions,
        InferenceSession=Session,
        get_available_providers=real.get_all_providers,
        preload_dlls=preload_dlls,
    )
    monkeypatch.setattr(engines, "import_onnxruntime", lambda: stand_in)
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    return state


@pytest.fixture
def count_on(cli, tmp_path):
    command = "count", write_video(tmp_path / "a.mp4", [texture((96, 64))] * 2), "--json"
    return lambda device: cli(*command, "--device", device)


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_gpu_is_used_and_its_banners_leave_json_whole(gpu_build, count_on, device):
    status, output, messages = count_on(device)
    assert status == 0
    assert isinstance(json.loads(output), dict)
    assert "EP Error" in messages


@pytest.mark.parametrize(("device", "missing"), [("cuda", "CUDA"), ("tensorrt", "Tensorrt")])
def test_a_device_that_does_not_start_is_not_replaced(gpu_build, count_on, device, missing):
    gpu_build.missing = {f"{missing}ExecutionProvider"}
    status, output, messages = count_on(device)
    assert (status, output) == (2, "")
    assert f"error: device {device} did not start" in messages


def test_a_gpu_that_fails_later_is_not_replaced(gpu_build, count_on):
    gpu_build.fault = "no kernel image is available\nfor execution on the device"
    status, output, messages = count_on("cuda")
    assert (status, output) == (1, "")
    assert messages.splitlines()[-1].startswith("error: device cuda failed: no kernel image")


def readers_of_the_input(model):
    return [node.op_type for node in model.graph.node if "image" in node.input]


def test_a_new_model_file_casts_its_input_first():
    graph = to_onnx(DetectorNetwork(narrow("scout").architecture, 1).eval(), 64)
    onnx.checker.check_model(graph, full_check=True)
    assert readers_of_the_input(graph) == ["Cast"]


def test_tensorrt_gets_an_older_file_with_the_cast_first(gpu_build, tmp_path):
    older = onnx.load(SHIPPED / MODEL_FILE)
    first, second = older.graph.node[:2]
    first.CopyFrom(onnx.helper.make_node("Transpose", ["image"], ["planes"], perm=[0, 3, 1, 2]))
    second.CopyFrom(onnx.helper.make_node("Cast", ["planes"], list(second.output), to=1))
    onnx.save(onnx.shape_inference.infer_shapes(older), path := tmp_path / "older.onnx")
    batch = np.random.default_rng(0).integers(0, 255, (1, 64, 96, 3), np.uint8)
    as_stored, mended = (
        fieldlens.load(path, device=d).network(batch) for d in ("cuda", "tensorrt")
    )
    assert list(map(readers_of_the_input, gpu_build.graphs)) == [["Transpose"], ["Cast"]]
    assert all(map(np.array_equal, as_stored, mended))


def test_tensorrt_falls_back_to_the_same_gpu_and_caches_each_model_apart(run, gpu_build):
    for model in (run, "fruit", run):
        fieldlens.load(model, device="tensorrt:1")
    asked = gpu_build.asked
    assert list(asked[0]) == ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
    assert [options["device_id"] for options in asked[0].values()] == ["1", "1"]
    caches = [one["TensorrtExecutionProvider"]["trt_engine_cache_path"] for one in asked]
    assert caches[0] == caches[2] != caches[1]


def test_a_gpu_runs_the_float_model_of_a_run(run, gpu_build, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    shutil.copy(run.model_file, copy / INT8_FILE)
    assert fieldlens.load(copy).path.name == INT8_FILE
    assert fieldlens.load(copy, device="cuda").path.name == "model.onnx"
    assert gpu_build.asked[-1] == {"CUDAExecutionProvider": {}}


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
