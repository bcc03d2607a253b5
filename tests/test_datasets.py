import json
import tempfile
from pathlib import Path

import pytest
from builders import BOX, LINE, lay_out, only_box, orientation, sample, voc, write, write_image
from hypothesis import given
from hypothesis import strategies as st

from fieldlens import InputError
from fieldlens.core.files import read_text
from fieldlens.datasets import Dataset, read_dataset
from fieldlens.datasets.writing import with_suffix, write_labels


@pytest.mark.parametrize(
    "files",
    [
        {"a.JPG": None, "a.txt": LINE, "classes.txt": "pear", "._a.JPG": "", "Thumbs.db": ""},
        {"images/a.jpg": None, "labels/a.txt": LINE, "labels/classes.txt": "pear"},
        {"images/train/a.jpg": None, "labels/train/a.txt": LINE, "data.yaml": "names: {0: pear}"},
        {"images/train/a.jpg": None, "labels/train/a.txt": LINE, "labels/classes.txt": "pear"},
        {"JPEGImages/a.jpg": None, "Annotations/a.xml": voc(), "SegmentationClass/a.png": None},
        {"图片/梨 1.jpg": None, "标注/梨 1.xml": voc(), "__MACOSX/b.jpg": ""},
        {"a.jpg": None, "labels/A.XML": voc()},
        {
            "train/images/a.jpg": None,
            "train/labels/a.txt": LINE,
            "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [pear]",
        },
        {
            "images/train/a.jpg": None,
            "labels/train/a.txt": LINE,
            "pears.yaml": "path: D:\\old\ntrain: D:\\old\\images\\train\nval:\nnames: [pear]",
        },
        {
            "images/a.jpg": None,
            "labels/a.txt": LINE,
            "list.txt": "/home/old/images/a.jpg\n",
            "data.yaml": "train: list.txt\nval: list.txt\ntest: list.txt\nnames: [pear]",
        },
    ],
)
def test_usual_layouts_read_alike(tmp_path, files):
    dataset = read_dataset(lay_out(tmp_path, files))
    assert dataset.names == ("pear",)
    assert [one.split for one in dataset.samples] == ["train"]
    assert only_box(tmp_path) == BOX


@pytest.mark.parametrize(
    "files",
    [
        {"train2017/a.jpg": None, "valid/b.jpg": None, "Test/c.jpg": None},
        {"a.jpg": None, "b.jpg": None, "c.jpg": None}
        | {"ImageSets/Main/trainval.txt": "a\nb", "ImageSets/Main/val.txt": "b"}
        | {"ImageSets/Main/test.txt": "c"},
        {"a.jpg": None, "b.jpg": None, "c.jpg": None}
        | {"val_list.txt": "x/b.jpg x/b.xml", "test.txt": "D:\\my photos\\c.jpg"},
    ],
)
def test_splits_come_from_folders_or_lists(tmp_path, files):
    labels = {name.replace(".jpg", ".xml"): voc() for name in files if name.endswith(".jpg")}
    samples = read_dataset(lay_out(tmp_path, files | labels)).samples
    assert {one.path.stem: one.split for one in samples} == {"a": "train", "b": "val", "c": "test"}


def test_a_missing_split_is_not_mistaken_for_the_training_images(tmp_path, caplog):
    index = "train: images\ntest: holdout/images"
    lay_out(tmp_path, {"images/a.jpg": None, "labels/a.txt": LINE, "data.yaml": index})
    assert [one.split for one in read_dataset(tmp_path).samples] == ["train"]
    assert "holdout/images, which does not exist" in caplog.text


def test_test_images_listed_as_validation_stay_test_images(tmp_path):
    files = {"x/a.jpg": None, "x/a.xml": voc(), "y/b.jpg": None, "y/b.xml": "broken"}
    lay_out(tmp_path, files | {"data.yaml": "train: x\nval: y\ntest: y"})
    assert [one.name for one in read_dataset(tmp_path, ["train", "val"]).samples] == ["x/a.jpg"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("name", ["梨", "柑橘木虱", "脐橙", "板栗", "pear", "no", "007"])
def test_names_survive_any_editor(tmp_path, encoding, name):
    declaration = f'<?xml version="1.0" encoding="{encoding}"?>\r\n'
    for folder, files in {
        "list": {"a.txt": LINE, "classes.txt": f"{name}\r\n"},
        "yaml": {"a.txt": LINE, "data.yaml": f"names: [{name}]"},
        "voc": {"a.xml": declaration + voc(name)},
    }.items():
        write_image(tmp_path / folder / "a.jpg")
        for file, content in files.items():
            write(tmp_path / folder / file, content, encoding)
        assert read_dataset(tmp_path / folder).names == (name,)


@given(st.text("abP_1梨橙米蚜éñ", min_size=1, max_size=6), st.sampled_from(["utf-8", "utf-16"]))
def test_unicode_is_never_taken_for_another_encoding(text, encoding):
    with tempfile.TemporaryDirectory() as folder:
        assert read_text(write(Path(folder) / "a.txt", text, encoding)) == text


@pytest.mark.parametrize(
    "text",
    [
        "\r\n0\t0.3  0.5 0.2 0.4 \r\n\r\n",
        "0 0,3 0,5 0,2 0,4",
        "0.0 3e-1 .5 .2 .4 0.93",
        "0 0.2 0.3 0.4 0.3 0.3 0.7",
    ],
)
def test_untidy_yolo_lines_give_the_clean_box(tmp_path, text):
    assert only_box(lay_out(tmp_path, {"a.jpg": None, "a.txt": text})) == BOX


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("a.txt", LINE + "0 30 25 20 20", "line 2: 30 is not a share"),
        ("a.txt", "0 0.3 0.5 0.2", "line 1: 3 values"),
        ("a.txt", "0 nan 0.5 0.2 0.4", "line 1: nan is not"),
        ("a.txt", "pear 0.3 0.5 0.2 0.4", "line 1: expected"),
        ("a.txt", "1 0.3 0.5 0.2 0.4", "only 1 classes"),
        ("a.xml", voc()[:-9], "line 1"),
        ("a.xml", voc(name=""), "no <name>"),
        ("a.xml", voc(box=[1, "", 3, 4]), "ymin"),
        ("a.xml", voc(box=[300, 10, 340, 20]), "outside"),
        ("a.xml", voc(size=(50, 100)), "turned or cropped"),
    ],
)
def test_a_bad_label_names_its_file_and_cause(tmp_path, file, text, cause):
    lay_out(tmp_path, {"a.jpg": None, file: text, "classes.txt": "pear"})
    with pytest.raises(InputError, match=f"{file}.*{cause}"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "text",
    [voc(size=(0, 0)), voc(box=[40, 35, 20, 15]), voc(size=(200, 100), box=[40, 30, 80, 70])],
)
def test_untidy_voc_gives_the_clean_box(tmp_path, text):
    assert only_box(lay_out(tmp_path, {"a.jpg": None, "a.xml": text})) == BOX


@pytest.mark.parametrize(("size", "expected"), [((100, 50), [15, 20, 35, 40]), ((50, 100), BOX)])
def test_the_recorded_size_tells_whether_voc_boxes_are_upright(tmp_path, size, expected):
    write_image(tmp_path / "a.jpg", exif=orientation(6))
    assert only_box(lay_out(tmp_path, {"a.xml": voc(size=size)})) == expected


def test_difficult_is_kept(tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "a.xml": voc(extra="<difficult>1</difficult>")})
    assert read_dataset(tmp_path).samples[0].difficult.tolist() == [True]


@pytest.mark.parametrize(("labelled", "read", "said"), [(19, 20, "as empty"), (10, 10, "left out")])
def test_a_half_labelled_folder_is_not_background(tmp_path, caplog, labelled, read, said):
    files = {f"{n}.jpg": None for n in range(20)} | {f"{n}.txt": LINE for n in range(labelled)}
    assert len(read_dataset(lay_out(tmp_path, files)).samples) == read
    assert said in caplog.text


def test_labels_without_their_image_are_reported(tmp_path, caplog):
    read_dataset(
        lay_out(tmp_path, {"images/a.jpg": None, "labels/a.txt": LINE, "labels/b.txt": LINE})
    )
    assert "b.txt" in caplog.text


@given(st.text("01 .,-e\nnaif"))
def test_any_label_text_is_read_or_refused(text):
    with tempfile.TemporaryDirectory() as folder:
        try:
            (read,) = read_dataset(lay_out(Path(folder), {"a.jpg": None, "a.txt": text})).samples
        except InputError as error:
            assert "a.txt, line" in str(error)  # noqa: PT017
        else:
            assert (read.boxes[:, 2:] >= read.boxes[:, :2]).all()


def test_labelme_points_at_its_image(tmp_path):
    path = write_image(tmp_path / "photos" / "a.jpg")
    write_labels(Dataset(("梨",), (sample(BOX, path=path),)), "labelme", tmp_path / "out")
    content = json.loads((tmp_path / "out" / "a.json").read_text())
    assert (tmp_path / "out" / content["imagePath"]).samefile(path)
    assert [(s["label"], s["points"]) for s in content["shapes"]] == [("梨", [BOX[:2], BOX[2:]])]


@given(st.lists(st.from_regex(r"(a|A|classes)(\.(jpg|png)){1,2}", fullmatch=True), unique=True))
def test_output_names_never_collide(names):
    outputs = {name.casefold() for name in with_suffix(names, ".txt")}
    assert len(outputs - {"classes.txt"}) == len(names)
