from unittest import mock

import numpy as np
import pytest
from builders import sample, write_image
from hypothesis import example, given, reject, settings
from hypothesis import strategies as st

from fieldlens import InputError
from fieldlens.datasets.duplicates.names import likely_sources, sure_sources
from fieldlens.datasets.splits import hold_out, require_spare_image, stratified_split


@pytest.mark.parametrize(
    "photos",
    [
        [["IMG_0001"], ["IMG_0002"], ["DSC_0001"], ["DSC_0002"]],
        [["pear_1"], ["pear_2"], ["pear_3"]],
        [["20231130_164921"], ["20231130_164937"], ["20231212_153108"]],
        [["103_image"], ["104_image"]],
        [["DSC_1352_r1_0", "DSC_1352_r1_1", "DSC_1352_r1_14"], ["DSC_1353_r2_0", "DSC_1353_r2_1"]],
        [["IMG_0001_0", "IMG_0001_1"], ["IMG_0002_0", "IMG_0002_1"]],
        [["a7_0_0", "a7_0_640", "a7_640_0"], ["a8_0_0", "a8_0_640", "a8_640_0"]],
        [["t1", "t1_flip", "t1_flip_rot"], ["t2", "t2_flip", "t2_rot"]],
        [["a_jpg.rf.20f040cd", "a_jpg.rf.745e40db"], ["b_jpg.rf.60753775"]],
    ],
)
@pytest.mark.parametrize("sources", [likely_sources, sure_sources])
def test_names_hint_at_source_photos(photos, sources):
    stems = [stem for photo in photos for stem in photo]
    source = dict(zip(stems, sources(stems), strict=True))
    assert [len({source[stem] for stem in photo}) for photo in photos] == [1] * len(photos)
    assert len(set(source.values())) == len(photos)


@pytest.mark.parametrize(
    "stems",
    [
        ["apple_1", "apple_2", "pear_1", "pear_2"],
        ["plot1_001", "plot1_002", "plot2_001", "plot2_002"],
        ["20240501_1", "20240501_2", "20240502_1", "20240502_2"],
        ["day1_IMG_0001", "day1_IMG_0002", "day2_IMG_0001", "day2_IMG_0002"],
        ["0001", "0001", "0002", "0002"],
    ],
)
def test_names_that_count_photos_accuse_none(stems):
    assert len(set(sure_sources(stems))) == len(stems)


def test_a_guess_keeps_small_groups_together_and_never_a_whole_crop():
    padded = [f"DSC_{photo}_{tile:02}" for photo in range(1000, 1020) for tile in range(4)]
    crops = [f"{crop}_{number}" for crop in ("apple", "pear") for number in range(40)]
    assert (len(set(likely_sources(padded))), len(set(likely_sources(crops)))) == (20, 80)


def test_long_numbered_series_are_not_one_photo_each():
    series = [f"field{field}_{number}" for field in range(3) for number in range(60)]
    tiles = [f"DSC_100{photo}_{number}" for photo in range(3) for number in range(60)]
    assert (len(set(likely_sources(series))), len(set(likely_sources(tiles)))) == (180, 3)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_dealing_keeps_groups_whole_and_classes_in_proportion(seed):
    rng, samples, groups = np.random.default_rng(seed), [], []
    for number in range(150):
        size, kind = rng.integers(1, 5), 2 if number < 10 else rng.choice(2, p=[0.8, 0.2])
        groups.append(list(range(len(samples), len(samples) + size)))
        samples += [sample([[0, 0, 9, 9]] * n, [kind] * n) for n in rng.integers(1, 9, size)]
    splits = stratified_split(samples, groups, [8, 1, 1], seed)
    assert all(len(set(splits[group])) == 1 for group in groups)
    assert np.bincount(splits) / len(samples) == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    counts = np.zeros((3, 3))
    for one, split in zip(samples, splits, strict=True):
        np.add.at(counts[split], one.objects.class_ids, 1)
    assert (counts / counts.sum(axis=0))[1:, :2] == pytest.approx(0.1, abs=0.035)
    assert counts[:, 2].all()
    assert not np.array_equal(splits, stratified_split(samples, groups, [8, 1, 1], seed + 1))


def on_disk(folder, stem, content=None, boxes=(0, 0, 9, 9), class_ids=None):
    picture = write_image(folder / f"{content or stem}.png")
    return sample(boxes, class_ids, path=picture.rename(folder / f"{stem}.png"))


@pytest.mark.slow
def test_whole_photos_are_held_out(tmp_path):
    samples = [on_disk(tmp_path, f"DSC_{1000 + p}_{t}") for p in range(20) for t in range(6)]
    train, val, _ = hold_out(samples, 0.1, at_most=100)
    assert (len(train), len(val)) == (108, 12)
    assert not {one.name[:8] for one in train} & {one.name[:8] for one in val}


@pytest.mark.slow
def test_copies_stay_together_whatever_their_names(tmp_path):
    samples = [on_disk(tmp_path, f"IMG_{n:04}", content=f"photo {n % 10}") for n in range(40)]
    train, val, _ = hold_out(samples, 0.2, at_most=100)
    assert len(val) == 8
    assert not {one.fingerprint for one in train} & {one.fingerprint for one in val}


def test_validation_has_objects_and_never_a_whole_class(tmp_path):
    empty = [on_disk(tmp_path, f"empty{n}", boxes=[]) for n in range(20)]
    rare = [on_disk(tmp_path, f"rare{n}", class_ids=[n + 1]) for n in range(20)]
    common = [on_disk(tmp_path, f"common{n}") for n in range(2)]
    _, val, _ = hold_out(empty + rare + common, 0.1, at_most=100)
    assert [one.objects.class_ids.tolist() for one in val if len(one.objects)] == [[0]]


@pytest.mark.slow
def test_frames_of_one_scene_are_held_out_in_one_run(tmp_path):
    samples = [on_disk(tmp_path, f"frame{n:03}", content="still") for n in range(40)]
    _, val, is_clean = hold_out(samples, 0.1, at_most=100)
    assert (np.diff([samples.index(one) for one in val]).tolist(), is_clean) == ([1, 1, 1], False)


def test_one_image_is_not_enough(tmp_path):
    with pytest.raises(InputError, match="two different images"):
        hold_out([on_disk(tmp_path, "a")], 0.1, at_most=100)


def test_long_scenes_are_cut_so_that_a_tenth_is_held_out(tmp_path):
    samples = [on_disk(tmp_path, f"frame{n}", content=f"scene {n < 9}") for n in range(20)]
    train, val, is_clean = hold_out(sorted(samples, key=lambda one: one.name), 0.1, at_most=100)
    first, second = sorted(samples.index(one) for one in val)
    assert (len(train), second - first, is_clean) == (18, 1, False)


@pytest.mark.slow
def test_one_stray_photo_does_not_stand_for_a_tenth(tmp_path):
    samples = [on_disk(tmp_path, f"DSC_{1000 + p}_{t}") for p in range(5) for t in range(12)]
    _, val, is_clean = hold_out([*samples, on_disk(tmp_path, "stray")], 0.1, at_most=100)
    assert (len(val) in (12, 13), is_clean) == (True, True)


@settings(max_examples=20)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=8).filter(lambda sizes: sum(sizes) >= 10))
def test_the_hold_out_is_near_a_tenth_whatever_the_sizes_of_the_sources(sizes):
    groups = [g.tolist() for g in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])]
    samples = [sample([0, 0, 9, 9], path=f"{n}.jpg") for n in range(sum(sizes))]
    with mock.patch("fieldlens.datasets.splits.source_groups", return_value=groups):
        train, val, _ = hold_out(samples, 0.1, at_most=100)
    assert len(train) + len(val) == len(samples)
    assert 0.04 <= len(val) / len(samples) <= 0.3


@pytest.mark.slow
@example([[1], [2, 1], [], [0, 1]])
@given(st.lists(st.lists(st.integers(0, 3), max_size=3), min_size=1, max_size=7))
def test_whatever_is_not_refused_gets_objects_to_score_and_learns_every_class(labels):
    samples = [sample([[0, 0, 9, 9]] * len(ids), ids) for ids in labels]
    try:
        require_spare_image(samples)
    except InputError:
        reject()
    one_source = [list(range(len(labels)))]
    with mock.patch("fieldlens.datasets.splits.source_groups", return_value=one_source):
        train, val, _ = hold_out(samples, 0.1, at_most=100)
    assert any(len(one.objects) for one in val)
    assert {n for one in train for n in one.objects.class_ids} == {n for ids in labels for n in ids}
