"""`eval` on other tools' results and exports, and in bad weather."""

import json

import numpy as np
import onnx
import pytest
from builders import write
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import fieldlens
from fieldlens import InputError
from fieldlens.datasets import read_dataset
from fieldlens.evaluation.predictions import read_predictions


@pytest.fixture(scope="module")
def test_split(orchard):
    return read_dataset(orchard, ["test"])


def perfect(dataset, image_id, category_id):
    return [
        {
            "image_id": image_id(number, sample),
            "category_id": category_id(class_id),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "score": 0.9,
        }
        for number, sample in enumerate(dataset.samples)
        for (x1, y1, x2, y2), class_id in zip(
            sample.objects.xyxy.tolist(), sample.objects.class_ids.tolist(), strict=True
        )
    ]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    "name", [lambda s: s.path.stem, lambda s: s.name, lambda s: f"D:\\x\\{s.path.name}"]
)
def test_results_are_matched_by_name(cli, orchard, test_split, tmp_path, name, first):
    rows = perfect(test_split, lambda _, sample: name(sample), lambda class_id: class_id + first)
    path = write(tmp_path / "results.json", json.dumps(rows[1:]), "utf-16")
    result = json.loads(cli("eval", orchard, "--predictions", path, "--json")[1])
    assert (result["precision"], result["recall"]) == (1, 1 - 1 / len(rows))


def test_results_with_ids_need_the_file_that_gives_them(orchard, test_split, tmp_path):
    rows = perfect(test_split, lambda number, _: 70 - number, lambda class_id: 9 - 4 * class_id)
    key = {
        "images": [
            {"id": 70 - n, "file_name": s.path.name} for n, s in enumerate(test_split.samples)
        ],
        "categories": [{"id": 9 - 4 * n, "name": name} for n, name in enumerate(test_split.names)],
    }
    results, ids = (
        write(tmp_path / "a.json", json.dumps(rows)),
        write(tmp_path / "b.json", json.dumps(key)),
    )
    whole = write(tmp_path / "c.json", json.dumps(key | {"annotations": rows}))
    with pytest.raises(InputError, match="--ids"):
        fieldlens.evaluate(orchard, predictions=results)
    for options in ({"predictions": results, "ids": ids}, {"predictions": whole}):
        assert fieldlens.evaluate(orchard, **options).scores.overall.ap50_95 == 1


def test_results_take_the_ids_of_a_coco_data_set(orchard, tmp_path):
    fieldlens.convert(orchard, tmp_path / "coco", to="coco")
    truth = json.loads((tmp_path / "coco/annotations/instances_test.json").read_text())
    path = write(
        tmp_path / "a.json", json.dumps([row | {"score": 1} for row in truth["annotations"]])
    )
    assert fieldlens.evaluate(tmp_path / "coco", predictions=path).scores.overall.ap50_95 == 1


def test_our_own_detections_score_the_same_as_results(orchard, model, test_split, tmp_path):
    seen = [(s, model(s.path, conf=0.001)) for s in test_split.samples]
    rows = [
        {"image_id": s.path.stem, "category_id": c, "bbox": [x, y, r - x, b - y], "score": score}
        for s, found in seen
        for (x, y, r, b), c, score in zip(
            found.xyxy.tolist(), found.class_ids.tolist(), found.scores.tolist(), strict=True
        )
    ]
    path = write(tmp_path / "a.json", json.dumps(rows))
    theirs = fieldlens.evaluate(orchard, predictions=path, conf=model.threshold).scores.overall
    assert theirs == fieldlens.evaluate(orchard, model).scores.overall


ROW = {"image_id": "test000", "category_id": 0, "bbox": [1, 2, 3, 4], "score": 0.5}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"category_id": 1}, "could count from 0 or from 1"),
        ({"category_id": 7}, "do not fit 2 classes"),
        ({"image_id": "train000"}, "none of the images being scored"),
        ({"bbox": [1, 2, 3]}, "detection 1 needs"),
        ({"score": 87}, "not from 0 to 1"),
    ],
)
def test_doubtful_results_are_refused(test_split, tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        read_predictions(write(tmp_path / "a.json", json.dumps([ROW | changes])), None, test_split)


ANYTHING = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from([*ROW, "images", "categories", "annotations", "id"]), inner
        )
    ),
    max_leaves=6,
)


@pytest.mark.slow
@given(st.sampled_from([*ROW, "file_name", None]), ANYTHING)
def test_any_json_is_read_or_refused_in_words(test_split, tmp_path_factory, key, value):
    path = write(
        tmp_path_factory.getbasetemp() / "any.json",
        json.dumps([ROW | {key: value}] if key else value),
    )
    try:
        found = read_predictions(path, None, test_split)
    except InputError as error:
        found = str(error)
    assert "any.json" in found or (len(found) == 8 and np.isfinite(found[0].xyxy).all())


def exported(path, rows, scores=np.s_[4:], **notes):
    """A file like an Ultralytics export at 64x128, whose scores are times the mean red."""
    rows = np.float32([rows])
    is_score = np.zeros_like(rows)
    is_score[0][scores] = 1
    constants = {"fixed": rows * (1 - is_score), "scores": rows * is_score, "red": np.int64(0)}
    nodes = [
        helper.make_node("Gather", ["images", "red"], ["reds"], axis=1),
        helper.make_node("ReduceMean", ["reds"], ["mean"]),
        helper.make_node("Mul", ["scores", "mean"], ["scaled"]),
        helper.make_node("Add", ["fixed", "scaled"], ["output0"]),
    ]
    graph = helper.make_graph(
        nodes,
        "main",
        [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, [1, 3, 64, 128])],
        [helper.make_tensor_value_info("output0", onnx.TensorProto.FLOAT, rows.shape)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    usual = {"names": "{0: 'apple', 1: '梨'}", "imgsz": "[64, 128]", "task": "detect", "batch": "1"}
    helper.set_model_props(model, usual | notes)
    onnx.save(model, path)
    return path


DENSE = [[48, 48, 49], [16, 16, 16], [16, 16, 16], [8, 8, 8], [0, 0.6, 0], [1, 0, 0.9]]
CORNERS = [[40, 12, 56, 20, 1, 1], [40, 12, 56, 20, 0.6, 0]]
SHARES = [0.25, 0.25, 0.25, 0.125]


@pytest.mark.parametrize("engine", [None, "onnxruntime"])
@pytest.mark.parametrize(
    ("rows", "scores", "notes"),
    [
        (DENSE, np.s_[4:], {}),
        (DENSE, np.s_[4:], {"end2end": "True"}),
        (CORNERS, np.s_[:, 4], {"end2end": "True"}),
        (CORNERS, np.s_[:, 4], {}),
        (CORNERS + [[0] * 6] * 4, np.s_[:, 4], {"args": "{'nms': True}"}),
    ],
)
def test_an_ultralytics_export_is_letterboxed_and_decoded(tmp_path, rows, scores, notes, engine):
    model = fieldlens.load(exported(tmp_path / "best.onnx", rows, scores, **notes), engine=engine)
    found, red = model(np.full((640, 640, 3), [255, 0, 0], np.uint8)), (1 + 114 / 255) / 2
    assert [model.names[class_id] for class_id in found.class_ids] == ["梨", "apple"]
    assert found.scores == pytest.approx([red, 0.6 * red], abs=1e-3)
    assert found.xyxy == pytest.approx(np.array([[80, 120, 240, 200]] * 2))


@pytest.mark.parametrize("notes", [{}, {"head": "RTDETRDecoder", "end2end": "True"}])
@pytest.mark.parametrize(
    ("rows", "scores"),
    [
        ([[*SHARES, 0.1, 0.9], [*SHARES, 0.6, 0.1]], np.s_[:, 4:]),
        ([[*SHARES, 0.9, 1], [*SHARES, 0.6, 0]], np.s_[:, 4]),
    ],
)
def test_rt_detr_is_stretched_and_decoded(tmp_path, rows, scores, notes):
    model = fieldlens.load(exported(tmp_path / "best.onnx", rows, scores, **notes))
    found = model(np.full((640, 640, 3), [255, 0, 0], np.uint8))
    assert found.class_ids.tolist() == [1, 0]
    assert found.scores == pytest.approx([0.9, 0.6], abs=1e-3)
    assert found.xyxy == pytest.approx(np.array([[80, 120, 240, 200]] * 2))


@pytest.mark.parametrize(
    ("rows", "notes", "cause"),
    [
        ([*DENSE, [0.5] * 3], {}, "1x7x3, for 2 classes"),  # an angle, or a class too many
        (DENSE + [[30] * 3] * 51, {}, "1x57x3"),  # keypoints
        ([[*row, 0.5] for row in CORNERS], {"end2end": "True"}, "1x2x7"),
        ([0.3, 0.7], {}, "1x2,"),  # a classifier
        ([[48, 16, 16, 8, 0.9, 0.8]], {"names": "{0: 'a'}"}, "not a known"),  # YOLOv5's objectness
        (np.divide(DENSE, 128), {}, "not a known"),
        ([*DENSE[:4], [-3, 2, 1], [5, 0, -1]], {}, "not a known"),  # logits
        ([[*SHARES, 0.9, 1]], {"head": "Detect"}, "not a known"),
        (CORNERS + [[0] * 6] * 4, {}, "more than one way"),
        (DENSE, {"imgsz": "[32, 32]"}, "does not run"),
    ],
)
def test_an_output_that_is_not_surely_a_detectors_is_refused(tmp_path, rows, notes, cause):
    with pytest.raises(InputError, match=cause):
        fieldlens.load(exported(tmp_path / "best.onnx", rows, np.s_[:0], **notes))


@pytest.mark.parametrize(
    ("notes", "cause"),
    [
        ({"task": "segment"}, "not a detector"),
        ({"batch": "8"}, "batch=1"),
        ({"names": "dict(a=1)"}, "not one that"),
    ],
)
def test_other_exports_are_refused(tmp_path, notes, cause):
    with pytest.raises(InputError, match=cause):
        fieldlens.load(exported(tmp_path / "best.onnx", np.zeros((6, 1)), **notes))


def test_weather_lowers_scores_the_same_way_each_time(cli, run, orchard):
    command = (
        "eval",
        orchard,
        "--model",
        run.path,
        "--weather",
        "all",
        "--strength",
        0,
        "--strength",
        1,
    )
    result = json.loads(cli(*command, "--json")[1])
    clear, worst = result["conditions"][::2], result["conditions"][1::2]
    assert [row["weather"] for row in worst] == ["rain", "fog", "glare", "dusk"]
    assert all(row["ap50_95"] == pytest.approx(result["ap50_95"], abs=0.02) for row in clear)
    assert all(row["ap50_95"] != result["ap50_95"] for row in worst)
    assert worst[1]["ap50_95"] < result["ap50_95"] / 2
    assert f"{worst[0]['ap50_95']:.3f}" in cli(*command)[1]
