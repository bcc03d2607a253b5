"""The shipped model."""

import shutil

import cv2
import numpy as np
import pytest
from builders import read_csv

import fieldlens
from fieldlens.augment.colour import recolour
from fieldlens.augment.scene import Scene
from fieldlens.core.boxes import iou
from fieldlens.runtime.model_file import SHIPPED
from fieldlens.showcase.orchard import draw_scene

IMAGE, BOXES, _ = draw_scene((640, 480), np.random.default_rng(1))


def test_its_files_are_small():
    sizes = {path.name: path.stat().st_size for path in SHIPPED.iterdir()}
    assert {"model.onnx", "weights.safetensors"} <= sizes.keys()
    assert max(sizes.values()) < 5e6


@pytest.mark.parametrize("factor", [0.6, 1, 3, 9])
def test_it_finds_drawn_fruit_in_photos_of_any_size(factor):
    found = fieldlens.load()(cv2.resize(IMAGE, None, fx=factor, fy=factor))
    assert (iou(BOXES * factor, found.xyxy).max(axis=1) > 0.5).mean() > 0.8
    assert len(found) < 1.4 * len(BOXES)


def test_a_close_up_does_not_decide_the_next_photos_scale():
    model = fieldlens.load()
    photo, close_up = (cv2.resize(part, (1600, 1200)) for part in (IMAGE, IMAGE[:180, :240]))
    first = model(photo).xyxy
    model = fieldlens.load()
    model(close_up)
    assert len(first) > 0
    assert np.array_equal(model(photo).xyxy, first)


def test_it_is_the_default_whatever_is_called_fruit_here(cli, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fruit").mkdir()
    cv2.imwrite("fruit/a.png", IMAGE[..., ::-1])
    assert cli("detect", "fruit", "--out", "found")[0] == 0
    assert int(read_csv(tmp_path / "found/counts.csv")[0]["fruit"]) > 0
    assert fieldlens.load("fruit").names == ["fruit"]
    shutil.copy(run.path / "settings.json", "fruit")
    with pytest.raises(fieldlens.InputError, match="training stopped"):
        fieldlens.load("fruit")
    shutil.copy(run.model_file, "fruit")
    assert (fieldlens.load("fruit").names, fieldlens.load().names) == (["apple", "pear"], ["fruit"])


def test_it_is_scored_with_all_classes_as_one(orchard):
    result = fieldlens.evaluate(orchard, "fruit").scores
    assert (result.names, result.overall.objects) == (("fruit",), 32)
    assert result.overall.ap50 > 0.7


def test_training_starts_from_it_only_when_asked(cli, orchard, run, tmp_path, monkeypatch):
    monkeypatch.setattr("fieldlens.training.start_weights.find_backbone_weights", None)
    status, _, messages = cli(
        "train", orchard, "--from", "fruit", "--steps=40", "--set=crop=128", "--out", tmp_path
    )
    assert (status, "starting from" in messages) == (0, True)
    assert fieldlens.evaluate(orchard, tmp_path).scores.overall.ap50 > 0.7
    assert not fieldlens.load(tmp_path).info.sizes.any_distance
    assert run.read("settings.json")["settings"]["start_from"] is None


def test_recolouring_changes_the_fruit_and_not_the_leaf_before_it():
    image = cv2.circle(np.full((60, 60, 3), 90, np.uint8), (30, 30), 20, (60, 60, 200), -1)
    image[:, 38:44] = 40, 140, 40
    scene = Scene(image, fieldlens.Detections.labels([[10, 10, 51, 51]], [0]))
    is_changed = (recolour(scene, np.random.default_rng(0)).image != image).any(axis=2)
    assert is_changed[20:40, 20:36].all()
    for kept in (is_changed[:, 38:44], is_changed[:10], is_changed[10:13, 10:13]):
        assert not kept.any()
