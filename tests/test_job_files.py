"""What `detect`, `weeds` and `count` take from a folder, and what they may replace in one."""

import base64
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from builders import read_csv, write
from PIL import Image
from scenery import find_discs, pan, row, travel, write_video
from test_maps import write_mosaic

import fieldlens
from fieldlens import InputError
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.views import Sizes
from fieldlens.jobs import detect
from fieldlens.runtime import Model
from fieldlens.runtime.model_file import ModelInfo

WALL = row()[0]
PHOTO = WALL[:, :320]
OBJECTS = len(find_discs(PHOTO))


@pytest.fixture
def discs(tmp_path):
    def network(images):
        model.calls += 1
        if model.calls == model.stops_at:
            raise model.error
        found = find_discs(images[0])
        return found.xyxy, np.eye(2, dtype=np.float32)[found.class_ids]

    sizes = Sizes(1.0, 320, (320, 320), False, 23, 64, adapts=False)
    info = ModelInfo("perfect", ("red", "blue"), sizes)
    model = Model(network, info, "exact", path=write(tmp_path / "weights", "none"))
    model.calls, model.stops_at, model.error = 0, -1, KeyboardInterrupt
    return model


@pytest.fixture
def farm(tmp_path):
    for name in ("row1/a.png", "row2/b.png"):
        (tmp_path / "farm" / name).parent.mkdir(parents=True)
        Image.fromarray(PHOTO).save(tmp_path / "farm" / name)
    return tmp_path / "farm"


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "pass.mp4", pan(WALL, travel(0, 100)))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run(command, farm, video, model, out):
    if command == "count":
        return fieldlens.count(video, model, out, video=True)
    if command == "weeds":
        return fieldlens.weeds(farm, model, out, nozzles=2)
    return fieldlens.detect(farm, model, out)


RESULTS = [
    *(("detect", name) for name in ("counts.csv", "detections.csv", "pictures/row1/a.jpg")),
    *(("weeds", name) for name in ("weeds.csv", "cover.csv", "spray.csv", "frames.jsonl")),
    ("weeds", "masks/row1/a.png"),
    *(("count", name) for name in ("count.json", "objects.csv", "tracks.csv", "counted.mp4")),
]


@pytest.mark.parametrize("was_ours", [False, True])
@pytest.mark.parametrize(("command", "name"), RESULTS)
def test_a_users_file_is_never_replaced(discs, farm, video, tmp_path, command, name, was_ours):
    out = tmp_path / "out"
    if was_ours:
        run(command, farm, video, discs, out)
    write(out / name, "counted in the field")
    before = contents(out)
    with pytest.raises(InputError, match="replace"):
        run(command, farm, video, discs, out)
    assert contents(out) == before


def test_a_users_files_outlive_jobs_that_do_not_write_them(discs, farm, tmp_path):
    mine = [write(tmp_path / "out" / name, "mine") for name in ("pictures/row1/a.jpg", "spray.csv")]
    fieldlens.detect(farm, discs, tmp_path / "out", pictures=False)
    fieldlens.weeds(farm, discs, tmp_path / "out", pictures=False)
    with pytest.raises(InputError, match="could replace"):
        fieldlens.detect(farm, discs, tmp_path / "out")
    assert [path.read_text() for path in mine] == ["mine"] * 2


def test_an_earlier_jobs_results_do_not_outlive_it(discs, farm, tmp_path):
    fieldlens.weeds(farm, discs, out := tmp_path / "out", nozzles=2)
    fieldlens.weeds(farm / "row1", discs, out, pictures=False)
    left = {path.relative_to(out).as_posix() for path in out.rglob("[!.]*")}
    assert left == {"weeds.csv", "cover.csv", "frames.jsonl", "masks", "masks/a.png"}


def test_drawn_files_are_not_counted_and_the_photos_beside_them_are(discs, farm, video):
    fieldlens.detect(farm, discs, farm / "first")
    fieldlens.weeds(farm, discs, farm / "second")
    fieldlens.count(video, discs, farm / "third", video=True)
    (farm / "first").rename(farm / "moved")
    for _ in range(2):
        found = fieldlens.detect(farm, discs, farm / "row2")
        assert (found.images, sum(found.counts.values())) == (2, 2 * OBJECTS)
    assert fieldlens.detect(farm / "moved/pictures", discs, farm / "fourth").images == 2
    with pytest.raises(InputError, match="is a source"):
        fieldlens.detect(farm / "moved/pictures", discs, farm / "moved", pictures=False)


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_a_stopped_count_is_not_complete(discs, video, tmp_path, error):
    fieldlens.count(video, discs, out := tmp_path / "out", video=True)
    whole = contents(out)
    with pytest.raises(InputError, match="not a video"):
        fieldlens.count(write(tmp_path / "notes.mp4", "text"), discs, out)
    assert contents(out) == whole
    discs.calls, discs.stops_at, discs.error = 0, 8, error
    with pytest.raises(error):
        fieldlens.count(video, discs, out, video=True)
    assert json.loads((out / "count.json").read_text()) == {"complete": False}
    assert [path.name for path in out.glob("[!.]*")] == ["count.json"]
    assert not list(out.glob(".*.part"))


def test_a_count_takes_the_lock(discs, video, tmp_path):
    with OutputFolder(tmp_path / "out", "detect"), pytest.raises(InputError, match="another job"):
        fieldlens.count(video, discs, tmp_path / "out")


def test_a_job_stopped_in_its_labels_shows_no_table_and_resumes(discs, farm, tmp_path, monkeypatch):
    write_labels, out = detect.write_labels, tmp_path / "out"

    def stop_after(*arguments):
        write_labels(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(detect, "write_labels", stop_after)
        with pytest.raises(KeyboardInterrupt):
            fieldlens.detect(farm, discs, out, labels=["labelme"])
    assert [path.name for path in out.glob("[!.]*")] == ["pictures"]
    fieldlens.detect(farm, discs, out, labels=["labelme"])
    image = json.loads((out / "labelme/row1/a.json").read_text())["imagePath"]
    assert (out / "labelme/row1" / image).samefile(farm / "row1/a.png")
    assert discs.calls == 2


def test_what_version_0_4_wrote_is_known_without_a_manifest(discs, tmp_path):
    photos = tmp_path / "photos"
    shutil.copytree(Path(__file__).parent / "jobs-0.4.0", photos, copy_function=shutil.copyfile)
    assert fieldlens.detect(photos, discs, tmp_path / "out").images == 2 + 3
    fieldlens.count(photos / "pass.mp4", discs, photos / "count", video=True)
    fieldlens.weeds(photos / "0.png", discs, photos / "weeds")
    assert {path.name for path in photos.glob("weeds/*/*")} == {"0.png", "0.jpg"}

    edited = photos / "detect/counts.csv"
    os.utime(edited, (later := edited.stat().st_mtime + 3600, later))
    with pytest.raises(InputError, match=r"counts\.csv: would be replaced"):
        fieldlens.detect(photos, discs, photos / "detect")
    edited.unlink()
    assert fieldlens.detect(photos, discs, photos / "detect").images == 2 + 3


def labelme(path, image, image_path="elsewhere.png"):
    data = base64.b64encode(image.read_bytes()).decode()
    return write(path, json.dumps({"shapes": [], "imagePath": image_path, "imageData": data}))


def test_a_folder_gives_its_videos_mosaics_and_embedded_images_once(discs, farm, video, tmp_path):
    photo = farm / "row1/a.png"
    Image.fromarray(WALL[:, 320:640]).save(other := tmp_path / "other.png")
    shutil.copy(video, farm / "row1/a.mp4")
    write_mosaic(farm / "field.tif", PHOTO)
    labelme(farm / "only.json", photo)
    labelme(farm / "row1/a.json", photo)
    labelme(farm / "labels/renamed.json", photo, "..\\row1\\a.png")
    labelme(farm / "labels/b.json", other)  # another picture than the b.png of row2
    write(farm / "settings.json", "{}")
    (farm / "row2/b.mov").write_bytes(
        video.read_bytes() + b"com.apple.quicktime.content.identifier"
    )

    found = fieldlens.detect(farm, discs, out := tmp_path / "out", labels=["yolo"])
    totals = {row["image"]: int(row["total"]) for row in read_csv(out / "counts.csv")}
    stills = {name for name in totals if ".mp4/" not in name}
    assert stills == {"row1/a.png", "row2/b.png", "only.json", "labels/b.json", "field.tif"}
    assert totals["only.json"] == totals["field.tif"] == OBJECTS
    assert "row1/a.mp4/000000" in totals
    assert len((out / "yolo/field.txt").read_text().splitlines()) == OBJECTS
    assert (out / "maps/field.geojson").exists()
    assert not found.unreadable


def test_pictures_that_are_not_read_are_named(discs, farm, tmp_path, caplog):
    write(farm / "row1/a.CR2", "the raw twin of a photo")
    write(farm / "alone.dng", "raw")
    write(farm / "cut.json", '{"shapes": [], "imageData": "iVBORw0K')
    found = fieldlens.detect(farm, discs, tmp_path / "out")
    assert "left out 1 pictures" in caplog.text
    assert "alone.dng" in caplog.text
    assert (found.images, ["cut.json" in message for message in found.unreadable]) == (2, [True])
