"""Mirrors and quarter turns are kept, except where they would confuse classes."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from builders import sample
from PIL import Image

from fieldlens.augment.symmetry import fit_symmetry
from fieldlens.core.views import Sizes
from fieldlens.datasets import read_dataset
from fieldlens.datasets.training_data import TrainingData
from fieldlens.training.batches import PatchBatches
from fieldlens.training.planner import fitted_to
from fieldlens.zoo import Spec, look_up
from fieldlens.zoo.overrides import changed

SHARED = Path(__file__).parents[2] / "shared/data"
SCOUT = look_up("scout")

UP = np.array([[0, -1], [0.9, 1], [-0.9, 1]])
DOWN, LEFT, RIGHT = -UP, UP[:, ::-1], -UP[:, ::-1]
SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
STANDING, LYING = SQUARE * [0.6, 1], SQUARE * [1, 0.6]
HOOK = np.array([[-0.7, -1], [-0.2, -1], [-0.2, 0.5], [0.7, 0.5], [0.7, 1], [-0.7, 1]])
TILTED = np.array([[-0.4, -1], [1, -0.4], [0.4, 1], [-1, 0.4]])
RED, YELLOW = (220, 60, 50), (220, 210, 60)


def drawn(folder, shapes, colours=None, images=6):
    """Each image has four objects on noise, whose classes take turns."""
    rng, samples = np.random.default_rng(0), []
    for number in range(images):
        image, boxes = rng.integers(30, 110, (128, 128, 3), np.uint8), []
        class_ids = [(4 * number + place) % len(shapes) for place in range(4)]
        for corner, class_id in zip(rng.permutation(SQUARE), class_ids, strict=True):
            points = (64 + 32 * corner + shapes[class_id] * rng.uniform(14, 24)).astype(np.int32)
            cv2.fillPoly(image, [points], colours[class_id] if colours else RED)
            boxes.append([*points.min(axis=0), *points.max(axis=0) + 1])
        Image.fromarray(image).save(path := folder / f"{number}.jpg")
        samples.append(sample(boxes, class_ids, size=(128, 128), path=path))
    return TrainingData(tuple("abcd"[: len(shapes)]), samples, [], Sizes.fixed(128))


@pytest.mark.parametrize(
    ("shapes", "colours", "symmetry"),
    [
        ([UP, DOWN], None, "mirror"),
        ([STANDING, LYING], None, "mirror"),
        ([SQUARE, UP, DOWN], None, "mirror"),
        ([HOOK, HOOK * [1, -1]], None, "mirror"),
        ([LEFT, RIGHT], None, "none"),
        ([UP, DOWN, LEFT, RIGHT], None, "none"),
        ([TILTED, TILTED * [-1, 1]], None, "turns"),
        ([UP, SQUARE], None, "full"),
        ([STANDING, SQUARE], None, "full"),
        ([UP, UP], None, "full"),
        ([SQUARE, SQUARE], [RED, YELLOW], "full"),
        ([STANDING, LYING], [RED, YELLOW], "full"),
    ],
)
def test_only_moves_that_confuse_classes_are_left_out(tmp_path, shapes, colours, symmetry):
    assert fit_symmetry(SCOUT.augmentation, drawn(tmp_path, shapes, colours)).symmetry == symmetry


def test_four_labels_of_each_class_are_enough_and_the_log_names_them(tmp_path, caplog):
    data = drawn(tmp_path, [UP, DOWN], images=2)
    assert fit_symmetry(SCOUT.augmentation, data).symmetry == "mirror"
    assert "leaving out quarter turns, which would confuse a with b" in caplog.text


def test_a_damaged_image_is_passed_over(tmp_path):
    data = drawn(tmp_path, [UP, DOWN])
    data.train[0].path.write_bytes(b"")
    assert fit_symmetry(SCOUT.augmentation, data).symmetry == "mirror"


def test_a_choice_that_was_given_or_stored_stands(tmp_path):
    data = drawn(tmp_path, [LEFT, RIGHT])
    stored_before_the_setting = {k: v for k, v in SCOUT.flat().items() if k != "symmetry"}
    for spec in (changed(SCOUT, symmetry="full"), Spec.from_flat(stored_before_the_setting)):
        assert fitted_to(data, spec).augmentation.symmetry == "full"


@pytest.mark.parametrize(("shapes", "axis"), [([UP, DOWN], 0), ([LEFT, RIGHT], 1)])
def test_default_crops_show_each_class_the_way_that_it_points(tmp_path, shapes, axis):
    data = drawn(tmp_path, shapes)
    spec = fitted_to(data, changed(SCOUT, crop=192, batch=16))
    spec = replace(spec, augmentation=replace(spec.augmentation, visible_share=0.99))
    # So late in the budget, every crop is a harder one, and none is blended.
    images, targets = PatchBatches(data.train, data.sizes, spec, seed=0)(1000, spent=0.95)
    assert len(targets.boxes) > 30
    for box, class_id, image_id in zip(*targets[:3], strict=True):
        x1, y1, x2, y2 = box.int().tolist()
        patch = images[image_id, y1:y2, x1:x2].float().numpy()
        first, second = np.array_split(patch[..., 0] - patch[..., 1], 2, axis)
        assert (first.mean() > second.mean()) == class_id


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public data sets")
@pytest.mark.parametrize("name", ["tomato", "sesame", "strawberry-uav"])
@pytest.mark.slow
def test_real_classes_keep_their_turns(name):
    dataset = read_dataset(SHARED / name, ["train"])
    data = TrainingData(dataset.names, list(dataset.samples), [], Sizes.fixed(640))
    assert fit_symmetry(SCOUT.augmentation, data).symmetry == "full"
