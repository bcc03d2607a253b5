import numpy as np
import pytest
from builders import detections, sample
from hypothesis import given
from hypothesis import strategies as st

from fieldlens.core import neighbours, nms
from fieldlens.core.boxes import as_boxes, has_centre_in, iou, rescale, share_inside
from fieldlens.core.nms import Suppression, select
from fieldlens.core.views import plan_views
from fieldlens.datasets.object_sizes import choose_crop, choose_sizes


def test_iou_by_hand():
    overlaps = iou(as_boxes([[0, 0, 2, 2], [5, 5, 5, 5]]), as_boxes([[1, 0, 3, 2], [5, 5, 5, 5]]))
    assert overlaps == pytest.approx(np.array([[1 / 3, 0], [0, 0]]))


def test_share_inside_and_rescale_by_hand():
    boxes = as_boxes([[0, 0, 4, 2], [5, 5, 5, 5]])
    assert share_inside(boxes, as_boxes([3, 0, 9, 9])).tolist() == [[0.25], [0]]
    assert rescale(boxes, (10, 10), (20, 5)).tolist() == [[0, 0, 8, 1], [10, 2.5, 10, 2.5]]


def test_a_window_holds_the_centres_on_its_near_edges_and_not_its_far_ones():
    points = np.array([[10, 20], [29, 39], [30, 25], [15, 40], [9, 25], [15, 19], [32, 25]])
    boxes, window = as_boxes(np.hstack([points - 3, points + 3])), (10, 20, 30, 40)
    assert np.flatnonzero(has_centre_in(boxes, window)).tolist() == [0, 1]
    assert np.flatnonzero(~has_centre_in(boxes, window, slack=2)).tolist() == [6]


def test_a_cluster_becomes_one_box_of_the_best_class_at_the_weighted_mean():
    boxes = as_boxes([[0, 0, 100, 100], [6, 0, 106, 100], [60, 0, 160, 100]])
    found = select(boxes, np.float32([[0.1, 0.8], [0.4, 0.1], [0.5, 0.1]]), 0.3, Suppression())
    assert found.xyxy == pytest.approx(as_boxes([[2, 0, 102, 100], [60, 0, 160, 100]]))
    assert found.class_ids.tolist() == [1, 0]


def test_by_class_and_without_votes_each_class_keeps_its_own_best_box():
    boxes = as_boxes([[0, 0, 100, 100], [6, 0, 106, 100], [9, 0, 109, 100], [30, 0, 130, 100]])
    scores = np.float32([[0, 0.8], [0.7, 0], [0, 0.6], [0, 0.5]])
    found = select(boxes, scores, 0.3, Suppression(0.7, by_class=True, votes=False))
    assert np.array_equal(found.xyxy, boxes[[0, 1, 3]])


def test_there_is_no_cap_on_boxes():
    corners = np.indices((60, 60)).reshape(2, -1).T * 10
    boxes = as_boxes(np.hstack([corners, corners + 8]))
    assert len(select(boxes, np.full((3600, 1), 0.9, np.float32), 0.5, Suppression())) == 3600


@pytest.mark.parametrize(("cells", "top_k"), [(3600, 1000), (12_000, 1200)])
def test_pre_nms_top_k_caps_only_the_low_scores(cells, top_k):
    corners = np.indices((60, cells // 60)).reshape(2, -1).T * 10
    boxes = as_boxes(np.hstack([corners, corners + 8]))
    scores = np.append(np.linspace(0.001, 0.003, cells - 1200), [0.04] * 1200).astype(np.float32)
    found = select(boxes, scores[:, None], 0.001, Suppression(votes=False))
    assert np.array_equal(found.scores, scores[::-1][: 1200 + top_k])


@pytest.mark.parametrize("conf", [0.5, 2**-9])
def test_a_score_that_equals_the_threshold_counts(conf):
    boxes = as_boxes([[0, 0, 9, 9], [20, 0, 29, 9]])
    found = select(boxes, np.float32([[0.999 * conf], [conf]]), conf, Suppression())
    assert found.scores.tolist() == [conf]


@pytest.mark.parametrize("at_once", [1, 2])
@pytest.mark.parametrize(("height", "count"), [(50, 2), (51, 1)])
def test_only_an_overlap_above_the_limit_suppresses(height, count, at_once, monkeypatch):
    monkeypatch.setattr(nms, "_MAX_AT_ONCE", at_once)
    found = detections([[0, 0, 100, 100], [0, 0, 100, height]], [0.9, 0.8])
    assert len(nms.suppress(found, Suppression(0.5))) == count


def test_by_class_boxes_that_fill_the_image_never_meet():
    found = detections([[0, 0, 1, 1]] * 2, class_ids=[0, 1])
    assert len(nms.suppress(found, Suppression(0, by_class=True))) == 2


@pytest.mark.parametrize(
    ("score", "voter_score", "voter_height", "height"),
    [
        pytest.param(0.5, 0.125, 80, 96, id="a quarter of the score"),
        pytest.param(0.5, 0.124, 80, 100, id="less than a quarter"),
        pytest.param(0.5, 0.125, 61, 92.2, id="IoU above 0.6"),
        pytest.param(0.5, 0.125, 60, 100, id="IoU of 0.6"),
        pytest.param(0.04, 0.02, 70, 90, id="just sure enough to move"),
        pytest.param(0.039, 0.02, 70, 100, id="too unsure to move"),
    ],
)
def test_which_boxes_vote(score, voter_score, voter_height, height):
    boxes = as_boxes([[0, 0, 100, 100], [0, 0, 100, voter_height], [500, 0, 600, 100]])
    found = select(boxes, np.float32([[score], [voter_score], [1]]), 0.03, Suppression())
    assert found.xyxy == pytest.approx(as_boxes([boxes[2], [0, 0, 100, height]]))


def test_an_empty_box_has_no_voters_and_stays():
    found = select(as_boxes([5, 5, 5, 5]), np.float32([[0.9]]), 0.5, Suppression())
    assert found.xyxy.tolist() == [[5, 5, 5, 5]]


@given(st.integers(0, 10**6), st.floats(0.05, 0.95))
def test_a_threshold_only_filters(seed, conf):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 60, (200, 2))
    boxes, scores = as_boxes(np.hstack([corners, corners + 30])), rng.random((200, 2), np.float32)
    everything, confident = (select(boxes, scores**4, c, Suppression()) for c in (0.001, conf))
    assert confident.xyxy == pytest.approx(everything.xyxy[everything.scores >= conf], abs=1e-3)


def scattered(rng, count):
    """Of very unlike sizes, some of them twice."""
    corners = rng.uniform(0, 300, (count, 2))
    boxes = as_boxes(np.hstack([corners, corners + np.exp(rng.normal(3, 1, (count, 2)))]))
    return boxes[rng.integers(max(count, 1), size=count)]


@pytest.mark.parametrize("threshold", [0, 0.3])
@pytest.mark.parametrize("counts", [(0, 5), (5, 0), (1, 900), (900, 1), (400, 700)])
def test_overlapping_pairs_are_those_of_the_whole_matrix(counts, threshold, monkeypatch):
    monkeypatch.setattr(neighbours, "_PAIRS_IN_A_BLOCK", 200)
    first, second = (scattered(np.random.default_rng(count), count) for count in counts)
    rows, columns, overlaps = neighbours.overlapping_pairs(first, second, threshold)
    whole, rebuilt = iou(first, second), np.zeros(counts, np.float32)
    np.add.at(rebuilt, (rows, columns), overlaps)
    assert np.array_equal(rebuilt, np.where(whole >= threshold, whole, 0))


@pytest.mark.parametrize(("threshold", "columns"), [(0, [0, 1]), (0.5, [0]), (0.51, [])])
def test_a_pair_must_reach_the_threshold_and_do_more_than_touch(threshold, columns):
    others = as_boxes([[0, 0, 10, 5], [9, 0, 19, 10], [10, 0, 20, 10]])
    pairs = neighbours.overlapping_pairs(as_boxes([0, 0, 10, 10]), others, threshold)
    assert pairs.columns.tolist() == columns


def test_no_block_is_empty():
    assert not list(neighbours.nearby_blocks(as_boxes([0, 0, 9, 9]), as_boxes([])))


def test_ten_times_the_boxes_are_not_compared_a_hundred_times_as_often():
    def comparisons(count):
        corners = np.random.default_rng(0).uniform(0, 2000, (count, 2))
        boxes = as_boxes([*np.hstack([corners, corners + 20]), [0, 0, 2000, 2000]])
        return sum(len(a) * len(b) for a, b in neighbours.nearby_blocks(boxes, boxes))

    assert comparisons(20_000) < 20 * comparisons(2_000)


@pytest.mark.parametrize("by_class", [False, True])
def test_suppression_and_votes_in_parts_equal_those_of_the_whole(by_class, monkeypatch):
    rng, rule = np.random.default_rng(0), Suppression(0.3, by_class)
    boxes, scores = scattered(rng, 900), rng.random((900, 2), np.float32).round(2)
    monkeypatch.setattr(neighbours, "_PAIRS_IN_A_BLOCK", 10**9)
    whole = select(boxes, scores, 0.1, rule)
    monkeypatch.setattr(neighbours, "_PAIRS_IN_A_BLOCK", 500)
    monkeypatch.setattr(nms, "_MAX_AT_ONCE", 50)
    in_parts = select(boxes, scores, 0.1, rule)
    assert 100 < len(whole) < 700
    assert np.array_equal(in_parts.scores, whole.scores)
    assert in_parts.xyxy == pytest.approx(whole.xyxy, abs=1e-3)


def squares(side, size, count=20):
    return sample([[0, 0, side, side]] * count, size=size)


@pytest.mark.parametrize(
    ("side", "size", "scale", "tiles"),
    [
        (30, (640, 640), 1, 1),
        (20, (6016, 3384), 1, 28),
        (4, (640, 480), 2, 2),
        (180, (4000, 3000), 0.2, 1),
        (250, (512, 384), 0.375, 1),
    ],
)
def test_the_scale_follows_the_objects(side, size, scale, tiles):
    sizes = choose_sizes([squares(side, size)])
    (view,) = plan_views(size, sizes)
    assert (sizes.scale, len(view.tiles)) == (pytest.approx(scale), tiles)
    assert choose_crop(sizes) >= side * scale


def test_mixed_image_sizes_keep_whichever_makes_objects_alike():
    small, large = (1000, 800), (4000, 3200)
    closer = choose_sizes([squares(100, small), squares(400, large)])
    assert closer.scale_for(small) == pytest.approx(4 * closer.scale_for(large))
    wider = choose_sizes([squares(100, small), squares(100, large)])
    assert wider.scale_for(small) == wider.scale_for(large)


def test_a_rare_class_of_giants_gets_a_zoomed_out_view():
    giant = sample([0, 0, 1500, 1500], class_ids=[1], size=(3000, 2000))
    sizes = choose_sizes([squares(25, (3000, 2000), count=500), giant])
    working, zoomed_out = plan_views((3000, 2000), sizes)
    assert working.size == (3000, 2000)
    assert 1500 * zoomed_out.size[0] / 3000 < choose_crop(sizes)
