import numpy as np
import pytest
from builders import detections
from hypothesis import given, settings
from hypothesis import strategies as st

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
