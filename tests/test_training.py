import errno
import json
import os
import shutil
import subprocess
import sys
import time
from importlib.metadata import version

import cv2
import pytest
import torch
from builders import read_csv, write
from kills import contents, states_of
from safetensors.torch import load_file
from threadpoolctl import threadpool_info

import fieldlens
from fieldlens import InputError
from fieldlens.core import files
from fieldlens.core.errors import TrainingError
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.parallel import usable_cores
from fieldlens.training import Run, hardware, loop, run_results, validation
from fieldlens.training.learner import Learner
from fieldlens.training.run_folder import load_tensors

pytestmark = pytest.mark.slow

QUICK = {"backbone_weights": "random", "size": 96, "crop": 64, "batch": 4}


def train(data, out, settings=(), **options):
    options = options if "minutes" in options else {"epochs": 1, **options}
    return fieldlens.train(data, out, settings=QUICK | dict(settings), device="cpu", **options)


def assert_same_weights(first, second):
    weights = [load_file(run.path / "weights.safetensors") for run in (first, second)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.fixture(scope="module")
def reference(orchard, tmp_path_factory):
    return train(orchard, tmp_path_factory.mktemp("reference") / "run")


@pytest.fixture
def fail_at(monkeypatch):
    """Make something go wrong at a step, once, with a checkpoint after every earlier one."""

    def arrange(step, fault):
        real = Learner.step

        def faulty(learner, number, *rest):
            if number == step:
                monkeypatch.setattr(Learner, "step", real)
                fault(learner)
            return real(learner, number, *rest)

        monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        monkeypatch.setattr(loop, "_CHECKPOINT_TIME_SHARE", 1e9)
        monkeypatch.setattr(Learner, "step", faulty)

    return arrange


def interrupt(_):
    raise KeyboardInterrupt


def test_a_run_learns_and_leaves_its_files(run, orchard):
    assert fieldlens.evaluate(orchard, run).scores.overall.ap50 > 0.9
    assert {path.name for path in run.path.glob("[!.]*")} == {
        *("model.onnx", "weights.safetensors", "report.html"),
        *("settings.json", "split.json", "history.csv", "scores.json"),
    }
    history = read_csv(run.path / "history.csv")
    assert float(history[-1]["epoch"]) == 25
    assert float(history[-1]["box_loss"]) < float(history[0]["box_loss"]) / 2
    split = json.loads((run.path / "split.json").read_text())
    assert (len(split["train"]), len(split["val"])) == (36, 4)
    assert fieldlens.load(run).threshold == run.scores["threshold"]


def test_the_seed_decides_the_result_and_test_is_never_read(orchard, reference, tmp_path):
    data = shutil.copytree(orchard, tmp_path / "data")
    for path in (data / "test").glob("*/*"):
        path.write_text("unreadable")
    before = sorted(data.rglob("*"))
    assert_same_weights(train(data, tmp_path / "same"), reference)
    assert sorted(data.rglob("*")) == before
    with pytest.raises(AssertionError):
        assert_same_weights(train(data, tmp_path / "other", seed=1), reference)


def test_batches_made_ahead_on_threads_are_the_same(orchard, reference, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware.Hardware, "loader_threads", 2)
    assert_same_weights(train(orchard, tmp_path), reference)


@pytest.mark.parametrize("step", [0, 9])
def test_ctrl_c_resumes_to_the_same_result(orchard, reference, tmp_path, fail_at, step):
    fail_at(step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(orchard, tmp_path)
    resumed = fieldlens.train(orchard, tmp_path, resume=True, device="cpu")
    assert_same_weights(resumed, reference)
    assert resumed.scores == reference.scores


def test_a_killed_process_resumes_to_the_same_result(orchard, reference, tmp_path):
    command = [sys.executable, "-m", "fieldlens", "train", orchard, "--out", tmp_path]
    command += ["--epochs=1", "--device=cpu", *(f"--set={k}={v}" for k, v in QUICK.items())]
    with subprocess.Popen(command) as process:
        while not (tmp_path / "checkpoint.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not Run(tmp_path).is_finished
    assert_same_weights(train(orchard, tmp_path, resume=True), reference)
    assert [path.name for path in tmp_path.glob(".*")] == [".fieldlens-train.jsonl"]


def test_minutes_anneal_and_resume_for_the_rest(orchard, tmp_path, fail_at, monkeypatch):
    steps = []
    real = Learner.step
    monkeypatch.setattr(Learner, "step", lambda *args: steps.append(1) or real(*args))
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: float(len(steps)))})
    monkeypatch.setattr(loop, "time", clock)  # a second a step
    monkeypatch.setattr("fieldlens.training.workflow.time", clock)
    fail_at(25, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(orchard, tmp_path, minutes=1)
    train(orchard, tmp_path, minutes=1, resume=True)
    rates = [float(row["learning_rate"]) for row in read_csv(tmp_path / "history.csv")]
    assert len(steps) == 60 - 4  # the rest is kept for INT8
    assert rates[-1] < max(rates) / 10


def test_nan_stops_with_the_last_good_checkpoint(orchard, tmp_path, fail_at):
    fail_at(5, lambda learner: learner.network.neck.laterals[0][0].weight.data.fill_(torch.nan))
    with pytest.raises(TrainingError, match="NaN"):
        train(orchard, tmp_path)
    tensors, notes = load_tensors(tmp_path / "checkpoint.safetensors")
    assert notes["step"] == 5
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_a_full_disk_loses_nothing(orchard, reference, tmp_path, fail_at, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as disk:
        fail_at(5, lambda _: disk.setattr(files.os, "fsync", full))
        with pytest.raises(TrainingError, match="No space left"):
            train(orchard, tmp_path)
    assert not list(tmp_path.rglob("*.part"))
    assert_same_weights(train(orchard, tmp_path, resume=True), reference)


def test_early_stopping_keeps_the_best_weights(orchard, tmp_path, monkeypatch):
    seen = []

    class EverWorse(validation.Validator):
        def __init__(self, network, *rest):
            super().__init__(network, *rest)
            self.bias = network.head.class_outputs["P3"].bias

        def __call__(self):
            seen.append(self.bias.clone())
            return {"ap50_95": 1 / len(seen)}

    monkeypatch.setattr("fieldlens.training.loop.Validator", EverWorse)
    train(orchard, tmp_path, {"patience": 0.1}, epochs=15)
    history = read_csv(tmp_path / "history.csv")
    rates = [float(row["learning_rate"]) for row in history]
    assert float(history[-1]["epoch"]) < 7
    assert rates[-1] < max(rates) / 10
    assert torch.equal(
        load_file(tmp_path / "weights.safetensors")["head.class_outputs.P3.bias"], seen[0]
    )


def test_a_run_is_neither_overwritten_unasked_nor_shared(orchard, reference, tmp_path):
    run = Run(shutil.copytree(reference.path, tmp_path / "run"))
    notes = write(run.path / "notes.txt", "mine")
    with pytest.raises(InputError, match="already holds a run"):
        train(orchard, run)
    with OutputFolder(run, "train"), pytest.raises(InputError, match="another job"):
        train(orchard, run, overwrite=True)
    with pytest.raises(InputError, match="no such file"):
        train(orchard, run, {"backbone_weights": "absent"}, overwrite=True)
    with pytest.raises(InputError, match="not both"):
        train(orchard, run, resume=True, overwrite=True)
    assert_same_weights(run, reference)
    assert notes.exists()


@pytest.mark.parametrize("settings", ['{"editor.tabSize": 4}', '{"format_version": 1}', None])
@pytest.mark.parametrize("flag", ["overwrite", "resume"])
def test_a_folder_of_the_users_is_not_taken_for_a_run(orchard, tmp_path, settings, flag):
    write(tmp_path / "model.onnx", "mine")
    if settings:
        write(tmp_path / "settings.json", settings)
    before = contents(tmp_path, hidden=True)
    with pytest.raises(InputError, match="is not a run"):
        train(orchard, tmp_path, **{flag: True})
    assert contents(tmp_path, hidden=True) == before


@pytest.mark.parametrize("name", ["history.csv", "model-int8.onnx", "checkpoint.safetensors"])
def test_a_file_of_the_users_in_a_run_stops_an_overwrite(orchard, reference, tmp_path, name):
    run = shutil.copytree(reference.path, tmp_path / "run")
    write(run / name, "mine")
    before = contents(run, hidden=True)
    with pytest.raises(InputError, match=f"{name}: would be replaced"):
        train(orchard, run, overwrite=True)
    assert contents(run, hidden=True) == before


def test_an_overwritten_model_stays_until_the_new_one_is_whole(
    orchard, reference, tmp_path, fail_at
):
    run = Run(shutil.copytree(reference.path, tmp_path / "run"))
    with OutputFolder(run, "train") as output:
        output.write("model-int8.onnx", run.model_file.read_bytes())
    write(run.path / "notes.txt", "mine")
    old, options = contents(run.path), {"epochs": None, "steps": 2, "seed": 1, "overwrite": True}
    fail_at(1, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(orchard, run, **options)
    assert contents(run.path).items() > old.items()

    with states_of(run.path, tmp_path) as states:
        train(orchard, run, resume=True, **options)  # --resume, added to the same command
    new = contents(run.path)
    assert set(new) == set(old) - {"model-int8.onnx"}
    assert (run.read("settings.json")["settings"]["seed"], new["notes.txt"]) == (1, b"mine")
    for state in map(contents, states):
        is_old = state["model.onnx"] == old["model.onnx"]
        assert is_old or state["model.onnx"] == new["model.onnx"]
        assert is_old or "model-int8.onnx" not in state
        assert "scores.json" not in state or state.items() >= (old if is_old else new).items()
    halfway = [state for state in states if not Run(state).is_finished][4]
    assert_same_weights(fieldlens.train(orchard, halfway, resume=True, device="cpu"), run)
    assert set(contents(halfway, hidden=True)) == {*new, ".fieldlens-train.jsonl"}


def test_threads_bound_every_library_and_are_no_setting(cli, orchard, tmp_path, monkeypatch):
    def in_use():
        pools = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
        calibrator = os.environ.get("ORT_INTRA_OP_NUM_THREADS")
        return torch.get_num_threads(), cv2.getNumThreads(), usable_cores(), pools, calibrator

    def load(path, **options):
        seen.append((in_use(), hardware.choose_hardware("cpu").loader_threads, options))
        raise KeyboardInterrupt

    seen, before = [], in_use()
    monkeypatch.setattr(run_results, "load", load)
    command = "train", orchard, "--out", tmp_path, "--steps=1", "--device=cpu"
    command += tuple(f"--set={name}={value}" for name, value in QUICK.items())
    assert "at least 1" in cli(*command, "--threads=0")[2]
    assert "add --resume" in cli(*command, "--threads=1")[2]
    assert seen == [((1, 1, 1, {1}, "1"), 0, {"threads": 1, "streams": 1})]
    assert in_use() == before
    settings = (tmp_path / "settings.json").read_bytes()
    assert "resuming at step 1" in cli(*command, "--threads=2", "--resume")[2]
    assert (tmp_path / "settings.json").read_bytes() == settings


def test_the_version_is_printed(cli):
    assert cli("--version") == (0, f"fieldlens {version('fieldlens')}\n", "")


def test_resuming_refuses_other_settings_or_data(orchard, tmp_path, fail_at):
    data = shutil.copytree(orchard, tmp_path / "data")
    fail_at(2, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "run")
    with pytest.raises(InputError, match="started with epochs 1"):
        train(data, tmp_path / "run", epochs=2, resume=True)
    write(data / "train/labels/train000.txt", "")
    with pytest.raises(InputError, match="not the images and labels"):
        train(data, tmp_path / "run", resume=True)


def test_starting_from_a_run_keeps_what_it_knew(orchard, run, tmp_path, caplog):
    data = shutil.copytree(orchard, tmp_path / "data")
    for path in sorted((data / "train").glob("*/train*"), key=lambda path: path.stem)[20:]:
        path.unlink()
    options = {"epochs": 1, "batch": 8, "settings": {"crop": 128}, "device": "cpu"}
    tuned = fieldlens.train(data, tmp_path / "run", start_from=run, **options)
    assert "new layers: none" in caplog.text
    assert fieldlens.evaluate(orchard, tuned).scores.overall.ap50 > 0.8
    assert set(fieldlens.load(tuned).info.trained_on) >= set(fieldlens.load(run).info.trained_on)


def test_validation_avoids_what_the_starting_weights_learnt(orchard, run, tmp_path):
    data = shutil.copytree(orchard / "train", tmp_path / "data")
    for number, path in enumerate(sorted(orchard.glob("test/images/*"))):
        shutil.copy(path, data / f"images/a{number}.jpg")
        shutil.copy(orchard / f"test/labels/{path.stem}.txt", data / f"labels/a{number}.txt")
    held_out = fieldlens.load(train(data, tmp_path / "run", start_from=run)).info.validated_on
    assert 4 <= len(held_out) <= 6  # a tenth of the images, and of each class
    assert not set(held_out) & set(fieldlens.load(run).info.trained_on)


def test_damaged_images_are_reported_and_the_rest_train(orchard, tmp_path, caplog):
    data = shutil.copytree(orchard, tmp_path / "data")
    for path in sorted((data / "train/images").iterdir())[::2]:
        path.write_bytes(path.read_bytes()[:5000])
    assert train(data, tmp_path / "run").model_file.exists()
    assert "train000.jpg: the JPEG is cut short" in caplog.text


def test_a_config_file_sets_what_the_command_does_not(orchard, tmp_path):
    config = write(tmp_path / "small.toml", "width = 16\r\nbatch = 99\r\n", "utf-8-sig")
    stored = train(orchard, tmp_path / "run", config=config).read("settings.json")["settings"]
    assert (stored["width"], stored["batch"]) == (16, QUICK["batch"])


def test_an_idle_nvidia_gpu_is_pointed_out(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    hardware.choose_hardware(None)
    assert "is a CPU build" in caplog.text


def test_the_report_is_whole_and_keeps_names_as_text(orchard, tmp_path):
    data = shutil.copytree(orchard, tmp_path / "data")
    write(data / "train/labels/classes.txt", "<script>$\\x$\n_梨\n")
    page = train(data, tmp_path / "run").report.read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "_梨" in page
    assert "<script" not in page
    assert page.count("src=") == page.count('src="data:') > page.count("image/svg+xml") == 4
