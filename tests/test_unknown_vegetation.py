"""Where crop cannot be told from weed, nothing is sprayed."""

import json
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from builders import detections, read_csv
from PIL import Image
from test_maps import write_mosaic
from test_weeds import BOX, CABBAGE, LEAF, bed, finds, ground

import fieldlens
from fieldlens import WeedMapper
from fieldlens.core.views import Sizes
from fieldlens.maps import mosaic
from fieldlens.runtime import Model
from fieldlens.runtime.appearance import Appearance, training_features
from fieldlens.runtime.model_file import ModelInfo
from fieldlens.weed_maps import weed_map
from fieldlens.weed_maps.components import Components

SOIL, WEED, CROP, UNKNOWN = range(4)


def whole_cabbages(image):
    """A detector that misses every plant which the frame cuts."""
    components = Components(
        np.uint8(cv2.inRange(image, np.subtract(CABBAGE, 9), np.add(CABBAGE, 9)) > 0)
    )
    boxes = components.boxes[1:]
    is_whole = (boxes[:, :2] > 0).all(axis=1) & (boxes[:, 2:] < image.shape[1::-1]).all(axis=1)
    return detections(boxes[is_whole])


def model_of(detector, score=0.9, appearance=None):
    def network(batch):
        boxes = detector(batch[0, :240]).xyxy
        return boxes, np.full((len(boxes), 1), score, np.float32)

    info = ModelInfo("stub", ("cabbage",), Sizes.fixed(400), 0.5, appearance=appearance)
    return Model(network, info, "test")


def plant_row(length, cabbages, weeds):
    field = ground(size=(length, 240))
    for x in cabbages:
        cv2.circle(field, (x, 120), 40, CABBAGE, -1)
    for x in weeds:
        cv2.circle(field, (x, 40), 12, LEAF, -1)
    return field


def walk(field, step=20):
    return [field[:, left : left + 400] for left in range(0, field.shape[1] - 399, step)]


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("shown", [5, 40, 75])
def test_a_plant_that_the_frame_cuts_is_unknown(turns, shown):
    image = np.rot90(plant_row(400, [150, 440 - shown], [250]), turns)
    found = WeedMapper(whole_cabbages)(image)
    mask = np.rot90(found.mask, -turns)
    assert (mask[120, 398], mask[120, 150], mask[40, 250]) == (UNKNOWN, CROP, WEED)
    assert (len(found), found.unknown_reason) == (1, "at the edge or near the crop")


def test_a_mat_is_weeded_but_for_its_rim_and_a_crop_within_it():
    image = plant_row(600, [100], [])
    image[:, 200:] = ground(LEAF, (400, 240))
    cv2.circle(image, (590, 120), 40, CABBAGE, -1)
    mask = WeedMapper(whole_cabbages)(image).mask
    assert (mask[120, 350], mask[3, 350]) == (WEED, UNKNOWN)
    assert (mask[(image == CABBAGE).all(axis=2)] != WEED).all()


def test_a_whole_plant_that_a_model_overlooks_is_unknown_and_a_weed_as_large_is_not():
    image = plant_row(400, [70, 200], [])
    cv2.circle(image, (320, 120), 40, LEAF, -1)
    mask = WeedMapper(model_of(finds([30, 80, 111, 161])))(image).mask
    assert mask[120, [70, 200, 320]].tolist() == [CROP, UNKNOWN, WEED]


def test_no_crop_is_unknown_unless_the_ground_is_fallow(tmp_path):
    image, truth = bed()
    Image.fromarray(image).save(photo := tmp_path / "a.png")
    batch = fieldlens.weeds(photo, finds(), tmp_path / "out", nozzles=5, rows=2)
    assert (batch.weeds, batch.unknown) == (0, {"no crop found": 1})
    assert (np.array(Image.open(tmp_path / "out/masks/a.png"))[truth > 0] == UNKNOWN).mean() > 0.99
    cells, (cover,) = read_csv(tmp_path / "out/spray.csv"), read_csv(tmp_path / "out/cover.csv")
    assert [cell["spray"] for cell in cells] == ["0"] * 10
    assert sum(int(cell["has_unknown"]) for cell in cells) == 8
    assert float(cover["unknown_cover"]) == pytest.approx((truth > 0).mean(), rel=0.1)
    assert cover["unknown_reason"] == "no crop found"
    image[:10, :10] = LEAF
    assert len(WeedMapper(finds(), fallow=True)(image)) == 4


def test_a_cell_with_a_weed_and_a_cut_plant_is_not_sprayed():
    grid = WeedMapper(whole_cabbages)(plant_row(400, [50, 420], [250, 340])).spray_grid(4, 1)
    assert grid.spray.tolist() == [[False, False, True, False]]
    assert grid.weed_share[0, 3] > 0


@pytest.mark.parametrize("fallow", [False, True])
def test_a_dark_frame_is_unknown_and_a_dim_one_is_not(fallow):
    mapper = WeedMapper(finds(BOX), fallow=fallow)
    dark, dim = (mapper(np.uint8(bed()[0] * gain)) for gain in (0.15, 0.4))
    assert (len(dark), dark.unknown_reason, dark.unknown_cover > 0) == (0, "too dark", True)
    assert len(dim) == 2


def test_a_model_knows_its_own_crop_from_another_that_it_finds():
    box = np.float32([BOX])
    photos = [training_features(bed()[0], box, turn) for turn in range(8)]
    mapper = WeedMapper(model_of(finds(BOX), appearance=Appearance.fit(photos)))
    assert len(mapper(bed()[0])) == 2
    other = bed()[0]
    other[70:170, 100:200] = ground(size=(100, 100))
    other[70:170:8, 100:200] = other[71:170:8, 100:200] = other[72:170:8, 100:200] = LEAF
    assert (len(found := mapper(other)), found.unknown_reason) == (0, "unlike the model's crop")
    assert found.crop_cover == 0


def test_a_trained_model_stores_its_crop_and_sprays_no_other(cli, run, model, orchard, tmp_path):
    own = [WeedMapper(model)(path) for path in orchard.glob("test/images/*")]
    assert all(found.unknown_reason != "unlike the model's crop" for found in own)
    image = bed()[0]
    cv2.circle(image, (50, 200), 12, (205, 40, 35), -1)
    Image.fromarray(image).save(photo := tmp_path / "bed.png")
    assert len(model(photo))
    status, output, _ = cli("weeds", photo, "--model", run.path, "--out", tmp_path / "out")
    assert (status, "--fallow" in output) == (0, True)
    assert read_csv(tmp_path / "out/weeds.csv") == []


def test_a_model_with_no_appearance_must_be_sure_and_fruit_never_is():
    image = bed()[0]
    assert [len(WeedMapper(model_of(finds(BOX), score))(image)) for score in (0.55, 0.7)] == [0, 2]
    shipped = model_of(finds(BOX))
    shipped.info = replace(shipped.info, is_generic=fieldlens.load().info.is_generic)
    assert len(WeedMapper(shipped)(image)) == 0


def test_a_gap_in_a_known_row_is_weeded_and_the_land_far_beyond_is_not():
    field = plant_row(3000, [100, 200, 300], range(500, 3000, 200))
    maps = list(WeedMapper(model_of(whole_cabbages)).video(walk(field, 40)))
    assert [len(found.crops) for found in maps[10:]] == [0] * len(maps[10:])
    assert all(len(found) for found in maps[10:40])
    assert {(len(found), found.unknown_reason) for found in maps[50:]} == {(0, "no crop found")}


def test_a_cut_to_another_field_ends_the_gap():
    other = ground((170, 150, 120), seed=5)
    cv2.circle(other, (200, 40), 12, LEAF, -1)
    frames = walk(plant_row(500, [200, 300], [250])) + [other] * 3
    counts = [len(found) for found in WeedMapper(model_of(whole_cabbages)).video(frames)]
    assert counts == [1] * 6 + [0] * 3


def test_a_weed_is_unknown_as_it_enters_and_known_as_it_leaves():
    frames = walk(plant_row(900, range(60, 900, 110), [440]), step=10)
    maps = list(WeedMapper(whole_cabbages).video(frames))
    assert (maps[4].mask[40, 397], maps[44].mask[40, 3]) == (UNKNOWN, WEED)
    assert maps[44].ids.tolist() == maps[20].ids.tolist() == [1]
    assert all((found.targets[:, 1] < 60).all() for found in maps)


def test_the_command_maps_a_video_as_python_does(tmp_path):
    frames, lines = walk(plant_row(700, [60, 170], [250, 440])), []
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    fieldlens.weeds(tmp_path, whole_cabbages, tmp_path / "out", frames=True, on_line=lines.append)
    areas = [[weed["area"] for weed in json.loads(line)["weeds"]] for line in lines]
    assert areas == [found.areas.tolist() for found in WeedMapper(whole_cabbages).video(frames)]
    assert all(areas)


def test_a_mosaics_own_edge_cuts_plants_and_its_seams_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(mosaic, "CORE_SIDE", 256)
    image = plant_row(1100, [10, *range(150, 1000, 120)], [256, 512, 768])
    fieldlens.weeds(write_mosaic(tmp_path / "a.tif", image), whole_cabbages, tmp_path / "out")
    xs = sorted(round(float(row["x"])) for row in read_csv(tmp_path / "out/weeds.csv"))
    assert xs == [256, 512, 768]
    assert float(read_csv(tmp_path / "out/cover.csv")[0]["unknown_cover"]) > 0.01


def test_crop_cover_leaves_out_the_weeds_in_a_crops_box():
    image, truth = ground(LEAF), np.zeros((240, 400), np.uint8)
    cv2.ellipse(truth, (150, 120), (49, 18), 45, 0, 360, 1, -1)
    cv2.ellipse(truth, (150, 120), (49, 18), -45, 0, 360, 1, -1)
    image[truth > 0] = CABBAGE
    found = WeedMapper(finds([112, 82, 188, 158]))(image)
    assert found.crop_cover == pytest.approx(truth.mean(), rel=0.1)
    assert (found.mask[82:158, 112:188] != WEED).all()


def test_both_ways_to_a_crops_distance_agree(monkeypatch):
    found = WeedMapper(finds(BOX))(bed()[0])
    by_outline = found.crop_distances
    monkeypatch.setattr(weed_map, "_PAIRS_A_PIXEL", 0)
    assert replace(found).crop_distances == pytest.approx(by_outline, abs=0.01)


def test_a_green_photo_takes_a_few_bytes_a_pixel():
    image = np.full((3000, 4000, 3), LEAF, np.uint8)
    tracemalloc.start()
    found = WeedMapper(finds(), fallow=True)(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.targets[0] == pytest.approx([2000, 1500], abs=1)
    assert peak < 25 * found.mask.size
