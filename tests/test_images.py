import sys

import numpy as np
import pillow_heif
import pytest
from builders import detections, orientation, write_image
from PIL import Image

from fieldlens import InputError
from fieldlens.core.boxes import as_boxes
from fieldlens.core.drawing import draw_detections
from fieldlens.core.images import PhotoFile, as_photo

TO_UPRIGHT = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: np.rot90,
}


def red_patch():
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[16:32, 16:64] = 255, 0, 0
    return pixels


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("number", TO_UPRIGHT)
def test_pixels_and_boxes_turn_upright(tmp_path, number, suffix):
    path = tmp_path / f"图 片{suffix}"
    Image.fromarray(red_patch()).save(path, exif=orientation(number))
    upright, photo = TO_UPRIGHT[number](red_patch()), PhotoFile(path)
    assert photo.size == upright.shape[1::-1]
    assert abs(photo.pixels().astype(int) - upright).mean() < 4
    with Image.open(path) as image:
        assert abs(as_photo(image).pixels().astype(int) - upright).mean() < 4
    ys, xs = np.nonzero(upright[..., 0])
    turned = photo.turn_upright(as_boxes([16, 16, 64, 32]))
    assert turned.tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", ".jpg"), ("CMYK", ".jpg"), ("P", ".png"), ("RGBA", ".png"), ("LA", ".png")],
)
def test_any_mode_reads_as_rgb(tmp_path, mode, suffix):
    image = Image.fromarray(red_patch()).convert(mode)
    image.save(tmp_path / f"a{suffix}")
    pixels = PhotoFile(tmp_path / f"a{suffix}").pixels()
    assert abs(pixels.astype(int) - np.array(image.convert("RGB"))).mean() < 4


def test_a_drones_jpeg_with_a_preview_gives_its_main_picture(tmp_path):
    main, preview = Image.fromarray(red_patch()), Image.new("RGB", (24, 16), "blue")
    main.save(tmp_path / "a.JPG", "MPO", save_all=True, append_images=[preview])
    assert abs(PhotoFile(tmp_path / "a.JPG").pixels().astype(int) - red_patch()).mean() < 4


def test_heic_is_read_upright_or_says_what_to_install(tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(red_patch())).save(
        tmp_path / "a.HEIC", exif=orientation(6).tobytes()
    )
    photo = PhotoFile(tmp_path / "a.HEIC")
    assert photo.size == (64, 96)
    assert abs(photo.pixels().astype(int) - TO_UPRIGHT[6](red_patch())).mean() < 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"a\.HEIC: .*\[heic\]"):
        PhotoFile(tmp_path / "a.HEIC")


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    Image.fromarray(np.full((8, 8), 32768, np.uint16)).save(tmp_path / "a.png")
    assert (PhotoFile(tmp_path / "a.png").pixels() == 128).all()


@pytest.mark.parametrize("size", [(960, 640), (481, 320), (240, 160), (96, 64), (30, 20)])
def test_reduced_decoding_shows_the_same_picture(tmp_path, size):
    image = Image.fromarray(red_patch()).resize((963, 641))
    image.save(tmp_path / "a.jpg")
    expected = np.array(image.resize(size, Image.Resampling.BOX))
    assert abs(PhotoFile(tmp_path / "a.jpg").pixels(size).astype(int) - expected).mean() < 2


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_file_cut_short_is_named(tmp_path, name, kept):
    content = write_image(tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(InputError, match=name):
        PhotoFile(tmp_path / name).pixels()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    content = bytearray(write_image(tmp_path / "a.jpg").read_bytes())
    at = content.index(b"\xff\xc0") + 5
    content[at : at + 4] = (12_240).to_bytes(2, "big") + (16_320).to_bytes(2, "big")
    (tmp_path / "a.jpg").write_bytes(content)
    assert PhotoFile(tmp_path / "a.jpg").size == (16_320, 12_240)  # a 200-megapixel phone's
    content[at : at + 4] = (60_000).to_bytes(2, "big") * 2
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match="exceeds limit"):
        PhotoFile(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    "image",
    [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8), None],
)
def test_what_is_not_an_image_is_refused(image):
    with pytest.raises(InputError, match="an image"):
        as_photo(image)


def test_chinese_names_draw_as_their_own_glyphs():
    image, found = np.zeros((80, 160, 3), np.uint8), detections([30, 30, 70, 70])
    # A font without them would draw the same empty box for each.
    drawn = {draw_detections(image, found, [name]).tobytes() for name in "梨虱蝽蘋"}
    assert len(drawn) == 4
    assert not image.any()
