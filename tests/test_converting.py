"""`convert`, `split` and `fetch`, and the limits on what they are given."""

import io
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import yaml
from builders import LINE, lay_out, voc, write, write_image
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO

import fieldlens
from fieldlens import InputError
from fieldlens.core.detections import CROWD, DIFFICULT, Detections
from fieldlens.datasets import Dataset, Sample, downloads, read_dataset
from fieldlens.datasets.conversion import write_dataset
from fieldlens.datasets.dataset import SPLITS
from fieldlens.datasets.training_data import prepare_data

FORMATS = st.sampled_from(["yolo", "voc", "coco", "labelme"])
NAMES = st.lists(
    st.text("aB1 梨<&\"'=#:,", min_size=1, max_size=4).map(str.strip).filter(bool),
    min_size=1,
    max_size=4,
    unique=True,
)


def random_dataset(folder, names, rng):
    samples = []
    stems = rng.choice(["a", "A", "a.b", "梨 1", "classes", "train", "a~2"], 6)
    for number, stem in enumerate(stems):
        path = folder / str(number) / f"{stem}{rng.choice(['.jpg', '.PNG'])}"
        size, count = (60 + number, 50), rng.integers(4)
        boxes = np.sort(rng.uniform(0, size, (count, 2, 2)), axis=1).reshape(-1, 4)
        difficult, split = rng.random(count) < 0.4, rng.choice(["train", "val", "test"])
        flags = DIFFICULT * difficult
        flags[np.flatnonzero(difficult)[::2]] = CROWD
        objects = Detections.labels(boxes, rng.integers(len(names), size=count), flags)
        samples.append(Sample(write_image(path, size), path.name, size, objects, split))
    return Dataset(tuple(names), tuple(samples))


@pytest.mark.slow
@settings(max_examples=60)
@given(FORMATS, FORMATS, NAMES, st.integers(0, 10**6))
def test_round_trips_keep_every_box_class_and_split(first, second, names, seed):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        wrote = random_dataset(folder, names, np.random.default_rng(seed))
        write_dataset(wrote, first, folder / "first")
        fieldlens.convert(folder / "first", folder / "second", to=second)
        may_hold_out = second == "yolo" and not wrote.split("val")
        read = read_dataset(folder / "second")
        assert (read.names, read.formats, len(read.samples)) == (wrote.names, (second,), 6)
        for ours, theirs in zip(
            wrote.samples, sorted(read.samples, key=lambda s: s.size), strict=True
        ):
            if "yolo" in (first, second):
                ours = ours.without_crowds()
            else:
                assert theirs.objects.is_difficult.tolist() == ours.objects.is_difficult.tolist()
                assert theirs.objects.is_crowd.tolist() == ours.objects.is_crowd.tolist()
            assert theirs.objects.xyxy == pytest.approx(ours.objects.xyxy, abs=0.03)
            assert theirs.objects.class_ids.tolist() == ours.objects.class_ids.tolist()
            is_held_out = may_hold_out and (ours.split, theirs.split) == ("train", "val")
            assert theirs.split == ours.split or is_held_out
            assert theirs.path.read_bytes() == ours.path.read_bytes()


def yaml_of(folder):
    return yaml.safe_load((folder / "data.yaml").read_text(encoding="utf-8"))


@pytest.mark.slow
def test_yolo_data_gets_the_validation_images_that_train_would_hold_out(orchard, tmp_path):
    fieldlens.convert(orchard, tmp_path / "yolo", to="yolo")
    held_out = {sample.path.name for sample in prepare_data(orchard, None).val}
    folders = {name: tmp_path / "yolo" / yaml_of(tmp_path / "yolo")[name] for name in SPLITS}
    names = {name: {path.name for path in folder.iterdir()} for name, folder in folders.items()}
    assert (names["val"], len(names["train"]), len(names["test"])) == (held_out, 36, 8)
    assert not fieldlens.convert(orchard, tmp_path / "voc", to="voc").split("val")
    assert fieldlens.split(orchard, tmp_path / "split", ratios="8:0:2").split("val")
    assert yaml_of(tmp_path / "split")["val"] == "val/images"


@pytest.mark.parametrize(
    ("split", "train", "val"),
    [("train", "train/images", "train/images"), ("val", None, "val/images"), ("test", None, None)],
)
def test_a_lone_image_keeps_its_split_and_gets_the_keys_of_yolo(tmp_path, split, train, val):
    lay_out(tmp_path / "a", {f"{split}/a.jpg": None, f"{split}/a.xml": voc()})
    fieldlens.convert(tmp_path / "a", tmp_path / "b", to="yolo")
    assert (yaml_of(tmp_path / "b")["train"], yaml_of(tmp_path / "b")["val"]) == (train, val)
    assert [sample.split for sample in read_dataset(tmp_path / "b").samples] == [split]


def test_what_yolo_cannot_hold_is_reported(tmp_path, caplog):
    lay_out(tmp_path / "a", {"a.jpg": None, "a.xml": voc(extra="<difficult>1</difficult>")})
    fieldlens.convert(tmp_path / "a", tmp_path / "b", to="yolo")
    assert "1 difficult objects become ordinary" in caplog.text


def test_a_converted_set_scores_the_same_and_opens_in_pycocotools(cli, orchard, model, tmp_path):
    assert cli("convert", orchard, "--to", "coco", "--out", tmp_path / "coco")[0] == 0
    assert len(COCO(tmp_path / "coco/annotations/instances_test.json").imgs) == 8
    archive = shutil.make_archive(tmp_path / "coco", "zip", tmp_path, "coco")
    original, zipped = (
        fieldlens.evaluate(data, model).scores.overall for data in (orchard, archive)
    )
    assert zipped.ap50_95 == pytest.approx(original.ap50_95, abs=1e-3)


def test_a_failed_conversion_leaves_nothing_and_replaces_nothing(tmp_path):
    data = lay_out(tmp_path / "data", {"a.jpg": None, "a.txt": "0 x"})
    mine = write(tmp_path / "mine/notes.txt", "mine").parent
    for out, cause in {
        tmp_path / "new": "line 1",
        mine: "holds files",
        data / "new": "inside",
    }.items():
        with pytest.raises(InputError, match=cause):
            fieldlens.convert(data, out, to="voc")
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "a.jpg",
        "a.txt",
        "data",
        "mine",
        "notes.txt",
    ]


def test_a_path_in_a_label_file_writes_nowhere_else(tmp_path):
    write_image(tmp_path / "elsewhere/a.jpg")
    write(
        tmp_path / "deep/data/x.csv",
        "image,class,x1,y1,x2,y2\n../../elsewhere/a.jpg,../../x,1,2,30,40",
    )
    before = set(tmp_path.rglob("*"))
    for name in ("yolo", "voc", "coco", "labelme"):
        fieldlens.convert(tmp_path / "deep/data", tmp_path / "out" / name, to=name)
        assert read_dataset(tmp_path / "out" / name).names == ("../../x",)
    assert all(path.is_relative_to(tmp_path / "out") for path in set(tmp_path.rglob("*")) - before)


def zipped(members):
    with zipfile.ZipFile(
        content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def sparse(path, size, start=b""):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(9))
TOO_MUCH = {
    "a.txt": (lambda path: sparse(path, 4 << 30), "over 16 MB"),
    "x.json": (lambda path: sparse(path, 4 << 30, b'{"images": ['), "over 512 MB"),
    "y.json": (lambda path: write(path, '{"images": ' + "[" * 10**6), "not valid JSON"),
    "a.xml": (
        lambda path: write(path, f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><a>&e9;</a>'),
        "entities",
    ),
    "data.yaml": (lambda path: write(path, f"a0: &a0 x\n{ALIASES}train: *a9"), "must be a path"),
    "big.zip": (
        lambda path: path.write_bytes(zipped({"a.txt": bytes(300 << 20)})),
        "times its size",
    ),
    "up.zip": (lambda path: path.write_bytes(zipped({"a/../../b.txt": ""})), "outside"),
    "drive.zip": (lambda path: path.write_bytes(zipped({"C:\\b.txt": ""})), "outside"),
    "cut.zip": (lambda path: path.write_bytes(zipped({"a.txt": LINE})[:-9]), "cannot be unpacked"),
}
CAPPED = """if True:
    import resource, sys
    from fieldlens.datasets.conversion import convert
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    convert(*sys.argv[1:], to="voc")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory and time with setrlimit")
@pytest.mark.parametrize("file", TOO_MUCH)
def test_input_past_a_limit_is_refused_within_little_memory_and_time(tmp_path, file):
    make, cause = TOO_MUCH[file]
    folder = write_image(tmp_path / "data/a.jpg").parent
    make(folder / file)
    command = [
        sys.executable,
        "-c",
        CAPPED,
        folder / file if ".zip" in file else folder,
        tmp_path / "out",
    ]
    last_line = subprocess.run(
        command, capture_output=True, text=True, check=False
    ).stderr.splitlines()[-1]
    (folder / file).unlink()
    assert last_line.startswith("fieldlens.core.errors.InputError")
    assert file in last_line
    assert cause in last_line


@pytest.fixture
def github(tmp_path):
    """A stand-in on this machine, with twenty photos in three tiles each."""
    source, members = downloads.PUBLIC_SETS["pear640"], {}
    top = f"Pear640-{source.commit}"
    for stem in (f"DSC_{photo}_r1_{tile}" for photo in range(1000, 1020) for tile in range(3)):
        members[f"{top}/data/images/{stem}.jpg"] = write_image(
            tmp_path / f"made/{stem}.jpg"
        ).read_bytes()
        members |= {} if stem.endswith("2") else {f"{top}/data/labels/{stem}.txt": LINE}
    members[f"{top}/annotations/train.json"] = '{"images": "another version of the labels"'

    class Archive(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(
                200 if self.path == f"/{source.repository}/archive/{source.commit}.zip" else 404
            )
            self.end_headers()
            self.wfile.write(server.content)

    with HTTPServer(("127.0.0.1", 0), Archive) as server:
        server.content, server.url = zipped(members), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_fetch_gives_a_credited_set_split_by_photo(cli, github, tmp_path):
    assert cli("fetch", "pear640", "--out", tmp_path / "pears", "--mirror", github.url)[0] == 0
    status, output, _ = cli("check", tmp_path / "pears", "--json", "--out", tmp_path)
    result = json.loads(output)
    assert (status, result["classes"], result["problems"]) == (0, {"pear": 40}, [])
    assert [split["images"] for split in result["splits"].values()] == [48, 6, 6]
    assert "Kodors" in (tmp_path / "pears/CREDIT.txt").read_text()
    assert {p.name for p in (tmp_path / "pears").iterdir()} == {
        "train",
        "val",
        "test",
        "data.yaml",
        "CREDIT.txt",
    }


def test_a_failed_fetch_says_why_and_leaves_nothing(github, tmp_path, monkeypatch):
    def refused(name, cause):
        with pytest.raises(InputError, match=cause):
            fieldlens.fetch(name, tmp_path / "out", mirror=github.url)
        return not (tmp_path / "out").exists()

    assert refused("apple-bbch81", "cannot download .*404")
    github.content = github.content[:5000]
    assert refused("pear640", "cannot be unpacked")
    github.content = zipped({"Pear640-main/data/labels/a.txt": LINE})
    assert refused("pear640", "other than commit")
    monkeypatch.setattr(downloads, "MAX_DOWNLOAD_BYTES", 10)
    assert refused("pear640", "is over")
