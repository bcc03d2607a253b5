import json
import re
import tempfile
from pathlib import Path

import pytest
from builders import BOX, LINE, lay_out, only_box, orientation, sample, voc, write, write_image
from hypothesis import given
from hypothesis import strategies as st

from fieldlens import InputError
from fieldlens.core.files import read_text, walk_files
from fieldlens.core.manifest import Manifest
from fieldlens.datasets import Dataset, read_dataset
from fieldlens.datasets.writer import with_suffix, write_labels

SMALL_PAIR = {"jpg": None, "txt": LINE}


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
        {"images/x/y/z/a.jpg": None, "labels/x/y/z/a.txt": LINE, "labels/classes.txt": "pear"},
        {"images/x/images/y/z/w/a.jpg": None, "images/x/labels/y/z/w/a.xml": voc()},
        {"train/a.jpg": None, "labels/train/a.xml": voc()},
        {"poire\u0301.jpg": None, "poir\u00e9.xml": voc()},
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


@pytest.mark.slow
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
    assert read_dataset(tmp_path).samples[0].objects.is_difficult.tolist() == [True]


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


SHARES = st.lists(st.sampled_from(["0", ".2", "0,5", "1", "-.04", "1.3"]), min_size=4, max_size=8)


# Random text alone is hardly ever a box.
@pytest.mark.slow
@given(st.text("01 .,-e\nnaif") | SHARES.map(lambda values: " ".join(["0", *values])))
def test_any_label_text_is_read_or_refused(text):
    with tempfile.TemporaryDirectory() as folder:
        try:
            (read,) = read_dataset(lay_out(Path(folder), {"a.jpg": None, "a.txt": text})).samples
        except InputError as error:
            assert re.search(r"a\.txt(, line|: object 1 is outside)", str(error))  # noqa: PT017
        else:
            assert len(read.objects) == sum(bool(line.strip()) for line in text.splitlines())
            assert (read.objects.xyxy[:, 2:] >= read.objects.xyxy[:, :2]).all()


def test_labelme_points_at_its_image(tmp_path):
    path = write_image(tmp_path / "photos" / "a.jpg")
    write_labels(Dataset(("梨",), (sample(BOX, path=path),)), "labelme", tmp_path / "out")
    content = json.loads((tmp_path / "out" / "a.json").read_text())
    assert (tmp_path / "out" / content["imagePath"]).samefile(path)
    assert [(s["label"], s["points"]) for s in content["shapes"]] == [("梨", [BOX[:2], BOX[2:]])]


SUFFIXES = ".jpg", ".png", ".jpg.jpg", ".jpg.png", ".png.jpg", ".png.png"
ALIKE = [stem + suffix for stem in ("a", "A", "classes") for suffix in SUFFIXES]


@given(st.lists(st.sampled_from(ALIKE), unique=True))
def test_output_names_never_collide(names):
    outputs = {name.casefold() for name in with_suffix(names, ".txt")}
    assert len(outputs - {"classes.txt"}) == len(names)


def named_objects(root):
    dataset = read_dataset(root)
    return [
        (s.name, s.split, *(dataset.names[n] for n in s.objects.class_ids)) for s in dataset.samples
    ]


def test_each_data_yaml_further_down_splits_and_names_its_own_part(tmp_path):
    files = {"loose/c.jpg": None, "loose/c.xml": voc(), "runs/model/metadata.yaml": "names: [x]"}
    files["old/data.yaml"] = "train: gone/photos\nnames: [x]"
    for folder, index, names in (("down/v1", "data", "[ripe, raw]"), ("v2", "figs", "[raw, ripe]")):
        files[f"{folder}/{index}.yaml"] = f"train: p\nval: q\nnames: {names}"
        files |= {f"{folder}/{part}/a.jpg": None for part in "pq"}
        files |= {f"{folder}/{part}/a.txt": LINE for part in "pq"}
    assert named_objects(lay_out(tmp_path, files)) == [
        ("down/v1/p/a.jpg", "train", "ripe"),
        ("loose/c.jpg", "train", "pear"),
        ("v2/p/a.jpg", "train", "raw"),
        ("down/v1/q/a.jpg", "val", "ripe"),
        ("v2/q/a.jpg", "val", "raw"),
    ]


@pytest.mark.parametrize("part", ["images", "images/val"])
def test_a_part_of_a_set_has_its_names(tmp_path, part):
    files = {"images/val/a.jpg": None, "labels/val/a.txt": LINE, "data.yaml": "names: [pear]"}
    assert read_dataset(lay_out(tmp_path, files) / part).names == ("pear",)


@pytest.mark.parametrize(
    ("file", "form"),
    [
        ("set/labels/val/classes.txt", "{}\n{}"),
        ("set/labels/obj.names", "{}\n{}"),
        ("classes.txt", "{}\n{}"),
        ("set/data.yaml", "names: [{}, {}]"),
    ],
)
def test_class_lists_must_agree(tmp_path, file, form):
    files = {"set/images/val/a.jpg": None, "set/labels/val/a.txt": LINE}
    lay_out(tmp_path, files | {"data.yaml": "names: [ripe, raw, rotten]"})
    for names in (("ripe", "raw"), ("Ripe ", "1")):
        write(tmp_path / file, form.format(*names))
        assert read_dataset(tmp_path).names == ("ripe", "raw", "rotten")
    write(tmp_path / file, form.format("raw", "ripe"))
    with pytest.raises(InputError, match=f"{Path(file).name}: class 0 is 'raw', but 'ripe' in"):
        read_dataset(tmp_path)


def test_folders_with_their_own_lists_may_number_classes_differently(tmp_path):
    for split, names in (("train", "ripe\nraw"), ("val", "raw\nripe")):
        lay_out(tmp_path / split, {"a.jpg": None, "a.txt": LINE, "classes.txt": names})
    assert [row[2] for row in named_objects(tmp_path)] == ["ripe", "raw"]


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(target, target_is_directory=True)
    except OSError:
        pytest.skip("this account may not make links")


@pytest.mark.parametrize("index", ["", "train: images/train\nval: images/val"])
@pytest.mark.parametrize("store", ["disk/photos", "set/archive/2025"])
def test_a_linked_images_folder_has_the_labels_beside_the_link(tmp_path, store, index):
    root = tmp_path / "set"
    lay_out(tmp_path / store, {"train/a.jpg": None, "val/b.jpg": None})
    lay_out(root, {"labels/train/a.txt": LINE, "labels/val/b.txt": LINE})
    write(root / "data.yaml", f"{index}\nnames: [pear]")
    link(root / "images", tmp_path / store)
    expected = [("images/train/a.jpg", "train", "pear"), ("images/val/b.jpg", "val", "pear")]
    assert named_objects(root) == expected
    assert named_objects(root / "images/val") == [("b.jpg", "train", "pear")]


def test_a_linked_images_folder_may_have_its_labels_beside_its_target(tmp_path):
    lay_out(tmp_path / "disk", {"images/a.jpg": None, "labels/a.txt": LINE})
    link(tmp_path / "set/images", tmp_path / "disk/images")
    assert only_box(tmp_path / "set") == BOX


def test_a_link_to_a_missing_disk_is_named(tmp_path):
    link(tmp_path / "images", tmp_path / "gone")
    with pytest.raises(InputError, match="images is a link"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("labels", "labelled"),
    [
        ({"a.xml": voc().replace("<size>", "<filename>A.png</filename><size>")}, ["a.png"]),
        ({"a.json": '{"shapes": [], "imagePath": "..\\\\x\\\\a.jpg"}'}, ["a.jpg"]),
        ({"a.txt": LINE, "a.png.txt": LINE}, ["a.jpg", "a.png"]),
        ({"a.txt": LINE}, []),
    ],
)
def test_a_label_file_is_for_one_of_the_images_that_share_its_stem(tmp_path, labels, labelled):
    others = {f"n{n}.{suffix}": text for n in range(20) for suffix, text in SMALL_PAIR.items()}
    dataset = read_dataset(lay_out(tmp_path, {"a.jpg": None, "a.png": None} | labels | others))
    assert [one.name for one in dataset.samples if one.path.stem == "a"] == labelled
    assert [problem.kind for problem in dataset.problems] == ["unlabelled"] * (2 - len(labelled))


def test_one_labels_folder_does_not_label_two_photos_of_one_name(tmp_path):
    named = voc().replace("<size>", "<folder>june</folder><filename>a.jpg</filename><size>")
    lay_out(tmp_path, {"may/a.jpg": None, "june/a.jpg": None, "labels/a.xml": named})
    assert named_objects(tmp_path) == [("june/a.jpg", "train", "pear")]


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("_annotations.coco.json", "", "is empty"),
        ("export.json", "\ufeff\r\n", "is empty"),
        ("via.json", '{"a.jpg": {"regions": []}}', "is not COCO"),
        ("marks.xml", "<dataset><images/></dataset>", "is not CVAT"),
        ("yolo_out/a.txt", LINE, "is not a YOLO file beside its image"),
        ("boxes.csv", "Bild;links;oben\na.jpg;1;2", "needs columns"),
        ("boxes.xlsx", "PK", "save it as CSV"),
    ],
)
def test_a_file_that_no_reader_took_is_named_as_the_cause(tmp_path, file, text, cause):
    with pytest.raises(InputError, match=f"{Path(file).name}: {cause}") as raised:
        read_dataset(lay_out(tmp_path, {"a.jpg": None, "README.txt": "Pears", file: text}))
    assert "README" not in str(raised.value)


@pytest.mark.parametrize(
    ("file", "text", "kinds"),
    [
        ("redone/a.txt", LINE, ["unread labels", "unlabelled"]),
        ("more.json", '[{"bbox": [1, 2, 3, 4]}]', ["taken as empty", "unread labels"]),
        ("more.json", '{"images": [', ["unread labels", "taken as empty"]),
        ("a.json", '{"gps": [1, 2]}', ["taken as empty"]),
        ("yield.csv", "tree,kg\n1,2", ["taken as empty"]),
    ],
)
def test_unread_labels_are_reported_among_images_that_seem_empty(tmp_path, file, text, kinds):
    others = {f"n{n}.{suffix}": text for n in range(10) for suffix, text in SMALL_PAIR.items()}
    dataset = read_dataset(lay_out(tmp_path, {"a.jpg": None, file: text} | others))
    assert [problem.kind for problem in dataset.problems] == kinds


def test_bins_and_snapshots_are_passed_over_and_users_folders_are_not(tmp_path):
    systems = ["#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot", "$Recycle.Bin", "@eaDir"]
    systems += ["~snapshot", "trashbox", "System Volume Information", ".Trash-1000", "lost+found"]
    users = ["#3 orchard", "@home", "Recycled", "snapshots", "trash", "~old", "#recycle trial"]
    lay_out(tmp_path, {f"farm/{name}/a.txt": "" for name in systems + users})
    assert {path.parent.name for path in walk_files(tmp_path)} == set(users)
    assert len(list(walk_files(tmp_path / "farm/#snapshot"))) == 1


def test_an_earlier_jobs_files_are_neither_data_nor_faults(tmp_path):
    photos = {"a.jpg": None, "a.xml": voc(), "b.jpg": None, "z.xml": voc()}
    lay_out(tmp_path, photos | {"found/pictures/own.jpg": None, "found/pictures/own.xml": voc()})
    proposal = '{"shapes": [], "imagePath": "../../a.jpg"}'
    written = {"pictures/drawn.jpg": None, "labelme/a.json": proposal, "counts.csv": "image,total"}
    written |= {"detections.csv": "image,class,score,x1,y1,x2,y2"}
    manifest = Manifest(lay_out(tmp_path / "found", written), "detect")
    manifest.adopt(written)
    manifest.save(is_complete=True)
    dataset = read_dataset(tmp_path)
    assert [one.name for one in dataset.samples] == ["a.jpg", "found/pictures/own.jpg"]
    assert [(p.kind, Path(p.file).name) for p in dataset.problems] == [
        ("missing image", "z.xml"),
        ("unlabelled", "b.jpg"),
    ]
