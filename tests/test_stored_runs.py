"""Runs that earlier releases wrote open whole."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from builders import read_csv, write
from kills import contents

import fieldlens
from fieldlens.networks import Deployed, DetectorNetwork
from fieldlens.training.start_weights import read_start


@pytest.fixture
def first(tmp_path):
    """Format version 1: drawn data, a finished run, and a smaller one stopped at step 4 of 6."""
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "stored")


def test_its_weights_compute_what_its_model_file_does(first):
    start, image = (
        read_start(first / "finished"),
        torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8),
    )
    network = DetectorNetwork(start.architecture, len(start.names)).eval()
    network.load_state_dict(start.tensors)
    exported = fieldlens.load(first / "finished", engine="onnxruntime").network(image.numpy())
    for ours, theirs in zip(Deployed(network)(image), exported, strict=True):
        torch.testing.assert_close(ours, torch.tensor(theirs), atol=1e-3, rtol=1e-3)


def test_it_resumes_with_its_own_settings_and_optimisers(first):
    run = fieldlens.train(first / "data", first / "stopped", epochs=3, size=64, resume=True)
    steps = [row["step"] for row in read_csv(run.path / "history.csv")]
    assert steps == ["1", "2", "3", "4", "5", "6"]
    assert read_start(run).architecture.head_levels == ("P3",)
    assert run.read("settings.json")["settings"]["on_object"] == 0.8


def test_it_is_overwritten_and_tidied_but_for_what_the_user_saved(first):
    def overwrite():
        fieldlens.train(first / "data", run, steps=1, start_from=run, overwrite=True)

    run, before = first / "finished", (first / "finished/model.onnx").read_bytes()
    for name in (".lock", ".checkpoint.safetensors.part", "notes.txt", "report.html"):
        write(run / name, "text")
    with pytest.raises(fieldlens.InputError, match=r"report\.html: would be replaced"):
        overwrite()
    (run / "report.html").unlink()
    os.utime(run / "history.csv", (later := (run / "scores.json").stat().st_mtime + 600, later))
    with pytest.raises(fieldlens.InputError, match=r"history\.csv: would be replaced"):
        overwrite()
    (run / "history.csv").unlink()
    overwrite()
    assert (run / "model.onnx").read_bytes() != before
    assert [path.name for path in run.glob(".*")] == [".fieldlens-train.jsonl"]
    assert (run / "notes.txt").exists()


def test_it_can_be_started_from(first, caplog):
    fieldlens.train(
        first / "data",
        first / "next",
        steps=1,
        start_from=first / "finished",
        settings={"head_levels": "P3,P4"},
    )
    assert "new layers: none" in caplog.text


def test_a_study_of_the_second_version_goes_on_with_the_run_that_it_has(first, tmp_path):
    """It was stopped after its first row, before `recolour` was a setting."""
    second = shutil.copytree(Path(__file__).with_name("format-2"), tmp_path / "second")
    done = second / "study/runs/row1/seed0/model.onnx"
    before = done.read_bytes()
    fieldlens.ablate(second / "study.toml", first / "data", second / "study", seeds=1)
    assert (len(read_csv(second / "study/table.csv")), done.read_bytes()) == (2, before)
    assert b'"format_version": 2' in before
    assert not fieldlens.load(done).info.sizes.any_distance

    def go_on():
        fieldlens.ablate(second / "study.toml", first / "data", second / "study", seeds=1)

    manifest = second / "study/.fieldlens-ablate.jsonl"
    manifest.unlink()  # as 0.4.0 left a finished study
    go_on()
    write(second / "study/table.tex", "edited for a paper")
    files = contents(second / "study", hidden=True)
    with pytest.raises(fieldlens.InputError, match=r"table\.tex: would be replaced"):
        go_on()
    assert contents(second / "study", hidden=True) == files
