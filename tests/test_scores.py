import tracemalloc

import numpy as np
import pytest
from builders import LINE, detections, lay_out, sample
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import fieldlens
from fieldlens.core.detections import CROWD, DIFFICULT
from fieldlens.core.images import PhotoFile
from fieldlens.datasets import read_dataset
from fieldlens.evaluation import score
from fieldlens.evaluation.confidence import CONFIDENCES, confidence_curves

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


@pytest.mark.parametrize(
    "counts", [[1, 0, 30, 8], [5, 12, 0, 0, 40], pytest.param([700], marks=pytest.mark.slow)]
)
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


def test_a_score_at_the_threshold_counts():
    assert score([sample(B)], [detections(B, [0.5])], ["a"], 0.5).overall.recall == 1


def test_a_difficult_object_excuses_only_one_detection():
    scores = score([sample([B, C], flags=[0, DIFFICULT])], [detections([B, C, C])], ["a"], 0.5)
    assert scores.overall.precision == 0.5


def test_an_object_that_counts_is_matched_before_a_difficult_one_that_fits_better():
    truth = sample([[100, 100, 150, 160], B], flags=[0, DIFFICULT])
    assert score([truth], [detections(B)], ["a"], 0.5).overall.recall == 1


def test_an_overlap_just_under_a_half_is_no_match():
    # In float32 it would round to a half.
    truth, found = sample([0, 0, 8193, 8193]), detections([0, 0, 4097, 8192])
    assert score([truth], [found], ["a"], 0.5).overall.recall == 0


def ranked(objects, *runs):
    """Scores for runs of detections, each as its score and how many are right and wrong."""
    boxes = np.arange(2 * objects)[:, None] * [20, 0, 20, 0] + A
    truth, found, scores = iter(boxes[:objects]), [], []
    for value, right, wrong in runs:
        found += [next(truth) for _ in range(right)] + [boxes[-1]] * wrong
        scores += [value] * (right + wrong)
    return score([sample(boxes[:objects])], [detections(found, scores)], ["a"])


def test_curves_against_confidence_worked_by_hand():
    curves = confidence_curves(ranked(4, (0.755, 1, 0), (0.255, 2, 2)).outcomes)
    assert CONFIDENCES[[0, 24, 25, -1]].tolist() == [0.01, 0.25, 0.26, 0.99]
    at = np.column_stack(curves)  # precision, recall, F1, and found over true
    assert at[24] == pytest.approx([3 / 5, 3 / 4, 2 / 3, 5 / 4])
    assert at[25] == pytest.approx([1, 1 / 4, 2 / 5, 1 / 4])
    assert at[-1] == pytest.approx([np.nan, 0, 0, 0], nan_ok=True)
    assert confidence_curves(ranked(1, (0.5, 1, 0)).outcomes).recall[0] == 1


@pytest.mark.parametrize(
    ("weak", "threshold"),
    [
        ((9, 11), 0.16),  # F1 is 0.890, against 0.889 without them
        ((7, 13), 0.51),  # 0.870: more than a hundredth worse, so the true count does not decide
    ],
)
def test_the_truest_count_decides_only_among_thresholds_of_nearly_the_best_f1(weak, threshold):
    assert ranked(100, (0.705, 80, 0), (0.305, *weak)).threshold == threshold


def test_a_slightly_worse_f1_is_taken_for_a_truer_count():
    scores = ranked(100, (0.705, 90, 0), (0.305, 4, 6), (0.105, 0, 30))
    assert (scores.threshold, scores.count_mae) == (0.21, 0)


def test_overcounting_is_no_truer_than_undercounting():
    assert ranked(100, (0.705, 100, 0), (0.305, 0, 1)).threshold == 0.51


@pytest.fixture
def labelled(tmp_path):
    """Two test photos, whose labels have the classes 0 and 2."""
    files = {"a.png": None, "a.txt": LINE, "b.png": None, "b.txt": LINE + "2 .7 .5 .2 .2"}
    return lay_out(tmp_path / "test", files).parent


def perfect(data, class_ids, confidence=1.0):
    """A function that knows each photo's labels, and gives their classes these ids."""
    known = {PhotoFile(s.path).pixels().tobytes(): s.objects for s in read_dataset(data).samples}

    def detect(image):
        truth = known[image.tobytes()]
        return detections(
            truth.xyxy, [confidence] * len(truth), np.take(class_ids, truth.class_ids)
        )

    return detect


def test_a_perfect_detector_scores_perfectly(labelled):
    result = fieldlens.evaluate(labelled, perfect(labelled, [0, 2])).as_json()
    assert (result["split"], result["images"], result["objects"]) == ("test", 2, 3)
    assert (result["f1"], result["ap50_95"], result["count_mae"]) == (1, 1, 0)


def test_a_detectors_own_names_and_threshold_are_used(labelled):
    lay_out(labelled, {"classes.txt": "pear\nplum\nfig"})
    detector = perfect(labelled, [1, 2, 0], confidence=0.2)
    detector.names, detector.threshold = ["fig", "pear", "plum"], 0.1
    scores = fieldlens.evaluate(labelled, detector).scores
    assert (scores.threshold, scores.overall.f1, scores.classes["pear"].objects) == (0.1, 1, 2)
    strict = fieldlens.evaluate(labelled, detector, conf=0.3).scores.overall
    assert (strict.recall, strict.ap50) == (0, 1)


def test_a_class_that_nothing_names_is_refused(labelled):
    with pytest.raises(fieldlens.InputError, match="class 3, but only 3 classes are named"):
        fieldlens.evaluate(labelled, perfect(labelled, [0, 3]))
