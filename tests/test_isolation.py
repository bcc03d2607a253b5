"""What a fresh process imports, and whom it talks to."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from tempfile import TemporaryFile

import pytest
from scenery import texture, write_video

TRAINING_STACK = ["torch", "timm", "matplotlib", "onnx", "safetensors"]
BASE = [*TRAINING_STACK, "fastapi", "ncnn", "rasterio", "ray", "scipy"]
"""What the base install lacks."""

# The hook refuses before anything is sent, and notes the attempt even from a child process.
PROGRAM = """
import json, os, sys
absent, allowed, notes = json.loads(sys.argv.pop(1))
sys.modules.update(dict.fromkeys(absent))
def refuse(event, arguments):
    is_sent = event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request")
    if is_sent and not any(host in str(arguments) for host in allowed):
        with open(notes + "/network", "a") as file:
            print(event, arguments, file=file)
        raise OSError("no network")
sys.addaudithook(refuse)
from fieldlens.cli import main
try:
    main()
finally:
    with open(notes + "/modules", "w") as file:
        loaded = [name for name, module in sys.modules.items() if module]
        json.dump([loaded, os.getenv("ORT_DISABLE_TELEMETRY")], file)
"""


@pytest.fixture
def fresh(tmp_path):
    """Run a command as a new user would: an empty home, and `CI` unset."""
    home = tmp_path / "home"
    home.mkdir()
    inherited = {k: v for k, v in os.environ.items() if k in ("PATH", "PYTHONPATH", "SYSTEMROOT")}
    base = inherited | dict.fromkeys(["HOME", "USERPROFILE", "LOCALAPPDATA"], str(home))

    def call(*arguments, absent=(), hub=None):
        options = json.dumps([absent, ["127.0.0.1"] if hub else [], str(tmp_path)])
        # Not pipes: under Wine, ONNX Runtime starts a desktop process that keeps them open.
        with TemporaryFile("w+") as output, TemporaryFile("w+") as messages:
            result = subprocess.run(
                [sys.executable, "-c", PROGRAM, options, *map(str, arguments)],
                env=base | ({"HF_ENDPOINT": hub} if hub else {}),
                stdout=output,
                stderr=messages,
                check=False,
            )
            output.seek(0)
            messages.seek(0)
            result.stdout, result.stderr = output.read(), messages.read()
        assert not (tmp_path / "network").exists(), (tmp_path / "network").read_text()
        modules, result.ort_switch = json.loads((tmp_path / "modules").read_text())
        result.imported = {name.partition(".")[0] for name in modules}
        return result

    return call


@pytest.fixture
def hub(backbone_file):
    """A mirror of the model hub on this machine, which can be told to fail."""

    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            self.send_response(server.status)
            self.send_header("Content-Length", str(backbone_file.stat().st_size))
            self.send_header("ETag", '"abc"')
            self.send_header("X-Repo-Commit", "1" * 40)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            with backbone_file.open("rb") as file:
                shutil.copyfileobj(file, self.wfile)

    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requests, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_help_imports_nothing_heavy(fresh):
    result = fresh("--help")
    assert "detect" in result.stdout
    assert not result.imported & {"numpy", "cv2", "torch"}


@pytest.mark.parametrize("absent", [[], ["openvino"]], ids=["fastest engine", "ONNX Runtime"])
def test_detect_sends_nothing_and_imports_one_engine(fresh, run, orchard, tmp_path, absent):
    source = orchard / "test/images"
    result = fresh("detect", source, "--model", run.path, "--out", tmp_path / "out", absent=absent)
    assert result.returncode == 0, result.stderr
    assert not result.imported & {*TRAINING_STACK, "openvino_telemetry", "yaml"}
    assert len(result.imported & {"openvino", "onnxruntime"}) == 1
    # ONNX Runtime would send from C++, past the hook.
    assert "onnxruntime" not in result.imported or result.ort_switch == "1"
    assert not list((tmp_path / "home").rglob("*"))


def test_the_base_install_evaluates_and_says_how_to_train(fresh, run, orchard, tmp_path):
    assert fresh("eval", orchard, "--model", run.path, absent=TRAINING_STACK).returncode == 0
    assert fresh("check", orchard, "--out", tmp_path, absent=TRAINING_STACK).returncode == 0
    weeds = "weeds", orchard / "test", "--model", run.path, "--out", tmp_path / "weeds"
    assert fresh(*weeds, absent=TRAINING_STACK).returncode == 0
    assert fresh("detect", orchard / "test", "--out", tmp_path / "f", absent=BASE).returncode == 0
    video = write_video(tmp_path / "a.mp4", [texture((96, 64))] * 3)
    assert fresh("count", video, absent=BASE).returncode == 0
    assert fresh("bench", "--seconds=0.01", absent=BASE).returncode == 0
    assert 'pip install ".[serve]"' in fresh("serve", absent=BASE).stderr
    assert fresh("augment", orchard, "--out", tmp_path / "a", absent=TRAINING_STACK).returncode == 0
    result = fresh("train", orchard, "--out", tmp_path / "run", absent=TRAINING_STACK)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert 'pip install ".[train]"' in result.stderr


def test_an_int8_export_sends_nothing(fresh, run, tmp_path):
    command = "export", run.path, "--format=openvino", "--int8", "--out", tmp_path / "out"
    result = fresh(*command, absent=["torch"])
    assert "AP50-95" in result.stdout + result.stderr
    assert "openvino_telemetry" not in result.imported


@pytest.mark.slow
def test_weights_come_from_a_mirror_once_and_then_nothing_is_sent(fresh, hub, orchard, tmp_path):
    command = "train", orchard, "--epochs", 1, "--out"
    first = fresh(*command, tmp_path / "first", hub=hub.url)
    assert first.returncode == 0, first.stderr
    assert set(hub.requests) == {
        "/timm/mobilenetv4_conv_small.e2400_r224_in1k/resolve/main/model.safetensors"
    }
    second = fresh(*command, tmp_path / "second")
    assert second.returncode == 0, second.stderr
    assert "random" not in second.stderr


@pytest.mark.slow
def test_an_unreachable_hub_stops_training_after_one_try(fresh, hub, orchard, tmp_path):
    hub.status = 503
    result = fresh("train", orchard, "--out", tmp_path / "run", hub=hub.url)
    assert (result.returncode, len(hub.requests)) == (2, 1)
    assert "training for 3 minutes" in result.stderr
    assert "HF_ENDPOINT" in result.stderr
    assert "backbone_weights=PATH" in result.stderr


@pytest.mark.slow
def test_the_demo_goes_on_without_the_hub_and_says_so(fresh, hub, tmp_path):
    hub.status = 503
    result = fresh("demo", "--out", tmp_path / "demo", "--minutes", 0.05, hub=hub.url)
    assert result.returncode == 0, result.stderr
    assert "random weights" in result.stderr
    assert str(tmp_path / "demo/run/report.html") in result.stdout
    assert len(list((tmp_path / "demo/found/pictures").iterdir())) == 12


def test_threads_that_all_make_the_first_call_do_not_deadlock(run):
    program = """if True:
        import sys, threading, numpy, fieldlens
        from concurrent.futures import ThreadPoolExecutor
        network, barrier = fieldlens.load(sys.argv[1]).network, threading.Barrier(8)
        batch = numpy.zeros((1, 64, 64, 3), numpy.uint8)
        sys.setswitchinterval(1e-6)
        calls = ThreadPoolExecutor(8).map(lambda _: (barrier.wait(), network(batch)), range(8))
        print(len(list(calls)))
    """
    for _ in range(5):
        assert int(subprocess.check_output([sys.executable, "-c", program, run], timeout=60)) == 8
