import pytest
from builders import sample, write

from fieldlens import InputError
from fieldlens.datasets.splitting import hold_out, source_names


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
def test_names_hint_at_source_photos(photos):
    stems = [stem for photo in photos for stem in photo]
    source = dict(zip(stems, source_names(stems), strict=True))
    assert [len({source[stem] for stem in photo}) for photo in photos] == [1] * len(photos)
    assert len(set(source.values())) == len(photos)


def on_disk(folder, stem, content=None, boxes=(0, 0, 9, 9), class_ids=None):
    return sample(boxes, class_ids, path=write(folder / f"{stem}.jpg", content or stem))


def test_whole_photos_are_held_out(tmp_path):
    samples = [on_disk(tmp_path, f"DSC_{1000 + p}_{t}") for p in range(20) for t in range(6)]
    train, val = hold_out(samples, 0.1, at_most=100)
    assert (len(train), len(val)) == (108, 12)
    assert not {one.name[:8] for one in train} & {one.name[:8] for one in val}


def test_copies_stay_together_whatever_their_names(tmp_path):
    samples = [on_disk(tmp_path, f"IMG_{n:04}", content=f"photo {n % 10}") for n in range(40)]
    train, val = hold_out(samples, 0.2, at_most=100)
    assert len(val) == 8
    assert not {one.fingerprint for one in train} & {one.fingerprint for one in val}


def test_validation_has_objects_and_never_a_whole_class(tmp_path):
    empty = [on_disk(tmp_path, f"empty{n}", boxes=[]) for n in range(20)]
    rare = [on_disk(tmp_path, f"rare{n}", class_ids=[n + 1]) for n in range(20)]
    common = [on_disk(tmp_path, f"common{n}") for n in range(2)]
    _, val = hold_out(empty + rare + common, 0.1, at_most=100)
    assert [one.class_ids.tolist() for one in val if len(one.boxes)] == [[0]]


def test_one_image_is_not_enough(tmp_path):
    with pytest.raises(InputError, match="two different images"):
        hold_out([on_disk(tmp_path, "a")], 0.1, at_most=100)
