"""Calibrated counts, one answer for one photo, and photos that a model has not seen."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from builders import detections, read_csv, sample
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenery import texture

import fieldlens
from fieldlens.core.boxes import as_boxes, iou
from fieldlens.core.images import PhotoFile
from fieldlens.core.views import Sizes
from fieldlens.evaluation.counting import fit_calibration, recalibrated, trust_in
from fieldlens.evaluation.matches import outcome_of
from fieldlens.runtime import Model
from fieldlens.runtime.calibration import Calibration, expected_count, most_likely
from fieldlens.runtime.model_file import ModelInfo
from fieldlens.showcase.orchard import draw_scene


def in_a_row(count):
    return [[20 * n, 0, 20 * n + 10, 10] for n in range(count)]


def outcomes(photos, objects, scores):
    return [
        outcome_of(sample(in_a_row(objects)), detections(in_a_row(len(scores)), scores))
    ] * photos


def counted_by(calibration, scores):
    return expected_count(calibration.probabilities(scores))


@given(st.floats(0.002, 0.99), st.floats(-4, 4))
def test_a_calibration_keeps_the_order_and_can_be_undone(score, offset):
    calibration = Calibration(2, offset)
    low, high = calibration.probabilities([score, score + 0.005])
    assert low < high
    assert calibration.scores(low) == pytest.approx(score, abs=0.005)


def test_as_many_boxes_count_as_their_chances_add_up_to():
    assert most_likely(detections(in_a_row(5), [0.4, 0.9, 0.4, 0.4, 0.4])).scores[0] > 0.8
    assert len(most_likely(detections(in_a_row(5), [0.4] * 5))) == 2
    assert len(most_likely(detections(in_a_row(500), [0.09] * 500))) == 0


@pytest.mark.parametrize("highest", [0.3, 0.9])
def test_calibrated_scores_add_up_to_the_count(highest):
    scores = np.linspace(highest, 0.02, 40)
    calibration = fit_calibration(outcomes(9, 25, scores), outcomes(9, 25, scores), 0)
    assert counted_by(calibration, scores) == pytest.approx(25, abs=0.5)


def test_the_training_photos_decide_only_while_validation_is_small():
    scores = np.linspace(0.9, 0.02, 40)
    train = outcomes(10, 10, scores)
    small, large = (fit_calibration(outcomes(n, 30, scores), train, 0) for n in (1, 200))
    assert counted_by(small, scores) < 16 < 28 < counted_by(large, scores)


def test_memorised_photos_are_taken_to_flatter():
    scores = np.linspace(0.9, 0.02, 40)
    same = outcomes(1, 20, scores)
    brief, long = (counted_by(fit_calibration(same, same, n), scores) for n in (0, 100))
    assert long > brief + 1


def test_a_model_whose_scores_shift_is_recalibrated_to_the_same_count():
    calibration, scores = Calibration(2, 1.5), np.linspace(0.9, 0.02, 60)
    before, after = (outcomes(3, 30, calibration.probabilities(s)) for s in (scores, 0.7 * scores))
    shifted = recalibrated(calibration, before, after)
    assert counted_by(shifted, 0.7 * scores) == pytest.approx(counted_by(calibration, scores), 0.02)


def test_trust_grows_with_labels_and_with_accuracy():
    few, many, poor = trust_in(100, 9, 0.7), trust_in(5000, 400, 0.7), trust_in(100, 9, 0.02)
    assert many.margin < few.margin_with_four_times < few.margin < poor.margin
    assert "400 labels in place of 100" in str(few)
    assert "cannot be trusted" in str(poor)


def test_a_run_says_how_far_to_trust_it_and_eval_counts_what_detect_gives(run, model, orchard):
    assert 0 < run.scores["trust"]["margin_with_four_times"] < run.scores["trust"]["margin"] < 0.3
    assert "likely within" in run.report.read_text(encoding="utf-8")
    scores = fieldlens.evaluate(orchard, model).scores
    found = [len(model(outcome.sample.path)) for outcome in scores.outcomes]
    assert scores.counts[:, 1].tolist() == found
    assert sum(found) == pytest.approx(scores.counts[:, 0].sum(), rel=0.1)


def test_a_photo_has_one_answer_whatever_its_neighbours(model, tmp_path):
    wide = draw_scene((1280, 1024), np.random.default_rng(4))[0]
    close_up = cv2.resize(wide[:256, :320], (1280, 1024))
    for folder, photos in {"one": (wide, close_up), "other": (close_up, wide)}.items():
        (tmp_path / folder).mkdir()
        for name, photo in zip("ab", photos, strict=True):
            Image.fromarray(photo).save(tmp_path / folder / f"{name}.png")
        fieldlens.detect(
            tmp_path / folder, model, out := tmp_path / f"{folder}-out", pictures=False
        )
        alone = [model.examine(photo) for photo in photos]
        assert [int(row["total"]) for row in read_csv(out / "counts.csv")] == [
            len(one.detections) for one in alone
        ]
        scales = [float(row["scale"]) for row in read_csv(out / "photos.csv")]
        assert scales == pytest.approx([one.scale for one in alone], rel=1e-3)
        assert max(scales) > 2 * min(scales)


def squares_model(calls, **sizes):
    """Finds white squares of 20 to 64 px, as a model that has learnt only those."""

    def network(batch):
        calls.append(batch.shape)
        stats = cv2.connectedComponentsWithStats((batch[0, :, :, 0] > 127).astype(np.uint8))[2]
        boxes = as_boxes([[x, y, x + w, y + h] for x, y, w, h, _ in stats[1:] if 20 <= w <= 64])
        return boxes, np.full((len(boxes), 1), 0.9, np.float32)

    own = replace(Sizes(1, 640, (640, 640), False, 40, 64, smallest=32), **sizes)
    return Model(network, ModelInfo("scout", ("square",), own), "test")


def squares(size, sides):
    image, boxes, left = np.zeros((*size[::-1], 3), np.uint8), [], 8
    for side in sides:
        image[40 : 40 + side, left : left + side] = 255
        boxes.append([left, 40, left + side, 40 + side])
        left += side + 24
    return image, as_boxes(boxes)


@pytest.mark.parametrize("size", [(640, 480), (1000, 700)])
def test_near_and_far_objects_in_one_photo_are_each_found_once(size):
    image, boxes = squares(size, [40, 40, 62, 160, 22, 22, 12])
    found = squares_model([])(image)
    assert len(found) == len(boxes)
    assert (iou(boxes, found.xyxy).max(axis=1) > 0.7).all()


@pytest.mark.parametrize(("size", "side"), [((640, 480), 40), ((2560, 1920), 160)])
def test_a_like_photo_or_a_sharper_one_costs_one_pass_at_the_learnt_size(size, side):
    calls = []
    assert len(squares_model(calls)(squares(size, [side] * 4)[0])) == 4
    assert calls[0] == (1, 480, 640, 3)
    assert sum(height * width for _, height, width, _ in calls) < 1.4 * 640 * 480


def test_other_scenes_are_marked_and_keep_their_boxes(model, orchard, tmp_path, cli, run):
    own = sorted((orchard / "test/images").iterdir())
    assert not any(model.examine(path).is_unfamiliar for path in own)
    strange = texture((320, 256))
    strange[:80, :100] = PhotoFile(own[0]).pixels()[:80, :100]
    Image.fromarray(strange).save(wall := tmp_path / "wall.png")
    status, output, _ = cli("detect", own[0], wall, "--model", run.path, "--out", tmp_path / "out")
    assert (status, "1 unfamiliar, such as wall.png" in output) == (0, True)
    assert [row["unfamiliar"] for row in read_csv(tmp_path / "out/photos.csv")] == ["0", "1"]
    assert np.array_equal(model.examine(wall).detections.xyxy, model(wall).xyxy)


def test_a_model_file_with_no_description_says_that_it_cannot_tell(cli, tmp_path, request):
    stored = request.path.with_name("format-0.4.0") / "finished"
    Image.fromarray(texture((96, 64))).save(photo := tmp_path / "a.png")
    status, output, _ = cli("detect", photo, "--model", stored, "--out", tmp_path / "out")
    assert (status, "cannot tell" in output) == (0, True)
    assert read_csv(tmp_path / "out/photos.csv")[0]["unfamiliar"] == ""


def test_a_false_alarm_at_a_finer_scale_does_not_win_a_photo_of_one_object():
    image, _ = squares((1280, 960), [80, 24, 24])
    assert squares_model([]).examine(image).scale == 0.5
