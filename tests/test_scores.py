import tracemalloc

import numpy as np
import pytest
from builders import detections, sample
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fieldlens.core.detections import CROWD, DIFFICULT
from fieldlens.evaluation import score

A, B, C = [0, 0, 10, 10], [100, 100, 150, 150], [300, 200, 420, 320]


def random_scene(rng, count):
    corners = rng.uniform(0, 2000, (count, 2))
    boxes = np.hstack([corners, corners + np.exp(rng.uniform(2, 5.5, (count, 1)))])
    truth = sample(boxes, rng.integers(3, size=count), size=(2300, 2300))
    picks = rng.integers(max(count, 1), size=2 * count)
    near = boxes[picks] + rng.normal(0, 0.07, (len(picks), 4)) * (
        boxes[picks, 2:3] - boxes[picks, :1]
    )
    guesses = np.vstack([near, [A, B]])
    class_ids = np.append(truth.objects.class_ids[picks], [0, 3])
    return truth, detections(guesses, rng.random(len(guesses)).round(2), class_ids)


def oracle(samples, found):
    def rows(image, boxes, class_ids):
        for (x1, y1, x2, y2), class_id in zip(boxes.tolist(), class_ids.tolist(), strict=True):
            box = [x1, y1, x2 - x1, y2 - y1]
            yield {"image_id": image, "category_id": class_id, "bbox": box, "area": box[2] * box[3]}

    labels = [
        row for n, s in enumerate(samples) for row in rows(n, s.objects.xyxy, s.objects.class_ids)
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(len(samples))],
        "categories": [{"id": n} for n in range(4)],
        "annotations": [row | {"id": n, "iscrowd": 0} for n, row in enumerate(labels, 1)],
    }
    flags = (
        pair
        for s in samples
        for pair in zip(s.objects.is_difficult, s.objects.is_crowd, strict=True)
    )
    for row, (is_difficult, is_crowd) in zip(truth.dataset["annotations"], flags, strict=True):
        if is_difficult:  # a size outside every range is how COCO ignores one object
            row.update(area=-1, iscrowd=int(is_crowd))
    truth.createIndex()
    results = [
        row | {"score": value}
        for n, seen in enumerate(found)
        for row, value in zip(rows(n, seen.xyxy, seen.class_ids), seen.scores.tolist(), strict=True)
    ]
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.params.maxDets = [10**6]
    evaluator.evaluate()
    evaluator.accumulate()
    return np.ma.masked_less(evaluator.eval["precision"][..., 0], 0)


@pytest.mark.parametrize("counts", [[1, 0, 30, 8], [5, 12, 0, 0, 40], [700]])
def test_ap_equals_pycocotools(counts):
    rng = np.random.default_rng(len(counts))
    samples, found = zip(*(random_scene(rng, count) for count in counts), strict=True)
    ours, theirs = score(samples, found, list("abcd")), oracle(samples, found)
    assert 0.05 < ours.overall.ap50_95 < 0.95
    figures = [ours.overall.ap50, ours.overall.ap70, ours.overall.ap75, ours.overall.ap50_95]
    figures += [ours.classes[name].ap50_95 for name in "abc"]
    figures += [ours.sizes[name].ap50_95 for name in ("small", "medium", "large")]
    expected = [theirs[level, ..., 0].mean() for level in (0, 4, 5, slice(None))]
    expected += [theirs[..., class_id, 0].mean() for class_id in range(3)]
    expected += [theirs[..., size].mean() for size in (1, 2, 3)]
    assert figures == pytest.approx(expected, abs=1e-4)
    assert ours.classes["d"].ap50 is None


def crowded_scene(rng):
    """On a coarse grid, so that scores and overlaps tie, and overlaps fall right on a level."""

    def boxes(count):
        corners = 8 * rng.integers(0, 6, (count, 2))
        return np.hstack([corners, corners + 8 * rng.integers(3, 7, (count, 2))])

    difficult = rng.random(12) < 0.3
    flags = DIFFICULT * difficult
    flags[np.flatnonzero(difficult)[:1]] = CROWD
    truth = sample(boxes(12), rng.integers(2, size=12), flags)
    return truth, detections(boxes(40), rng.integers(1, 6, 40) / 5, rng.integers(2, size=40))


@pytest.mark.parametrize("seed", range(12))
def test_ties_crowds_and_difficult_objects_are_settled_as_in_pycocotools(seed):
    rng = np.random.default_rng(seed)
    samples, found = zip(*(crowded_scene(rng) for _ in range(3)), strict=True)
    ours, theirs = score(samples, found, list("abcd")), oracle(samples, found)
    figures = [row.ap50_95 for row in (ours.overall, ours.sizes["small"], ours.sizes["medium"])]
    assert figures == pytest.approx([theirs[..., size].mean() for size in range(3)], abs=1e-12)
    assert ours.precision_at_recall[:2] == pytest.approx(theirs[0, :, :2, 0].T.filled(), abs=1e-12)


def test_memory_grows_no_faster_than_the_boxes():
    def peak(rows):
        corners = np.indices((rows, 50)).reshape(2, -1).T * 20
        boxes = np.hstack([corners, corners + 15])
        truth, found = sample(boxes), detections(np.vstack([boxes + 1, boxes + 9]))
        tracemalloc.start()
        try:
            assert score([truth], [found], ["a"], 0.5).overall.recall == 1
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(60) < 10 * peak(6)


def test_a_scene_worked_by_hand():
    samples = [sample([A, B, C], [0, 0, 1]), sample([])]
    found = [
        detections([B, B, C, A], [0.9, 0.8, 0.7, 0.1], [0, 0, 0, 0]),
        detections([C], [0.6], [1]),
    ]
    scores = score(samples, found, ["green", "red"], threshold=0.5)
    assert (scores.overall.precision, scores.overall.recall) == (1 / 4, 1 / 3)
    assert scores.overall.f1 == pytest.approx(2 / 7)
    assert scores.confusion.tolist() == [[1, 0, 1], [1, 0, 0], [1, 1, 0]]
    assert (scores.count_mae, scores.count_bias) == (0.5, 0.5)
    tiny = scores.sizes["tiny"]
    assert (tiny.objects, tiny.recall, tiny.ap50) == (1, 0, pytest.approx(1))


def test_a_false_box_on_an_empty_image_lowers_ap():
    scores = score([sample(B), sample([])], [detections(B, [0.5]), detections(B, [0.9])], ["a"])
    assert scores.overall.ap50 == pytest.approx(0.5)


@pytest.mark.parametrize("boxes", [[B], [C, B]])
def test_difficult_objects_count_neither_way(boxes):
    scores = score([sample([B, C], flags=[False, True])], [detections(boxes)], ["a"], 0.5)
    assert (scores.overall.objects, scores.overall.f1, scores.count_mae) == (1, 1, 0)
    assert scores.overall.ap50_95 == pytest.approx(1)


def test_no_detections_and_no_objects_are_scored():
    assert score([sample(B)], [detections([])], ["a"]).overall.ap50 == 0
    assert score([sample([])], [detections([])], ["a"]).overall.ap50 is None


def test_the_threshold_falls_between_right_and_wrong():
    found = detections([B, C, A], [0.9, 0.6, 0.2])
    assert score([sample([B, C])], [found], ["a"]).threshold == pytest.approx(0.4, abs=0.011)
