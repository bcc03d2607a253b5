"""Ablations and heat maps."""

import math
import shutil

import numpy as np
import pytest
from builders import read_csv, write
from PIL import Image

import fieldlens
from fieldlens import InputError
from fieldlens.core.images import PhotoFile
from fieldlens.datasets import read_dataset
from fieldlens.reports.tables import Table, as_latex, as_markdown
from fieldlens.research import trial_runner
from fieldlens.research.class_activation import Explainer
from fieldlens.research.findings import verdict
from fieldlens.research.rows import row_specs
from fieldlens.research.statistics import estimate, paired_difference
from fieldlens.research.study_file import find_study
from fieldlens.zoo import MODELS, PAPERS

STUDY = """
model = "yolov8n"
settings = { width = 8, size = 96, batch = 4 }
switches."<b>CBAM & 梨" = { attention = "cbam" }

[[rows]]
label = "=plain"
[[rows]]
switches = ["<b>CBAM & 梨"]
[[rows]]
model = "yolox-nano"
"""


def test_the_interval_by_hand():
    difference = paired_difference([0.52, 0.63, 0.44], [0.50, 0.60, 0.40])
    assert difference == pytest.approx((0.03, 0.01, 4.302653 * 0.01 / math.sqrt(3)))


@pytest.mark.parametrize(
    ("differences", "said"),
    [
        ([0.02, 0.03, 0.04], "better"),
        ([-0.02, -0.03, -0.04], "worse"),
        ([0.01, 0.03, 0.05], "within the noise"),
        ([0, 0, 0], "within the noise"),
        ([0.3], "unknown: one seed shows no noise"),
    ],
)
def test_a_gain_counts_only_beyond_the_noise(differences, said):
    assert verdict(estimate(differences)) == said


@pytest.mark.parametrize("name", PAPERS)
def test_a_papers_rows_share_size_and_steps_and_include_its_model(name):
    study = PAPERS[name].study
    specs = row_specs(study, {})
    shared = {(s.sampling.size, s.sampling.batch, s.budget.epochs, s.budget.steps) for s in specs}
    assert len(shared) == 1
    assert len(set(specs)) == len(study.rows)
    published = MODELS[PAPERS[name].model]
    assert published.with_flat({"patience_epochs": 0}) in specs
    others = [spec for row, spec in zip(study.rows, specs, strict=True) if row.model]
    assert all(spec.augmentation == specs[0].augmentation for spec in others)


def test_without_rows_a_study_tries_each_switch_and_then_all(tmp_path):
    study = find_study(write(tmp_path / "a.toml", "switches.a = {}\r\nswitches.b = {}", "utf-16"))
    assert [row.label for row in study.rows] == ["scout", "scout + a", "scout + b", "scout + a + b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("modle = 'scout'", "unknown field `modle`; a study has model, settings"),
        ("model = 'scout'", "two or more rows"),
        ("switches.a = 3", "Expected a table, got `int` - at `..switches"),
        ("rows = [{}, {switches = ['b']}]", "no switch 'b'"),
        ("switches.a = {atention = 'cbam'}", "did you mean attention"),
        ("switches.a = {attention = 'cbma'}", "no attention 'cbma'"),
        ("switches.a = {size = 320}", "must be equal for all rows"),
        ("switches.a = [", "a.toml"),
    ],
)
def test_a_faulty_study_is_refused_before_anything_is_written(orchard, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        fieldlens.ablate(
            write(tmp_path / "a.toml", text), orchard, tmp_path / "out", steps=1, batch=2
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("brief_timing")
@pytest.mark.slow
def test_a_stopped_study_resumes_and_publishes(cli, orchard, tmp_path, monkeypatch):
    out, started, real = tmp_path / "out", [], trial_runner.train_run

    def counted(data, run, *rest, **options):
        started.append(run.path.relative_to(out / "runs").as_posix())
        if len(started) == 3:
            raise KeyboardInterrupt
        return real(data, run, *rest, **options)

    monkeypatch.setattr(trial_runner, "train_run", counted)
    command = "ablate", write(tmp_path / "a.toml", STUDY), orchard, "--out", out, "--seeds", 2
    status, _, messages = cli(*command, "--steps", 12)
    assert (status, "6 runs to do, in about" in messages) == (1, True)
    assert "a study with other rows" in cli(*command, "--steps", 13)[2]
    # The study keeps its validation images, as when a later release would choose others.
    monkeypatch.setattr("fieldlens.datasets.training_data._VALIDATION_SHARE", 0.3)
    status, output, messages = cli(*command, "--steps", 12)
    assert (status, "4 runs to do" in messages, "within the noise" in output) == (0, True, True)
    assert started[2:] == ["row3/seed0", "row3/seed0", "row1/seed1", "row2/seed1", "row3/seed1"]

    runs = sorted(out.glob("runs/*/*"))
    assert len({(run / "split.json").read_text() for run in runs}) == 1
    assert {read_csv(run / "history.csv")[-1]["step"] for run in runs} == {"12"}
    table, seeds = read_csv(out / "table.csv"), read_csv(out / "seeds.csv")
    assert [row["model"] for row in table] == ["'=plain", "yolov8n + <b>CBAM & 梨", "yolox-nano"]
    assert [row["with <b>CBAM & 梨"] for row in table] == ["0", "1", "0"]
    assert int(table[2]["parameters"]) == 896_754 + 3 * 65
    assert float(seeds[1]["recall"]) == fieldlens.evaluate(orchard, runs[1]).scores.overall.recall
    assert "<b>CBAM" not in (out / "table.html").read_text(encoding="utf-8")
    assert "From random weights" in (out / "table.md").read_text(encoding="utf-8")
    assert Image.open(out / "curves.png").info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert len(read_csv(out / "curves.csv")) == 6 * 2
    assert len(list(out.glob("detections/*.jpg"))) == 2


def test_labels_stay_text_in_markdown_and_latex():
    tables = [Table("a_b", ["x|y", "✓"], [["[50%] \\input{z} <i>", "1 ± 2"]])]
    assert "| x\\|y | ✓ |\n|---|---|\n| \\[50%\\] \\\\input{z} \\<i\\> | 1 ± 2 |" in as_markdown(
        tables, []
    )
    assert (
        r"{[}50\%] \textbackslash{}input\{z\} \textless{}i\textgreater{} & 1 $\pm$ 2 \\"
        in as_latex(tables, [])
    )


def test_heat_lies_on_the_objects_of_the_class_asked_for(run, orchard):
    explainer, on_own, on_other, total = Explainer.open(run), 0, 0, 0
    for sample in read_dataset(orchard, ["test"]).samples:
        heat = explainer.heat_map(PhotoFile(sample.path), class_id=1)
        masks = np.zeros((2, *heat.shape), bool)
        boxes = (sample.objects.xyxy * heat.shape[1] / sample.size[0]).round().astype(int)
        for (x1, y1, x2, y2), class_id in zip(boxes, sample.objects.class_ids, strict=True):
            masks[class_id, y1:y2, x1:x2] = True
        on_own, on_other = (
            on_own + heat[masks[1]].sum(),
            on_other + heat[masks[0] & ~masks[1]].sum(),
        )
        total += heat.sum()
    assert on_own > 0.6 * total
    assert on_other < 0.15 * total


def test_explain_sets_models_side_by_side_and_goes_on_past_a_bad_file(cli, run, orchard, tmp_path):
    settings = {"backbone": "test_resnet", "backbone_weights": "random", "width": 8, "crop": 64}
    options = {"model": "faster-rcnn", "steps": 1, "size": 96, "batch": 1, "settings": settings}
    tiled = fieldlens.train(orchard, tmp_path / "tiled", **options)
    write(tmp_path / "photos/broken.jpg", "no image")
    shutil.copy(next(orchard.glob("test/images/*")), tmp_path / "photos/a.jpg")
    models = "--model", run.path, "--model", tiled.model_file
    status, _, messages = cli("explain", tmp_path / "photos", *models, "--out", tmp_path / "out")
    assert (status, "broken.jpg" in messages) == (1, True)
    assert Image.open(tmp_path / "out/a.heat.jpg").width == 3 * 320 + 2 * 6
    assert cli("explain", tmp_path / "photos", *models[:2], "--out", tmp_path / "photos")[0] == 1
    assert cli("explain", tmp_path / "photos", *models[:2], "--out", tmp_path / "photos")[0] == 1
    assert [path.name for path in tmp_path.glob("photos/*.heat.*")] == ["a.heat.jpg"]
    mine = write(tmp_path / "out/a.heat.jpg", "mine")
    status, _, messages = cli("explain", tmp_path / "photos", *models, "--out", tmp_path / "out")
    assert (status, "has been edited" in messages, mine.read_text()) == (2, True, "mine")
    assert (
        "has no class 'fig'"
        in cli("explain", orchard, *models, "--class", "fig", "--out", tmp_path)[2]
    )
