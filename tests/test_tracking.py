"""With a perfect detector, the count must be exact."""

import cv2
import numpy as np
import pytest
from builders import detections
from hypothesis import given, settings
from hypothesis import strategies as st
from scenery import FRAME, find_discs, pan, row, scatter, texture, travel

from fieldlens import InputError, Tracker, locate
from fieldlens.tracking import tracks as tracks_module
from fieldlens.tracking.config import TrackerConfig
from fieldlens.tracking.motion import CameraMotion

END = 1500 - FRAME[0]
STILL = texture(FRAME)


def counted(frames):
    tracker = Tracker(find_discs)
    for frame in frames:
        tracker(frame)
    return list(tracker.counts.values())


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.lists(st.integers(0, END), max_size=3), st.integers(8, 40))
@pytest.mark.slow
def test_any_walk_along_a_row_counts_each_fruit_once(seed, stops, speed):
    wall, truth = row(seed=seed)
    assert counted(pan(wall, travel(0, *stops, END, speed=speed), shake=2, seed=seed)) == truth


def test_fruit_keeps_its_id_after_it_has_long_left_the_frame():
    tracker = Tracker(find_discs)
    first, *_, last = map(tracker, pan(row()[0], travel(0, END, END, 0)))
    assert len(first) > 3
    assert last.ids.tolist() == first.ids.tolist()


def test_a_leaf_that_sweeps_past_adds_nothing():
    wall, truth = row()
    frames = list(pan(wall, travel(0, 500, 500, 500, 300, END, speed=8)))
    for number, frame in enumerate(frames):
        left = 320 - 5 * number % 420
        frame[:, max(0, left) : left + 90] = 60, 120, 50
    assert counted(frames + list(pan(wall, travel(END, 0)))) == truth


@pytest.mark.parametrize("nearness", [0.85, 1.3])
def test_fruit_at_another_depth_is_known_after_it_was_hidden(nearness):
    frames = list(pan(texture((1500, 240)), range(0, 230, 6)))
    for number, frame in enumerate(frames):
        if not 14 < number < 34:
            cv2.circle(frame, (round(305 - 6 * nearness * number), 100), 9, (255, 0, 0), -1)
    assert counted(frames) == [1, 0]


def test_frames_far_apart_and_blank_ones_are_bridged():
    wall, truth = row()
    assert counted(pan(wall, travel(0, END, speed=110))) == truth
    frames = list(pan(wall, travel(0, END)))
    frames[40:46] = [np.zeros_like(STILL)] * 6
    assert counted(frames) == truth


def test_walking_forward_is_followed():
    wall = texture(FRAME)
    scatter(wall, 12, radius=8)
    zooms = np.geomspace(1, 2.5, 30)
    views = (cv2.getRotationMatrix2D((160, 120), 0, z) for z in (*zooms, *zooms[::-1]))
    assert counted(cv2.warpAffine(wall, view, FRAME) for view in views) == [8, 4]


def test_flickers_do_not_count_and_classes_go_by_majority():
    def script(number):
        rows = [([50, 50, 80, 80], 0.9, int(number % 4 > 0))]
        rows += [([150, 50, 180, 80], 0.3 if number % 20 == 0 else 0.2, 0)]
        rows += [([250, 150, 280, 180], 0.99, 0)] * (number % 30 == 7)
        return detections(*map(list, zip(*rows, strict=True)))

    answers = map(script, range(100))
    tracker = Tracker(lambda _: next(answers), conf=0.25)
    tracks = [tracker(STILL) for _ in range(100)]
    assert tracker.counts == {"1": 1}
    assert [len(found) for found in tracks[:2]] == [2, 1]


def test_a_double_box_now_and_then_is_one_object():
    twins = [[50, 50, 90, 90], [54, 48, 92, 88]]
    answers = (detections(twins if n % 10 == 3 else twins[n % 2]) for n in range(60))
    tracker = Tracker(lambda _: next(answers))
    assert max(len(tracker(STILL)) for _ in range(60)) == 2
    assert tracker.total == 1


def test_what_is_forgotten_stays_counted(monkeypatch):
    monkeypatch.setattr(tracks_module, "CONFIG", TrackerConfig(max_tracks=15))
    (wall, truth), tracker = row(), Tracker(find_discs)
    for frame in pan(wall, travel(0, END)):
        tracker(frame)
        assert len(tracker._tracks._tracks) <= 15
    assert (tracker.total, list(tracker.counts.values())) == (30, truth)


@given(st.floats(-30, 30), st.floats(-30, 30), st.floats(-3, 3), st.floats(0.95, 1.05))
@settings(max_examples=25)
def test_the_cameras_motion_is_measured_to_a_pixel(across, down, degrees, zoom):
    ground, motion = texture((960, 540)), CameraMotion()
    matrix = cv2.getRotationMatrix2D((480, 270), degrees, zoom)
    matrix[:, 2] += across, down
    motion(ground)
    measured = motion(cv2.warpAffine(ground, matrix, (960, 540), borderMode=cv2.BORDER_REFLECT))
    assert measured[:2] @ (700, 100, 1) == pytest.approx(matrix @ (700, 100, 1), abs=1)


def test_another_scene_is_no_motion():
    motion = CameraMotion()
    motion(STILL)
    assert motion(texture(FRAME, seed=1)) is None


CAMERA, FRUIT = (600, 500, 319.5, 239.5), detections([400, 100, 440, 140])


def depth_image():
    """In millimetres: a fruit at 1.2 m, before a hedge at 3."""
    return cv2.circle(np.full((480, 640), 3000, np.uint16), (420, 120), 20, 1200, -1)


@given(st.integers(0, 10**6), st.floats(0, 0.8), st.integers(390, 425))
def test_a_place_is_unmoved_by_holes_or_a_leaf_in_front(seed, holes, leaf_edge):
    depth = depth_image()
    depth[:, :leaf_edge] = 900
    depth[np.random.default_rng(seed).random(depth.shape) < holes] = 0
    assert locate(FRUIT, depth, CAMERA)[0] == pytest.approx([0.2, -0.288, 1.2])


def test_depth_in_other_forms():
    metres, matrix = depth_image() / 1000, [[600, 0, 319.5], [0, 500, 239.5], [0, 0, 1]]
    metres[100:120], metres[120:124] = np.nan, np.inf
    assert locate(FRUIT, metres[..., None], matrix)[0] == pytest.approx([0.2, -0.288, 1.2])
    assert locate(FRUIT, depth_image(), CAMERA, metres_per_unit=1e-4)[0, 2] == pytest.approx(0.12)
    assert np.isnan(locate(FRUIT, 0 * depth_image(), CAMERA)).all()
    assert locate(detections([]), metres, CAMERA).shape == (0, 3)
    with pytest.raises(InputError, match="colour image's size"):
        locate(FRUIT, metres[::2, ::2], CAMERA)
    with pytest.raises(InputError, match="fx, fy"):
        locate(FRUIT, metres, (600, 320, 240))
