"""Time and peak memory at the usual size of a job and at ten times it, on drawn inputs (Linux).

`run.py --only ^load` records them. By itself, this prints the jobs that are named, or all.
"""

import io
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import cv2
import numpy as np
import opening
from PIL import Image

IMAGES, SIDE, GUESSES_AN_OBJECT = 20, 2048, 10
FRUIT_RADIUS = 14
STALLED_BYTES = 1_000_000


def write_dense_set(folder: Path, objects: int) -> None:
    """Images of one size with so many fruit each, and another tool's detections of them."""
    rng, results = np.random.default_rng(0), []
    for part in ("images", "labels"):
        (folder / "test" / part).mkdir(parents=True)
    (folder / "classes.txt").write_text("fruit\n")
    for number in range(IMAGES):
        image = cv2.resize(opening.texture(number), (SIDE, SIDE)) // np.uint8([4, 2, 4])
        centres = rng.integers(FRUIT_RADIUS, SIDE - FRUIT_RADIUS, (objects, 2))
        for centre in centres.tolist():
            for radius in range(FRUIT_RADIUS, 0, -2):
                light = 6 * (FRUIT_RADIUS - radius)
                cv2.circle(image, centre, radius, (30 + light, 35 + light, 170 + light), cv2.FILLED)
        cv2.imwrite(str(folder / f"test/images/{number}.jpg"), image)
        share = 2 * FRUIT_RADIUS / SIDE
        lines = (f"0 {x:.6f} {y:.6f} {share} {share}\n" for x, y in centres / SIDE)
        (folder / f"test/labels/{number}.txt").write_text("".join(lines))

        scores = rng.random(objects * GUESSES_AN_OBJECT) ** 4
        errors = rng.normal(0, 1, (len(scores), 2)) * (1 + 20 * (1 - scores[:, None]) ** 8)
        corners = centres.repeat(GUESSES_AN_OBJECT, axis=0) - FRUIT_RADIUS + errors
        for corner, score in zip(corners.round(2).tolist(), scores.round(4).tolist(), strict=True):
            box = [*corner, 2 * FRUIT_RADIUS, 2 * FRUIT_RADIUS]
            results.append({"image_id": number, "category_id": 0, "bbox": box, "score": score})
    (folder / "results.json").write_text(json.dumps(results))


def dense_eval(objects: int) -> dict[str, Any]:
    """Of given detections, and of the shipped model, whose time includes NMS and joining tiles."""
    result = {}
    with tempfile.TemporaryDirectory() as folder:
        write_dense_set(Path(folder), objects)
        sources = {
            "predictions": ("--predictions", Path(folder, "results.json")),
            "model": ("--model", "fruit", "--scale", 1),
        }
        for name, source in sources.items():
            command = "-m", "fieldlens", "eval", folder, "--json", *source
            seconds, peak_mb, output = opening.timed(*command)
            ap = round(json.loads(output)["ap50_95"], 4)
            result[name] = {"seconds": seconds, "peak_mb": peak_mb, "ap50_95": ap}
    return result


@contextmanager
def served() -> Iterator[tuple[int, int]]:
    """A new server's process id and port."""
    command = sys.executable, "-m", "fieldlens", "serve", "--port=0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.pid, urlsplit(server.stdout.readline()).port
        finally:
            server.terminate()


def peak_mb(pid: int) -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024


def green_photo(size: tuple[int, int]) -> bytes:
    Image.new("RGB", size, (40, 160, 40)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def post(port: int, route: str, photo: bytes) -> int:
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", route, photo)
    response = connection.getresponse()
    response.read()
    return response.status


def green_weeds(size: tuple[int, int]) -> dict[str, Any]:
    """Two requests at once, of photos that are all vegetation."""
    photo = green_photo(size)
    with served() as (pid, port), ThreadPoolExecutor(2) as clients:
        started = time.perf_counter()
        statuses = list(clients.map(partial(post, port, "/api/weeds"), [photo] * 2))
        seconds = round(time.perf_counter() - started, 2)
        return {"statuses": statuses, "seconds": seconds, "peak_mb": peak_mb(pid)}


def stalled_uploads(count: int) -> dict[str, Any]:
    """How one more photo fares, after so many clients have each sent half of theirs and stopped."""
    header = "POST /api/detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n"
    half = header.format(2 * STALLED_BYTES).encode() + bytes(STALLED_BYTES)
    photo = green_photo((640, 480))
    with served() as (pid, port), ExitStack() as clients:
        post(port, "/api/detect", photo)
        for _ in range(count):
            clients.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(half)
        time.sleep(2)
        started = time.perf_counter()
        status = post(port, "/api/detect", photo)
        milliseconds = round(1000 * (time.perf_counter() - started))
        return {"status": status, "ms": milliseconds, "peak_mb": peak_mb(pid)}


JOBS = {
    "load-eval-300-objects": partial(dense_eval, 300),
    "load-eval-3000-objects": partial(dense_eval, 3000),
    "load-weeds-11mp": partial(green_weeds, (3800, 2850)),
    "load-weeds-108mp": partial(green_weeds, (12000, 9000)),
    "load-stalled-64": partial(stalled_uploads, 64),
    "load-stalled-640": partial(stalled_uploads, 640),
}

if __name__ == "__main__":
    for job in sys.argv[1:] or JOBS:
        print(job, json.dumps(JOBS[job]()), flush=True)
