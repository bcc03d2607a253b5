"""Exported models: each is checked, and loads."""

import json
import re
import shutil
import threading
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
from builders import write
from kills import contents

import fieldlens
from fieldlens import InputError
from fieldlens.core.boxes import iou
from fieldlens.deployment import accuracy, formats, latency
from fieldlens.runtime import openvino_engine

needs_pnnx = pytest.mark.skipif(not find_spec("pnnx"), reason="needs the export extra")


@pytest.mark.parametrize(
    ("format", "int8", "engine"),
    [
        ("onnx", False, "OpenVINO (f32|bf16)"),
        ("onnx", True, "OpenVINO int8"),
        ("openvino", False, "OpenVINO (f32|bf16)"),
        ("openvino", True, "OpenVINO int8"),
        pytest.param("ncnn", False, "ncnn f32", marks=needs_pnnx),
    ],
)
def test_every_format_is_scored_loads_and_finds_the_same(
    run, model, orchard, tmp_path, monkeypatch, format, int8, engine
):
    # Four validation images are too few to tell 0.01.
    monkeypatch.setattr(accuracy, "MAX_AP_DROP", 0.08)
    out = tmp_path / "梨" / ("a.onnx" if format == "onnx" else "a")
    result = fieldlens.export(run, out, format=format, int8=int8)
    assert re.fullmatch(engine, result.engine)
    assert (result.path, result.images) == (out, 4)
    assert result.float_ap50_95 == pytest.approx(run.scores["ap50_95"], abs=0.03)
    exported, photo = fieldlens.load(out), orchard / "test/images/test004.jpg"
    expected, found = model(photo, conf=0.5), exported(photo, conf=0.3)
    assert len(expected) > 2
    assert iou(expected.xyxy, found.xyxy).max(axis=1).min() > 0.8
    assert (exported.names, exported.info.trained_on) == (model.names, model.info.trained_on)
    assert fieldlens.detect(orchard / "test", out, tmp_path / "found", scale=1.5).images == 8


def test_int8_quantises_the_layers_and_not_the_boxes_or_scores(run, tmp_path, monkeypatch):
    monkeypatch.setattr(accuracy, "MAX_AP_DROP", 1)
    nodes = list(onnx.load(fieldlens.export(run, tmp_path / "a.onnx", int8=True).path).graph.node)
    makers = {name: node.op_type for node in nodes for name in node.output}
    convolutions = [node for node in nodes if node.op_type == "Conv"]
    last = [node for node in convolutions if "_outputs" in node.input[1]]
    rounded = {makers[name] for node in convolutions if node not in last for name in node.input}
    assert rounded == {"DequantizeLinear"}
    decoded = {node.input[0] for node in last}
    for node in nodes:
        if decoded.intersection(node.input):
            assert node.op_type != "QuantizeLinear"
            decoded.update(node.output)
    assert {"boxes", "scores"} <= decoded
    with pytest.raises(InputError, match="only a float model"):
        fieldlens.export(tmp_path / "a.onnx", tmp_path / "b.onnx")


@pytest.mark.parametrize("has_data", [True, False])
def test_an_export_that_computes_something_else_is_refused(run, tmp_path, monkeypatch, has_data):
    def write_wrongly(graph, info, folder):
        next(node for node in graph.graph.node if node.op_type == "Sub").op_type = "Add"
        return formats.write_onnx(graph, info, folder)

    source = run if has_data else shutil.copy(run.model_file, tmp_path)
    assert fieldlens.export(source, tmp_path / "right.onnx").images == (4 if has_data else 0)
    monkeypatch.setitem(formats.WRITERS, "onnx", write_wrongly)
    with pytest.raises(InputError, match="not exported"):
        fieldlens.export(source, tmp_path / "wrong.onnx")
    assert not (tmp_path / "wrong.onnx").exists()


def test_data_with_other_classes_is_matched_by_name(run, orchard, tmp_path):
    data = shutil.copytree(orchard / "train", tmp_path / "data")
    usual = fieldlens.export(run, tmp_path / "out/usual.onnx", data=data)
    for path in data.glob("labels/train*.txt"):
        lines = [f"{2 - int(line[0])}{line[1:]}" for line in path.read_text().splitlines()]
        write(path, "\n".join([*lines, "0 0.5 0.5 0.1 0.1"]))
    write(data / "labels/classes.txt", "plum\npear\napple\n")
    other = fieldlens.export(run, tmp_path / "out/other.onnx", data=data)
    assert other.ap50_95 == usual.ap50_95 > 0.3
    for names, cause in {"a\nb\nc": "not the model's", "a\nb\nc\npear": "of its classes"}.items():
        write(data / "labels/classes.txt", names)
        with pytest.raises(InputError, match=cause):
            fieldlens.export(run, tmp_path / "out/none.onnx", data=data)
    assert set(contents(tmp_path / "out", hidden=True)) == {"usual.onnx", "other.onnx"}


@pytest.mark.slow
def test_a_file_that_appears_during_an_export_is_not_replaced(tmp_path, monkeypatch):
    def write_slowly(graph, info, folder):
        write(tmp_path / "a.onnx", "mine")
        return formats.write_onnx(graph, info, folder)

    monkeypatch.setitem(formats.WRITERS, "onnx", write_slowly)
    with pytest.raises(InputError, match="already exists"):
        fieldlens.export("fruit", tmp_path / "a.onnx")
    assert contents(tmp_path, hidden=True) == {"a.onnx": b"mine"}


@pytest.mark.slow
@pytest.mark.parametrize("format", ["openvino", pytest.param("ncnn", marks=needs_pnnx)])
def test_an_export_with_a_part_missing_says_so(cli, tmp_path, format):
    assert cli("export", "fruit", "--format", format, "--out", tmp_path)[0] == 0
    assert "already exists" in cli("export", "fruit", "--format", format, "--out", tmp_path)[2]
    write(tmp_path / "model.bin", "cut")
    with pytest.raises(InputError, match="damaged"):
        fieldlens.load(tmp_path)


@needs_pnnx
def test_bench_times_each_engine_of_each_model(cli, run, orchard, tmp_path, monkeypatch):
    monkeypatch.setattr(latency, "_ROUNDS", 1)
    monkeypatch.setattr(latency, "_WARM_UP_CALLS", 0)
    fieldlens.export("fruit", tmp_path, format="ncnn")
    options = "--model", run.path, "--model", tmp_path, "--seconds=0.1"
    timings = json.loads(cli("bench", orchard / "test/images", *options, "--json")[1])
    assert [one["engine"].split()[0] for one in timings][-2:] == ["ONNX", "ncnn"]
    assert all(0 < one["median_ms"] <= one["p99_ms"] for one in timings)
    assert "fruit" in cli("bench", "--seconds=0.1")[1]


@pytest.mark.parametrize("max_drop", [1, -1], ids=["passes", "refused"])
def test_a_run_opens_in_int8_only_if_that_passed(run, orchard, tmp_path, monkeypatch, max_drop):
    monkeypatch.setattr(accuracy, "MAX_AP_DROP", max_drop)
    # As 0.4.0 left a run: with no manifest.
    again = shutil.copytree(run, tmp_path / "again", ignore=shutil.ignore_patterns(".*"))
    shutil.copy(run.model_file, again / "model-int8.onnx")
    settings = {"crop": 128, "learning_rate": 1e-5, "int8": True}
    again = fieldlens.train(
        orchard, again, steps=1, start_from=run, settings=settings, overwrite=True, device="cpu"
    )
    loaded, passes = fieldlens.load(again), max_drop > 0
    operators = {node.op_type for node in onnx.load(loaded.path).graph.node}
    assert ("QuantizeLinear" in operators) == passes
    assert (again.path / "model-int8.onnx").exists() == passes
    assert fieldlens.load(again.model_file).path == again.model_file
    # The run's figures are those of the file that runs.
    scored = fieldlens.evaluate(orchard, again, split="val").scores.as_json()
    assert scored["ap50_95"] == pytest.approx(again.scores["ap50_95"], abs=1e-4)
    assert loaded.threshold == again.scores["threshold"]
    assert len({timing.model for timing in fieldlens.bench(again, seconds=0.01)}) == (
        2 if passes else 1
    )
    monkeypatch.setattr(accuracy, "MAX_AP_DROP", 0.08)
    assert fieldlens.export(again, tmp_path / "float.onnx").images


def test_int8_gives_the_same_once_it_is_compiled_for_a_shape(run, tmp_path, monkeypatch):
    monkeypatch.setattr(accuracy, "MAX_AP_DROP", 1)
    engine = fieldlens.load(fieldlens.export(run, tmp_path / "a.onnx", int8=True).path).network
    monkeypatch.setattr(openvino_engine, "_CALLS_BEFORE_STATIC", 2)
    monkeypatch.setattr(openvino_engine, "_MAX_STATIC_SHAPES", 1)
    rng, others = np.random.default_rng(0), set(threading.enumerate())
    batches = [rng.integers(256, size=(1, 64, width, 3), dtype=np.uint8) for width in (96, 64)]
    first = [engine(batch) for batch in batches * 2][:2]
    for thread in set(threading.enumerate()) - others:
        thread.join()
    assert list(engine._static) == [batches[0].shape]
    assert engine._static[batches[0].shape] is not engine._dynamic
    np.testing.assert_equal([engine(batch) for batch in batches], first)
