"""Training with no folder and no progress bar."""

import shutil
from pathlib import Path

import pytest
import torch
from kills import contents

from fieldlens.training import fit, plan
from fieldlens.training.hardware import choose_hardware
from fieldlens.zoo import look_up
from fieldlens.zoo.overrides import changed

TINY = {"backbone": "c2f-darknet", "depth_stride": 8, "width": 8, "size": 64, "crop": 64}
SPEC = changed(look_up("scout"), **TINY, batch=2, steps=4, symmetry="full")


@pytest.fixture
def planned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).with_name("format-1") / "data", "data")
    return lambda: plan("data", SPEC, hardware=choose_hardware("cpu"))


def test_the_callback_stops_it_and_it_goes_on_to_the_same_weights(planned, tmp_path, capfd):
    before, seen = contents(tmp_path, hidden=True), []
    training = planned()

    def note(spent, progress):
        seen.append((spent, progress.step))

    stopped = fit(training, note, should_stop=lambda: len(seen) == 2)
    assert seen == [(0.25, 1), (0.5, 2)]
    assert not training.progress.is_over
    assert stopped.info.names == ("apple", "pear")

    resumed, whole = fit(training, note), fit(planned())
    assert seen[2:] == [(0.75, 3), (1, 4)]
    assert training.progress.is_over
    weights = resumed.network.state_dict(), whole.network.state_dict()
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert contents(tmp_path, hidden=True) == before
    assert capfd.readouterr() == ("", "")


def test_a_stop_before_any_validation_gives_what_was_learnt_and_a_checkpoint(planned):
    training, saved = planned(), []
    untrained = training.learner.network.head.class_outputs["P3"].weight.clone()
    stopped = fit(
        training,
        should_stop=lambda: True,
        on_checkpoint=lambda tensors, progress: saved.append((tensors, progress.step)),
    )
    learnt = stopped.network.head.class_outputs["P3"].weight
    assert not torch.equal(learnt, untrained)
    ((tensors, step),) = saved
    assert step == 1
    assert torch.equal(tensors["average.head.class_outputs.P3.weight"], learnt)
