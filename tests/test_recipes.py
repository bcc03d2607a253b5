"""Published recipes on the one loop."""

import shutil
from dataclasses import replace

import pytest
import torch
from builders import CPU, narrow, read_csv, sample, targets, write, write_image
from safetensors.torch import load_file

import fieldlens
from fieldlens.core.views import Sizes, plan_views
from fieldlens.datasets import read_dataset
from fieldlens.networks import DetectorNetwork
from fieldlens.runtime.scale import is_familiar
from fieldlens.showcase.orchard import write_orchard
from fieldlens.training import batches, loop, start_weights, validation
from fieldlens.training.batches import PatchBatches
from fieldlens.training.learner import Learner
from fieldlens.training.pretrained import HubUnreachableError
from fieldlens.training.schedule import Schedule, ScheduleState
from fieldlens.zoo import look_up, parts
from fieldlens.zoo.overrides import changed

SMALL = {"width": 8, "size": 96, "batch": 4, "backbone_weights": "random"}


def train(data, out, model, settings=(), **options):
    options = {"steps": 4} | options
    return fieldlens.train(
        data, out, model=model, settings=SMALL | dict(settings), device="cpu", **options
    )


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    write_orchard(folder, {"train": 4, "val": 1}, size=(128, 128))
    return folder


STILL = dict.fromkeys(("mosaic", "mixup", "shift", "rotate", "shear", "stretch", "zoom"), 0)
STILL |= dict.fromkeys(("hue", "saturation", "brightness", "contrast", "rain", "fog"), 0)
STILL |= {"copy_paste": 0, "occlusion": 0, "noise": 0, "scale_range": "1,1", "multi_scale": "1,1"}
STILL |= dict.fromkeys(("flip_horizontal", "flip_vertical", "quarter_turns"), False)
BRISK = {"optimiser": "adamw", "learning_rate": 5e-3, "schedule": "cosine", "nominal_batch": 0}
BRISK |= {"size": 128, "norm_momentum": 0.1, "patience_epochs": 0}


# In a batch of 4, BatchNorm's running variance is too unlike the one that was memorised.
@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("yolov8-orange", {"batch": 12}),
        ("yolov8-vcj", {}),
        ("yolox-psyllid", {"batch": 12}),
        ("isd-yolov3", {"backbone": "test_resnet", "width": 16}),
        ("yolov4", {"anchors": "auto", "width": 16}),
        ("yolov4-vegetable", {"width": 16, "batch": 12}),
        ("ssd", {"backbone": "test_resnet", "width": 16}),
        (
            "faster-rcnn",
            {"backbone": "test_resnet", "head_levels": "P3", "batch": 2, "learning_rate": 2e-3},
        ),
    ],
)
@pytest.mark.slow
def test_every_family_overfits_a_few_images(few, tmp_path, monkeypatch, model, changes):
    monkeypatch.setattr(validation.Validator, "__call__", lambda _: {"ap50_95": 0.0})
    run = train(few, tmp_path, model, STILL | BRISK | changes, steps=200)
    assert fieldlens.evaluate(few, run, split="train").scores.overall.ap50 > 0.9


def test_the_mango_schedule_is_the_papers():
    schedule = Schedule(look_up("mango"), steps_per_epoch=313)
    rates = [schedule.at(step, step / 14_000).rate for step in (249, 6_999, 7_000, 9_000)]
    assert (schedule.total_steps, rates) == (14_000, pytest.approx([5e-4, 1e-3, 1e-4, 1e-5]))


@pytest.mark.parametrize(("steps", "rate"), [(500, 3e-3), (1_500, 3e-3), (13_500, 1e-3)])
def test_a_long_budget_lowers_scouts_rate(steps, rate):
    schedule = Schedule(look_up("scout"), steps_per_epoch=100)
    assert schedule.at(steps // 4, spent=0.25).rate == pytest.approx(rate)


def test_warm_up_gathers_batches_and_cools_odconv():
    schedule = Schedule(narrow("orange"), steps_per_epoch=100)
    start, warm, cool = (schedule.at(step, step / 50_000) for step in (0, 299, 999))
    assert [now.batches_per_update for now in (start, warm, cool)] == [1, 4, 4]
    assert [now.temperature for now in (start, warm, cool)] == pytest.approx([29.971, 21.3, 1])
    assert schedule.at(49_999, 1).rate == pytest.approx(1e-5)


def test_summed_batches_make_one_step_of_plain_sgd():
    spec = narrow("yolov8n", optimiser="sgd", momentum=0, max_gradient_norm=0, weight_decay=0)
    learner = Learner(DetectorNetwork(spec.architecture, 1), spec, CPU)
    images, objects = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8), targets([8, 8, 40, 40])
    bias = learner.network.head.class_outputs["P3"].bias
    before, (gradient,) = (
        bias.item(),
        torch.autograd.grad(sum(learner._losses(images, objects).values()), bias),
    )
    learner.step(0, images, objects, ScheduleState(0.1, batches_per_update=2))
    assert bias.item() == before
    learner.step(1, images, objects, ScheduleState(0.1, batches_per_update=2))
    assert before - bias.item() == pytest.approx(0.1 * 4 * gradient.item(), rel=1e-2)


def test_a_frozen_backbone_rests_and_then_learns():
    spec = narrow("vegetable")
    learner = Learner(DetectorNetwork(spec.architecture, 1), spec, CPU)
    images, stem = (
        torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8),
        learner.network.backbone.stages["P1"].stem,
    )
    changed = []
    for step, is_frozen in enumerate((True, False)):
        before = {name: tensor.clone() for name, tensor in stem.state_dict().items()}
        learner.step(
            step, images, targets([8, 8, 40, 40]), ScheduleState(1e-3, is_backbone_frozen=is_frozen)
        )
        changed.append([not torch.equal(before[k], v) for k, v in stem.state_dict().items()])
    assert not any(changed[0])
    assert all(changed[1])


def test_an_epoch_takes_each_image_once_and_sizes_vary_as_the_paper_says(orchard):
    samples = read_dataset(orchard, ["train"]).samples
    samples = [replace(sample, size=(64, 64)) for sample in samples]  # so that each fills its crop
    still = PatchBatches(samples, Sizes.fixed(64), narrow("mango", **STILL, crop=64), seed=0)
    first, second = (
        [image.numpy().tobytes() for step in steps for image in still(step)[0]]
        for steps in (range(5), range(5, 10))
    )
    assert (still.steps_per_epoch, len(set(first))) == (5, 40)
    assert first != second
    assert set(first) == set(second)
    varied = PatchBatches(samples, Sizes.fixed(608), narrow("mango", crop=608), seed=0)
    assert {varied._side_at(step) for step in range(1000)} == set(range(320, 609, 32))


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("yolov8-orange", {"nominal_batch": 12, "dropout": 0.3}),
        ("yolov4-vegetable", {"width": 16, "size": 64, "batch": 2}),
    ],
)
@pytest.mark.slow
def test_a_published_recipe_resumes_to_the_same_weights(few, tmp_path, monkeypatch, model, changes):
    whole, real = train(few, tmp_path / "whole", model, changes, steps=8), Learner.step

    def stops(learner, number, *rest):
        if number == 4:
            raise KeyboardInterrupt
        return real(learner, number, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop, "_CHECKPOINT_TIME_SHARE", 1e9)
        patch.setattr(Learner, "step", stops)
        with pytest.raises(KeyboardInterrupt):
            train(few, tmp_path / "broken", model, changes, steps=8)
    resumed = train(few, tmp_path / "broken", model, changes, steps=8, resume=True)
    weights = (load_file(run.path / "weights.safetensors") for run in (whole, resumed))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.slow
def test_a_paper_keeps_its_size_and_prints_each_departure(few, tmp_path, caplog):
    run = train(few, tmp_path / "fixed", "yolov8n", {"hue": 0})
    prefix = "departs from the published recipe: "
    assert [m.removeprefix(prefix) for m in caplog.messages if m.startswith(prefix)] == [
        *("4 steps, not 100 epochs", "width 8, not 16", "size 96, not 640", "batch 4, not 16"),
        "hue 0, not 0.015",
    ]
    assert "size 96, not 640" in run.report.read_text(encoding="utf-8")
    sizes = fieldlens.load(run).info.sizes
    assert is_familiar(sizes, (6016, 3384))
    assert [(view.size, len(view.tiles)) for view in plan_views((6016, 3384), sizes)] == [
        ((96, 54), 1)
    ]
    asked = {"auto_scale": True, "width": 8, "batch": 2}
    scaled = fieldlens.train(few, tmp_path / "auto", model="yolov8n", steps=1, settings=asked)
    assert not is_familiar(fieldlens.load(scaled).info.sizes, (6016, 3384))


@pytest.mark.slow
def test_a_model_that_pools_detects_at_its_window_after_its_own_preprocessing(few, tmp_path):
    model = fieldlens.load(
        train(few, tmp_path, "yolov8-vcj", {"size": 160, "crop": 96, "enhance": True})
    )
    seen, network = [], model.network
    model.network = lambda batch: seen.append(batch) or network(batch)
    model(torch.full((60, 160, 3), 40, dtype=torch.uint8).numpy())
    assert [batch.shape for batch in seen] == [(1, 96, 96, 3)] * 3
    assert seen[0][0, 0, 0, 0] > 50


@pytest.mark.slow
def test_patience_in_epochs_stops_outright(few, tmp_path, monkeypatch):
    scores = iter([0.1, 0.5, *[0.2] * 50])
    monkeypatch.setattr(validation.Validator, "__call__", lambda _: {"ap50_95": next(scores)})
    train(few, tmp_path, "yolov8n", {"patience_epochs": 8}, steps=60)
    assert read_csv(tmp_path / "history.csv")[-1]["step"] == "10"


@pytest.mark.slow
def test_without_the_hub_a_paper_goes_on_and_says_so(few, tmp_path, monkeypatch, caplog):
    def unreachable(*_):
        raise HubUnreachableError("cannot download")

    monkeypatch.setattr(start_weights, "find_backbone_weights", unreachable)
    options = {"model": "yolov4-vegetable", "steps": 1, "size": 64, "batch": 2}
    run = fieldlens.train(few, tmp_path / "run", settings={"width": 16}, **options)
    assert "starts from random weights" in caplog.text
    assert "backbone_weights random, not imagenet" in run.report.read_text(encoding="utf-8")
    assert run.read("settings.json")["settings"]["frozen_share"] == 0
    with pytest.raises(HubUnreachableError):
        fieldlens.train(few, tmp_path / "b", settings={"backbone_weights": "imagenet"}, **options)


@pytest.mark.slow
def test_starting_from_a_baseline_keeps_what_fits_and_names_the_rest(few, tmp_path, caplog):
    base = train(few, tmp_path / "base", "yolov8n")
    data = shutil.copytree(few, tmp_path / "data")
    frozen = {"frozen_stride": 32, "second_conv": "plain"}
    tuned = train(data, tmp_path / "tuned", "yolov8-orange", frozen, start_from=base)
    (report,) = (message for message in caplog.messages if "new layers" in message)
    assert "neck.descents.P2" in report
    assert "backbone" not in report.partition("new layers")[2]
    before, after = (load_file(run.path / "weights.safetensors") for run in (base, tuned))
    assert all(torch.equal(after[k], v) for k, v in before.items() if k.startswith("backbone."))


@pytest.mark.slow
def test_the_manuals_own_parts_train_and_detect_without_their_file(
    cli, few, tmp_path, monkeypatch, request
):
    manual = (request.config.rootpath / "docs/extending.md").read_text(encoding="utf-8")
    plugin = write(tmp_path / "my_parts.py", manual.split("```python\n")[1].split("```")[0])
    monkeypatch.setattr(parts, "_REGISTERED", {kind: {} for kind in parts._REGISTERED})
    settings = {**SMALL, "attention": "spatial", "neck": "laterals", "loss": "with-centres"}
    command = "train", few, "--model", "yolov8n", "--steps", 2, "--out", tmp_path / "run"
    command += tuple(f"--set={name}={value}" for name, value in settings.items())
    status, _, messages = cli(*command)
    assert (status, "--plugin" in messages) == (2, True)
    assert cli(*command, "--plugin", plugin)[0] == 0
    assert float(read_csv(tmp_path / "run/history.csv")[0]["centre_loss"]) > 0
    weights = load_file(tmp_path / "run/weights.safetensors")
    assert {"gates.P3.gate.weight", "neck.convs.0.0.weight"} <= set(weights)
    plugin.unlink()
    assert cli("eval", few, "--model", tmp_path / "run")[0] == 0


@pytest.mark.parametrize(
    ("steps", "harder", "mixup"), [(10, 0.08, 0), (64, 0.5, 0), (192, 1, 0.2), (500, 1, 0.4)]
)
def test_harder_patches_go_by_how_often_the_budget_shows_each_object(
    tmp_path, monkeypatch, steps, harder, mixup
):
    used, real = [], batches.Pipeline
    monkeypatch.setattr(batches, "Pipeline", lambda *args: used.append(args[0]) or real(*args))
    photo = sample([[10, 10, 40, 40]] * 80, size=(100, 50), path=write_image(tmp_path / "a.jpg"))
    source = batches.PatchBatches([photo], Sizes.fixed(100), changed(look_up("scout"), crop=64), 0)
    for step in range(1, 11):
        source(step, spent=step / steps)
    assert sum(one.contrast > 0 for one in used) / len(used) == pytest.approx(harder, abs=0.1)
    turned = sum(one.quarter_turns for one in used) / len(used)
    assert turned == pytest.approx(harder + (1 - harder) / 2, abs=0.1)  # and half of the others
    assert max(one.mixup for one in used) == pytest.approx(mixup)
    source(steps - 1, spent=(steps - 1) / steps)
    assert used[-1].mixup == 0


@pytest.mark.parametrize("optimiser", ["muon", "adamw"])
def test_the_backbone_has_its_own_rate(optimiser):
    moves = []
    for rate in (1, 0.25):
        torch.manual_seed(0)
        spec = narrow("scout", backbone_rate=rate, optimiser=optimiser)
        learner = Learner(DetectorNetwork(spec.architecture, 1), spec, CPU)
        network = learner.network
        weights = network.backbone.body.blocks[1][0].conv.weight, network.neck.mixers[0][0].weight
        before = [weight.detach().clone() for weight in weights]
        images = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
        learner.step(0, images, targets([8, 8, 40, 40]), ScheduleState(0.01))
        moves.append(torch.stack([(a - b).norm() for a, b in zip(weights, before, strict=True)]))
    assert (moves[1] / moves[0]).tolist() == pytest.approx([0.25, 1], rel=1e-3)
