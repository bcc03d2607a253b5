"""The web page, in headless Chromium."""

import base64
import re
import shutil
import zipfile

import numpy as np
import pytest
from builders import orientation, read_csv, write
from PIL import Image
from scenery import texture

import fieldlens
from fieldlens.datasets import read_dataset

playwright = pytest.importorskip("playwright.sync_api")
expect, sync_playwright = playwright.expect, playwright.sync_playwright

TOKEN = "a-token-for-tests"
ODD_NAME = '=<img src=x onerror="alert(1)">, 梨.jpg'
PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def address(serving, run):
    return serving("--model", run.path, "--model", "fruit", "--token", TOKEN, "--max-megabytes=8")


@pytest.fixture(scope="module")
def browser():
    names = "chromium", "chromium-browser", "google-chrome"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=next(filter(None, map(shutil.which, names)), None)
        )


@pytest.fixture
def visit(browser, address):
    """Open the page. It must ask no other host, break no policy and raise no error."""
    faults, pages = [], []

    def open_page(url=address, **device):
        pages.append(page := browser.new_page(**device))
        page.asked = []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.goto(url)
        return page

    yield open_page
    own = address.partition("#")[0]
    for page in pages:
        faults += [
            url for url in page.asked if not url.removeprefix("blob:").startswith((own, "data:"))
        ]
        page.close()
    assert not faults


@pytest.fixture
def photos(orchard, tmp_path):
    (folder := tmp_path / "test").mkdir()
    return [
        shutil.copy(orchard / f"test/images/test00{n + 4}.jpg", folder / name)
        for n, name in enumerate([ODD_NAME, "b.jpg"])
    ]


def downloaded(page, button, folder):
    with page.expect_download() as download:
        page.click(button)
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def on_screen(page, x, y, width=320):
    frame = page.locator("#picture").bounding_box()
    return frame["x"] + x * frame["width"] / width, frame["y"] + y * frame["width"] / width


def test_count_correct_download_and_train(visit, model, photos, tmp_path):
    page, found = visit(), model(photos[0])
    page.set_input_files("#folder", photos[0].parent)
    expect(page.locator("#photos b")).to_have_text([str(len(model(path))) for path in photos])
    expect(page.locator("#viewer rect")).to_have_count(len(found))
    assert "token" not in page.url

    page.mouse.click(*on_screen(page, *found.xyxy[0].reshape(2, 2).mean(axis=0).tolist()))
    page.keyboard.press("Delete")
    expect(page.locator("#total")).to_have_text(str(len(found) - 1))
    page.click("#add")
    page.select_option("#new-class", "pear")
    page.mouse.move(*on_screen(page, 10, 20))
    page.mouse.down()
    page.mouse.move(*on_screen(page, 50, 70), steps=3)
    page.mouse.up()
    page.mouse.click(*on_screen(page, 200, 200))
    expect(page.locator("#total")).to_have_text(str(len(found) + 1))
    page.click("#undo")

    counts = downloaded(page, "#save-counts", tmp_path)
    pears = int(found.class_ids[1:].sum()) + 1
    assert counts.read_bytes().startswith(b"\xef\xbb\xbf")
    expected = f"test/{ODD_NAME}", len(found), len(found) - pears, pears
    assert list(read_csv(counts)[0].values()) == list(map(str, expected))
    labels = downloaded(page, "#save-labels", tmp_path)
    assert zipfile.ZipFile(labels).testzip() is None
    first, second = read_dataset(labels).samples
    assert first.objects.xyxy == pytest.approx(
        np.vstack([found.xyxy[1:], [10, 20, 50, 70]]), abs=0.6
    )
    assert second.path.read_bytes() == photos[1].read_bytes()
    changes = {"backbone_weights": "random", "crop": 64}
    assert fieldlens.train(labels, tmp_path / "run", steps=2, settings=changes).is_finished


def test_an_unfamiliar_photo_is_marked(visit, tmp_path):
    Image.fromarray(texture((320, 256))).save(wall := tmp_path / "wall.png")
    page = visit()
    page.set_input_files("#files", wall)
    expect(page.locator("#unfamiliar")).to_be_visible()
    expect(page.locator("#photos b")).to_contain_text("?")


def test_the_slider_asks_nothing_and_a_model_keeps_its_corrections(visit, model, photos, tmp_path):
    page = visit()
    page.set_input_files("#files", photos[0])
    expect(page.locator("#total")).to_have_text(str(len(model(photos[0]))))
    for confidence in (0.1, 0.95):
        page.fill("#confidence", str(confidence))
        expect(page.locator("#viewer rect")).to_have_count(len(model(photos[0], conf=confidence)))
    page.click("#automatic")
    expect(page.locator("#viewer rect")).to_have_count(len(model(photos[0])))
    expect(page.locator("#unfamiliar")).to_be_hidden()
    assert sum("api/detect" in url for url in page.asked) == 1
    page.click("#add")
    page.mouse.click(*on_screen(page, 100, 100))

    page.select_option("#model", "fruit-2")
    expect(page.locator("#total")).to_have_text(str(len(fieldlens.load()(photos[0]))))
    assert read_csv(downloaded(page, "#save-counts", tmp_path))[0]["image"] == f"'{ODD_NAME}"
    page.select_option("#model", "fruit")
    expect(page.locator("#viewer rect.added")).to_have_count(1)


def test_the_weed_view(visit, model, photos, tmp_path):
    page, found = visit(), fieldlens.WeedMapper(model)(photos[0])
    page.set_input_files("#files", photos[0])
    page.click("#show-weeds")
    expect(page.locator("#total")).to_have_text(f"{found.weed_cover:.1%}")
    expect(page.locator("#counts")).to_contain_text(f"{found.unknown_cover:.1%}")
    expect(page.locator("#mask")).to_be_visible()
    expect(page.locator("#confidence")).to_be_hidden()
    assert read_csv(downloaded(page, "#save-counts", tmp_path))[0]["weeds"] == str(len(found))


def test_a_turned_20_megapixel_photo_zooms_about_the_pointer(visit, photos, tmp_path):
    large = Image.open(photos[0]).resize((5000, 4000)).rotate(90, expand=True)
    large.save(tmp_path / "large.jpg", exif=orientation(6))
    page = visit()
    page.set_input_files("#files", tmp_path / "large.jpg")
    expect(page.locator("#picture")).to_have_js_property("naturalWidth", 5000)
    box = page.locator("#viewer rect").first
    before, pointer = box.bounding_box(), on_screen(page, 2000, 1500, width=5000)
    page.mouse.move(*pointer)
    page.mouse.wheel(0, -1300)
    expect(page.locator(".layers")).to_have_attribute("style", re.compile(r"matrix\([1-9]"))
    assert on_screen(page, 2000, 1500, width=5000) == pytest.approx(pointer, abs=10)
    x, y = (float(box.get_attribute(key)) for key in "xy")
    after = box.bounding_box()
    assert (after["x"], after["y"]) == pytest.approx(on_screen(page, x, y, width=5000), abs=5)
    page.click("#zoom-fit")
    assert box.bounding_box() == before


def test_on_a_phone_in_chinese(visit, model, photos):
    page = visit(locale="zh-CN", **PHONE)
    for _ in range(2):
        with page.expect_file_chooser() as chooser:
            page.get_by_text("拍照").tap()
        assert chooser.value.element.get_attribute("capture") == "environment"
        chooser.value.set_files(photos[1])
    expect(page.locator("#photos span")).to_have_text(["b.jpg", "b (2).jpg"])
    found = model(photos[1])
    expect(page.locator("#total")).to_have_text(str(len(found)))
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.touchscreen.tap(*on_screen(page, *found.xyxy[0].reshape(2, 2).mean(axis=0).tolist()))
    page.get_by_role("button", name="删除").tap()
    expect(page.locator("#total")).to_have_text(str(len(found) - 1))

    (x, y), touch = on_screen(page, 160, 128), page.context.new_cdp_session(page)
    width = page.locator("#picture").bounding_box()["width"]
    for kind, gap in (("touchStart", 30), ("touchMove", 90), ("touchEnd", 0)):
        fingers = [{"x": x + side * gap, "y": y} for side in (-1, 1) if gap]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.get_by_text("English").tap()
    expect(page.locator("#remove")).to_have_text("Remove")
    assert page.locator("#picture").bounding_box()["width"] == pytest.approx(3 * width, rel=0.02)


DROP = """([name, content]) => {
    const bytes = Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0));
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([bytes], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def test_bad_files_get_plain_words_and_the_rest_are_counted(visit, model, photos, tmp_path):
    page = visit()
    page.evaluate(DROP, ["notes.txt", ""])
    expect(page.locator("#notice")).to_contain_text("no photos")
    Image.open(photos[0]).save(tiff := tmp_path / "c.tif")
    page.evaluate(DROP, ["c.tif", base64.b64encode(tiff.read_bytes()).decode()])
    expect(page.locator("#picture")).to_have_js_property("naturalWidth", 320)
    page.set_input_files(
        "#files", [write(tmp_path / "a.jpg", "x"), write(tmp_path / "b.jpg", "x" * 9_000_000)]
    )
    expect(page.locator("#veil")).to_contain_text("damaged")
    page.get_by_title("b.jpg").click()
    expect(page.locator("#veil")).to_contain_text("limit of 8 MB")
    page.click("#drop-photo")
    expect(page.locator("#photos span")).to_have_text(["c.tif", "a.jpg"])
    rows = read_csv(downloaded(page, "#save-counts", tmp_path))
    assert [(row["image"], int(row["total"])) for row in rows] == [("c.tif", len(model(tiff)))]


def test_a_busy_server_is_waited_for_and_a_lost_one_is_named(visit, model, photos):
    page = visit()
    page.route("**/api/detect*", lambda route: route.abort(), times=1)
    page.set_input_files("#files", photos[1])
    expect(page.locator("#veil")).to_contain_text("does not answer")
    page.route("**/api/detect*", lambda route: route.fulfill(status=503), times=1)
    page.get_by_title("b.jpg").click()
    expect(page.locator("#working")).to_have_text("0 of 1 photos done")
    expect(page.locator("#save-counts")).to_be_disabled()
    expect(page.locator("#total")).to_have_text(str(len(model(photos[1]))))


def test_without_its_token_the_page_asks_for_it(visit, address):
    page = visit(address.partition("#")[0])
    page.fill("#token", "wrong")
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("not right")
    page.fill("#token", TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#model option")).to_have_count(2)
    expect(
        visit(address.partition("#")[0] + "docs").get_by_text("POST /api/detect")
    ).to_be_visible()
