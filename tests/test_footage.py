"""Videos, folders of frames and streams, through `count`, `detect` and `weeds`."""

import base64
import json
import os
import struct
import sys
import threading
import time
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
from builders import read_csv, write
from console import press_ctrl_c, start_command
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenery import find_discs, pan, row, texture, travel, write_video

import fieldlens
from fieldlens import InputError
from fieldlens.core.images import encode_jpeg
from fieldlens.footage import LiveFeed, Video, VideoWriter, colour, live
from fieldlens.footage.metadata import read_metadata
from fieldlens.showcase.orchard import draw_scene

WALL, TRUTH = row()
FRAMES = list(pan(WALL, travel(0, 700, 400, 1180, speed=25)))
PASSWORD = "hunter2"


def test_a_video_gives_its_count_its_tracks_and_a_drawn_copy(tmp_path):
    video, out = write_video(tmp_path / "行 1.mp4", FRAMES), tmp_path / "out"
    result = fieldlens.count(video, find_discs, out, video=True)
    assert (result.total, list(result.classes.values()), result.complete) == (30, TRUTH, True)
    objects, tracks = read_csv(out / "objects.csv"), read_csv(out / "tracks.csv")
    assert len(objects) == 30
    assert {(r["track"], r["class"]) for r in tracks} == {(r["track"], r["class"]) for r in objects}
    assert (tracks[-1]["frame"], float(tracks[-1]["seconds"])) == (
        str(len(FRAMES) - 1),
        (len(FRAMES) - 1) / 10,
    )
    assert len(list(Video(out / "counted.mp4"))) == len(FRAMES)
    with pytest.raises(InputError, match="could replace"):
        fieldlens.count(out / "counted.mp4", find_discs, out)


def test_frames_are_taken_in_the_order_of_their_numbers(tmp_path):
    for number, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(tmp_path / f"frame{number}.png")
    assert list(fieldlens.count(tmp_path, find_discs).classes.values()) == TRUTH
    write(tmp_path / "frame50.png", "damaged")
    with pytest.raises(InputError, match=r"frame50\.png.*no whole count"):
        fieldlens.count(tmp_path, find_discs)


def test_photos_that_do_not_overlap_get_no_count(tmp_path, caplog):
    for seed in range(4):
        Image.fromarray(texture((320, 240), seed)).save(tmp_path / f"{seed}.png")
    assert fieldlens.count(tmp_path, find_discs).unplaced_frames == 3
    assert "could not be told" in caplog.text
    for seed in range(4):
        Image.fromarray(row(seed=seed)[0][:, :320]).save(tmp_path / f"{seed}.png")
    with pytest.raises(InputError, match="3 of 4 frames do not overlap"):
        fieldlens.count(tmp_path, find_discs)


@pytest.mark.parametrize("suffix", [".avi", ".mkv", ".mp4"])
def test_a_video_that_is_cut_short_gives_no_count(cli, run, tmp_path, suffix):
    video = write_video(tmp_path / f"row{suffix}", FRAMES)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    status, output, messages = cli("count", video, "--model", run.path, "--json")
    assert (status, output) == (2, "")
    assert "no whole count" in messages or "cut short" in messages


def test_a_trimmed_video_is_whole_though_its_header_counts_more_frames(tmp_path):
    video = write_video(tmp_path / "trimmed.mp4", FRAMES[:40])
    content = bytearray(video.read_bytes())
    at = content.index(b"elst") + 12  # an editor shortens this edit, and leaves the frames
    content[at : at + 4] = struct.pack(">I", struct.unpack_from(">I", content, at)[0] // 2)
    video.write_bytes(content)
    assert fieldlens.count(video, find_discs).frames == 20


@pytest.mark.parametrize("suffix", [".avi", ".mkv", ".mp4", ".mts"])
def test_only_a_file_with_all_its_bytes_is_whole(tmp_path, suffix):
    video, rng = write_video(tmp_path / f"row{suffix}", FRAMES[:30]), np.random.default_rng(0)
    content = video.read_bytes()
    assert len(list(Video(video))) == 30
    for kept in rng.integers(len(content) // 10, len(content) // 2, 3):
        for tail in (b"", bytes(len(content) - kept)):
            video.write_bytes(content[:kept] + tail)
            with pytest.raises(InputError, match=r"cut short|ends after"):
                list(Video(video))


@pytest.mark.parametrize("suffix", [".avi", ".mkv", ".mp4", ".mts"])
def test_a_video_with_a_hole_in_it_is_not_whole(tmp_path, suffix):
    video = write_video(tmp_path / f"row{suffix}", FRAMES[:60])
    content = video.read_bytes()
    third = len(content) // 3
    video.write_bytes(content[:third] + bytes(third) + content[2 * third :])
    with pytest.raises(InputError, match="ends after"):
        list(Video(video))


def test_a_video_whose_sound_outlasts_its_pictures_is_whole():
    # FFmpeg's test pattern for 2 s at 10 frames a second, and silence for 4 s.
    video = Path(__file__).with_name("long-sound.mts")
    frames = list(Video(video))
    assert (len(frames), frames[-1].progress) == (20, 1)


def write_with_colours(path, signal, weights, tags):
    """A video of an RGB signal, with the luma weights and the ITU-T H.273 tags that are given."""

    def to_ycbcr(red, blue):
        luma = np.array([red, 1 - red - blue, blue])
        return [luma, ((0, 0, 1) - luma) / (1 - blue), ((1, 0, 0) - luma) / (1 - red)]

    # The writer applies BT.601's weights, so those are undone first.
    levels = signal @ (np.linalg.inv(to_ycbcr(0.299, 0.114)) @ to_ycbcr(*weights)).T
    frame = np.uint8((255 * levels).round())[None].repeat(32, axis=0).repeat(32, axis=1)
    # The codec's rounding is made up for, since PQ's steep curve would treble it.
    decoded = next(iter(Video(write_video(path, [frame] * 2)))).image
    content = bytearray(write_video(path, [frame + (frame - decoded)] * 2).read_bytes())
    box = struct.pack(">I8s3HB", 19, b"colrnclx", *tags, 0)
    at = content.index(b"stts") - 4  # the end of the sample description
    content[at:at] = box
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"mp4v"):
        at = content.rindex(name) - 4
        struct.pack_into(">I", content, at, struct.unpack_from(">I", content, at)[0] + len(box))
    path.write_bytes(content)
    return path


FIELD_COLOURS = np.array([(80, 150, 60), (125, 100, 85), (120, 155, 87), (170, 70, 60), [110] * 3])
NITS = (
    203
    * (FIELD_COLOURS / 255) ** 2.4
    @ np.transpose([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
)


def hlg(nits):
    scene = (nits / 1000) ** (1 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def pq(nits):
    level = (nits / 10_000) ** (2610 / 16384)
    return ((107 + 2413 * level) / (128 + 2392 * level)) ** (2523 / 32)


SIGNALS = {
    "HLG": (hlg(NITS), (0.2627, 0.0593), (9, 18, 9)),
    "PQ": (pq(NITS), (0.2627, 0.0593), (9, 16, 9)),
    "BT.709": (FIELD_COLOURS / 255, (0.2126, 0.0722), (1, 1, 1)),
}


@pytest.mark.parametrize("kind", SIGNALS)
@pytest.mark.parametrize("is_old_opencv", [False, True])
@pytest.mark.slow
def test_any_colour_space_gives_an_ordinary_cameras_colours(
    tmp_path, monkeypatch, kind, is_old_opencv
):
    signal, weights, tags = SIGNALS[kind]
    path = write_with_colours(tmp_path / "a.mp4", signal, weights, tags)
    if is_old_opencv:  # it decodes as if there were no tags
        metadata = read_metadata(path)
        write_with_colours(path, signal, weights, (2, 2, 2))
        monkeypatch.setattr(colour, "opencv_converts_colours", lambda: False)
        monkeypatch.setattr("fieldlens.footage.video.read_metadata", lambda _: metadata)
    error = next(iter(Video(path))).image[16, 16::32] - FIELD_COLOURS
    assert abs(error).mean() < (5 if kind == "PQ" else 3.5)


@pytest.mark.parametrize(
    ("size", "stored"),
    [((1, 1), (16, 16)), ((321, 241), (320, 240)), ((9000, 90), (8190, 82))],
)
def test_a_video_of_any_size_plays(tmp_path, size, stored):
    frames = [np.full((*shape[::-1], 3), 200, np.uint8) for shape in (size, (64, 48), size)]
    images = [frame.image for frame in Video(write_video(tmp_path / "行 é 100%d.mp4", frames))]
    assert [image.shape[1::-1] for image in images] == [stored] * 3
    assert np.mean(images) == pytest.approx(200, abs=5)


@pytest.mark.parametrize(
    ("rate", "stored"),
    [
        *[(rate, rate) for rate in (1 / 60, 0.2, 30_000 / 1001, 200 / 3, 119.9873, 960)],
        *[(1e-5, 0.01), (90_000, 1000), (np.inf, 1000), (0, 30), (np.nan, 30)],
    ],
)
def test_a_video_at_any_rate_plays(tmp_path, rate, stored):
    video = Video(write_video(tmp_path / "a.mp4", FRAMES[:3], rate))
    assert len(list(video)) == 3
    assert video.rate == pytest.approx(stored, rel=0.001, abs=0.001)


@pytest.mark.parametrize("lost", [100, 20_000])
def test_a_video_that_the_disk_did_not_take_whole_is_an_error(tmp_path, lost):
    path = tmp_path / "a.mp4"
    writer = VideoWriter(path, 10)
    for frame in FRAMES[:20]:
        writer.write(frame)
    writer._writer.release()
    os.truncate(path, path.stat().st_size - lost)
    with pytest.raises(OSError, match="could not be written whole"):
        writer.close()
    assert not path.exists()


def test_a_phones_rotation_is_honoured(tmp_path):
    video = write_video(tmp_path / "phone.mp4", [np.rot90(FRAMES[0]).copy()] * 3)
    content = bytearray(video.read_bytes())
    at = content.index(b"tkhd") + 44
    content[at : at + 36] = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    video.write_bytes(content)
    assert cv2.absdiff(next(iter(Video(video))).image, FRAMES[0]).mean() < 5


def test_detect_and_count_follow_a_trained_models_fruit(cli, run, tmp_path):
    wall, boxes, _ = draw_scene((1200, 240), np.random.default_rng(3))
    video = write_video(tmp_path / "row.mp4", pan(wall, travel(0, 600, 300, 880, speed=20)))
    result = json.loads(cli("count", video, "--model", run.path, "--json")[1])
    assert result["total"] == sum(result["classes"].values()) == pytest.approx(len(boxes), abs=2)

    out = tmp_path / "out"
    status, output, messages = cli("detect", video, "--model", run.path, "--out", out, "--jsonl")
    lines = [json.loads(line) for line in output.splitlines()]
    assert (status, len(lines)) == (0, result["frames"])
    assert f"pear {result['classes']['pear']}" in messages
    assert (lines[5]["image"], lines[5]["seconds"], lines[5]["width"]) == (
        "row.mp4/000005",
        0.5,
        320,
    )
    ids = [one["track"] for line in lines for one in line["detections"]]
    assert [int(row["track"]) for row in read_csv(out / "detections.csv")] == ids
    assert len(set(ids)) < len(ids) / 10
    assert (out / "pictures/row.mp4").exists()


def test_a_weed_keeps_its_id(tmp_path):
    ground = np.uint8(texture((700, 240)) * (1, 0.8, 0.7))
    for x in (100, 280, 500):
        cv2.circle(ground, (x, x // 3), 12, (80, 150, 60), -1)
    frames, lines = list(pan(ground, travel(0, 380, 0, speed=20))), []
    (tmp_path / "pass").mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"pass/{number}.png")
    options = {"frames": True, "fallow": True, "on_line": lines.append}
    fieldlens.weeds(tmp_path / "pass", find_discs, tmp_path, **options)
    ids = [[weed["track"] for weed in json.loads(line)["weeds"]] for line in lines]
    assert (ids[0], ids[len(ids) // 2], ids[-1]) == ([1, 2], [3], [1, 2])
    mapper = fieldlens.WeedMapper(find_discs, fallow=True)
    assert [found.ids.tolist() for found in mapper.video(frames)] == ids


@pytest.fixture
def camera(monkeypatch):
    """Motion JPEG behind a password. A frame's brightness is its number, and it hangs up at 40."""
    monkeypatch.setattr(live, "RETRY_SECONDS", 0.05)

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            wanted = f"Basic {base64.b64encode(f'admin:{PASSWORD}'.encode()).decode()}"
            is_allowed = self.headers["Authorization"] == wanted
            self.send_response(200 if is_allowed else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for _ in range(40 * is_allowed):
                jpeg = encode_jpeg(np.full((64, 96, 3), server.sent % 256, np.uint8))
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg + b"\r\n")
                server.sent += 1
                time.sleep(0.01)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        server.sent, server.handle_error = 0, lambda *_: None
        server.name = f"http://127.0.0.1:{server.server_port}"
        server.url = server.name.replace("//", f"//admin:{PASSWORD}@") + f"/live?key={PASSWORD}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_slow_reader_gets_the_newest_frame_across_a_lost_connection(camera):
    feed, numbers = LiveFeed(camera.url, seconds=60), []
    for frame in feed:
        assert frame.image.mean() == pytest.approx(frame.number, abs=3)
        numbers.append(frame.number)
        while feed._newest is None or feed._newest.number < frame.number + 15:
            time.sleep(0.01)
        if frame.number > 60:
            break
    assert min(np.diff(numbers)) >= 15
    assert feed.outages >= 1


@pytest.mark.parametrize("command", ["count", "detect", "weeds"])
@pytest.mark.slow
def test_a_stream_ends_whole_on_ctrl_c_and_its_password_is_nowhere(camera, tmp_path, command):
    output_format = "--json" if command == "count" else "--jsonl"
    process = start_command(command, camera.url, output_format, "--model=fruit", "--out", tmp_path)
    while camera.sent < 70 and process.poll() is None:
        time.sleep(0.05)
    if command == "weeds" and sys.platform != "win32":
        process.terminate()  # a service manager's stop, which Windows has no signal for
    else:
        press_ctrl_c(process)
    output, messages = process.communicate(timeout=60)
    written = [path.read_text("utf-8") for path in tmp_path.iterdir()]  # so no folder of pictures
    assert "[http @" not in messages  # FFmpeg's own messages may quote the address
    assert PASSWORD not in output + messages + "".join(written)
    assert f"{camera.name}: lost" in messages
    last = json.loads(output.splitlines()[-1])
    if command == "count":
        assert (process.returncode, last["complete"], last["total"]) == (1, False, 0)
    else:
        assert (process.returncode, last["image"].rpartition("/")[0]) == (0, camera.name)
        age = datetime.now(timezone.utc) - datetime.fromisoformat(last["captured"])
        assert 0 < age.total_seconds() < 600


def test_a_refused_stream_says_so_without_the_password(cli, camera, run, tmp_path):
    wrong = camera.url.replace("admin", "guest")
    for arguments in (
        ["count", wrong],
        ["count", "a", wrong],
        ["detect", "a", wrong],
        ["count", wrong.replace(":", "", 1)],
    ):
        status, _, messages = cli(*arguments, "--model", run.path, "--out", tmp_path)
        assert (status, PASSWORD in messages) == (2, False)


@given(
    st.text("@/:?#=&%x", max_size=4),
    st.sampled_from(["u:{}@cam/1", "cam/1?password={}", "cam/user=u&password={}&n=1", "{}@cam"]),
)
def test_no_part_of_any_password_is_shown(symbols, form):
    assert "secret" not in live.public_name("rtsp://" + form.format(f"secret{symbols}secret"))
