import logging
import subprocess
import sys

import pytest
import timm
import torch
from builders import CPU
from hypothesis import settings
from safetensors.torch import save_file

import fieldlens
from fieldlens.cli import main
from fieldlens.showcase.orchard import write_orchard
from fieldlens.training.hardware import choose_hardware
from fieldlens.zoo import look_up

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever waits for a training, a server or a browser is slow."""
    for item in items:
        if {"run", "serving", "visit"} & set(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def orchard(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orchard")
    write_orchard(folder, {"train": 40, "test": 8}, size=(320, 256))
    return folder


@pytest.fixture(scope="session")
def run(orchard, tmp_path_factory):
    """A model that has really learnt the drawn fruit, with no download."""
    changes = {"backbone_weights": "random", "crop": 128, "learning_rate": 0.006, "patience": 1}
    changes["int8"] = False  # on four validation images, chance would decide whether it is kept
    out = tmp_path_factory.mktemp("runs") / "fruit"
    return fieldlens.train(orchard, out, epochs=25, batch=8, settings=changes, device="cpu")


@pytest.fixture(scope="session")
def model(run):
    return fieldlens.load(run)


@pytest.fixture(scope="session")
def backbone_file(tmp_path_factory):
    """A stand-in for the published weights, with statistics that folding has to respect."""
    torch.manual_seed(0)
    classifier = timm.create_model(look_up("scout").architecture.backbone)
    for _ in range(20):
        classifier(torch.randn(4, 3, 64, 64))
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file(classifier.state_dict(), path)
    return path


_IS_PRESENT = {
    "cpu": True,
    "cuda": torch.cuda.is_available(),
    "mps": torch.backends.mps.is_available(),
}
DEVICES = [device for device, is_present in _IS_PRESENT.items() if is_present]


@pytest.fixture(params=list(dict.fromkeys([*map(choose_hardware, DEVICES), CPU])), ids=str)
def hardware(request):
    """Each device that is present at its own precision, and the CPU in float32."""
    return request.param


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process, giving its exit status, output and messages."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["fieldlens", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return call


@pytest.fixture
def brief_timing(monkeypatch):
    """A study measures its frames a second from one call."""
    monkeypatch.setattr("fieldlens.research.trials._TIMED_SECONDS", 0)


@pytest.fixture(autouse=True)
def _messages_reach_caplog(monkeypatch):
    log = logging.getLogger("fieldlens")
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    log.setLevel(logging.INFO)


@pytest.fixture(scope="session")
def serving():
    """Start `fieldlens serve` on a free port, and give the address that it prints."""
    processes = []

    def start(*options):
        command = [sys.executable, "-m", "fieldlens", "serve", "--port=0", *map(str, options)]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return processes[-1].stdout.readline().strip()

    yield start
    for process in processes:
        process.terminate()
        process.communicate()
