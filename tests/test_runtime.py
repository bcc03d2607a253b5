import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from builders import detections
from PIL import Image

import fieldlens
from fieldlens import InputError, Model
from fieldlens.core.boxes import as_boxes, iou
from fieldlens.core.images import PhotoFile, as_photo
from fieldlens.networks import Deployed, DetectorNetwork
from fieldlens.runtime.engines import open_engine
from fieldlens.runtime.model_file import ModelInfo
from fieldlens.runtime.predictor import Predictor
from fieldlens.runtime.scale import ScaleProbe
from fieldlens.showcase.orchard import draw_scene
from fieldlens.training.start_weights import read_start


@pytest.fixture(scope="module")
def photo(orchard):
    return orchard / "test/images/test000.jpg"


def share_found(found, boxes):
    return (iou(boxes, found.xyxy).max(axis=1, initial=0) > 0.5).mean()


def test_paths_images_and_frames_give_the_same(model, photo):
    found = model(photo)
    assert len(found) > 0
    assert (found.xyxy.dtype, model.names) == (np.float32, ["apple", "pear"])
    assert len(found) == round(model(photo, conf=0.1).scores.sum())
    pixels = PhotoFile(photo).pixels()
    for other in (model(str(photo)), model(Image.fromarray(pixels)), model(pixels)):
        assert np.array_equal(other.xyxy, found.xyxy)
    assert np.array_equal(model(cv2.imread(str(photo)), bgr=True).xyxy, found.xyxy)


def test_threads_share_a_model(model, orchard):
    paths = sorted((orchard / "test/images").iterdir()) * 4
    with ThreadPoolExecutor(4) as pool:
        for path, found in zip(paths, pool.map(model, paths), strict=True):
            assert np.array_equal(found.xyxy, model(path).xyxy)


@pytest.mark.parametrize("engine", [None, "onnxruntime"])
def test_engines_agree_with_torch_far_from_the_origin(run, engine):
    start = read_start(run)
    network = DetectorNetwork(start.architecture, 2).eval()
    network.load_state_dict(start.tensors)
    batch = draw_scene((3200, 224), np.random.default_rng(1))[0][None]
    with torch.no_grad():
        boxes, scores = (t.numpy() for t in Deployed(network)(torch.from_numpy(batch)))
    opened = open_engine(run.model_file, engine, "cpu", None, 1)
    our_boxes, our_scores = opened(batch)
    # bfloat16 coordinates would move in steps of 16 px here.
    box_tolerance, score_tolerance = (1, 0.08) if "bf16" in opened.name else (0.01, 1e-4)
    confident = scores.max(axis=1) > 0.3
    assert boxes[confident].max() > 2500
    assert abs(our_boxes - boxes)[confident].max() < box_tolerance
    assert abs(our_scores - scores).max() < score_tolerance


def test_the_model_file_alone_is_a_whole_model(run, model, photo, tmp_path):
    alone = fieldlens.load(shutil.copy(run.model_file, tmp_path / "梨 model.onnx"))
    assert alone.info == model.info
    assert np.array_equal(alone(photo).xyxy, model(photo).xyxy)


def test_a_wider_view_is_tiled_at_the_same_pixels(run):
    image, boxes, _ = draw_scene((2200, 1300), np.random.default_rng(2))
    found = Predictor(run)(image)
    assert share_found(found, boxes) > 0.85
    assert len(found) == pytest.approx(len(boxes), rel=0.1)


def test_a_sharper_camera_is_shrunk_to_the_same_frame(run):
    image, boxes, _ = draw_scene((320, 256), np.random.default_rng(3))
    found = fieldlens.load(run)(cv2.resize(image, None, fx=8, fy=8))
    assert share_found(found, boxes * 8) > 0.7
    assert len(found) <= len(boxes) + 1


def test_a_model_keeps_no_scale_from_an_earlier_photo(model):
    wide = draw_scene((1280, 1024), np.random.default_rng(4))[0]
    close_up = cv2.resize(wide[:256, :320], (1280, 1024))
    scales = [model.choose_scale(as_photo(image)) for image in (wide, close_up, wide)]
    assert scales[0] == scales[2] > 2 * scales[1]


def test_frames_of_one_plant_each_settle_the_scale_together():
    probe = ScaleProbe([0.25, 0.5, 1], object_size=40)
    for _ in range(3):
        probe.add(lambda scale: detections([0, 0, 80, 80]))
    assert (probe.objects, probe.best) == (3, 0.5)


def test_many_doubtful_boxes_do_not_outvote_a_few_sure_ones():
    def detect_at(scale):
        count, score = (30, 0.65) if scale == 1 else (4, 0.9)
        return detections([[0, 0, 40 / scale, 40 / scale]] * count, [score] * count)

    probe = ScaleProbe([0.125, 1], object_size=40)
    probe.add(detect_at)
    assert probe.best == 0.125


@pytest.mark.parametrize("size", [(1, 1), (700, 3), (33, 47)])
def test_odd_sizes_run(model, size):
    found = model(np.zeros((*size, 3), np.uint8), conf=0)
    assert (found.xyxy <= np.tile(size[::-1], 2) + 1e-3).all()


def test_giants_come_from_the_zoomed_out_view_and_small_objects_once(model):
    def sees_only_small_whole_squares(batch):
        _, _, stats, _ = cv2.connectedComponentsWithStats(
            (batch[0, :, :, 0] > 200).astype(np.uint8)
        )
        boxes = as_boxes([[x, y, x + w, y + h] for x, y, w, h, _ in stats[1:] if max(w, h) <= 320])
        return boxes, np.ones((len(boxes), 1), np.float32)

    sizes = replace(model.info.sizes, scale=1, long_side_range=(2000, 2000), reach=320, zoom_out=4)
    info = replace(model.info, sizes=replace(sizes, fills_frame=False, smallest=None))
    image = np.zeros((1600, 2000, 3), np.uint8)
    image[200:1400, 100:1300] = image[40:80, 1600:1640] = image[1000:1280, 1500:1780] = 255
    found = Model(sees_only_small_whole_squares, info, "test")(image)
    expected = [[100, 200, 1300, 1400], [1500, 1000, 1780, 1280], [1600, 40, 1640, 80]]
    assert sorted(found.xyxy.tolist()) == expected


@pytest.mark.parametrize("engine", [None, "onnxruntime"])
def test_files_that_are_not_models_are_refused(run, tmp_path, engine):
    graph = onnx.load(run.model_file)
    newer = json.loads(graph.metadata_props[0].value) | {"format_version": 99}
    for cause, metadata in {
        "newer fieldlens": {"fieldlens": json.dumps(newer)},
        "not one": {},
    }.items():
        onnx.helper.set_model_props(graph, metadata)
        onnx.save(graph, tmp_path / "a.onnx")
        with pytest.raises(InputError, match=cause):
            fieldlens.load(tmp_path / "a.onnx", engine=engine)
    with pytest.raises(InputError, match="not an ONNX model"):
        fieldlens.load(run.report, engine=engine)


def test_version_1_metadata_opens():
    stored = """{"format_version": 1, "architecture": "scout", "names": ["pear"], "threshold": 0.4,
        "sizes": {"scale": 0.5, "long_side": 640, "long_side_range": [600, 700], "tile": 1024,
                  "fills_frame": true, "object_size": 42.0, "reach": 96, "zoom_out": 1.0},
        "stride": 32, "pad_value": 114, "trained_on": ["00ff"], "validated_on": []}"""
    info = ModelInfo.from_json(stored, Path("model.onnx"))
    assert (info.names, info.threshold, info.trained_on) == (("pear",), 0.4, ("00ff",))
    assert info.sizes.scale_for((320, 240)) == 1
