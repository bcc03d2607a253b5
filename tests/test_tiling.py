from dataclasses import replace

import numpy as np
import pytest
from builders import detections
from hypothesis import given, settings
from hypothesis import strategies as st

from fieldlens import InputError
from fieldlens.core.boxes import area, as_boxes, clip, iou
from fieldlens.core.views import Sizes, plan_tiles, plan_views
from fieldlens.runtime.tiles import detect_in_tiles

SIZE = 700, 500
TILES = plan_tiles(SIZE, tile=256, overlap=48)
ADDRESSES = np.dstack(np.meshgrid(*map(np.arange, SIZE)))
"""An image whose pixels hold their own x and y, so that a detector knows where a tile lies."""


def perfect(objects, noise=lambda boxes: boxes):
    def detect(tile):
        corner = np.tile(tile[0, 0], 2)
        visible = clip(objects, [*tile[0, 0], *tile[-1, -1] + 1])
        return detections(noise(visible[area(visible) > 0] - corner))

    return detect


def assert_exact(objects):
    objects = as_boxes(objects)
    found = detect_in_tiles(perfect(objects), ADDRESSES, TILES)
    assert sorted(found.xyxy.tolist()) == sorted(objects.tolist())


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([], id="nothing"),
        pytest.param([240, 40, 270, 70], id="on a seam"),
        pytest.param([235, 200, 275, 240], id="on a corner"),
        pytest.param([150, 100, 330, 300], id="wider than the overlap"),
        pytest.param([20, 30, 680, 470], id="larger than a tile"),
        pytest.param([[230, 40, 270, 80], [234, 44, 274, 84]], id="two that overlap on a seam"),
        pytest.param([[200, 40, 256, 80], [256, 40, 300, 80]], id="two that meet on a seam"),
        pytest.param([[20, 30, 680, 470], [240, 200, 260, 220]], id="small in front of large"),
        pytest.param([[0, 0, 9, 9], [690, 490, 700, 500]], id="in the image's corners"),
    ],
)
def test_each_object_is_found_once_and_whole(objects):
    assert_exact(objects)


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.sampled_from([8, 40, 120, 400]), st.integers(1, 60))
def test_random_scenes_are_exact(seed, largest, count):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, np.subtract(SIZE, 4), (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(3, largest, (count, 2))])
    assert_exact(clip(as_boxes((boxes * 16).round() / 16), (0, 0, *SIZE)))


@given(st.integers(0, 10**6))
def test_boxes_that_differ_a_little_between_tiles_still_count_once(seed):
    rng = np.random.default_rng(seed)
    corners = ADDRESSES[:440:45, :640:45].reshape(-1, 2) + rng.integers(0, 25, 2)
    objects = as_boxes(np.hstack([corners, corners + 32]))
    detector = perfect(objects, lambda boxes: boxes + rng.uniform(-1.5, 1.5, boxes.shape))
    found = detect_in_tiles(detector, ADDRESSES, TILES)
    assert len(found) == len(objects)
    assert iou(objects, found.xyxy).max(axis=1).min() > 0.7


def merged(left, right):
    """From what two tiles found, in the image's pixels. Both cover x from 60 to 100."""
    answers = iter([left, right.with_boxes(right.xyxy - as_boxes([60, 0, 60, 0]))])
    tiles = (0, 0, 100, 100), (60, 0, 160, 100)
    return detect_in_tiles(lambda _: next(answers), ADDRESSES[:100, :160], tiles)


@pytest.mark.parametrize(("bottom", "count"), [(30, 2), (31, 1)])
def test_two_tiles_saw_one_object_if_their_boxes_overlap_by_over_half(bottom, count):
    assert len(merged(detections([70, 10, 90, 50]), detections([70, 10, 90, bottom]))) == count


@pytest.mark.parametrize(("right", "count"), [(97, 0), (96, 1)])
def test_a_truncated_box_is_dropped_if_the_next_tile_sees_nothing_there(right, count):
    assert len(merged(detections([80, 10, right, 50]), detections([]))) == count


def test_boxes_of_one_tile_are_never_merged_or_dropped_by_it():
    boxes = [[10, 10, 99, 50], [12, 10, 99, 52]]
    assert merged(detections(boxes), detections([])).xyxy.tolist() == boxes


def test_a_box_is_matched_to_its_own_class_before_a_slightly_better_fit():
    rivals = detections([[70, 10, 90, 48], [70, 10, 90, 50]], [0.6, 0.6], [0, 1])
    assert merged(detections([70, 10, 90, 50]), rivals).class_ids.tolist() == [0, 1]


def test_a_box_is_matched_to_a_sure_one_before_a_better_fit():
    rivals = detections([[70, 10, 90, 40], [70, 10, 90, 50]], [0.75, 0.25])
    assert merged(detections([70, 10, 90, 50]), rivals).scores.tolist() == [1, 0.25]


@pytest.mark.parametrize(
    ("width", "spans"),
    [
        (640, [(0, 640)]),
        (960, [(0, 512), (448, 960)]),
        (961, [(0, 544), (417, 961)]),
        (1216, [(0, 640), (576, 1216)]),
        (1217, [(0, 480), (368, 848), (737, 1217)]),
    ],
)
def test_tiles_are_as_few_as_can_be_and_then_the_smallest_multiple_of_32(width, spans):
    assert [(left, right) for left, _, right, _ in plan_tiles((width, 9), 640, 64)] == spans


@given(st.integers(1, 5000), st.integers(1, 3), st.integers(64, 1024), st.integers(0, 320))
def test_tiles_cover_the_image_and_overlap(width, height, tile, overlap):
    tiles = plan_tiles((width, height), tile, overlap)
    lefts, _, rights, _ = np.transpose(tiles)
    assert (lefts[0], rights[-1]) == (0, width)
    assert set(rights - lefts) == {rights[0]}
    assert rights[0] <= tile
    assert (rights[:-1] - lefts[1:] >= min(overlap, tile // 2)).all()


@pytest.mark.parametrize(("whole_tiles", "tiles"), [(False, 1), (True, 2)])
def test_a_720p_frame_is_one_tile_unless_the_model_needs_its_window(whole_tiles, tiles):
    sizes = Sizes(1.0, 640, (640, 640), False, 40, 96, whole_tiles=whole_tiles)
    assert len(plan_views((1280, 720), sizes)[0].tiles) == tiles


SIZES = Sizes(1.0, 640, (640, 640), False, 40, 96)


@pytest.mark.parametrize(("height", "tiles"), [(512, 1), (513, 3)])
def test_an_image_is_one_tile_up_to_the_pixels_of_a_tile(height, tiles):
    assert len(plan_views((2048, height), SIZES)[0].tiles) == tiles


def test_a_slight_zoom_out_gets_its_view():
    views = plan_views((500, 250), replace(SIZES, zoom_out=1.25))
    assert [view.size for view in views] == [(500, 250), (400, 200)]


def test_working_sizes_are_rounded_and_bounded():
    assert SIZES.working_size((107, 59), 0.1) == (11, 6)
    assert SIZES.working_size((4, 4), 0.1) == (1, 1)
    assert SIZES.working_size((10_000, 10_000), 2) == (20_000, 20_000)
    with pytest.raises(InputError, match="400 megapixels"):
        SIZES.working_size((10_001, 10_000), 2)


def test_a_fixed_size_sees_a_photo_whole():
    (view,) = plan_views((4000, 3000), Sizes.fixed(640))
    assert view.tiles == ((0, 0, 640, 480),)
