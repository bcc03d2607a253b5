"""Points, circles, loose boxes, and photos that are labelled only in part."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from builders import detections, lay_out, orientation, sample, write, write_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenery import find_discs, scatter, texture

import fieldlens
from fieldlens import InputError
from fieldlens.augment.image_cache import ImageCache
from fieldlens.core.boxes import around, centres, sides
from fieldlens.core.views import PAD_VALUE
from fieldlens.datasets import read_dataset
from fieldlens.datasets.centres import as_points
from fieldlens.datasets.conversion import write_dataset
from fieldlens.datasets.regions import strip_held_out
from fieldlens.datasets.training_data import prepare_data
from fieldlens.evaluation import score

PLACES = [[30, 25], [60, 10]]


def labelme(*shapes):
    keys = "label", "shape_type", "points", "group_id"
    rows = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    return json.dumps({"shapes": rows, "imagePath": "a.jpg"})


def cvat(shapes):
    return (
        f'<annotations><image name="a.jpg" width="100" height="50">{shapes}</image></annotations>'
    )


def studio(*more):
    size = {"original_width": 100, "original_height": 50}
    values = [{"x": x, "y": 2 * y, "width": 0.3, "keypointlabels": ["fly"]} for x, y in PLACES]
    results = [size | {"id": str(n), "value": value} for n, value in enumerate(values)]
    results += [results[0] | extra for extra in more]
    return json.dumps([{"data": {"image": "/a.jpg"}, "annotations": [{"result": results}]}])


def cell_counter(places, slice_number=1):
    markers = "".join(
        f"<Marker><MarkerX>{x}</MarkerX><MarkerY>{y}</MarkerY>"
        f"<MarkerZ>{slice_number}</MarkerZ></Marker>"
        for x, y in places
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?><CellCounter_Marker_File><Image_Properties>'
        "<Image_Filename>a.jpg</Image_Filename></Image_Properties><Marker_Data>"
        f"<Marker_Type><Type>1</Type><Name>fly</Name>{markers}</Marker_Type>"
        "<Marker_Type><Type>2</Type></Marker_Type></Marker_Data></CellCounter_Marker_File>"
    )


def read(root, files):
    dataset = read_dataset(lay_out(root, {"a.jpg": None} | files))
    return dataset, dataset.samples[0].objects


@pytest.mark.parametrize(
    "files",
    [
        {"points.csv": "image,class,x,y\na.jpg,fly,30,25\na.jpg,fly,60,10\n"},
        {"points.csv": "Label;File;X;Y;Radius\nfly;a.jpg;30,0;25;\nfly;a.jpg;60;10;0\n"},
        {"points.csv": "image,class,x,y\na.jpg,fly,0.3,0.5\na.jpg,fly,0.6,0.2\n"},
        {"a.csv": "class,x,y\nfly,30,25\nfly,60,10\n"},
        {"a.json": labelme(*(("fly", "point", [place]) for place in PLACES))},
        {"all.xml": cvat('<points label="fly" points="30,25;60,10"/>')},
        {"tasks.json": studio()},
        {"tasks.json": studio({"id": "leg", "parentID": "0"})},
        {"CellCounter_a.xml": cell_counter(PLACES)},
        {"a.xml": cell_counter(PLACES)},
    ],
)
def test_every_tools_points_are_read_alike(tmp_path, files):
    dataset, objects = read(tmp_path, files)
    assert (dataset.names, objects.is_point.all()) == (("fly",), True)
    assert centres(objects.xyxy) == pytest.approx(np.array(PLACES), abs=0.51)
    assert sides(objects.xyxy).min() >= 4


def test_circles_and_boxes_share_a_table_with_points(tmp_path):
    rows = "a.jpg,fly,30,25,5,,,,\na.jpg,fly,60,10,,,,,\na.jpg,fly,,,,1,2,11,12\n"
    _, objects = read(tmp_path, {"x.csv": "image,class,x,y,radius,xmin,ymin,xmax,ymax\n" + rows})
    assert objects.is_point.tolist() == [False, True, False]
    assert objects.xyxy[[0, 2]].tolist() == [[25, 20, 35, 30], [1, 2, 11, 12]]


def test_a_point_among_decimal_commas_could_mark_thousands(tmp_path):
    with pytest.raises(InputError, match=r"point in 1\.060 could mark thousands"):
        read(tmp_path, {"x.csv": "image;class;x;y\na.jpg;fly;30,5;25\na.jpg;fly;1.060;10\n"})


def test_a_point_that_is_grouped_with_a_box_is_its_keypoint(tmp_path):
    shapes = ("pear", "rectangle", [[20, 15], [40, 35]], 0), ("stem", "point", [[30, 15]], 0)
    dataset, objects = read(tmp_path, {"a.json": labelme(*shapes)})
    assert (dataset.names, len(objects)) == (("pear",), 1)
    assert [problem.kind for problem in dataset.problems] == ["not a box"]


def test_a_table_of_where_photos_were_taken_is_no_labels(tmp_path):
    files = {"a.txt": "0 0.3 0.5 0.2 0.4\n", "gps.csv": "image,x,y,z\na.jpg,512340,4410020,31\n"}
    assert len(read(tmp_path, files)[1]) == 1


def test_cell_counter_marks_the_stored_picture_and_one_slice(tmp_path):
    write_image(tmp_path / "a.jpg", exif=orientation(6))
    write(tmp_path / "marks.xml", cell_counter([[30, 20]]))
    assert centres(read_dataset(tmp_path).samples[0].objects.xyxy).tolist() == [[29.5, 30.5]]
    write(tmp_path / "marks.xml", cell_counter([[30, 20]], slice_number=2))
    with pytest.raises(InputError, match="several slices"):
        read_dataset(tmp_path)


def write_discs(folder, row, photos=4, radius=11, wanted=lambda x, y: True, more=""):
    """`row` makes the cells of a label from a disc's centre."""
    folder.mkdir(exist_ok=True)
    lines = ["image,class,x,y,radius", *more.splitlines()]
    for number in range(photos):
        image = texture((640, 480), number)
        places, _ = scatter(image, {5: 150, 11: 60, 30: 12}[radius], number, radius)
        Image.fromarray(cv2.inRange(image, (250, 0, 0), (255, 9, 9))[..., None] | image).save(
            folder / f"{number}.png"
        )
        own = [place for n, place in enumerate(places.tolist()) if n % 3 and wanted(*place)]
        lines += [f"{number}.png,red,{row(x, y)}" for x, y in own]
    write(folder / "labels.csv", "\n".join(lines))
    return folder


@pytest.mark.parametrize("radius", [5, 11, 30])
def test_points_get_about_the_size_of_their_objects(tmp_path, radius):
    dataset = read_dataset(write_discs(tmp_path, "{},{},".format, radius=radius))
    assert np.median(sides(dataset.samples[0].objects.xyxy)) == pytest.approx(2 * radius, rel=0.45)


def test_points_among_boxes_get_the_size_of_those(tmp_path):
    folder = write_discs(tmp_path, lambda x, y: f"{x},{y},{13 if x % 2 else ''}")
    objects = read_dataset(folder).samples[0].objects
    assert np.median(sides(objects.xyxy[objects.is_point])) == 26


def test_only_loose_boxes_are_learnt_by_their_centres(tmp_path):
    tight = write_discs(tmp_path / "tight", "{},{},6".format, radius=5)
    snug = write_discs(tmp_path / "snug", "{},{},12".format)
    loose = write_discs(tmp_path / "loose", lambda x, y: f"{x},{y},{14 + x % 12}", radius=5)
    assert [prepare_data(one, None).has_points for one in (tight, snug, loose)] == [0, 0, 1]
    assert not prepare_data(loose, None, centres="points").has_points


def test_points_can_be_left_out_with_their_classes(tmp_path):
    folder = write_discs(tmp_path, "{},{},12".format, more="0.png,stem,50,50,")
    assert prepare_data(folder, None).names == ("red", "stem")
    data = prepare_data(folder, None, centres="never")
    assert (data.names, data.has_points) == (("red",), False)
    assert {c for one in data.train for c in one.objects.class_ids.tolist()} == {0}


def test_only_labelme_keeps_points_and_other_formats_say_so(tmp_path, caplog):
    folder = write_discs(tmp_path / "data", "{},{},".format)
    original = read_dataset(folder).samples[0].objects
    for kind, is_kept in {"labelme": True, "coco": False}.items():
        fieldlens.convert(folder, tmp_path / kind, to=kind)
        objects = read_dataset(tmp_path / kind).samples[0].objects
        assert objects.is_point.all() == is_kept == ("guessed size" not in caplog.text)
        assert centres(objects.xyxy) == pytest.approx(centres(original.xyxy), abs=0.02)


@given(st.floats(0, 40), st.floats(0, 6.3), st.floats(1, 200))
def test_a_centre_matches_within_half_the_labels_longer_side(distance, angle, side):
    place = np.array([[300, 200]]) + distance * np.array([np.cos(angle), np.sin(angle)])
    found, labelled = detections(around(place, side)), sample([[280, 195, 320, 205]])
    is_right = score([labelled], [found], ["fly"], 0.5, match="centre").overall.recall == 1
    assert is_right == (distance <= 20) or distance == pytest.approx(20, abs=0.01)


def test_eval_matches_points_by_their_centres_unless_told_otherwise(tmp_path):
    folder = write_discs(tmp_path, "{},{},".format)

    def small_boxes(image):
        red = np.where((image > 250).all(axis=2, keepdims=True), np.uint8([255, 0, 0]), 0)
        return detections(around(centres(find_discs(red.astype(np.uint8)).xyxy), 4))

    scores = fieldlens.evaluate(folder, small_boxes).scores
    assert (scores.match, scores.overall.f1) == ("centre", 1)
    assert fieldlens.evaluate(folder, small_boxes, match="iou").scores.overall.f1 == 0
    with pytest.raises(InputError, match="iou or centre"):
        fieldlens.evaluate(folder, small_boxes, match="near")


@pytest.mark.parametrize("region", ["0.png,region,160,160,160", ""], ids=["marked", "inferred"])
def test_what_nobody_looked_at_is_neither_learnt_nor_scored(tmp_path, region):
    folder = write_discs(tmp_path, "{},{},6".format, 1, 5, lambda *at: max(at) < 320, region)
    data = prepare_data(folder, None, may_cut=True)
    assert data.names == ("red",)
    image, objects = ImageCache(data.train, replace(data.sizes, scale=1))[0]
    assert max(image.shape) < 340
    for x, y in centres(objects.xyxy).astype(int):
        assert (image[y, x] != PAD_VALUE).any()
    (val,) = data.val
    found = detections([*val.objects.xyxy, [500, 400, 520, 420]])
    assert score([val], [found], ["red"], 0.5).overall.precision == 1


def test_a_fully_labelled_photo_keeps_its_background(tmp_path):
    data = prepare_data(write_discs(tmp_path, "{},{},12".format), None, may_cut=True)
    assert [one.regions for one in data.train + data.val] == [None] * 4


@given(st.integers(20, 200), st.integers(0, 99))
def test_a_strip_and_the_rest_share_no_object_and_lose_none(count, seed):
    places = np.random.default_rng(seed).uniform(10, (630, 470), (count, 2))
    (rest,), (strip,) = strip_held_out([sample(around(places, 8))])
    assert (len(strip.objects), len(rest.objects)) == (round(count / 5), count - round(count / 5))
    assert not rest.is_labelled_at(strip.objects.xyxy).any()
    assert rest.is_labelled_at(rest.objects.xyxy).all()


@pytest.mark.slow
def test_points_on_one_photo_train_a_model_that_counts(orchard, tmp_path):
    labelled = read_dataset(orchard, ["train"]).as_one_class("fruit")
    tiles = labelled.samples[:6]
    Image.fromarray(np.hstack([Image.open(one.path) for one in tiles])).save(tmp_path / "row.png")
    boxes = np.vstack([one.objects.xyxy + np.tile([320 * n, 0], 2) for n, one in enumerate(tiles)])
    row = as_points(sample(boxes, size=(1920, 256), path=tmp_path / "row.png"), [0])
    write_dataset(replace(labelled, samples=(row,)), "labelme", data := tmp_path / "data")
    options = {"start_from": "fruit", "steps": 80, "settings": {"crop": 128, "int8": False}}
    run = fieldlens.train(data, tmp_path / "run", **options)
    assert (run.scores["match"], run.held_out) == ("centre", ["train/row.png#strip"])
    model, test = fieldlens.load(run), read_dataset(orchard, ["test"]).as_one_class("fruit").samples
    found = [model(one.path, scale=model.info.sizes.scale) for one in test]
    assert score(test, found, ["fruit"], 0, match="centre").overall.f1 > 0.8
    assert fieldlens.export(run, tmp_path / "out.onnx").path.exists()
