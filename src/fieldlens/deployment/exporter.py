"""`export`: write a model in another format, if it proves as accurate."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from fieldlens.core.arrays import Floats
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, make_folder
from fieldlens.core.output_folder import new_folder, require_absent, write_new_file
from fieldlens.core.versioned_json import parse_versioned
from fieldlens.datasets import Dataset, Sample, read_dataset
from fieldlens.datasets.layout import find_layout
from fieldlens.deployment.accuracy import accuracy, after_quantisation, score_model, shortfall
from fieldlens.deployment.formats import WRITERS
from fieldlens.deployment.int8 import quantised
from fieldlens.deployment.latency import synthetic_image
from fieldlens.evaluation.evaluator import with_classes_of
from fieldlens.runtime import Model, load
from fieldlens.runtime.model_file import MODEL_FILE, RUN_FORMAT_VERSION, SETTINGS, locate_model

_SCORED_IMAGES = 300
_SCORE_TOLERANCE, _BOX_TOLERANCE = 0.05, 0.05


@dataclass(frozen=True)
class Export:
    path: Path
    engine: str
    images: int = 0
    """Those that it was scored on. With none, raw outputs were compared on a synthetic image."""
    ap50_95: float | None = None
    float_ap50_95: float | None = None


def export(
    model: PathLike,
    out: PathLike,
    *,
    format: str = "onnx",
    int8: bool = False,
    data: PathLike | None = None,
) -> Export:
    """Write a file for "onnx", or a folder for "openvino" or "ncnn". Nothing is written over.

    It is scored beside the float model on the validation images of `data`, by default the run's
    own, and refused if it loses more than 0.01 AP50-95. `int8` is calibrated on training images.
    """
    target = Path(out)
    _check_request(target, format, int8)
    with tempfile.TemporaryDirectory() as scratch:
        if format == "onnx":
            require_absent(target)
            result = _write_checked(model, Path(scratch), format, int8, data)
            write_new_file(target, result.path.read_bytes())
        else:
            with new_folder(target, "export", complaint="already exists") as draft:
                result = _write_checked(model, Path(scratch), format, int8, data)
                shutil.copytree(result.path, draft, dirs_exist_ok=True)
    return replace(result, path=target)


def _write_checked(
    model: PathLike, scratch: Path, format: str, int8: bool, data: PathLike | None
) -> Export:
    source = locate_model(model)
    if source.suffix != ".onnx":
        raise InputError(f"{model}: is an export already; give its run")
    original, graph = load(source, engine="onnxruntime"), onnx.load(source)
    is_quantised = any(node.op_type == "QuantizeLinear" for node in graph.graph.node)
    if is_quantised or original.info.architecture == "ultralytics":
        raise InputError(f"{model}: only a float model that fieldlens trained can be exported")
    data = data or _data_of_run(source)
    if int8 and not data:
        raise InputError("--int8 needs labelled photos to be calibrated and scored on; give --data")
    calibration, scored = _split(original, data) if data else ((), ())
    if int8 and not calibration:
        raise InputError(f"{data}: --int8 needs training images to be calibrated on")

    if int8:
        graph = quantised(graph, original, calibration)
    written = WRITERS[format](graph, original.info, scratch)
    try:
        trial = load(written)
    except InputError:
        raise InputError(f"{model}: has a layer that {format} lacks; use another format") from None
    if not scored:
        _compare_outputs(original, trial)
        return Export(written, trial.engine)
    before, after = score_model(original, scored), score_model(trial, scored)
    if reason := shortfall(before, after):
        raise InputError(f"not exported: {reason}")
    if int8:
        folder = scratch / "new threshold"
        make_folder(folder)
        written = WRITERS[format](graph, after_quantisation(original.info, before, after), folder)
    return Export(written, trial.engine, len(scored), accuracy(after), accuracy(before))


def _check_request(target: Path, format: str, int8: bool) -> None:
    if format not in WRITERS:
        raise InputError(f"no format {format!r}; choose from {', '.join(WRITERS)}")
    if format == "ncnn" and int8:
        raise InputError("--int8 is for onnx and openvino; ncnn's Python package cannot calibrate")
    if format == "onnx" and target.suffix != ".onnx":
        raise InputError(f"{target}: the name of an ONNX file ends in .onnx")


def _data_of_run(model_file: Path) -> Path | None:
    settings = model_file.with_name(SETTINGS)
    if model_file.name != MODEL_FILE or not settings.exists():
        return None
    data = parse_versioned(settings.read_bytes(), RUN_FORMAT_VERSION, settings)[0].get("data")
    return Path(data) if data and Path(data).exists() else None


def _split(model: Model, data: PathLike) -> tuple[Sequence[Sample], Sequence[Sample]]:
    """The images to calibrate on, and those to score on. A test split is never read."""
    layout = find_layout(data)
    dataset = with_classes_of(model, read_dataset(layout, ("train", "val")), layout)
    dataset = _within_classes(dataset, len(model.names))
    validated_on, trained_on = set(model.info.validated_on), set(model.info.trained_on)
    unseen = [sample for sample in dataset.samples if sample.fingerprint not in trained_on]
    scored = (
        [sample for sample in dataset.samples if sample.fingerprint in validated_on]
        or [sample for sample in unseen if sample.split == "val"]
        or unseen[::2]
    )[:_SCORED_IMAGES]
    held_out = set(scored)
    # A photo that gave a strip to validation is both scored and calibrated on.
    calibration = [
        sample
        for sample in dataset.split("train")
        if sample not in held_out or sample.fingerprint in trained_on
    ]
    if all(sample.objects.is_difficult.all() for sample in scored):
        raise InputError(
            f"{data}: needs images that the model has not learnt, with objects of its classes "
            f"({', '.join(model.names)}), outside the test split"
        )
    return calibration, scored


def _within_classes(dataset: Dataset, count: int) -> Dataset:
    """Any model would score 0 in a further class, which would hide part of a loss in the mean."""
    samples = (replace(s, objects=s.objects[s.objects.class_ids < count]) for s in dataset.samples)
    return replace(dataset, names=dataset.names[:count], samples=tuple(samples))


def _compare_outputs(original: Model, trial: Model) -> None:
    side = max(trial.info.stride, 256 // trial.info.stride * trial.info.stride)
    batch = synthetic_image((side, side))[None]
    (boxes, scores), (own_boxes, own_scores) = original.network(batch), trial.network(batch)
    has_same_scores = _are_close(own_scores, scores, _SCORE_TOLERANCE)
    if not (has_same_scores and _are_close(own_boxes, boxes, _BOX_TOLERANCE * side)):
        raise InputError("not exported: the result does not compute what the float model does")


def _are_close(ours: Floats, theirs: Floats, tolerance: float) -> bool:
    # Sorted, since proposals of almost equal scores may change places.
    ours, theirs = np.sort(ours, 0), np.sort(theirs, 0)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0.05, tolerance)
