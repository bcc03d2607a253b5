import numpy as np
import pytest
from builders import sample
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fieldlens
from fieldlens.augment.colour import jitter_hsv
from fieldlens.augment.composites import copy_paste, occlude
from fieldlens.augment.geometry import random_patch
from fieldlens.augment.pipeline import Pipeline
from fieldlens.augment.scene import Scene
from fieldlens.augment.weather import WEATHER, fog
from fieldlens.core.detections import Detections
from fieldlens.core.enhancement import enhance
from fieldlens.core.views import Sizes
from fieldlens.datasets import read_dataset
from fieldlens.datasets.object_sizes import fit_anchors
from fieldlens.datasets.training_data import prepare_data
from fieldlens.showcase.orchard import draw_scene
from fieldlens.zoo import Augmentation

seeds = st.integers(0, 10**6).map(np.random.default_rng)


def block(box=(150, 100, 200, 170), class_id=0):
    """A white object on black, in the colour channel of its class."""
    image = np.zeros((300, 400, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2], class_id] = 255
    return Scene(image, Detections.labels(box, [class_id]))


def extent(mask):
    ys, xs = np.nonzero(mask)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


@given(seeds, st.floats(0.2, 2), st.booleans())
def test_the_boxes_of_a_patch_lie_on_its_pixels(rng, scale, is_tilted):
    tilt = {"rotate": 180, "shear": 10} if is_tilted else {}
    spec = Augmentation(stretch=0.1, shift=0.1, flip_vertical=True, quarter_turns=True, **tilt)
    patch = random_patch(block(), 320, spec, rng, scale=scale, centre=np.array([170, 130]))
    assert patch.objects.xyxy[0] == pytest.approx(
        extent(patch.image[..., 0] > 127), abs=1.8 if is_tilted else 0.8
    )


@given(seeds, st.floats(0.2, 2))
def test_a_patch_near_an_object_holds_it(rng, scale):
    patch = random_patch(block(), 128, Augmentation(), rng, scale=scale, near=np.array([175, 135]))
    assert len(patch.objects) == 1


@given(seeds)
def test_a_mosaic_labels_every_object_that_shows(rng):
    spec = Augmentation(mosaic=1, scale_range=(0.5, 1.5), visible_share=0)
    patch = Pipeline(spec, Sizes.fixed(400), rng, lambda: block(class_id=1))(block(), 400)
    for class_id in (0, 1):
        covered = np.zeros((400, 400), bool)
        for x1, y1, x2, y2 in (
            patch.objects.xyxy[patch.objects.class_ids == class_id].round().astype(int)
        ):
            covered[y1:y2, x1:x2] = True
        assert (covered != (patch.image[..., class_id] > 180)).sum() <= 300 * max(
            1, len(patch.objects)
        )


def test_mixup_shows_and_labels_both():
    spec, rng = Augmentation(mixup=1, flip_horizontal=False), np.random.default_rng(0)
    patch = Pipeline(spec, Sizes.fixed(400), rng, lambda: block(class_id=1))(block(), 400)
    for box, class_id in zip(patch.objects.xyxy, (0, 1), strict=True):
        assert box == pytest.approx(extent(abs(patch.image[..., class_id] - 127.5) < 5), abs=1)


def test_a_pasted_object_is_labelled_and_hides_no_other():
    scene, donor, counts = block(), block((10, 10, 50, 40), class_id=1), []
    for seed in range(100):
        pasted = copy_paste(scene, donor, np.random.default_rng(seed))
        assert np.array_equal(pasted.image[..., 0], scene.image[..., 0])
        counts.append(len(pasted.objects))
        if pasted.image[..., 1].any():
            assert pasted.objects.class_ids.tolist() == [0, 1]
            assert pasted.objects.xyxy[1].tolist() == extent(pasted.image[..., 1])
        else:
            assert len(pasted.objects) == 1
    assert not scene.image[..., 1].any()
    assert 80 < counts.count(2) < 100  # the rest would have covered the scene's own


def test_occlusion_hides_a_part_and_never_most():
    scene = block()
    left = [
        occlude(scene, np.random.default_rng(n)).image.sum() / scene.image.sum() for n in range(30)
    ]
    assert 0.64 <= min(left) < 0.85
    assert max(left) == 1


def test_hsv_gains_stay_within_their_limits():
    image, spec = np.full((2, 2, 3), [200, 100, 100], np.uint8), Augmentation(brightness=0.2)
    reds = [jitter_hsv(image, spec, np.random.default_rng(n))[0, 0, 0] for n in range(200)]
    assert (min(reds), max(reds)) == pytest.approx((160, 240), abs=3)


def test_fog_by_hand():
    foggy = fog(np.zeros((640, 640, 3), np.uint8), 0.5, None)
    expected = [128 * (1 - np.exp(-0.07 * (640**0.5 - 0.04 * distance))) for distance in (0, 300)]
    assert foggy[320, [320, 20], 0] == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize("name", WEATHER)
def test_weather_grows_with_strength_and_not_with_resolution(name):
    image = draw_scene((320, 240), np.random.default_rng(0))[0]

    def change(picture, strength):
        changed = WEATHER[name](picture, strength, np.random.default_rng(0))
        return abs(changed.astype(int) - picture).mean()

    assert 0 == change(image, 0) < change(image, 0.3) < change(image, 1)
    large = image.repeat(6, 0).repeat(6, 1)
    assert change(large, 0.5) == pytest.approx(change(image, 0.5), rel=0.1)


def test_enhancing_removes_specks_and_lifts_shade():
    shade = (
        np.random.default_rng(0)
        .integers(30, 50, (16, 16, 1), np.uint8)
        .repeat(16, 0)
        .repeat(16, 1)
        .repeat(3, 2)
    )
    specked = shade.copy()
    specked[40, 40] = 255
    assert np.array_equal(enhance(specked), enhance(shade))
    assert enhance(shade).mean() > 1.4 * shade.mean()
    assert enhance(shade).std() > 1.4 * shade.std()  # gamma alone would give 1.16


def test_k_means_finds_the_shapes_at_the_working_scale():
    shapes = [[0, 0, w + d, h + d] for w, h in ((100, 200), (20, 20), (80, 30)) for d in (-2, 0, 2)]
    assert fit_anchors([sample(shapes)], Sizes.fixed(320), 3) == (10, 10, 40, 15, 50, 100)


@pytest.mark.slow
def test_copies_are_of_the_training_images_alone_and_can_be_trained_on(cli, orchard, tmp_path):
    arguments = (
        "augment",
        orchard,
        "--recipe",
        "orange",
        "--count",
        50,
        "--set",
        "size=160",
        "--out",
    )
    assert cli(*arguments, tmp_path / "a")[0] == cli(*arguments, tmp_path / "b")[0] == 0
    source, copies = prepare_data(orchard, None), prepare_data(tmp_path / "a", None)
    assert (len(copies.train), copies.names) == (50, source.names)
    assert {s.path.stem.split("_")[0] for s in copies.train} == {s.path.stem for s in source.train}
    assert {s.fingerprint for s in copies.val} == {s.fingerprint for s in source.val}
    assert sum(len(s.objects) for s in copies.val) == sum(len(s.objects) for s in source.val)
    assert len(read_dataset(tmp_path / "a").samples) == 54
    assert copies.digest() == prepare_data(tmp_path / "b", None).digest()
    assert Image.open(tmp_path / "a/sheet.jpg").width > 1900


def test_copies_never_go_among_other_files(orchard, tmp_path):
    (tmp_path / "mine.txt").touch()
    for out, cause in ((tmp_path, "holds files"), (orchard / "more", "inside the data set")):
        with pytest.raises(fieldlens.InputError, match=cause):
            fieldlens.write_augmented(orchard, out)
