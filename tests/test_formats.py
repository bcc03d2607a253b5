"""Each labelling tool's files give the same box, however they were saved."""

import base64
import json
import math
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from builders import BOX, LINE, lay_out, only_box, orientation, voc, write, write_image
from hypothesis import given
from hypothesis import strategies as st

from fieldlens import InputError
from fieldlens.datasets import read_dataset


def coco(file="a.jpg", size=(100, 50), categories=((7, "梨"),), **changes):
    annotation = {"id": 0, "image_id": 40, "category_id": 7, "bbox": [20, 15, 20, 20]} | changes
    content = {
        "images": [{"id": 40, "file_name": file, "width": size[0], "height": size[1]}],
        "annotations": [annotation],
        "categories": [{"id": key, "name": name} for key, name in categories],
    }
    return json.dumps(content, ensure_ascii=False)


def labelme(points=((40, 15), (20, 35)), kind="rectangle", **changes):
    shape = {"label": "梨", "points": points} | ({"shape_type": kind} if kind else {})
    return json.dumps({"shapes": [shape], "imagePath": "a.jpg"} | changes, ensure_ascii=False)


def cvat(shape='box xtl="20" ytl="15" xbr="40" ybr="35"', name="a.jpg", size=(100, 50)):
    image = f'image name="{name}" width="{size[0]}" height="{size[1]}"'
    return f'<annotations><{image}><{shape} label="梨"/><tag label="day"/></image></annotations>'


RECTANGLE = {"x": 20, "y": 30, "width": 20, "height": 40, "rectanglelabels": ["梨"]}
ORIGINAL = {"original_width": 100, "original_height": 50}


def studio(*values, image="/data/upload/3/0a1b2c3d-a.jpg", earlier=()):
    result = [{"id": "r", "value": value} | ORIGINAL for value in values or [RECTANGLE]]
    task = {
        "data": {"image": image},
        "annotations": [*earlier, {"result": result, "updated_at": "2"}],
    }
    return json.dumps([task], ensure_ascii=False)


CSV = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,50,梨,20,15,40,35\n"
USUAL = {"x.json": coco(), "a.json": labelme(), "x.xml": cvat(), "y.json": studio(), "x.csv": CSV}
VARIANTS = [
    *USUAL.items(),
    ("annotations/x.json", coco(file="D:\\果园\\images\\A.JPG", size=(0, 0))),
    ("x.json", coco(size=(200, 100), bbox=["40", "30,0", 40, 40], image_id="40")),
    ("x.json", coco(bbox=[], segmentation=[[20, 15, 40, 20], [25, 35, 30, 30]])),
    (
        "x.json",
        coco().replace(
            '"name": "梨"}', '"name": "梨", "supercategory": "all"}, {"id": 0, "name": "all"}'
        ),
    ),
    ("a.json", labelme([[20, 15], [40, 20], [30, 35]], kind=None)),
    ("a.json", labelme([[30, 25], [36, 33]], "circle", imageWidth=100, imageHeight=50)),
    ("json/renamed.json", labelme(imagePath="..\\a.jpg")),
    ("x.xml", cvat('polygon points="20,15;40,20;30,35"', name="task/a")),
    ("x.xml", cvat('ellipse cx="30" cy="25" rx="10" ry="10" rotation="30"')),
    ("x.xml", cvat('mask left="20" top="15" width="20" height="20" rle="400"')),
    (
        "y.json",
        studio(RECTANGLE | {"x": 40, "rotation": 90}, image="/data/local-files/?d=my%20set/a.jpg"),
    ),
    ("y.json", studio({"points": [[20, 30], [40, 70], [30, 40]], "polygonlabels": ["梨"]})),
    ("y.json", studio({"x": 30, "y": 50, "radiusX": 10, "radiusY": 20}, {"labels": ["梨"]})),
    (
        "y.json",
        studio(
            earlier=[
                {"result": [], "updated_at": "1"},
                {"result": [], "updated_at": "3", "was_cancelled": True},
            ]
        ),
    ),
    (
        "y.json",
        json.dumps(
            [{"image": "s3://b/a.jpg?key=1", "annotation_id": 1, "label": [RECTANGLE | ORIGINAL]}]
        ),
    ),
    ("x.csv", "My boxes\n\nImage Name;Label;X;Y;Width;Height\n a.jpg ;梨;20,0;15;20;20\n;;;;;\n"),
    ("x.csv", "file\tname\tx_center\ty_center\tw\th\na\t梨\t0.3\t0.5\t0.2\t0.4"),
    (
        "x.csv",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n梨,40,30,40,40,a.jpg,200,100",
    ),
    ("x.csv", "/old/a.jpg,20,15,40,35,梨"),
]


@pytest.mark.parametrize(("file", "text"), VARIANTS, ids=range(len(VARIANTS)))
def test_every_form_gives_the_clean_box(tmp_path, file, text):
    lay_out(
        tmp_path, {"a.jpg": None, file: text, "notes.json": "{broken", "yield.csv": "tree,kg\n1,2"}
    )
    assert (only_box(tmp_path), read_dataset(tmp_path).names) == (BOX, ("梨",))
    assert only_box(tmp_path / file) == BOX


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("file", USUAL)
def test_any_editors_encoding_and_line_ends(tmp_path, file, encoding):
    write_image(tmp_path / "a.jpg")
    write(tmp_path / file, "\r\n" + USUAL[file].replace("\n", "\r\n\r\n") + "\r\n", encoding)
    assert (only_box(tmp_path), read_dataset(tmp_path).names) == (BOX, ("梨",))


@pytest.mark.parametrize("file", USUAL)
def test_the_recorded_size_tells_that_boxes_were_drawn_unrotated(tmp_path, file):
    write_image(tmp_path / "a.jpg", exif=orientation(6))
    text = labelme(imageWidth=100, imageHeight=50) if file == "a.json" else USUAL[file]
    assert only_box(lay_out(tmp_path, {file: text})) == [15, 20, 35, 40]


def test_accents_match_however_they_are_composed(tmp_path):
    rows = "image,class,x1,y1,x2,y2\npoir\u00e9.jpg,\u00e9,1,2,3,4\npoir\u00e9.jpg,e\u0301,5,6,7,8"
    dataset = read_dataset(lay_out(tmp_path, {"poire\u0301.jpg": None, "x.csv": rows}))
    assert dataset.counts()["classes"] == {"\u00e9": 2}


def test_a_turned_box_is_read_as_the_box_around_it(tmp_path):
    shape = 'box xtl="20" ytl="15" xbr="40" ybr="35" rotation="45"'
    reach = 10 * math.sqrt(2)
    expected = [30 - reach, 25 - reach, 30 + reach, 25 + reach]
    assert only_box(lay_out(tmp_path, {"a.jpg": None, "x.xml": cvat(shape)})) == pytest.approx(
        expected, abs=1e-2
    )


def test_a_cvat_track_labels_its_frames(tmp_path):
    boxes = "".join(
        f'<box frame="{n}" outside="{n}" xtl="20" ytl="15" xbr="40" ybr="35"/>' for n in (0, 1)
    )
    files = {"annotations.xml": f'<annotations><track label="pear">{boxes}</track></annotations>'}
    lay_out(tmp_path, files | {"images/frame_000000.PNG": None, "images/frame_000001.PNG": None})
    assert [one.boxes.tolist() for one in read_dataset(tmp_path).samples] == [[BOX], []]


def test_an_embedded_image_is_read_and_nothing_is_written_beside_it(tmp_path):
    content = write_image(tmp_path / "a.jpg").read_bytes()
    write(tmp_path / "data/val/b.json", labelme(imageData=base64.b64encode(content).decode()))
    (one,) = read_dataset(tmp_path / "data").samples
    assert (one.name, one.split, one.path.read_bytes()) == ("val/b.jpg", "val", content)
    assert [path.name for path in tmp_path.glob("data/*/*")] == ["b.json"]


@pytest.mark.parametrize(
    "files",
    [
        {"{s}/_annotations.coco.json": "a.jpg", "{s}/a.jpg": None},
        {"annotations/instances_{s}2017.json": "a.jpg", "{s}2017/a.jpg": None},
        {"{s}.json": "image/{s}_a.jpg", "image/{s}_a.jpg": None},
    ],
)
def test_coco_splits_may_number_their_classes_differently(tmp_path, files):
    orders = {
        "train": [(7, "pear"), (9, "fig")],
        "val": [(2, "pear"), (7, "fig")],
        "test": [(7, "pear")],
    }
    for split, categories in orders.items():
        named = {
            k.format(s=split): v and coco(v.format(s=split), categories=categories)
            for k, v in files.items()
        }
        lay_out(tmp_path, named)
    dataset = read_dataset(tmp_path)
    assert dataset.names == ("pear", "fig")
    assert [(one.split, *one.class_ids) for one in dataset.samples] == [
        ("train", 0),
        ("val", 1),
        ("test", 0),
    ]
    assert all(one.split in one.name for one in dataset.samples)


def test_a_broken_test_index_does_not_stop_training(tmp_path):
    lay_out(
        tmp_path,
        {"a.jpg": None, "b.jpg": None, "train.json": coco(), "test.json": coco("b.jpg")[:-9]},
    )
    assert len(read_dataset(tmp_path, ["train", "val"]).samples) == 1
    with pytest.raises(InputError, match=r"test\.json: not valid JSON"):
        read_dataset(tmp_path)


def test_other_json_beside_a_photo_is_not_its_labels(tmp_path):
    files = {"a.jpg": None, "a.txt": LINE, "b.jpg": None, "b.json": '{"gps": [1, 2]}'}
    dataset = read_dataset(lay_out(tmp_path, files | {"c.jpg": None, "c.json": labelme()}))
    assert [one.name for one in dataset.samples] == ["a.jpg", "c.jpg"]


def test_a_broken_leftover_index_does_not_stop_a_labelled_folder(tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "a.txt": LINE, "old.json": coco()[:-9]})
    (tmp_path / "notes.csv").write_bytes(b"caf\xe9 \xff")
    assert (only_box(tmp_path), read_dataset(tmp_path).problems) == (BOX, ())


def test_a_detectors_results_are_not_taken_for_labels(tmp_path):
    results = "image,class,score,x1,y1,x2,y2\nb.jpg,pear,0.9,1,2,30,40"
    lay_out(tmp_path, {"a.jpg": None, "a.txt": LINE, "b.jpg": None, "detections.csv": results})
    assert only_box(tmp_path) == BOX
    assert only_box(tmp_path / "detections.csv") == [1, 2, 30, 40]


@pytest.mark.parametrize(
    ("files", "kinds"),
    [
        ({"x.json": coco(), "b.jpg": None}, ["unlabelled"]),
        ({"x.json": coco(), "y.json": coco("gone.jpg")}, ["missing image"]),
        ({"x.json": coco(bbox=[20, 15, 200, 20])}, ["past the edge"]),
        (
            {"a.json": labelme(), "b.jpg": None, "b.json": labelme([[1, 1]], "point")},
            ["not a box", "unlabelled"],
        ),
        (
            {
                "y.json": studio()[:-1] + ', {"data": {"image": "/b.jpg"}, "annotations": []}]',
                "b.jpg": None,
            },
            ["unlabelled"],
        ),
        ({"y.json": studio(earlier=[{"result": [], "updated_at": "1"}])}, ["several annotations"]),
        ({"x.json": coco(categories=[(7, "Pear"), (8, "pear ")])}, ["similar classes"]),
    ],
)
def test_nothing_is_left_out_in_silence(tmp_path, caplog, files, kinds):
    dataset = read_dataset(lay_out(tmp_path, {"a.jpg": None} | files))
    assert [one.name for one in dataset.samples] == ["a.jpg"]
    assert [problem.kind for problem in dataset.problems] == kinds
    assert all(problem.message in caplog.text for problem in dataset.problems)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"x.json": coco(category_id=8)}, "x.json, annotation 1: image 40 or category 8"),
        ({"x.json": coco(bbox=[1, 2, -3, 4])}, "annotation 1: a box cannot have a negative"),
        ({"x.json": coco(bbox=[1, None, 3, 4])}, "annotation 1: expected a number"),
        ({"x.json": coco(size=(90, 90))}, "x.json: drawn on a 90x90 picture"),
        ({"x.json": coco(), "y.json": coco(bbox=[1, 1, 5, 5])}, "y.json: labels a.jpg otherwise"),
        ({"x.json": coco("b.jpg"), "p/b.jpg": None, "q/b.jpg": None}, "b.jpg could be"),
        ({"a.json": labelme()[:-5]}, "a.json: not valid JSON.*line 1"),
        ({"a.json": '{"shapes": [{"label": "x"}]}'}, "a.json, shape 1: lacks 'points'"),
        ({"x.xml": cvat('box xtl="1"')}, "x.xml, image a.jpg: lacks 'ytl'"),
        ({"x.csv": CSV.replace("class", "species")}, "rename the one of species"),
        ({"x.json": coco(categories=[(7, None)])}, "annotation 1: object 1 has no class"),
        ({"x.csv": CSV + "a.jpg,100,50,梨,1,2,wide,4"}, "x.csv, line 3: expected a number"),
        ({"x.csv": CSV + 'a.jpg,100,50,梨,1,2,"1,024",4'}, "line 3: the comma in 1,024"),
        ({"x.csv": CSV + "a.jpg,100,50,,1,2,3,4"}, "line 3: object 2 has no class"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(lay_out(tmp_path, {"a.jpg": None} | files))


@given(
    st.sampled_from(VARIANTS),
    st.integers(0, 10**6),
    st.sampled_from(["", "null", "[]", "{}", '"x"', "-1", "1e999", ",", "\n"]),
)
def test_any_damage_is_read_or_refused_in_words(variant, seed, patch):
    (file, text), rng = variant, np.random.default_rng(seed)
    starts = [at + 1 for at, character in enumerate(text) if character in ':,"[;\t']
    start = rng.choice(starts)
    end = rng.choice([at - 1 for at in starts if at > start][:3] or [len(text)])
    with tempfile.TemporaryDirectory() as folder:
        lay_out(Path(folder), {"a.jpg": None, file: text[:start] + patch + text[end:]})
        try:
            samples = read_dataset(folder).samples
        except InputError as error:
            assert folder in str(error)  # noqa: PT017
        else:
            assert all(((one.boxes >= 0) & (one.boxes <= 100)).all() for one in samples)


class WindowsName(zipfile.ZipInfo):
    def _encodeFilenameFlags(self):
        return self.filename.encode("gbk"), self.flag_bits


def test_a_zip_from_chinese_windows_or_a_mac_reads_like_its_folder(tmp_path):
    image = write_image(tmp_path / "a.jpg").read_bytes()
    with zipfile.ZipFile(tmp_path / "果园.zip", "w") as archive:
        archive.writestr(WindowsName("果园\\验证集\\梨 1.JPG"), image)
        archive.writestr(WindowsName("果园\\验证集\\梨 1.xml"), voc())
        archive.writestr("__MACOSX/果园/._梨 1.JPG", "")
    (one,) = read_dataset(tmp_path / "果园.zip").samples
    assert (one.name, one.split, one.boxes.tolist()) == ("验证集/梨 1.JPG", "val", [BOX])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jpg", "果园.zip"]
