"""Weed maps, on drawn beds where the right answer is known."""

import json
import math

import cv2
import numpy as np
import pytest
from builders import detections, orientation, read_csv, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fieldlens
from fieldlens import InputError, WeedMapper
from fieldlens.core.views import Sizes
from fieldlens.footage import VideoWriter
from fieldlens.runtime import Model
from fieldlens.runtime.model_file import ModelInfo
from fieldlens.weed_maps.components import Components
from fieldlens.weed_maps.vegetation import METHODS, seeded

SOIL, LEAF, CABBAGE = (125, 100, 85), (80, 150, 60), (90, 170, 150)
BOX = [100, 70, 200, 170]


def ground(colour=SOIL, size=(400, 240), seed=0):
    """Clods of every brightness, and a little sensor noise."""
    rng = np.random.default_rng(seed)
    light = cv2.resize(rng.uniform(0.7, 1.2, (size[1] // 6, size[0] // 6)), size)
    return np.uint8((light[..., None] * colour + rng.normal(0, 2, (*size[::-1], 3))).clip(0, 255))


def bed():
    """A cabbage in `BOX`, a square weed, and a ring-shaped one with soil at its centroid."""
    image, truth = ground(), np.zeros((240, 400), np.uint8)
    cv2.circle(truth, (150, 120), 49, 2, -1)
    truth[20:40, 300:330] = 1
    cv2.circle(truth, (320, 170), 30, 1, 9)
    image[truth == 1], image[truth == 2] = LEAF, CABBAGE
    return image, truth


def finds(*boxes, **options):
    return lambda _: detections(list(boxes), **options)


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 12), st.floats(0, 1))
def test_components_are_measured_as_opencv_does(seed, height, width, density):
    rng = np.random.default_rng(seed)
    mask = np.uint8(rng.random((height, width)) < density)
    components, (_, labels, stats, centroids) = (
        Components(mask),
        cv2.connectedComponentsWithStats(mask),
    )
    assert components.areas[1:].tolist() == stats[1:, 4].tolist()
    assert (
        components.boxes[1:].tolist()
        == np.c_[stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]].tolist()
    )
    assert components.centroids[1:] == pytest.approx(centroids[1:])
    seeds = mask & (rng.random(mask.shape) < 0.2)
    (x1, x2), (y1, y2) = (np.sort(rng.integers(0, side + 1, 2)) for side in (width, height))
    inside = np.bincount(labels[y1:y2, x1:x2].ravel(), minlength=components.count)
    within = zip(*components.areas_within(np.array([x1, y1, x2, y2])), strict=True)
    assert dict(within) == {label: area for label, area in enumerate(inside) if label and area}
    heights = rng.integers(0, 3, mask.shape, np.uint8)
    for label, (x, y) in enumerate(components.peaks(heights)[1:], 1):
        tops = np.argwhere((labels == label) & (heights == heights[labels == label].max()))[:, ::-1]
        assert [x, y] in tops.tolist()
        nearest = np.hypot(*(tops - centroids[label]).T).min()
        assert math.dist((x, y), centroids[label]) == pytest.approx(nearest)
    parts = Components(seeds)
    assert np.array_equal(parts.parents_among(components)[parts.labels], labels * seeds)
    components.fill(mask, ~components.touching(seeds), 0)
    assert np.array_equal(mask, np.isin(labels, labels[seeds > 0]))


@pytest.mark.parametrize("method", [name for name in METHODS if name != "green"])
def test_each_method_maps_a_clean_bed(method):
    image, truth = bed()
    found = WeedMapper(finds(BOX), method=method)(image)
    assert (found.mask == truth).mean() > 0.985
    assert found.xyxy == pytest.approx(
        np.array([[300, 20, 330, 40], [285, 135, 356, 206]]), abs=1.5
    )
    assert found.centroids == pytest.approx(np.array([[314.5, 29.5], [320, 170]]), abs=0.5)
    assert found.areas[0] == pytest.approx(600, rel=0.2)


def test_the_green_channel_finds_bright_plants_on_dark_soil():
    image = ground((40, 30, 25))
    image[20:60, 20:60] = 90, 200, 70
    assert WeedMapper(finds(), method="green")(image).xyxy.tolist() == [[20, 20, 60, 60]]


@pytest.mark.parametrize(
    "colour", [SOIL, (194, 178, 128), (120, 120, 120), (30, 26, 22), (205, 190, 110)]
)
def test_bare_soil_has_no_weeds(colour):
    assert not WeedMapper(finds())(ground(colour)).mask.any()


def test_otsu_finds_weeds_in_bare_sand():
    assert len(WeedMapper(finds(), method="paper")(ground((194, 178, 128)))) > 3


def test_a_full_canopy_stays_whole_where_otsu_splits_it():
    canopy = ground(LEAF)
    assert seeded(canopy).all()
    assert METHODS["paper"](canopy).mean() < 0.8


def test_shade_and_glare_lose_no_leaf():
    image, truth = bed()
    image[:, 250:] = image[:, 250:] * [0.25, 0.28, 0.33]
    image[110:115, 140:145] = image[200:205, 40:45] = 250
    found = WeedMapper(finds(BOX))(image)
    assert (found.mask[truth > 0] == truth[truth > 0]).mean() > 0.99
    assert (len(found), found.mask[112, 142], found.mask[202, 42]) == (2, 2, 0)


def test_a_target_lies_on_its_weed_with_its_distance_to_the_crop():
    found = WeedMapper(finds(BOX))(bed()[0])
    (x, y), (ring_x, ring_y) = found.targets
    assert (x, y) == pytest.approx((314.5, 29.5), abs=2)
    assert (found.mask[ring_y, ring_x], found.mask[170, 320]) == (1, 0)
    assert found.crop_distances[0] == pytest.approx(math.hypot(x - 150, y - 120) - 49, abs=1.5)
    assert WeedMapper(finds(), fallow=True)(bed()[0]).crop_distances.tolist() == [math.inf] * 3
    assert WeedMapper(finds([340, 0, 380, 60]))(bed()[0]).crop_distances[0] == 340 - x


def test_a_leaf_past_its_box_is_crop_and_a_mat_of_weeds_is_not():
    image, _ = bed()
    image[113:127, 195:250] = CABBAGE
    image[110:130, 10:105] = LEAF
    ours, papers = (WeedMapper(finds(BOX), method=m)(image).mask for m in ("seeded", "paper"))
    assert (ours[120, 240], papers[120, 240]) == (2, 1)
    assert (ours[120, 98], ours[120, 90]) == (3, 1)  # spared in the margin, but not as crop


def stub_model(names, score):
    def network(batch):
        scores = np.eye(len(names), dtype=np.float32)[:2] * [[score], [0.9]]
        return np.float32([BOX, [300, 20, 330, 40]]), scores

    return Model(network, ModelInfo("stub", names, Sizes.fixed(400), threshold=0.5), "test")


def test_a_doubtful_crop_is_spared_and_a_weed_class_is_not():
    model, image = stub_model(("cabbage", "grass weed"), score=0.3), bed()[0]

    def classes(**options):
        mask = WeedMapper(model, **options)(image).mask
        return mask[120, 150], mask[30, 315]

    assert classes() == (2, 1)
    assert (classes(method="paper"), classes(conf=0.5)) == ((1, 1), (3, 3))
    assert classes(crop=["grass weed"]) == (1, 2)
    with pytest.raises(InputError, match="choose from cabbage, grass weed"):
        classes(crop="kale")


def test_a_video_spares_a_crop_through_missed_frames_as_the_ground_moves():
    field = ground(size=(1000, 240))
    cv2.circle(field, (350, 120), 30, CABBAGE, -1)
    frames = [field[:, 12 * n : 12 * n + 400] for n in range(20)]
    answers = iter([[320, 90, 381, 151]] + [[]] * 19)
    maps = list(WeedMapper(lambda _: detections(next(answers))).video(frames))
    assert [len(found) for found in maps] == [0] * 20
    assert maps[15].crops.xyxy[0] == pytest.approx([140, 90, 201, 151], abs=6)


def test_the_spray_grid_by_hand():
    image, _ = bed()
    image[80:90, 5:15] = LEAF
    grid = WeedMapper(finds(BOX))(image).spray_grid(nozzles=5, rows=2)
    assert grid.has_crop.astype(int).tolist() == [[0, 1, 1, 0, 0]] * 2
    assert grid.spray.astype(int).tolist() == [[1, 0, 0, 1, 1], [0, 0, 0, 1, 1]]
    assert grid.weed_share[0, 0] == pytest.approx(100 / (80 * 120), rel=0.35)
    assert not WeedMapper(finds(BOX))(image).spray_grid(1, 1).spray.any()


@pytest.fixture
def beds(tmp_path):
    folder, (image, _) = tmp_path / "beds", bed()
    (folder / "row 1").mkdir(parents=True)
    Image.fromarray(np.rot90(image)).save(folder / "row 1/=菜.png", exif=orientation(6))
    Image.fromarray(ground()).save(folder / "soil.jpg")
    write(folder / "broken.jpg", "no image")
    return folder


def test_a_batch_writes_every_output_upright_and_full_size(beds):
    out, lines = beds / "out", []
    for _ in range(2):
        batch = fieldlens.weeds(
            beds, finds(BOX), out, mm_per_px=0.5, nozzles=5, rows=2, on_line=lines.append
        )
    assert (batch.images, batch.weeds, len(batch.unreadable)) == (2, 2, 1)
    square, _ = read_csv(out / "weeds.csv")
    assert list(square)[:8] == ["image", "x", "y", "x1", "y1", "x2", "y2", "area"]
    assert square["image"] == "row 1/=菜.png"
    assert (float(square["x"]), float(square["y"])) == pytest.approx((314.5, 29.5), abs=0.2)
    assert float(square["area_mm2"]) == float(square["area"]) / 4
    assert float(square["crop_distance_mm"]) == pytest.approx(
        float(square["crop_distance"]) / 2, abs=0.01
    )
    mask = np.array(Image.open(out / "masks/row 1/=菜.png"))
    assert (mask == bed()[1]).mean() > 0.99
    covers = {row["image"]: float(row["weed_cover"]) for row in read_csv(out / "cover.csv")}
    assert covers == pytest.approx({"soil.jpg": 0, "row 1/=菜.png": (mask == 1).mean()}, abs=1e-6)
    assert sum(int(row["spray"]) for row in read_csv(out / "spray.csv")) == 4
    assert json.loads(lines[-1])["spray"] == [[0, 0, 0, 1, 1]] * 2
    assert (out / "frames.jsonl").read_text().splitlines() == lines[2:]
    assert Image.open(out / "pictures/soil.jpg").size == (400, 240)


def test_true_masks_are_never_written_over(beds):
    mine = write(beds / "masks/soil.png", "drawn with care")
    with pytest.raises(InputError, match="could replace"):
        fieldlens.weeds(beds, finds(), beds)
    assert mine.read_text() == "drawn with care"


def test_a_video_gives_a_line_a_frame_and_is_reported_if_cut_short(cli, run, tmp_path):
    writer = VideoWriter(tmp_path / "pass.avi", 10)
    for seed in range(30):
        writer.write(ground(seed=seed) if seed else bed()[0])
    writer.close()
    options = "--model", run.path, "--nozzles", 4, "--jsonl", "--out"
    status, output, _ = cli("weeds", tmp_path / "pass.avi", *options, tmp_path / "out")
    lines = [json.loads(line) for line in output.splitlines()]
    assert (status, [line["seconds"] for line in lines]) == (0, [n / 10 for n in range(30)])
    assert (lines[7]["image"], lines[7]["weeds"], lines[7]["spray"]) == (
        "pass.avi/000007",
        [],
        [[0] * 4],
    )
    assert sum(lines[0][f"{kind}_cover"] for kind in ("weed", "crop", "unknown")) > 0.09
    assert len(list(tmp_path.glob("out/masks/pass.avi/*.png"))) == 30
    assert (
        cv2.VideoCapture(tmp_path / "out/pictures/pass.avi.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 30
    )

    content = (tmp_path / "pass.avi").read_bytes()
    (tmp_path / "cut.avi").write_bytes(content[: len(content) // 2])
    status, _, messages = cli("weeds", tmp_path / "cut.avi", *options, tmp_path / "cut")
    assert (status, "of its 30 frames" in messages) == (1, True)


@pytest.fixture
def labelled(tmp_path):
    """The truth calls the ring a second crop, and has a brown weed that no method can see."""
    image, truth = bed()
    truth[100:, 250:] *= 2
    truth[200:220, 20:50] = 1
    for name, picture in (("images", image), ("masks", truth)):
        (tmp_path / name).mkdir()
        Image.fromarray(picture).save(tmp_path / name / "a.png")
    return tmp_path, truth


def test_weed_scores_by_hand(labelled):
    folder, truth = labelled
    scores = fieldlens.evaluate_weeds(folder, finds(BOX)).methods["seeded"]
    ring, crop, plants = (truth[:, 250:] == 2).sum(), (truth == 2).sum(), (truth > 0).sum()
    assert (scores["weeds_hit"], scores["targets_on_crop"]) == (0.5, 0.5)
    assert scores["crop_as_weed"] == pytest.approx(ring / crop, abs=0.005)
    assert scores["weed_iou"] == pytest.approx(600 / (1200 + ring), abs=0.025)
    assert scores["mean_pixel_accuracy"] == pytest.approx(1 - 300 / plants, abs=0.005)
    assert scores["vegetation_iou"] == pytest.approx(1 - 600 / plants, abs=0.04)


def test_eval_on_masks_alone_compares_the_methods_around_the_true_crops(cli, labelled):
    folder, _ = labelled
    result = json.loads(cli("eval", folder, "--json")[1])
    assert (result["crops_from"], result["crop_as_weed"]) == ("masks", 0)
    table = cli("eval", folder, "--method", "all")[1]
    assert all(name in table for name in (*METHODS, f"{result['weed_iou']:.4f}"))


def test_masks_of_the_crop_alone_give_only_what_they_can(labelled):
    folder, truth = labelled
    (folder / "masks").rename(folder / "crop-masks")
    Image.fromarray(np.uint8(255 * (truth == 2))).save(folder / "crop-masks/a.png")
    scores = fieldlens.evaluate_weeds(folder, finds(), fallow=True).methods["seeded"]
    assert (scores["weed_iou"], scores["crop_as_weed"]) == (None, pytest.approx(1, abs=0.005))
    (folder / "crop-masks").rename(folder / "masks")
    with pytest.raises(InputError, match=r"a\.png: has the value 255"):
        fieldlens.evaluate_weeds(folder)
