"""Each labelling tool's files give the same box, however they were saved."""

import base64
import json
import math
import re
import struct
import tempfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from builders import BOX, LINE, lay_out, only_box, orientation, voc, write, write_image
from hypothesis import given, settings
from hypothesis import strategies as st

from fieldlens import InputError
from fieldlens.datasets import read_dataset
from fieldlens.datasets.archives import unpack
from fieldlens.datasets.formats.labelme import embedded_image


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
    ("x.csv", "image,class,xmin,ymin,xmax,ymax,width,height\na.jpg,梨,20,15,40,35,20,20"),
    ("x.json", coco(segmentation=[[20, 15, 40, 20, 25, 35]], attributes={"rotation": 30})),
    ("y.json", studio(RECTANGLE | {"y": 70, "height": -40})),
    ("y.json", studio(RECTANGLE | {"x": 40, "width": -20})),
    ("y.json", studio(RECTANGLE | {"rectanglelabels": []}, {"choices": ["梨"]})),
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


@pytest.mark.slow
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
    assert [one.objects.xyxy.tolist() for one in read_dataset(tmp_path).samples] == [[BOX], []]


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
    assert [(one.split, *one.objects.class_ids) for one in dataset.samples] == [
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
            {"a.json": labelme(), "b.jpg": None, "b.json": labelme([[1, 1], [9, 9]], "line")},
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
        ({"x.csv": "image,class,cx,cy,w,h,angle\na.jpg,x,9,9,5,5,0.5"}, "line 2: the angle 0.5"),
        ({"a.txt": "0 .5 .5 .1 .1 .5 .5", "data.yaml": "kpt_shape: [2, 2]"}, "kpt_shape gives 8"),
        (
            {"y.json": studio(image="/0a1b2c3d-b_1.jpg"), "b 1.jpg": None, "b (1).jpg": None},
            "b_1.jpg could be",
        ),
        ({"x.csv": CSV + "a.jpg,100,50,,1,2,3,4"}, "line 3: object 2 has no class"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(lay_out(tmp_path, {"a.jpg": None} | files))


@pytest.mark.slow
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
            assert all(
                ((one.objects.xyxy >= 0) & (one.objects.xyxy <= 100)).all() for one in samples
            )


class WindowsName(zipfile.ZipInfo):
    def _encodeFilenameFlags(self):
        return self.filename.encode("gbk"), 0


def test_a_zip_from_chinese_windows_or_a_mac_reads_like_its_folder(tmp_path):
    image = write_image(tmp_path / "a.jpg").read_bytes()
    with zipfile.ZipFile(tmp_path / "果园.zip", "w") as archive:
        archive.writestr(WindowsName("果园\\验证集\\梨 1.JPG"), image)
        archive.writestr(WindowsName("果园\\验证集\\梨 1.xml"), voc())
        archive.writestr("__MACOSX/果园/._梨 1.JPG", "")
    (one,) = read_dataset(tmp_path / "果园.zip").samples
    assert (one.name, one.split, one.objects.xyxy.tolist()) == ("验证集/梨 1.JPG", "val", [BOX])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jpg", "果园.zip"]


def zipped(path, plain_name, unicode_name=None, checksum_of=None):
    """A zip whose one name is in a code page, as Windows' tools write it."""

    class Member(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return plain_name, 0

    member = Member("x")
    if unicode_name:
        field = struct.pack("<BL", 1, zlib.crc32(checksum_of or plain_name)) + unicode_name.encode()
        member.extra = struct.pack("<HHBHH", 0x5455, 1, 0, 0x7075, len(field)) + field
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "content")
    return path


@pytest.mark.parametrize(
    ("names", "expected", "is_guessed"),
    [
        (("梨/a.txt".encode("gbk"), "梨/a.txt"), "梨/a.txt", False),
        (("りんご/a.txt".encode("shift_jis"), "りんご/a.txt"), "りんご/a.txt", False),
        ((b"?/a.txt", "梨/a.txt"), "梨/a.txt", False),
        ((b"new.txt", "old.txt", b"old.txt"), "new.txt", False),
        (("梨/a.txt".encode(),), "梨/a.txt", False),
        (("乗/a.txt".encode("gbk"),), "乗/a.txt", True),  # its second byte is a backslash
        (("café.txt".encode("cp850"),), "café.txt", True),
    ],
)
def test_a_zips_names_are_read_as_it_states_them(tmp_path, caplog, names, expected, is_guessed):
    unpack(zipped(tmp_path / "a.zip", *names), tmp_path / "out")
    assert (tmp_path / "out" / expected).read_text() == "content"
    assert ("encoding" in caplog.text) == is_guessed


def test_a_zips_unicode_name_cannot_leave_its_folder(tmp_path):
    with pytest.raises(InputError, match="outside"):
        unpack(zipped(tmp_path / "a.zip", b"a.txt", "../a.txt"), tmp_path / "out")


@pytest.mark.slow
@given(st.floats(-360, 360), st.integers(2, 30), st.integers(2, 30))
@settings(max_examples=15)
def test_a_turned_box_is_the_same_in_every_format(degrees, width, height):
    radians = math.radians(degrees)
    cos, sin = math.cos(radians), math.sin(radians)
    x1, y1, x2, y2 = 50 - width / 2, 25 - height / 2, 50 + width / 2, 25 + height / 2
    offsets = [(x - 50, y - 25) for x, y in ((x1, y1), (x2, y1), (x2, y2), (x1, y2))]
    corners = np.array([(50 + x * cos - y * sin, 25 + x * sin + y * cos) for x, y in offsets])
    attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    turned = f"<cx>50</cx><cy>25</cy><w>{width}</w><h>{height}</h><angle>{radians}</angle>"
    # Label Studio turns about the first corner, and the third gives both sides negative.
    first, third = (
        RECTANGLE | {"x": x, "y": 2 * y, "width": s * width, "height": s * 2 * height}
        for (x, y), s in ((corners[0], 1), (corners[2], -1))
    )
    forms = [
        ("x.json", coco(bbox=[x1, y1, width, height], attributes={"rotation": degrees})),
        ("x.xml", cvat(f'box xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}" rotation="{degrees}"')),
        ("a.xml", voc(box=[x1, y1, x2, y2], extra=f"<attributes>{attribute}</attributes>")),
        ("a.xml", re.sub("<bndbox>.*</bndbox>", f"<robndbox>{turned}</robndbox>", voc())),
        ("a.json", labelme(corners.tolist(), "oriented_rectangle")),
        ("a.txt", " ".join(map(str, [0, *(corners / (100, 50)).flat]))),
        ("a.csv", "x1,y1,x2,y2,x3,y3,x4,y4\n" + ",".join(map(str, corners.flat))),
        ("y.json", studio(first | {"rotation": degrees})),
        ("y.json", studio(third | {"rotation": degrees})),
    ]
    for file, text in forms:
        with tempfile.TemporaryDirectory() as folder:
            box = only_box(lay_out(Path(folder), {"a.jpg": None, file: text}))
        assert box == pytest.approx([*corners.min(0), *corners.max(0)], abs=0.01), text


@pytest.mark.parametrize(
    ("shape", "keypoints"),
    [
        ("[1, 2]", "0.3 0.5"),
        ("[2, 2]", "0.3 0.4 1.4 -0.2"),
        ("[2, 2]", "0.3 0.4 0.3 0.6 0.93"),
        ("[2, 3]", "0.3 0.4 1 0.3 0.6 1"),
        ("[2, 3]", "0.3 0.4 0.98 0.3 0.6 0.5"),
        ("[2, 3]", ""),
        ("", "0.3 0.4 2"),
        ("", "0.3 0.4 2 0.3 0.6 1"),
        ("", "0.3 0.4 1 0 0 0"),
        ("", "0.3 0.4 1 " * 4),
    ],
)
def test_keypoints_are_no_part_of_the_box(tmp_path, shape, keypoints):
    files = {"a.txt": f"{LINE.strip()} {keypoints}", "data.yaml": f"kpt_shape: {shape}\nnames: [x]"}
    assert only_box(lay_out(tmp_path, {"a.jpg": None} | files)) == BOX


def test_a_polygon_on_the_images_edge_is_not_a_pose(tmp_path):
    line = "0 0.2 0.9 0.2 0.5 0.1 0.5 0 0.6 0.1 1"
    assert only_box(lay_out(tmp_path, {"a.jpg": None, "a.txt": line})) == [0, 25, 20, 50]


LEFT, RIGHT = [[20, 15], [25, 15], [25, 35]], [[35, 15], [40, 35], [35, 35]]


@pytest.mark.parametrize(
    ("labels", "groups", "count"),
    [("aa", [0, 0], 1), ("aa", [1, 2], 2), ("ab", [1, 1], 2), ("aa", [None, None], 2)],
)
def test_labelme_shapes_of_one_label_and_group_are_one_object(tmp_path, labels, groups, count):
    parts = zip(labels, (LEFT, RIGHT), groups, strict=True)
    shapes = [{"label": label, "points": xy, "group_id": group} for label, xy, group in parts]
    lay_out(tmp_path, {"a.jpg": None, "a.json": labelme(shapes=shapes)})
    expected = [BOX] if count == 1 else [[20, 15, 25, 35], [35, 15, 40, 35]]
    assert read_dataset(tmp_path).samples[0].objects.xyxy.tolist() == expected


def test_cvat_joins_grouped_polygons_but_not_grouped_boxes(tmp_path):
    shapes = ['polygon points="20,15;25,15;25,35"', 'polygon points="35,15;40,35;35,35"']
    shapes += [f'box xtl="{x}" ytl="1" xbr="{x + 5}" ybr="9"' for x in (60, 70)]
    inner = "".join(f'<{shape} label="pear" group_id="1"/>' for shape in shapes)
    text = f'<annotations><image name="a.jpg">{inner}</image></annotations>'
    (one,) = read_dataset(lay_out(tmp_path, {"a.jpg": None, "x.xml": text})).samples
    assert one.objects.xyxy.tolist() == [BOX, [60, 1, 65, 9], [70, 1, 75, 9]]


def test_json_min_repeats_a_region_for_each_control_tag(tmp_path):
    here, there = ({"x": x, "y": 30, "width": 20, "height": 40} | ORIGINAL for x in (20, 60))
    task = {
        "image": "/data/upload/1/a.jpg",
        "annotation_id": 1,
        "rect": [here, there, there],
        "label": [there | {"labels": ["fig"]}, here | {"labels": ["pear"]}],
    }
    dataset = read_dataset(lay_out(tmp_path, {"a.jpg": None, "y.json": json.dumps([task])}))
    assert [dataset.names[n] for n in dataset.samples[0].objects.class_ids] == [
        "pear",
        "fig",
        "object",
    ]


@pytest.mark.parametrize(
    ("original", "upload"),
    [("pear (1)", "pear_1"), ("梨（1）", "%E6%A2%A81"), ("Row 3, a&b", "Row_3_ab")],  # noqa: RUF001
)
def test_label_studios_uploads_are_matched_to_their_originals(tmp_path, original, upload):
    exports = {
        "y.json": studio(image=f"/data/upload/1/0123abcd-{upload}.jpg"),
        "x.json": coco(f"images/0123abcd-{upload}.jpg"),
        f"labels/0123abcd-{upload}.txt": LINE,
    }
    for number, (file, text) in enumerate(exports.items()):
        files = {f"images/{original}.jpg": None, file: text}
        assert only_box(lay_out(tmp_path / str(number), files)) == BOX


def track(*frames, more=""):
    boxes = "".join(
        f'<box frame="{n}" outside="{int(n == frames[-1])}" xtl="20" ytl="15" xbr="40" ybr="35"/>'
        for n in frames
    )
    return f'<track label="pear" {more}>{boxes}</track>'


def boxes_by_frame(root, meta, tracks, frames):
    files = {f"images/{folder}/frame_{n:06}.PNG": None for folder, n in frames}
    text = f"<annotations><meta>{meta}</meta>{tracks}</annotations>"
    dataset = read_dataset(lay_out(root, files | {"annotations.xml": text}))
    assert "missing image" not in {problem.kind for problem in dataset.problems}
    return [(one.split, int(one.path.stem[6:]), len(one.objects)) for one in dataset.samples]


@pytest.mark.parametrize("part", ["task", "job"])
def test_a_cvat_videos_other_frames_are_empty(tmp_path, part):
    meta = "<size>5</size><start_frame>10</start_frame><frame_filter>step=5</frame_filter>"
    frames = [(".", n) for n in (5, 10, 15, 20, 30, 35)]  # 25 was deleted
    found = boxes_by_frame(tmp_path, f"<{part}>{meta}</{part}>", track(15, 20), frames)
    assert [frame[1:] for frame in found] == [(10, 0), (15, 1), (20, 0), (30, 0)]


def test_frames_between_bare_key_frames_are_not_empty(tmp_path):
    frames = [(".", n) for n in range(4)]
    found = boxes_by_frame(tmp_path, "<task><size>4</size></task>", track(0, 2), frames)
    assert [frame[1:] for frame in found] == [(0, 1), (2, 0), (3, 0)]


def test_a_cvat_project_numbers_its_frames_within_each_subset(tmp_path):
    tasks = "".join(
        f"<task><id>{key}</id><size>2</size><subset>{subset}</subset></task>"
        for key, subset in enumerate(("Train", "Train", "Test"))
    )
    tracks = track(2, 3, more='task_id="1"') + track(0, 1, more='task_id="2"')
    frames = [("Train", n) for n in range(4)] + [("Test", 0), ("Test", 1)]
    found = boxes_by_frame(tmp_path, f"<project><tasks>{tasks}</tasks></project>", tracks, frames)
    expected = [("train", n, int(n == 2)) for n in range(4)] + [("test", 0, 1), ("test", 1, 0)]
    assert found == expected


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.csv", CSV),
        ("A.CSV", "label,x1,y1,x2,y2\n梨,20,15,40,35"),
        ("a.json", coco()),
        ("a.json", studio()),
        ("labels/a.xml", cvat()),
    ],
)
def test_an_index_may_be_named_like_its_image(tmp_path, file, text):
    assert only_box(lay_out(tmp_path, {"a.jpg": None, file: text})) == BOX


@pytest.mark.parametrize(
    ("name", "encoding"), [("Äpfel", "cp1252"), ("maçã", "cp1252"), ("梨", "gbk"), ("蘋果", "gbk")]
)
def test_a_class_that_is_read_as_gbk_is_reported_with_both_readings(tmp_path, name, encoding):
    texts = {"x.csv": CSV, "x.json": coco(), "a.xml": voc("梨"), "classes.txt": "梨"}
    for file, text in texts.items():
        root = lay_out(tmp_path / file, {"a.jpg": None, "a.txt": LINE} if text == "梨" else {})
        write_image(root / "a.jpg")
        write(root / file, text.replace("梨", name), encoding)
        (problem,) = read_dataset(root).problems
        assert (problem.kind, problem.file) == ("unsure encoding", str(root / file))
        assert name in problem.message
        write(root / file, text.replace("梨", name))
        assert read_dataset(root).problems == ()


@pytest.mark.parametrize("saved_as", ["cp1252", "utf-8"])
def test_xml_may_declare_a_western_encoding(tmp_path, saved_as):
    write_image(tmp_path / "a.jpg")
    write(
        tmp_path / "a.xml", '<?xml version="1.0" encoding="ISO-8859-1"?>' + voc("Äpfel"), saved_as
    )
    assert read_dataset(tmp_path).names == ("Äpfel",)


def test_an_unreadable_table_of_something_else_stops_nothing(tmp_path):
    write(tmp_path / "yield.csv", "variété;kg\nété;2", "cp1252")
    assert only_box(lay_out(tmp_path, {"a.jpg": None, "x.json": coco()})) == BOX


def test_an_embedded_image_is_given_only_where_there_is_one(tmp_path):
    texts = labelme(imageData=base64.b64encode(b"pixels").decode()), labelme(), coco(), "{broken"
    images = [embedded_image(write(tmp_path / "a.json", text)) for text in texts]
    assert images == [b"pixels", None, None, None]


@pytest.mark.parametrize(
    ("other", "text"), [*USUAL.items(), ("labels/a.txt", "0 0.305 0.5 0.21 0.4")]
)
def test_two_formats_must_agree(tmp_path, other, text):
    lay_out(tmp_path, {"a.jpg": None, "a.xml": voc("梨"), "classes.txt": "梨", other: text})
    assert (only_box(tmp_path), read_dataset(tmp_path).problems) == (BOX, ())
    twice = re.sub("<object>.*</object>", r"\g<0>\g<0>", voc("梨"))
    for changed in (voc("fig"), voc("梨", box=[20, 15, 50, 35]), twice):
        write(tmp_path / "a.xml", changed)
        with pytest.raises(InputError, match=r"labels a\.jpg otherwise than .*a\.xml"):
            read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("extra", "yolo"),
    [
        ("", "7 0.7 0.5 0.2 0.4\n" + LINE),
        ("<difficult>1</difficult>", LINE),
        ("", "Taken from 2 m, in row 14."),
    ],
)
def test_order_flags_and_captions_are_no_disagreement(tmp_path, extra, yolo):
    second = re.search("<object>.*</object>", voc(box=[60, 15, 80, 35], extra=extra))[0]
    both = voc().replace("</annotation>", f"{second}</annotation>")
    dataset = read_dataset(lay_out(tmp_path, {"a.jpg": None, "a.xml": both, "a.txt": yolo}))
    assert (dataset.counts()["classes"], dataset.problems) == ({"pear": 2}, ())
