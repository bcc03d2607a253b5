"""Mosaics and GPS tags, and jobs that were stopped."""

import json
import shutil

import cv2
import numpy as np
import pytest
import rasterio
from builders import detections, read_csv, write, write_image
from PIL import ExifTags, Image
from rasterio import CRS, Affine
from rasterio.enums import ColorInterp
from scenery import find_discs, scatter

import fieldlens
from fieldlens import InputError
from fieldlens.core.images import PhotoFile
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.tags import capture_time, gps_position, is_georeferenced
from fieldlens.core.views import Sizes
from fieldlens.maps import mosaic
from fieldlens.runtime import Model
from fieldlens.runtime.model_file import ModelInfo

SIZE, SOIL, LEAF = (1300, 900), (125, 100, 85), (80, 150, 60)
# In each, the top left corner is at 15 degrees east on the equator, and a pixel is about 1 cm.
PLACES = {
    "EPSG:32633": Affine(0.01, 0, 500_000, 0, -0.01, 0),
    "EPSG:4326": Affine(0.01 / 111_319.5, 0, 15, 0, -0.01 / 110_574.3, 0),
    "EPSG:3857": Affine(0.01, 0, 1_669_792.3619, 0, -0.01 * 111_319.5 / 110_574.3, 0),
}


@pytest.fixture(autouse=True)
def _small_patches(monkeypatch):
    monkeypatch.setattr(mosaic, "CORE_SIDE", 256)


def write_mosaic(path, image, crs="EPSG:32633", names=(), marks=(), **options):
    options = {"transform": PLACES.get(crs), "photometric": "RGB", "tiled": True} | options
    shape = *image.shape[1::-1], image.shape[2]
    with rasterio.open(path, "w", "GTiff", *shape, crs, dtype=image.dtype, **options) as raster:
        if names:
            raster.descriptions = names
        if marks:
            raster.colorinterp = [ColorInterp[mark] for mark in marks]
        raster.write(image.transpose(2, 0, 1))
    return path


@pytest.fixture
def perfect(tmp_path):
    """It finds every disc, a little differently in each patch, and counts its calls."""

    def network(batch):
        model.calls += 1
        if model.calls == model.stops_at:
            raise KeyboardInterrupt
        # Seeded by the patch, since threads take patches in no fixed order.
        found, rng = find_discs(batch[0]), np.random.default_rng(batch.sum())
        return found.xyxy + rng.uniform(-1, 1, (len(found), 4)) * model.noise, np.eye(2)[
            found.class_ids
        ]

    sizes = Sizes(1.0, 640, (640, 640), False, 23, 64, adapts=False)
    info = ModelInfo("perfect", ("red", "blue"), sizes)
    model = Model(network, info, "exact", path=write_image(tmp_path / "weights.png"))
    model.calls, model.stops_at, model.noise = 0, -1, 1
    return model


def points(path):
    features = json.loads(path.read_text())["features"]
    return np.array([f["geometry"]["coordinates"] for f in features]), [
        f["properties"] for f in features
    ]


def as_pixels(positions):
    return (positions - (15, 0)) * (111_319.5, -110_574.3) * 100


def field(count=400):
    image = np.full((*SIZE[::-1], 3), SOIL, np.uint8)
    return image, *scatter(image, count)


@pytest.mark.parametrize("crs", PLACES)
def test_each_object_is_mapped_once_and_in_its_place(perfect, tmp_path, crs):
    image, centres, class_ids = field()
    path = write_mosaic(tmp_path / "田.tif", image, crs, tiled=crs != "EPSG:4326")
    batch = fieldlens.detect(path, perfect, tmp_path / "out")
    assert list(batch.counts.values()) == np.bincount(class_ids).tolist()
    assert len(read_csv(tmp_path / "out/detections.csv")) == 400
    assert read_csv(tmp_path / "out/counts.csv")[0]["total"] == "400"

    positions, about = points(tmp_path / "out/maps/田.geojson")
    distances = np.linalg.norm(as_pixels(positions)[:, None] - centres - 0.5, axis=2)
    assert distances.min(axis=0).max() < 2.5
    nearest = [find_discs.names[n] for n in class_ids[distances.argmin(axis=1)]]
    assert [one["class"] for one in about] == nearest
    assert about[0]["width_m"] == pytest.approx(0.23, abs=0.025)
    with rasterio.open(tmp_path / "out/maps/田-density.tif") as raster:
        assert (raster.crs, raster.descriptions, raster.shape) == (crs, ("red", "blue"), (9, 13))
        assert raster.transform.almost_equals(PLACES[crs] @ Affine.scale(100), 1e-12)
        by_metre = np.histogram2d(*as_pixels(positions).T[::-1], (9, 13), ((0, 900), (0, 1300)))[0]
        assert abs(raster.read().sum(axis=0) - by_metre).sum() < 10
        assert raster.read().sum() == pytest.approx(400, rel=0.002)


@pytest.mark.parametrize("kind", ["alpha", "nodata"])
def test_no_data_is_skipped(perfect, tmp_path, kind):
    image = np.full((*SIZE[::-1], 3), SOIL, np.uint8)
    scatter(image[:, :500], 50)
    if kind == "alpha":
        scatter(image[:, 500:], 50)
        image = np.dstack([image, np.uint8(255 * (np.indices(SIZE[::-1])[1] < 500))])
    else:
        image[:, 500:] = 0
    options = {"alpha": "yes"} if kind == "alpha" else {"nodata": 0}
    path = write_mosaic(tmp_path / "a.tif", image, **options)
    assert sum(fieldlens.detect(path, perfect, tmp_path / "out").counts.values()) == 50
    assert perfect.calls == 8
    with rasterio.open(tmp_path / "out/maps/a-density.tif") as raster:
        assert raster.read_masks(1).all(axis=0).tolist() == [True] * 5 + [False] * 8


def whole_patch(path):
    with mosaic.open_mosaic(path) as opened:
        return opened.read((0, 0, *opened.size), 0)


LAYERS = np.random.default_rng(0).integers(1, 255, (32, 48, 5), np.uint8)


@pytest.mark.parametrize(
    ("count", "options", "expected"),
    [
        (5, {"names": ["Blue", "Green", "Red", "RedEdge", "NIR"]}, [2, 1, 0]),
        (4, {"names": ["Red edge 717", "band_2_RED", "B3 (green)", "Blue-475"]}, [1, 2, 3]),
        (3, {"names": ["B", "G", "R"], "photometric": "RGB"}, [2, 1, 0]),
        (3, {"marks": ["blue", "green", "red"]}, [2, 1, 0]),
        (3, {"names": ["Band 1", "Band 2", "Band 3"]}, [0, 1, 2]),
        (4, {"names": ["Green", "Red", "Red edge", "NIR"]}, None),
        (3, {"names": ["Near infra-red", "Red", "Green"], "photometric": "RGB"}, None),
        (5, {}, None),
    ],
)
def test_bands_are_taken_by_name_and_never_guessed(tmp_path, count, options, expected):
    options = {"photometric": "MINISBLACK"} | options
    path = write_mosaic(tmp_path / "a.tif", LAYERS[..., :count], **options)
    if expected:
        assert (whole_patch(path).image == LAYERS[..., expected]).all()
    else:
        with pytest.raises(InputError, match="cannot tell red, green and blue"):
            whole_patch(path)


@pytest.mark.parametrize("nodata", [None, 0, 255])
@pytest.mark.parametrize("kind", ["fourth", "fifth", "named", "mask"])
def test_a_transparent_margin_is_skipped_wherever_it_is_marked(tmp_path, kind, nodata):
    count = {"fourth": 4, "mask": 3}.get(kind, 5)
    image, opaque = LAYERS[..., :count].copy(), np.indices((32, 48))[1] >= 20
    image[10:14, 30:34], image[20:24, 30:34] = 255, 0  # a highlight and a shadow
    options = {}
    if kind == "named":
        options["names"] = ["red", "green", "blue", "nir", "Alpha"]
    elif kind != "mask":
        options["marks"] = [*["red", "green", "blue", "undefined"][: count - 1], "alpha"]
    if options:
        image[..., -1] = 255 * opaque
    path = write_mosaic(tmp_path / "a.tif", image, nodata=nodata, **options)
    if kind == "mask":
        with rasterio.open(path, "r+") as raster:
            raster.write_mask(opaque)
    patch = whole_patch(path)
    assert ((patch.is_valid > 0) == opaque).all()
    assert (patch.image[opaque] == image[opaque][:, :3]).all()


@pytest.mark.parametrize(
    ("crs", "transform", "stretch"),
    [
        ("EPSG:4326", Affine(0.01 / 111_412, 0, 15, 0, -0.01 / 111_412, 60), (2, 1)),
        ("EPSG:32633", PLACES["EPSG:32633"] @ Affine.scale(1, 0.5), (1, 2)),
    ],
)
def test_pixels_that_are_not_square_give_true_sizes_and_cells(
    perfect, tmp_path, crs, transform, stretch
):
    image, find_all = np.full((300, 400, 3), SOIL, np.uint8), perfect.network
    scatter(image, 30)

    def find_round(batch):
        boxes, scores = find_all(batch)
        width, height = (boxes[:, 2:] - boxes[:, :2]).T
        return boxes, scores * (abs(np.log(width / height)) < 0.3)[:, None]

    perfect.network, perfect.noise = find_round, 0
    image = image.repeat(stretch[0], axis=1).repeat(stretch[1], axis=0)
    fieldlens.detect(
        write_mosaic(tmp_path / "a.tif", image, crs, transform=transform), perfect, tmp_path / "out"
    )
    sizes = [(p["width_m"], p["height_m"]) for p in points(tmp_path / "out/maps/a.geojson")[1]]
    assert np.array(sizes) == pytest.approx(np.full((30, 2), 0.22), abs=0.02)
    with rasterio.open(tmp_path / "out/maps/a-density.tif") as raster:
        assert raster.shape == (3, 4)
        assert raster.read().sum() == pytest.approx(30, rel=0.01)


UTM = CRS.from_epsg(32633)
WORLD = "0.01\n0\n0\n-0.01\n500000.005\n-0.005\n"
SYSTEM = f"<SRS>{UTM.to_wkt()}</SRS>"
GRID = "<GeoTransform>500000, 0.01, 0, 0, 0, -0.01</GeoTransform>"


@pytest.mark.parametrize(
    ("name", "sidecars"),
    [
        ("a.tif", {"a.tfw": WORLD, "a.tif.aux.xml": f"<PAMDataset>{SYSTEM}</PAMDataset>"}),
        ("a.tiff", {"a.tiff.aux.xml": f"<PAMDataset>{SYSTEM}{GRID}</PAMDataset>"}),
        ("a.TIF", {"a.TFW": WORLD, "a.PRJ": UTM.to_wkt(version="WKT1_ESRI")}),
        ("a.jpg", {"a.jgw": WORLD, "a.prj": UTM.to_wkt()}),
        ("a.png", {"a.wld": WORLD, "a.png.aux.xml": f"<PAMDataset>{SYSTEM}</PAMDataset>"}),
    ],
)
def test_files_beside_an_image_put_it_on_the_map(perfect, tmp_path, name, sidecars):
    image = np.full((200, 200, 3), SOIL, np.uint8)
    centres, _ = scatter(image, 1)
    Image.fromarray(image).save(tmp_path / name)
    for sidecar, text in sidecars.items():
        write(tmp_path / sidecar, text)
    fieldlens.detect(tmp_path / name, perfect, tmp_path / "out")
    positions, _ = points(tmp_path / "out/maps/a.geojson")
    assert as_pixels(positions) == pytest.approx(centres, abs=2.5)


def test_an_image_that_cannot_be_placed_is_a_photo_and_says_so(tmp_path, caplog):
    path = write_image(tmp_path / "a.tif")
    write(tmp_path / "a.tif.aux.xml", "<PAMDataset><Metadata/></PAMDataset>")
    assert (is_georeferenced(path), caplog.text) == (False, "")
    write(tmp_path / "a.tfw", WORLD)
    assert not is_georeferenced(path)
    assert "a.prj" in caplog.text
    assert not is_georeferenced(tmp_path / "gone.tif")


def results(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("command", ["detect", "weeds"])
@pytest.mark.parametrize("source", ["mosaic", "photos"])
def test_a_stopped_job_resumes_to_the_same_files(perfect, tmp_path, command, source):
    image, perfect.noise = field()[0], 0
    image[300:310, 40::50] = image[300:310, 41::50] = image[300:310, 42::50] = LEAF
    if source == "mosaic":
        path = write_mosaic(tmp_path / "a.tif", image)
    else:
        (path := tmp_path / "photos").mkdir()
        for number in range(24):
            Image.fromarray(image[:400, 40 * number :][:, :300]).save(path / f"{number}.png")
    job = getattr(fieldlens, command)
    job(path, perfect, tmp_path / "whole")
    assert perfect.calls == 24

    perfect.calls, perfect.stops_at = 0, 20
    with pytest.raises(KeyboardInterrupt):
        job(path, perfect, tmp_path / "out")
    shutil.copytree(tmp_path / "out", tmp_path / "other")
    perfect.calls, perfect.stops_at = 0, -1
    job(path, perfect, tmp_path / "out")
    assert 0 < perfect.calls < 14
    assert results(tmp_path / "out") == results(tmp_path / "whole")

    perfect.calls = 0
    job(path, perfect, tmp_path / "other", conf=0.9)
    assert perfect.calls == 24


def test_a_photo_that_changed_while_stopped_is_done_again(perfect, tmp_path):
    photos = [write_image(tmp_path / f"photos/{n:02}.png", (32, 32)) for n in range(20)]
    perfect.stops_at = 18
    with pytest.raises(KeyboardInterrupt):
        fieldlens.detect(photos, perfect, tmp_path / "out")
    Image.fromarray(field(3)[0]).save(photos[0])
    fieldlens.detect(photos, perfect, tmp_path / "out")
    assert read_csv(tmp_path / "out/counts.csv")[0]["total"] == "3"


def test_two_jobs_cannot_share_a_folder(perfect, tmp_path):
    photo = write_image(tmp_path / "photos/a.jpg")
    with OutputFolder(tmp_path, "count"), pytest.raises(InputError, match="another job"):
        fieldlens.detect(photo, perfect, tmp_path)


def test_weeds_on_a_mosaic_are_those_of_the_whole_picture(tmp_path):
    image = np.full((*SIZE[::-1], 3), SOIL, np.uint8)
    centres = [(x, y) for x in range(60, 1280, 65) for y in range(60, 700, 65)]
    for centre in centres:
        cv2.circle(image, centre, 10, LEAF, -1)
    image[760:860, 200:1100] = LEAF
    whole = fieldlens.WeedMapper(lambda _: detections([]), fallow=True)(image)
    path = write_mosaic(tmp_path / "a.tif", image)
    fieldlens.weeds(path, lambda _: detections([]), tmp_path / "out", fallow=True)

    rows = read_csv(tmp_path / "out/weeds.csv")
    small = [(round(float(r["x"])), round(float(r["y"]))) for r in rows if float(r["y"]) < 720]
    assert sorted(small) == centres
    assert sum(int(row["area"]) for row in rows) == pytest.approx(whole.areas.sum(), rel=0.005)
    positions, about = points(tmp_path / "out/maps/a-weeds.geojson")
    xs, ys = as_pixels(positions).astype(int).T
    assert (whole.mask[ys, xs] == 1).all()
    assert about[0]["area_m2"] == pytest.approx(np.pi * 0.1**2, rel=0.1)
    cover = float(read_csv(tmp_path / "out/cover.csv")[0]["weed_cover"])
    with rasterio.open(tmp_path / "out/maps/a-weeds-density.tif") as raster:
        assert raster.read().mean() == pytest.approx(cover, abs=1e-5)
    assert cover == pytest.approx(whole.weed_cover, rel=0.005)


def test_a_mosaic_of_another_ground_scale_is_probed(model, tmp_path, monkeypatch):
    from fieldlens.showcase.orchard import draw_scene

    monkeypatch.setattr(mosaic, "CORE_SIDE", 2048)
    image, boxes, _ = draw_scene((900, 700), np.random.default_rng(0))
    path = write_mosaic(tmp_path / "a.tif", cv2.resize(image, None, fx=2.5, fy=2.5))
    found = sum(fieldlens.detect(path, model, tmp_path / "out").counts.values())
    assert found == pytest.approx(len(boxes), rel=0.2)


@pytest.mark.parametrize(
    ("fault", "cause"), [("cut", "cut short"), ("deep", "8-bit RGB"), ("local", "on the earth")]
)
def test_a_mosaic_that_cannot_be_mapped_says_why_and_leaves_no_map(perfect, tmp_path, fault, cause):
    image = field()[0].astype(np.uint16 if fault == "deep" else np.uint8)
    crs = 'LOCAL_CS["shed",UNIT["metre",1]]' if fault == "local" else "EPSG:32633"
    path = write_mosaic(tmp_path / "a.tif", image, crs, transform=PLACES["EPSG:32633"])
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:2_000_000])
    batch = fieldlens.detect(path, perfect, tmp_path / "out")
    assert (batch.images, cause in batch.unreadable[0]) == (0, True)
    assert not list(tmp_path.glob("out/maps/*"))


def tagged(path, gps=None, exif=None):
    tags = Image.Exif()
    tags[ExifTags.IFD.GPSInfo], tags[ExifTags.IFD.Exif] = gps or {}, exif or {}
    Image.fromarray(field(5)[0]).save(path, exif=tags)
    return PhotoFile(path)


SANTIAGO = {1: "S", 2: (33.0, 27.0, 0.0), 3: "W", 4: (70.0, 39.0, 36.0)}


def test_photos_with_gps_tags_give_a_map_of_counts(perfect, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    tagged(photos / "a.jpg", SANTIAGO)
    tagged(photos / "b.jpg")
    fieldlens.detect(photos, perfect, tmp_path / "out")
    positions, about = points(tmp_path / "out/counts.geojson")
    assert positions.tolist() == [[-70.66, -33.45]]
    assert about == [{"image": "a.jpg", "total": 5, "count_red": 3, "count_blue": 2}]
    fieldlens.weeds(photos, perfect, tmp_path / "weeds")
    assert points(tmp_path / "weeds/cover.geojson")[1][0]["crops"] == 5
    fieldlens.detect(photos / "b.jpg", perfect, tmp_path / "out")
    assert not (tmp_path / "out/counts.geojson").exists()

    mine = write(tmp_path / "out/counts.geojson", "made in QGIS")
    fieldlens.detect(photos / "b.jpg", perfect, tmp_path / "out")
    with pytest.raises(InputError, match="would be replaced"):
        fieldlens.detect(photos, perfect, tmp_path / "out")
    assert mine.read_text() == "made in QGIS"


@pytest.mark.parametrize(
    "changes",
    [{2: (0.0,) * 3, 4: (0.0,) * 3}, {9: "V"}, {1: ""}, {2: (95.0, 0.0, 0.0)}],
    ids=["zeros", "void", "no hemisphere", "past the pole"],
)
def test_a_camera_with_no_fix_is_put_nowhere(tmp_path, changes):
    assert gps_position(tagged(tmp_path / "a.jpg", SANTIAGO | changes)) is None


@pytest.mark.parametrize(
    ("exif", "expected"),
    [
        ({36867: "2025:09:01 08:30:05"}, "2025-09-01T08:30:05.000"),
        (
            {36867: "2025:09:01 08:30:05", 37521: "25", 36881: "+08:00"},
            "2025-09-01T08:30:05.250+08:00",
        ),
        ({36867: "0000:00:00 00:00:00"}, None),
    ],
)
def test_capture_times(tmp_path, exif, expected):
    assert capture_time(tagged(tmp_path / "a.jpg", exif=exif)) == expected


def test_a_mosaic_is_estimated_by_patches_that_hold_data(perfect, tmp_path):
    image = np.full((*SIZE[::-1], 4), (*SOIL, 255), np.uint8)
    field = np.ascontiguousarray(image[:, :1000, :3])
    places, _ = scatter(field, 150)
    image[:, :1000, :3], image[:, 1024:, 3] = field, 0
    path = write_mosaic(tmp_path / "field.tif", image, alpha="yes")

    def count_in(_, window):
        assert window[0] < 1024
        return int(((places >= window[:2]) & (places < window[2:])).all(axis=1).sum())

    result = fieldlens.estimate(path, perfect, checker=count_in, patches=10)
    assert (result.patches, result.detected) == (16, 150)
    assert result.low <= 150 <= result.high < 160
    fieldlens.estimate(path, perfect, tmp_path / "out", patches=10)
    assert len(list((tmp_path / "out/patches").iterdir())) == 10
