"""Runs that earlier releases wrote open whole."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from builders import read_csv, write
from kills import contents

import fieldlens
from fieldlens.networks import Deployed, DetectorNetwork
from fieldlens.training.run_folder import load_tensors
from fieldlens.training.start_weights import read_start


@pytest.fixture
def first(tmp_path):
    """Format version 1: drawn data, a finished run, and a smaller one stopped at step 4 of 6."""
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "stored")


@pytest.fixture
def released(first, tmp_path):
    """What 0.4.0 wrote from the same data; only the path of the data in settings.json is changed.

    A finished run, the same one stopped at step 4 of 6, and a study stopped in its second row.
    """
    folder = shutil.copytree(Path(__file__).with_name("format-0.4.0"), tmp_path / "released")
    shutil.copytree(first / "data", folder / "data")
    return folder


@pytest.fixture(params=["first", "released"])
def stored(request):
    return request.getfixturevalue(request.param)


def test_its_weights_compute_what_its_model_file_does(stored):
    start = read_start(stored / "finished")
    image = torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8)
    network = DetectorNetwork(start.architecture, len(start.names)).eval()
    network.load_state_dict(start.tensors)
    exported = fieldlens.load(stored / "finished", engine="onnxruntime").network(image.numpy())
    for ours, theirs in zip(Deployed(network)(image), exported, strict=True):
        torch.testing.assert_close(ours, torch.tensor(theirs), atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_it_resumes_with_its_own_settings_and_optimisers(first):
    run = fieldlens.train(first / "data", first / "stopped", epochs=3, size=64, resume=True)
    steps = [row["step"] for row in read_csv(run.path / "history.csv")]
    assert steps == ["1", "2", "3", "4", "5", "6"]
    assert read_start(run).architecture.head_levels == ("P3",)
    assert run.read("settings.json")["settings"]["on_object"] == 0.8


@pytest.mark.slow
def test_a_run_that_0_4_0_stopped_goes_on_from_its_checkpoint(released):
    before = load_tensors(released / "stopped/checkpoint.safetensors")[1]["history"]
    settings = (released / "stopped/settings.json").read_bytes()
    run = fieldlens.train(released / "data", released / "stopped", steps=6, resume=True)
    ours, theirs = (read_csv(path / "history.csv") for path in (run.path, released / "finished"))
    assert [float(row["seconds"]) for row in ours[:4]] == [round(r["seconds"], 6) for r in before]
    for column in ("step", "learning_rate"):
        assert [row[column] for row in ours] == [row[column] for row in theirs]
    assert (run.path / "settings.json").read_bytes() == settings
    assert [path.name for path in run.path.glob(".*")] == [".fieldlens-train.jsonl"]


@pytest.mark.slow
def test_a_run_that_0_4_0_finished_is_started_from_and_overwritten(released, caplog):
    run = released / "finished"
    before = contents(run)
    fieldlens.train(released / "data", run, steps=1, size=64, start_from=run, overwrite=True)
    assert "new layers: none" in caplog.text
    assert set(contents(run)) == set(before)
    assert contents(run)["report.html"] != before["report.html"]


@pytest.mark.usefixtures("brief_timing")
@pytest.mark.slow
def test_a_study_that_0_4_0_stopped_keeps_its_first_row_and_resumes_its_second(released, caplog):
    study = released / "study"
    model = (study / "runs/row1/seed0/model.onnx").read_bytes()
    fieldlens.ablate(released / "study.toml", released / "data", study, seeds=1)
    assert "resuming at step 2" in caplog.text
    assert [row["model"] for row in read_csv(study / "table.csv")] == ["scout", "scout + gate"]
    assert (study / "runs/row1/seed0/model.onnx").read_bytes() == model


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda record: record["settings"].update(batch="two"), "Expected `int`, got `str`.*batch"),
        (lambda record: record.pop("data_digest"), "missing required field `data_digest`"),
    ],
)
def test_damaged_settings_are_named(released, damage, cause):
    path = released / "stopped/settings.json"
    record = json.loads(path.read_text())
    damage(record)
    path.write_text(json.dumps(record, indent=1))
    with pytest.raises(fieldlens.InputError, match=rf"settings\.json: damaged.*{cause}"):
        fieldlens.train(released / "data", released / "stopped", resume=True)


@pytest.mark.slow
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


@pytest.mark.slow
def test_it_can_be_started_from(first, caplog):
    fieldlens.train(
        first / "data",
        first / "next",
        steps=1,
        start_from=first / "finished",
        settings={"head_levels": "P3,P4"},
    )
    assert "new layers: none" in caplog.text


@pytest.mark.usefixtures("brief_timing")
@pytest.mark.slow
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
