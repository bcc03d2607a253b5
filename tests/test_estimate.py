"""Totals with a range, from a person's counts of a few patches."""

import json

import numpy as np
import pytest
from builders import detections, read_csv, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenery import find_discs, scatter, texture, write_video
from scipy import stats

import fieldlens
from fieldlens import InputError
from fieldlens.core.boxes import around, has_centre_in
from fieldlens.totals.estimator import (
    Estimator,
    Interval,
    draw_order,
    student_quantile,
    weights_for,
)
from fieldlens.totals.grid import cut_up
from fieldlens.totals.harvest import as_yield


def field(kind, patches=500):
    """True counts, and a detector's."""
    rng = np.random.default_rng(1)
    truth = rng.poisson(rng.gamma(1.5, 6, patches))
    seen = {
        "good": rng.binomial(truth, 0.9) + rng.poisson(0.5, patches),
        "blind in the shade": rng.binomial(truth, np.where(rng.random(patches) < 0.15, 0, 0.8)),
        "random": rng.permutation(truth),
        "blind": 0 * truth,
    }
    return truth, seen[kind].astype(float)


def estimators(truth, expected, draws, patches=40):
    for seed in range(draws):
        order = draw_order(weights := weights_for(expected), seed)
        yield Estimator(expected, weights, order, truth[order[:patches]])


@pytest.mark.parametrize("kind", ["good", "blind in the shade", "random", "blind"])
def test_the_total_is_unbiased_and_its_range_holds_with_any_detector(kind):
    truth, expected = field(kind)
    part = np.arange(len(truth)) < 100
    for within, wanted in ((None, truth.sum()), (part, truth[part].sum())):
        total, low, high = np.transpose(
            [e.interval(within) for e in estimators(truth, expected, 400)]
        )
        assert abs(total.mean() - wanted) < 3.5 * stats.sem(total)
        assert np.mean((low <= wanted) & (wanted <= high)) >= 0.93


def test_a_good_detector_narrows_the_range_and_the_patches_asked_for_reach_a_precision():
    good, blind = (next(estimators(*field(kind), 1)) for kind in ("good", "blind"))
    assert good.interval().precision < 0.08 < 0.2 < blind.interval().precision
    assert good.patches_for(0.1) == 40
    reached = [
        e.interval().precision for e in estimators(*field("blind"), 30, blind.patches_for(0.1))
    ]
    assert np.mean(reached) == pytest.approx(0.1, abs=0.03)


def test_checking_every_patch_gives_the_exact_total():
    truth, expected = field("random", 25)
    assert next(estimators(truth, expected, 1)).interval() == (truth.sum(),) * 3


@pytest.mark.parametrize("degrees", [2, 9, 39, 500])
def test_the_quantile_is_students(degrees):
    assert student_quantile(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=0.01)


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(0, 900))
def test_patches_cover_an_image_once_and_share_out_its_boxes(width, height, count):
    places = np.random.default_rng(count).random((count, 2)) ** 3 * (width - 0.01, height - 0.01)
    patches = list(cut_up((0, 0, width, height), 640, around(places, 0), np.ones(count)))
    covered = np.zeros((height, width), np.uint8)
    for (x1, y1, x2, y2), _ in patches:
        covered[y1:y2, x1:x2] += 1
    assert (covered == 1).all()
    assert sum(expected for _, expected in patches) == count


def test_a_yield_carries_both_errors():
    trees, exact = np.array([10.0, 20, 30]), Interval(1200, 1200, 1200)
    assert as_yield(exact, 1000, trees, 2 * trees) == pytest.approx((2000,) * 3)
    assert as_yield(Interval(1200, 1080, 1440), 1000, trees, 2 * trees) == pytest.approx(
        (2000, 1800, 2400)
    )
    _, low, high = as_yield(exact, 1000, trees, np.array([25.0, 35, 60]))
    assert low < 1800 < 2200 < high


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    """Three folders of photos, and a person who cannot miscount."""
    root, boxes = tmp_path_factory.mktemp("trees"), {}
    for number in range(30):
        image = texture((200, 150), number)
        places, _ = scatter(image, 2 + number % 7, number, radius=6)
        (path := root / f"tree{number % 3}/={number}.png").parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(path)
        boxes[path] = around(places, 12)
    return root, lambda path, window: int(has_centre_in(boxes[path], window).sum()), boxes


def sees_only_red(image):
    found = find_discs(image)
    return found[found.class_ids == 0]


def test_a_checker_corrects_the_detector_overall_and_by_folder(trees):
    root, count_in, boxes = trees
    result = fieldlens.estimate(root, sees_only_red, checker=count_in, patches=20)
    true = sum(map(len, boxes.values()))
    assert result.detected < result.low <= true <= result.high
    assert (result.checked, result.patches, [*result.folders]) == (
        20,
        30,
        ["tree0", "tree1", "tree2"],
    )
    assert sum(one.total for one in result.folders.values()) == pytest.approx(result.total)
    assert result == fieldlens.estimate(root, sees_only_red, checker=count_in, patches=20)


def fill_in(sheet, root, count_in, delimiter=",", blank=()):
    lines = [delimiter.join(["note", "Count ", "patch"])]
    for row in reversed(read_csv(sheet)):
        window = [int(row[key]) for key in ("x1", "y1", "x2", "y2")]
        count = "" if int(row["patch"]) in blank else count_in(root / row["image"], window)
        lines.append(delimiter.join(["windy", str(count), row["patch"]]))
    write(sheet, "\r\n".join(lines), "utf-16" if delimiter == "\t" else "utf-8")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_sheet_gives_what_a_checker_does_and_is_never_rewritten(trees, tmp_path, delimiter):
    root, count_in, _ = trees
    first = fieldlens.estimate(root, sees_only_red, tmp_path, patches=12)
    assert (first.total, first.sheet) == (None, tmp_path / "sheet.csv")
    fill_in(first.sheet, root, count_in, delimiter)
    saved = first.sheet.read_bytes()
    more = fieldlens.estimate(root, sees_only_red, tmp_path, patches=20)
    assert (more.checked, more.sheet.name) == (12, "sheet-2.csv")
    fill_in(more.sheet, root, count_in)
    result = fieldlens.estimate(root, sees_only_red, tmp_path, patches=20)
    assert result == fieldlens.estimate(root, sees_only_red, checker=count_in, patches=20)
    assert (first.sheet.read_bytes(), len(list((tmp_path / "patches").iterdir()))) == (saved, 20)
    assert read_csv(tmp_path / "totals.csv")[0]["total"] == str(round(result.total))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1,\n2,4", "patch 1 has no count"),
        ("1,many", "line 2: expected a number"),
        ("1,-1", "expected a number from 0"),
        ("1,2.5", "whole number"),
        ("1,2,5", "too many cells"),
        ('1,"1,200"', "thousands or decimals"),
        ("1,3\n1,3", "repeated"),
        ("99,3", "not this sheet's"),
    ],
)
def test_a_doubtful_sheet_is_refused_and_kept(trees, tmp_path, rows, cause):
    sheet = fieldlens.estimate(trees[0], find_discs, tmp_path, patches=10).sheet
    write(sheet, text := f"patch,count\n{rows}\n")
    with pytest.raises(InputError, match=cause):
        fieldlens.estimate(trees[0], find_discs, tmp_path, patches=10)
    assert sheet.read_text() == text


def test_a_sample_serves_only_the_photos_and_options_that_drew_it(trees, tmp_path):
    root = trees[0]
    fieldlens.estimate(root, find_discs, tmp_path, patches=10)
    for source, options, cause in ((root / "tree0", {}, "images"), (root, {"seed": 1}, "options")):
        with pytest.raises(InputError, match=f"drawn for other {cause}"):
            fieldlens.estimate(source, find_discs, tmp_path, **options)
    stored = json.loads((tmp_path / "sample.json").read_text()) | {"format_version": 2}
    write(tmp_path / "sample.json", json.dumps(stored))
    with pytest.raises(InputError, match="newer fieldlens"):
        fieldlens.estimate(root, find_discs, tmp_path)


def test_a_harvest_turns_one_class_into_yield(trees, tmp_path):
    root, _, boxes = trees

    def count_red(path, window):
        return len(sees_only_red(np.array(Image.open(path))))

    red = {f"tree{n}": sum(count_red(p, None) for p in root.glob(f"tree{n}/*")) for n in range(3)}
    rows = "".join(f"{tree};{1.5 * count}\n".replace(".", ",") for tree, count in red.items())
    harvest = write(tmp_path / "harvest.csv", f"Tree;Harvested\n{rows}")
    result = fieldlens.estimate(root, find_discs, checker=count_red, only="red", harvest=harvest)
    assert result.detected == result.total == sum(red.values()) < sum(map(len, boxes.values()))
    assert result.harvest == pytest.approx((1.5 * result.total,) * 3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"patches": 3}, "10 or more"),
        ({"precision": 10}, "share of the total"),
        ({"only": "pear"}, "no class 'pear'"),
        ({"checker": None}, "give a checker"),
        ({"checker": lambda path, window: None}, "not a count"),
        ({"harvest": {"tree0": 5, "tree1": 6}}, "3 or more trees"),
        ({"harvest": {"tree0": 5, "tree1": 6, "tree": 7}}, "tree is no folder"),
    ],
)
def test_bad_requests_name_their_cause(trees, options, cause):
    with pytest.raises(InputError, match=cause):
        fieldlens.estimate(trees[0], find_discs, **{"checker": trees[1]} | options)


def test_no_total_leaves_out_a_damaged_photo_or_takes_in_a_video(tmp_path):
    write(tmp_path / "photos/a.jpg", "not a photo")
    write_video(tmp_path / "row.mp4", [texture((64, 64))] * 3)
    for source, cause in (("photos", "needs every image"), ("row.mp4", "fieldlens count")):
        with pytest.raises(InputError, match=cause):
            fieldlens.estimate(tmp_path / source, lambda _: detections([]), tmp_path / "out")


def test_the_command_asks_and_then_totals(trees, tmp_path, cli):
    root, count_in, boxes = trees
    status, output, _ = cli("estimate", root, "--out", tmp_path)
    assert (status, "sheet.csv" in output, "visible" in output) == (0, True, False)
    fill_in(tmp_path / "sheet.csv", root, count_in)
    assert "tree2" in cli("estimate", root, "--out", tmp_path)[1]
    result = json.loads(cli("estimate", root, "--out", tmp_path, "--json")[1])
    assert result["low"] == result["high"] == sum(map(len, boxes.values()))
