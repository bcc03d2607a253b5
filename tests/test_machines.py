"""Training under torchrun, and work on a Ray cluster. All on this machine."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from builders import read_csv, write

import fieldlens
from fieldlens.core.cluster import connect
from fieldlens.training.run_folder import WEIGHTS, load_tensors

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX process groups"),
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def torchrun(*arguments):
    launch = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    command = [sys.executable, "-m", "torch.distributed.run", *launch, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)


def test_two_processes_write_one_run_as_good_as_one_does(orchard, run, tmp_path):
    changes = (
        "backbone_weights=random",
        "crop=128",
        "learning_rate=0.006",
        "patience=1",
        "int8=false",
    )
    options = "--epochs=25", "--batch=8", "--device=cpu", *(f"--set={c}" for c in changes)
    result = torchrun("-m", "fieldlens", "train", orchard, "--out", tmp_path, *options)
    assert result.returncode == 0, result.stderr
    assert (result.stdout.count("validation:"), result.stderr.count("in 2 processes")) == (1, 1)
    assert {p.name for p in tmp_path.iterdir()} == {p.name for p in run.path.glob("*")}
    steps = [read_csv(folder / "history.csv")[-1]["step"] for folder in (tmp_path, run.path)]
    assert steps[0] == steps[1]
    two, one = (fieldlens.evaluate(orchard, m).scores.overall.ap50 for m in (tmp_path, run))
    assert two > one - 0.08


SLOW_CLOCK = """
import os, sys, time, torch, fieldlens
from fieldlens.training import loop
rank, data, out = os.environ["RANK"], sys.argv[1], sys.argv[2]
if rank == "1":
    loop.time = type("Stopped", (), {"monotonic": lambda: 0.0})
step = loop._Loop._step
def noted(self, images, *rest):
    losses = step(self, images, *rest)
    weights = sum(p.double().sum().item() for p in self.learner.network.parameters())
    with open(f"{out}/{rank}.txt", "a") as file:
        print(len(images), weights, images.sum().item(), file=file)
    return losses
loop._Loop._step = noted
changes = {"backbone_weights": "random", "crop": 64}
run = fieldlens.train(data, f"{out}/run{rank}", minutes=0.03, settings=changes, device="cpu")
fieldlens.train(data, f"{out}/run{rank}", steps=2, settings=changes, device="cpu", overwrite=True)
"""


def test_rank_0_keeps_the_clock_and_the_files_and_all_stay_in_step(orchard, tmp_path):
    result = torchrun(write(tmp_path / "script.py", SLOW_CLOCK), orchard, tmp_path)
    assert result.returncode == 0, result.stderr
    assert [path.parent.name for path in tmp_path.glob("run*/model.onnx")] == ["run0"]
    assert not (tmp_path / "run1").exists()
    notes = ((tmp_path / f"{rank}.txt").read_text().splitlines() for rank in range(2))
    for first, second in zip(*notes, strict=True):
        assert first.split()[:2] == second.split()[:2]
        assert (first.split()[0], first != second) == ("5", True)


@pytest.fixture(scope="module")
def cluster():
    port, start = free_port(), Path(sys.executable).with_name("ray")
    options = "--head", "--block", "--node-ip-address=127.0.0.1", f"--port={port}"
    options += (
        "--include-dashboard=false",
        "--disable-usage-stats",
        "--object-store-memory=200000000",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps Ray on the loopback address
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        head = subprocess.Popen([start, "start", *options], stdout=subprocess.PIPE, text=True)
        try:
            assert any("Ray runtime started" in line for line in head.stdout)
            yield f"127.0.0.1:{port}", psutil.Process(head.pid)
        finally:
            for process in psutil.Process(head.pid).children(recursive=True):
                process.kill()
            head.kill()
            head.communicate()


def kill_a_busy_worker(head, task, is_time, is_over):
    while not is_over():
        busy = [p for p in head.children(recursive=True) if task in " ".join(_command_of(p))]
        if busy and is_time():
            return os.kill(busy[0].pid, signal.SIGKILL) is None
        time.sleep(0.005)
    return False


def _command_of(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def in_background(*arguments):
    return subprocess.Popen([sys.executable, "-m", "fieldlens", *map(str, arguments)])


def test_detect_on_a_cluster_gives_the_same_files_though_a_worker_dies(
    cluster, run, orchard, tmp_path
):
    address, head = cluster
    sources = orchard, write(tmp_path / "broken.jpg", "not a photo")
    fieldlens.detect(sources, run, tmp_path / "here")
    options = "--model", run.path, "--out", tmp_path / "there", "--cluster", address
    job = in_background("detect", *sources, *options)
    assert kill_a_busy_worker(
        head, "ray::_run_on_worker", lambda: True, lambda: job.poll() is not None
    )
    assert job.wait(200) == 1
    here, there = (
        {p.relative_to(tmp_path / name): p.read_bytes() for p in (tmp_path / name).rglob("[!.]*.*")}
        for name in ("here", "there")
    )
    assert len(here) == 51
    assert there == here


STUDY = """
model = "scout"
settings = { backbone_weights = "random", crop = 64, batch = 4 }
switches.wide = { width = 64 }
[[rows]]
[[rows]]
switches = ["wide"]
"""


@pytest.mark.usefixtures("brief_timing")
def test_a_study_on_a_cluster_gives_the_same_weights_though_a_worker_dies(
    cluster, orchard, tmp_path
):
    (address, head), study = cluster, write(tmp_path / "study.toml", STUDY)
    fieldlens.ablate(study, orchard, tmp_path / "here", seeds=1, steps=30, device="cpu")
    options = "--seeds=1", "--steps=30", "--device=cpu", "--cluster", address
    job = in_background("ablate", study, orchard, "--out", tmp_path / "there", *options)
    has_begun = (tmp_path / "there/runs/row1/seed0/checkpoint.safetensors").exists
    assert kill_a_busy_worker(head, "ray::_run", has_begun, lambda: job.poll() is not None)
    assert job.wait(300) == 0
    for row in ("row1", "row2"):
        here, there = (
            tmp_path / name / f"runs/{row}/seed0" / WEIGHTS for name in ("here", "there")
        )
        torch.testing.assert_close(load_tensors(there)[0], load_tensors(here)[0], rtol=0, atol=0)
    assert (tmp_path / "there/table.html").exists()


@pytest.mark.usefixtures("cluster")
def test_an_address_where_no_cluster_is_gets_a_refusal(cli, orchard, tmp_path):
    options = "--out", tmp_path / "out", "--cluster", f"127.0.0.1:{free_port()}"
    status, _, messages = cli("detect", orchard, *options)
    assert (status, "cannot join" in messages, (tmp_path / "out").exists()) == (2, True, False)


def test_a_mistake_on_a_worker_comes_back_as_it_is(cluster):
    def refuse(shared, item):
        raise fieldlens.InputError(f"{shared} {item}")

    with connect(cluster[0]) as workers, pytest.raises(fieldlens.InputError, match=r"^no 1$"):
        list(workers.map(refuse, "no", [1]))
