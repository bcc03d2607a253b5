import io
import struct
import sys

import cv2
import numpy as np
import pillow_heif
import pytest
import rasterio
from builders import detections, orientation, write_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenery import texture

from fieldlens import InputError
from fieldlens.core.boxes import as_boxes
from fieldlens.core.images import PhotoFile, as_photo, encode_jpeg
from fieldlens.core.overlays import draw_detections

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


@pytest.mark.parametrize("name", ["a.HEIC", "a.jpg"])
def test_heic_is_read_upright_or_says_what_to_install(tmp_path, monkeypatch, name):
    pillow_heif.from_pillow(Image.fromarray(red_patch())).save(
        tmp_path / name, exif=orientation(6).tobytes()
    )
    Image.init()
    monkeypatch.setattr(Image, "ID", [kind for kind in Image.ID if kind != "HEIF"])
    photo = PhotoFile(tmp_path / name)
    assert photo.size == (64, 96)
    assert abs(photo.pixels().astype(int) - TO_UPRIGHT[6](red_patch())).mean() < 4
    Image.ID.remove("HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=rf"{name}: .*\[heic\]"):
        PhotoFile(tmp_path / name)


def test_a_jpeg_that_is_named_heic_needs_no_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert PhotoFile(write_image(tmp_path / "a.heic", format="JPEG")).pixels().shape == (50, 100, 3)


NOISE = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [[0], [2, 1, 0], [2, 1, 0, 0]], ids=["grey", "RGB", "RGBA"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_sensors_bits_in_a_sixteen_bit_file_fill_the_range(bits, channels, suffix):
    samples = NOISE[..., channels].astype(np.uint16) << (bits - 8)
    samples[..., 3:] = 65535
    photo = PhotoFile("a", cv2.imencode(suffix, samples)[1].tobytes())
    assert (photo.pixels() == NOISE[..., : len(channels)]).all()


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("count", "layout"),
    [
        *[(count, {"nbits": bits}) for count in (1, 3) for bits in (10, 12, 14)],
        (3, {"interleave": "band"}),
        (3, {"compress": "zstd"}),
    ],
    ids=str,
)
def test_packed_and_planar_tiffs_read_the_same(tmp_path, layout, count):
    samples = NOISE[..., :count].astype(np.uint16) << (layout.get("nbits", 12) - 8)
    options = layout | {"dtype": "uint16", "photometric": "RGB" if count == 3 else "MINISBLACK"}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 32, 24, count, **options) as raster:
        raster.write(samples.transpose(2, 0, 1))
    assert (PhotoFile(tmp_path / "a.tif").pixels() == NOISE[..., :count]).all()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("number", [3, 6])
def test_deep_images_turn_upright(tmp_path, suffix, number):
    path, grey = tmp_path / f"a{suffix}", NOISE[..., 0]
    Image.fromarray(grey.astype(np.uint16) << 4).save(path, exif=orientation(number))
    assert (PhotoFile(path).pixels()[..., 0] == TO_UPRIGHT[number](grey)).all()


@pytest.mark.parametrize("number", TO_UPRIGHT)
def test_deep_colour_tiffs_turn_upright(number):
    options = cv2.IMWRITE_TIFF_COMPRESSION, 1
    content = cv2.imencode(".tif", NOISE[..., ::-1].astype(np.uint16) << 4, options)[1].tobytes()
    planar, turned = (struct.pack("<HHII", tag, 3, 1, n) for tag, n in ((284, 1), (274, number)))
    photo = PhotoFile("a.tif", content.replace(planar, turned))
    assert (photo.pixels() == TO_UPRIGHT[number](NOISE)).all()


def test_a_dark_photo_that_was_widened_to_sixteen_bits_stays_dark():
    dark = NOISE[..., 0] // 8
    assert (as_photo(Image.fromarray(dark * np.uint16(257))).pixels()[..., 0] == dark).all()


def test_floats_run_from_zero_to_one(tmp_path):
    Image.fromarray(NOISE[..., 0] / np.float32(255)).save(tmp_path / "a.tif")
    assert (PhotoFile(tmp_path / "a.tif").pixels() == NOISE[..., :1]).all()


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


def jpeg(**options):
    file = io.BytesIO()
    Image.fromarray(texture((320, 240))).save(file, "JPEG", quality=92, **options)
    return file.getvalue()


def with_unset_scan_fields(content):
    at = content.index(b"\xff\xda") + 11
    return content[:at] + bytes(3) + content[at + 3 :]


ODDITIES = {
    "none": lambda c: c,
    "a video after the end": lambda c: c + b"\0\0\0\x18ftypmp42\xff\xd8" * 50,
    "no end marker": lambda c: c[:-2],
    "padding before the end": lambda c: c[:-2] + bytes(700) + c[-2:],
    "stray bytes before the end": lambda c: c[:-2] + b"twelve bytes" + c[-2:],
    "stray bytes in the header": lambda c: c.replace(b"\xff\xdb", bytes(40) + b"\xff\xdb", 1),
    "an unknown JFIF version": lambda c: c.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "unset scan fields": with_unset_scan_fields,
}


@pytest.mark.parametrize("oddity", ODDITIES)
@pytest.mark.parametrize("size", [None, (80, 60)])
def test_a_cameras_oddity_is_read_and_hides_no_damage(oddity, size):
    whole, odd = jpeg(), ODDITIES[oddity](jpeg())
    assert (PhotoFile("a.jpg", odd).pixels(size) == PhotoFile("a.jpg", whole).pixels(size)).all()
    with pytest.raises(InputError, match=r"a\.jpg: .*damaged"):
        PhotoFile("a.jpg", odd[:5000] + odd[7000:]).pixels(size)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_that_is_damaged_in_the_middle_is_unreadable(options):
    content, rng = jpeg(**options), np.random.default_rng(0)
    for at in (len(content) // 3, len(content) // 2):
        rest = len(content) - at
        for damage in (bytes(2048), b"\xff" * 512, rng.bytes(2048), bytes(rest - 2), bytes(rest)):
            with pytest.raises(InputError, match="damaged"):
                PhotoFile("a.jpg", content[:at] + damage + content[at + len(damage) :]).pixels()


def test_rare_chroma_subsampling_is_read():
    options = cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411
    flat = cv2.imencode(".jpg", np.full((32, 32, 3), 128, np.uint8), options)[1].tobytes()
    # Four blocks across become four down and two across. Grey blocks are all alike.
    header = flat[: flat.index(b"\xff\xda") + 14].replace(b"\x01\x41\x00", b"\x01\x24\x00")
    units = int(("001010" * 8 + "0000" * 2) * 2, 2).to_bytes(14, "big")
    assert (PhotoFile("a.jpg", header + units + b"\xff\xd9").pixels() == 128).all()


@given(st.integers(0, 700), st.binary(max_size=8), st.integers(0, 8))
def test_any_change_to_a_jpegs_header_is_read_or_refused_in_words(at, added, removed):
    content = encode_jpeg(NOISE)
    try:
        outcome = PhotoFile("a.jpg", content[:at] + added + content[at + removed :]).pixels((4, 3))
    except InputError as error:
        outcome = str(error)
    assert "a.jpg" in outcome if isinstance(outcome, str) else outcome.shape == (3, 4, 3)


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
