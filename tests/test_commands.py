import json
import re
import shutil

import pytest
from builders import orientation, read_csv, write
from PIL import Image
from pycocotools.coco import COCO

import fieldlens
from fieldlens.datasets import read_dataset


@pytest.fixture
def photos(orchard, tmp_path):
    folder = tmp_path / "photos"
    for number, name in enumerate(["a.jpg", "row 1/a.jpg", "行2/a.JPG", "=1+1.jpg"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(orchard / f"test/images/test00{number}.jpg", folder / name)
    Image.new("RGB", (320, 256), (70, 105, 50)).save(folder / "a.png")
    return folder


def test_detect_writes_tables_and_pictures_and_goes_past_bad_files(cli, run, model, photos):
    write(photos / "broken.jpg", "not a photo")
    out = photos / "found"
    for _ in range(2):  # the second time, its own pictures are not taken for photos
        status, _, messages = cli("detect", photos, "--model", run.path, "--out", out)
        assert status == 1
        assert "broken.jpg" in messages
        counts = {row["image"]: int(row["total"]) for row in read_csv(out / "counts.csv")}
        assert set(counts) == {"a.jpg", "a.png", "row 1/a.jpg", "行2/a.JPG", "'=1+1.jpg"}
    assert counts["a.png"] == 0
    assert len(list((out / "pictures").rglob("*.jpg"))) == 5
    assert (
        (out / "detections.csv")
        .read_bytes()
        .startswith(b"\xef\xbb\xbfimage,class,score,x1,y1,x2,y2")
    )
    rows = [row for row in read_csv(out / "detections.csv") if row["image"] == "row 1/a.jpg"]
    expected = model(photos / "row 1/a.jpg")
    assert [float(row["x2"]) for row in rows] == pytest.approx(expected.xyxy[:, 2], abs=0.1)
    assert len(rows) == counts["row 1/a.jpg"] > 0
    assert all(re.fullmatch(r"\d+\.\d\d", row["y1"]) for row in rows)


def test_equal_names_in_two_sources_stay_apart(model, photos, tmp_path):
    fieldlens.detect([photos / "a.jpg", photos / "row 1"], model, tmp_path / "out")
    assert [row["image"] for row in read_csv(tmp_path / "out/counts.csv")] == [
        "a.jpg",
        "row 1/a.jpg",
    ]


def test_boxes_are_in_the_upright_photo(model, photos, tmp_path):
    with Image.open(photos / "a.jpg") as image:
        image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=orientation(6))
    upright = model(photos / "a.jpg").xyxy
    assert len(upright)
    assert model(tmp_path / "turned.png").xyxy == pytest.approx(upright, abs=0.5)


@pytest.mark.parametrize("label_format", ["yolo", "voc"])
def test_labels_from_detect_can_be_trained_on(model, photos, tmp_path, label_format):
    (photos / "a.png").unlink()
    batch = fieldlens.detect(photos, model, tmp_path / "out", labels=[label_format, "coco"])
    shutil.copytree(tmp_path / "out" / label_format, photos, dirs_exist_ok=True)
    boxes = sum(len(one.objects) for one in read_dataset(photos).samples)
    assert boxes == sum(batch.counts.values()) > 0
    assert len(COCO(tmp_path / "out/coco/annotations.json").anns) == boxes
    with pytest.raises(fieldlens.InputError, match="already has labels"):
        fieldlens.detect(photos, model, tmp_path / "out", labels=[label_format])


def test_detect_never_draws_over_photos(model, photos, tmp_path):
    pictures = photos.rename(tmp_path / "pictures")
    with pytest.raises(fieldlens.InputError, match="could replace"):
        fieldlens.detect(pictures, model, tmp_path)


def test_eval_prints_one_json_value_or_a_table(cli, run, orchard):
    status, output, _ = cli("eval", orchard / "", "--model", run.path, "--json")
    result = json.loads(output)
    assert (status, result["split"], result["images"]) == (0, "test", 8)
    assert min(result["ap50"], result["precision"], result["recall"]) > 0.7
    assert result["count_mae"] < 1
    assert 0.3 < result["ap50_95"] < result["ap50"]
    assert (
        f"{result['classes']['pear']['ap75']:.3f}" in cli("eval", orchard, "--model", run.path)[1]
    )


def test_eval_leaves_out_renamed_training_images(model, orchard, tmp_path, caplog):
    for path in orchard.glob("*/*/*"):
        shutil.copy(path, tmp_path / path.name.replace("train", "IMG_"))
    result = fieldlens.evaluate(tmp_path, model)
    assert (result.left_out, len(result.scores.outcomes)) == (36, 12)
    assert "left out 36 images" in caplog.text
    assert len(fieldlens.evaluate(tmp_path, model, split="train").scores.outcomes) == 48


def test_eval_of_val_repeats_the_runs_own_scores(run, orchard):
    result = fieldlens.evaluate(orchard, run, split="val").as_json()
    assert "ap50_95" in run.scores
    assert all(result[key] == value for key, value in run.scores.items() if key != "trust")


def test_classes_match_by_name(model, orchard, tmp_path):
    data = shutil.copytree(orchard / "test", tmp_path / "data")
    for path in (data / "labels").glob("test*"):
        write(path, re.sub("(?m)^.", lambda digit: str(1 - int(digit[0])), path.read_text()))
    write(data / "labels/classes.txt", "pear\napple")
    expected = fieldlens.evaluate(orchard, model).scores.classes
    assert fieldlens.evaluate(data, model).scores.classes == expected
    write(data / "labels/classes.txt", "mango\nfig")
    with pytest.raises(fieldlens.InputError, match="match by name"):
        fieldlens.evaluate(data, model)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train absent --out OUT", "absent: no such file"),
        ("train DATA --out OUT --minutes 1 --epochs 1", "not both"),
        ("train DATA --out OUT --minutes 0", "minutes must be a number from"),
        ("train DATA --out OUT --model yolo", "choose from scout"),
        ("train DATA --out OUT --set widht=8", "choose from backbone, "),
        ("train DATA --out OUT --set width=wide", "whole number"),
        ("train DATA --out OUT --set width", "KEY=VALUE"),
        ("train DATA --out OUT --device tpu", "not available"),
        ("train DATA --out OUT --from absent", "absent: missing"),
        ("train DATA --out OUT --config absent.toml", "absent.toml"),
        ("train DATA --out OUT --plugin absent.py", "no such Python file"),
        ("ablate walnut DATA --out OUT", "one of orange, chestnut"),
        ("ablate chestnut DATA --out OUT --seeds 0", "seeds must be"),
        ("augment DATA --out OUT --count 0", "count must be"),
        ("augment DATA --out OUT --set width=8", "does not change the copies"),
        ("explain DATA --model absent --out OUT", "absent: missing"),
        ("check absent", "absent: no such file"),
        ("convert DATA --to csv --out OUT", "choose from coco"),
        ("split DATA --out OUT --ratios 80/20", "such as 8:1:1"),
        ("split DATA --out OUT --seed -1", "seed must be"),
        ("fetch figs --out OUT", "choose from pear640"),
        ("fetch pear640 --out OUT --mirror /srv", "must start with"),
        ("weeds DATA --model RUN --out OUT --method exg", "choose from seeded, paper"),
        ("weeds DATA --model RUN --out OUT --crop kale", "no class 'kale'"),
        ("weeds DATA --model RUN --out OUT --rows 3", "needs --nozzles"),
        ("weeds DATA --model RUN --out OUT --nozzles 0", "from 1 to 256"),
        ("weeds DATA --model RUN --out OUT --mm-per-px 0", "above 0"),
        ("eval DATA --weeds", "masks/ or crop-masks/"),
        ("models --classes 0", "classes must be"),
        ("eval DATA", "give --model"),
        ("eval DATA --predictions absent.json", "no such file"),
        ("eval DATA --model RUN --weather snow", "choose from rain"),
        ("eval DATA --model DATA", "has no model.onnx"),
        ("eval DATA --model RUN --split tset", "no split 'tset'"),
        ("detect absent --model RUN --out OUT", "absent: no such file"),
        ("detect RUN --model RUN --out OUT", "holds no images"),
        ("detect DATA --model absent --out OUT", "no such model"),
        ("detect DATA --model RUN --out OUT --conf 40", "between 0 and 1"),
        ("detect DATA --model RUN --out OUT --scale 0", "above 0"),
        ("detect DATA --model RUN --out OUT --labels csv", "choose from coco"),
        ("detect DATA --out OUT --seconds 5", "for a camera or a stream"),
        ("detect DATA --out OUT --cell 0", "cell must be above 0"),
        ("count absent --out OUT", "absent: no such file"),
        ("count ftp://camera/1", "starts with rtsp"),
        ("count DATA --video", "needs --out"),
        ("serve --token short", "12 or more"),
        ("serve --port 70000", "cannot listen"),
        ("serve --max-requests 0", "above 0"),
        ("export RUN --format tflite --out OUT", "choose from onnx"),
        ("export RUN --out OUT", "ends in .onnx"),
        ("export RUN --format ncnn --int8 --out OUT", "onnx and openvino"),
        ("export fruit --format openvino --int8 --out OUT", "give --data"),
        ("bench --seconds 0", "above 0"),
        ("demo --out DATA", "not a demo's"),
    ],
)
def test_mendable_input_gives_one_line_and_status_2(cli, orchard, run, tmp_path, command, cause):
    paths = {"DATA": orchard, "RUN": run.path, "OUT": tmp_path / "out"}
    status, output, messages = cli(*(paths.get(word, word) for word in command.split()))
    assert (status, output, messages.count("\n")) == (2, "", 1)
    assert cause in messages
    assert not paths["OUT"].exists()
