"""`check`, leaks, and crowds."""

import json
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
from builders import LINE, detections, lay_out, read_csv, sample, voc, write, write_image
from PIL import Image

import fieldlens
from fieldlens import InputError
from fieldlens.augment.image_cache import ImageCache
from fieldlens.core.detections import CROWD
from fieldlens.core.views import Sizes
from fieldlens.datasets import read_dataset
from fieldlens.datasets.dataset import SPLITS
from fieldlens.datasets.duplicates import links_across, source_groups
from fieldlens.datasets.training_data import prepare_data
from fieldlens.evaluation import score

SHARED = Path(__file__).parents[2] / "shared/data"


def foliage(seed, size=(480, 360)):
    """Leaves of every size, alike in kind from photo to photo."""
    rng, image = np.random.default_rng(seed), np.full((*size[::-1], 3), 40, np.uint8)
    for _ in range(size[0] * size[1] // 120):
        shape = (
            rng.uniform(0, size).tolist(),
            rng.uniform(4, (36, 16)).tolist(),
            rng.uniform(0, 180),
        )
        cv2.ellipse(
            image, shape, (rng.uniform(0.2, 1) * np.array([150, 255, 90])).tolist(), -1, cv2.LINE_AA
        )
    return image


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.ascontiguousarray(image)).save(path, quality=80)
    write(path.with_suffix(".txt"), LINE)
    return path


def turned(image, degrees, scale=1.0):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((240, 180), degrees, scale), (480, 360))


EDITS = {
    "mirrored": np.fliplr,
    "quarter turn": np.rot90,
    "tilted and mirrored": lambda image: turned(image, 25)[::-1],
    "recoloured": lambda image: np.uint8(255 * (image[..., ::-1] / 255) ** 0.6),
    "blurred and smaller": lambda image: cv2.blur(image, (5, 5))[::2, ::2],
    "zoomed": lambda image: turned(image, 0, 1.4),
    "squared": lambda image: cv2.resize(image, (400, 400)),
}


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_found_among_other_photos(tmp_path, edit):
    paths = [save(tmp_path / f"{name}.jpg", foliage(seed)) for seed, name in enumerate("abcdef")]
    paths.append(save(tmp_path / "z.jpg", EDITS[edit](foliage(2))))
    assert links_across(paths, range(7)).links == [(2, 6, "copy")]


def test_a_mirrored_picture_with_no_landmarks_is_found(tmp_path):
    plain = [np.zeros((200, 200, 3), np.uint8) for _ in range(2)]
    cv2.line(plain[0], (0, 30), (200, 150), (255, 255, 255), 40)
    cv2.line(plain[1], (0, 60), (200, 120), (255, 255, 255), 40)
    paths = [save(tmp_path / f"{n}.jpg", image) for n, image in enumerate([*plain, plain[0][::-1]])]
    assert [link[:2] for link in links_across(paths, range(3)).links] == [(0, 2)]


def test_a_shared_stamp_and_blank_frames_accuse_nobody(tmp_path):
    images = [foliage(seed) for seed in range(4)] + [
        np.full((360, 480, 3), n, np.uint8) for n in (0, 90)
    ]
    for image in images[:4]:
        image[310:, 240:] = 0
        cv2.putText(image, "2024-05-01 CAM", (245, 345), 0, 0.8, (255, 255, 255), 2)
    paths = [save(tmp_path / f"{n}.jpg", image) for n, image in enumerate(images)]
    assert links_across(paths, range(6)).links == []


@pytest.mark.parametrize(("name", "evidence"), [("clip_0105", "frame"), ("other", "retake")])
def test_a_moved_camera_is_a_leak_only_between_near_frames(tmp_path, name, evidence):
    ys, xs = np.indices((360, 480), np.float32)
    parallax = cv2.remap(
        foliage(0), xs + 9 + 2.5 * np.sin(ys / 25), ys + 2 * np.cos(xs / 30), cv2.INTER_LINEAR
    )
    paths = [save(tmp_path / "clip_0100.jpg", foliage(0)), save(tmp_path / f"{name}.jpg", parallax)]
    assert links_across(paths, range(2)).links == [(0, 1, evidence)]


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """Ten photos in three overlapping tiles each, with names that say nothing, split at random."""
    folder, rng, photo_of = tmp_path_factory.mktemp("tiles"), np.random.default_rng(0), {}
    for photo in range(10):
        whole = foliage(photo, (800, 320))
        for tile in range(3):
            name, split = (
                f"{rng.integers(1 << 40):x}.jpg",
                "val" if tile == 2 and photo < 4 else "train",
            )
            save(folder / split / name, whole[:, 240 * tile : 240 * tile + 320])
            photo_of[name] = photo
    return folder, photo_of


@pytest.mark.slow
def test_check_finds_overlapping_tiles_and_split_mends_them(cli, tiles, tmp_path):
    folder, photo_of = tiles
    status, output, _ = cli("check", folder, "--json", "--out", tmp_path)
    pairs = [[photo_of[Path(name).name] for name in pair] for pair in json.loads(output)["leaks"]]
    assert (status, sorted(pairs)) == (1, [[n, n] for n in range(4)])

    assert cli("split", folder, "--out", tmp_path / "new", "--ratios", "6:2:2")[0] == 0
    dataset = read_dataset(tmp_path / "new")
    photos = [
        {photo_of[one.path.name] for one in dataset.split(s)} for s in ("train", "val", "test")
    ]
    assert (list(map(len, photos)), len(dataset.samples)) == ([6, 2, 2], 30)
    assert cli("check", tmp_path / "new", "--out", tmp_path)[0] == 0


def name_links(folder, pictures):
    """The pairs that are accused by name, with every third picture on the other side."""
    paths = [save(folder / f"{name}.jpg", picture) for name, picture in pictures.items()]
    links = links_across(paths, [number % 3 == 0 for number in range(len(paths))]).links
    return [(paths[a].stem, paths[b].stem) for a, b, evidence in links if evidence == "name"]


@pytest.mark.parametrize("pattern", ["tile_{}_{}", "field{}_{}", "DSC_135{}_{}", "plot{}_t{}"])
def test_names_alone_accuse_no_unrelated_pictures(tmp_path, pattern):
    pictures = {pattern.format(*divmod(n, 4)): foliage(n, (96, 96)) for n in range(12)}
    assert name_links(tmp_path, pictures) == []


def cut(whole, side=160):
    corners = product(*(range(0, length, side) for length in whole.shape[:2]))
    return {(y, x): whole[y : y + side, x : x + side] for y, x in corners}


def test_tiles_that_only_touch_leak_when_they_are_named_as_one_photo(tmp_path):
    pictures = {
        f"DSC_135{photo}_{number}": tile
        for photo in range(3)
        for number, tile in enumerate(cut(foliage(photo, (480, 160))).values())
    }
    assert name_links(tmp_path, pictures) == [
        (f"DSC_135{photo}_0", f"DSC_135{photo}_{tile}") for photo in range(3) for tile in (1, 2)
    ]


@pytest.mark.slow
def test_long_series_are_grouped_only_if_their_pictures_join(tmp_path):
    def groups(folder, series):
        named = ((f"field{s}_{n}.jpg", one) for s in range(2) for n, one in enumerate(series(s)))
        return len(source_groups([save(tmp_path / folder / name, one) for name, one in named]))

    assert groups("tiles", lambda s: cut(foliage(s, (576, 288)), 96).values()) == 2
    assert groups("photos", lambda s: [foliage([s, n], (96, 96)) for n in range(18)]) == 36


@pytest.mark.parametrize(
    ("pattern", "step"), [("ortho_{}_{}", 160), ("r{}_c{}", 160), ("tile_{}_{}", 1), ("a_{}_{}", 1)]
)
def test_the_rows_of_a_mosaic_are_not_photos(tmp_path, pattern, step):
    tiles = cut(foliage(0, (480, 480))).items()
    pictures = {pattern.format(y // step, x // step): tile for (y, x), tile in tiles}
    assert name_links(tmp_path, pictures) == []


QUICK = "--steps", 1, "--set", "backbone_weights=random", "--batch", 2


@pytest.mark.slow
def test_training_holds_out_whole_photos_whatever_their_names(cli, tiles, tmp_path):
    folder, photo_of = tiles
    status, output, _ = cli("train", folder / "train", "--out", tmp_path, *QUICK)
    split = json.loads((tmp_path / "split.json").read_text())
    train, val = ({photo_of[name] for name in split[key]} for key in ("train", "val"))
    assert (status, len(val) > 0, train & val, "Leaking" in output) == (0, True, set(), False)


@pytest.mark.slow
def test_a_score_on_a_leaking_split_says_so_wherever_it_is_shown(cli, tiles, tmp_path):
    (folder, _), run, said = tiles, tmp_path / "run", "Leaking split: 4 of the 4 scored images"
    assert said in cli("train", folder, "--out", run, *QUICK)[1]
    assert said in (run / "report.html").read_text(encoding="utf-8")
    assert json.loads((run / "scores.json").read_text())["leaking_images"] == 4
    assert said in cli("eval", folder, "--model", run)[1]
    results = write(tmp_path / "none.json", "[]")
    assert (
        json.loads(cli("eval", folder, "--predictions", results, "--json")[1])["leaking_images"]
        == 4
    )
    study = write(tmp_path / "study.toml", "switches.narrow = { width = 8 }")
    assert (
        said in cli("ablate", study, folder, "--out", tmp_path / "study", "--seeds", 1, *QUICK)[1]
    )
    assert all(
        said in (tmp_path / f"study/table.{kind}").read_text(encoding="utf-8")
        for kind in ("md", "tex", "html")
    )
    assert read_csv(tmp_path / "study/table.csv")[0]["leaking_images"] == "4"


def test_check_lists_every_problem_and_changes_nothing(cli, tmp_path):
    files = {f"{name}.jpg": None for name in "abcdefg"} | {"h.jpg": "no image", "h.txt": LINE}
    files |= {"a.txt": LINE * 2, "b.txt": "0 0.5 0.5 0.01 0.5", "c.txt": "0 x", "d.txt": LINE}
    files |= {"e.xml": voc("&lt;b&gt;Pear"), "f.xml": voc(box=[5, 5, 5, 9]), "z.xml": voc()}
    data = lay_out(tmp_path / "data", files | {"classes.txt": "<b>pear"})
    (data / "d.jpg").write_bytes((data / "d.jpg").read_bytes()[:900])
    before = {path: path.read_bytes() for path in data.iterdir()}
    status, output, _ = cli("check", data, "--json", "--out", tmp_path / "sheet.html")
    result = json.loads(output)
    assert (status, result["images"], result["boxes"]) == (1, 4, 5)
    assert result["classes"] == {"<b>pear": 3, "<b>Pear": 1, "pear": 1}
    assert sorted((problem["file"], problem["kind"]) for problem in result["problems"]) == [
        *((".", "similar classes"), ("a.jpg", "duplicate box"), ("b.jpg", "sliver")),
        *(("c.txt", "unreadable labels"), ("d.jpg", "unreadable image"), ("f.jpg", "sliver")),
        *(("g.jpg", "unlabelled"), ("h.jpg", "unreadable image"), ("z.xml", "missing image")),
    ]
    assert "c.txt, line 1" in cli("check", data, "--out", tmp_path)[1]
    page = (tmp_path / "sheet.html").read_text(encoding="utf-8")
    assert ("<b>pear" in page, "&lt;b&gt;pear" in page, page.count("data:image/jpeg")) == (
        False,
        True,
        3 + 4,
    )
    assert {path: path.read_bytes() for path in data.iterdir()} == before


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.jpg": None, "a.txt": LINE}, "two different images"),
        ({"a.jpg": None, "a.txt": LINE, "b.jpg": None, "b.txt": ""}, "two different images"),
        ({"a.jpg": None, "a.txt": "", "b.jpg": None, "b.txt": ""}, "no labelled objects"),
        ({"a.jpg": None, "a.xml": voc(), "b.jpg": None, "b.xml": voc("fig")}, "no other has"),
        ({"a.jpg": None, "a.xml": voc(box=[5, 5, 5, 9])}, "no labelled objects"),
        ({"val/a.jpg": None, "val/a.txt": LINE}, "no labelled training images"),
    ],
)
def test_check_refuses_what_train_does_in_the_same_words(cli, tmp_path, files, cause):
    data = lay_out(tmp_path / "data", files)
    status, output, _ = cli("check", data, "--out", tmp_path)
    assert (status, cause in output) == (1, True)
    with pytest.raises(InputError, match=cause):
        fieldlens.train(data, tmp_path / "run", steps=1)


def test_check_and_train_name_a_class_with_no_training_box(cli, tmp_path, caplog):
    files = {"train/a.jpg": None, "train/a.xml": voc(), "val/b.jpg": None, "val/b.xml": voc("scab")}
    data = lay_out(tmp_path / "data", files)
    prepare_data(data, None)
    assert "scab has no training box" in caplog.text
    status, output, _ = cli("check", data, "--out", tmp_path)
    assert (status, "scab has no training box" in output) == (1, True)


def test_a_class_that_is_only_listed_is_no_fault(tmp_path):
    files = {"a.jpg": None, "a.txt": LINE, "b.jpg": None, "b.txt": LINE, "classes.txt": "pear\nfig"}
    result = fieldlens.check(lay_out(tmp_path / "data", files), out=tmp_path)
    (doubt,) = result.dataset.problems
    assert (result.has_faults, doubt.detail) == (False, "fig has no training box")


@pytest.fixture
def half_labelled(tmp_path):
    """Of the five images in each of val and test, two have no label file."""
    files = {f"{split}/{split}{n}.jpg": None for split in SPLITS for n in range(5)}
    bare = "val3", "val4", "test3", "test4"
    labels = {name.replace(".jpg", ".txt"): LINE for name in files if Path(name).stem not in bare}
    return lay_out(tmp_path / "data", files | labels)


def test_no_command_scores_unlabelled_images_as_empty(half_labelled, tmp_path):
    result = fieldlens.check(half_labelled, out=tmp_path)
    assert [problem.kind for problem in result.dataset.problems] == ["unlabelled"] * 4
    assert len(prepare_data(half_labelled, None).val) == 3
    scored = fieldlens.evaluate(half_labelled, predictions=write(tmp_path / "none.json", "[]"))
    assert scored.as_json()["images"] == 3


def test_a_resumed_run_keeps_the_validation_images_that_it_began_with(half_labelled):
    stored = [f"val/val{n}.jpg" for n in range(5)]
    resumed = prepare_data(half_labelled, None, held_out=stored)
    lay_out(half_labelled, {"val/val3.txt": "", "val/val4.txt": ""})
    assert resumed.digest() == prepare_data(half_labelled, None).digest()


def test_check_replaces_its_own_sheet_and_no_other_file(cli, half_labelled, tmp_path):
    sheet = fieldlens.check(half_labelled, out=tmp_path / "sheet.html").sheet
    assert "val4.jpg" in sheet.read_text(encoding="utf-8")
    (half_labelled / "val/val4.jpg").unlink()
    fieldlens.check(half_labelled, out=sheet)
    assert "val4.jpg" not in sheet.read_text(encoding="utf-8")
    own = write(tmp_path / "check.html", "<title>My notes</title>")
    for out in (own, tmp_path):
        status, _, messages = cli("check", half_labelled, "--out", out)
        assert (status, "choose another --out" in messages) == (2, True)
    assert own.read_text() == "<title>My notes</title>"


@pytest.mark.slow
def test_check_tells_sizes_and_what_train_then_chooses(orchard, tmp_path):
    result = fieldlens.check(orchard, out=tmp_path)
    run = fieldlens.train(
        orchard, tmp_path / "run", steps=1, settings={"backbone_weights": "random"}
    )
    assert not result.has_faults
    assert f"Patches of {run.read('settings.json')['settings']['crop']} px" in result.plan[1]
    assert f"Scale {fieldlens.load(run).info.sizes.scale:.3g}," in result.plan[0]
    lay_out(tmp_path / "tiny", {"a.jpg": None, "a.txt": LINE + "0 0.8 0.5 0.02 0.04"})
    assert fieldlens.check(tmp_path / "tiny", out=tmp_path).tiny_share == 0.5


def test_a_model_ranks_spoilt_labels_first(orchard, model, tmp_path):
    data = shutil.copytree(orchard, tmp_path / "data")
    labels = sorted(data.glob("train/labels/train*"), key=lambda path: -path.stat().st_size)
    write(labels[0], "")
    write(
        labels[1], "".join(f"{1 - int(x[0])}{x[1:]}\n" for x in labels[1].read_text().splitlines())
    )
    suspects = fieldlens.check(data, model=model, out=tmp_path).suspects[:2]
    reasons = {one.sample.path.stem: one.reason for one in suspects}
    assert "missing" in reasons[labels[0].stem]
    assert "wrong" in reasons[labels[1].stem]


CROWDED = sample(
    [[0, 0, 60, 50], [10, 10, 30, 30], [70, 0, 90, 20]], flags=[CROWD, 0, 0], size=(100, 50)
)


def test_a_crowd_excuses_any_detections_inside_it():
    boxes = [[40, 0, 50, 10], [40, 30, 50, 40], [10, 10, 30, 30], [70, 0, 90, 20], [70, 30, 90, 50]]
    scores = score([CROWDED], [detections(boxes, [0.9, 0.8, 0.7, 0.6, 0.5])], ["pear"], 0.1)
    assert (scores.overall.objects, scores.overall.ap50, scores.overall.precision) == (2, 1, 2 / 3)


def test_a_crowd_is_learnt_as_neither_object_nor_background(tmp_path):
    path = write_image(tmp_path / "a.png")
    scene, pixels = (
        ImageCache([replace(CROWDED, path=path)], Sizes.fixed(100))[0],
        np.array(Image.open(path)),
    )
    assert scene.objects.xyxy.tolist() == CROWDED.objects.xyxy[1:].tolist()
    assert (scene.image[:, 30:60] == 114).all()
    assert np.array_equal(scene.image[10:30, 10:30], pixels[10:30, 10:30])


@pytest.mark.slow
@pytest.mark.skipif(not SHARED.exists(), reason="needs the public data sets")
def test_a_published_leak_is_found_without_names_and_clean_splits_are_not_accused(tmp_path):
    originals = sorted(SHARED.glob("whitefly-leaky/*/images/*"))
    paths = [
        Path(shutil.copy(path, tmp_path / f"{chr(97 + n)}.jpg")) for n, path in enumerate(originals)
    ]
    links = links_across(paths, [path.parts[-3] for path in originals]).links
    assert all(originals[a].name[:15] == originals[b].name[:15] for a, b, _ in links)
    assert len({link.second for link in links if link.is_leak}) == 6
    for name in ("whitefly", "tomato", "cauliflower", "apple"):
        assert fieldlens.check(SHARED / name, out=tmp_path).leaks == []
