"""`fieldlens serve` on loopback: its cost over the Python call, and a minute under load."""

import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import psutil

import fieldlens

ROUNDS, CLIENTS, LOAD_SECONDS = 3, 32, 60


def ask(connection: HTTPConnection, photo: Path) -> tuple[int, Any]:
    connection.request("POST", "/api/detect", photo.read_bytes())
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def measure(run: Path | str, photos: Sequence[Path]) -> dict[str, Any]:
    command = sys.executable, "-m", "fieldlens", "serve", "--port=0", "--model", run
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            host = urlsplit(server.stdout.readline()).netloc
            return one_at_a_time(run, host, photos) | under_load(server.pid, host, photos)
        finally:
            server.terminate()


def one_at_a_time(run: Path | str, host: str, photos: Sequence[Path]) -> dict[str, float]:
    connection = HTTPConnection(host)
    calls = {"python_ms": fieldlens.load(run), "http_ms": lambda photo: ask(connection, photo)}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            connection.close()  # the server drops an idle one
            for photo in photos:
                started = time.perf_counter()
                call(photo)
                times[name].append(1000 * (time.perf_counter() - started))
    return {name: np.median(values).round(2) for name, values in times.items()}


def under_load(pid: int, host: str, photos: Sequence[Path]) -> dict[str, Any]:
    """An answer is right if it equals the one that the idle server gave."""
    alone, ends_at = {p: ask(HTTPConnection(host), p) for p in photos}, time.time() + LOAD_SECONDS

    def client(number: int) -> Counter[str]:
        connection, outcomes = HTTPConnection(host), Counter[str]()
        for photo in islice(cycle(photos), 4 * number, None):
            if time.time() > ends_at:
                break
            answer = ask(connection, photo)
            outcomes[
                "refused" if answer[0] == 503 else "right" if answer == alone[photo] else "wrong"
            ] += 1
        return outcomes

    with ThreadPoolExecutor(CLIENTS) as clients:
        running, memory = clients.map(client, range(CLIENTS)), []
        for _ in range(6):
            time.sleep(LOAD_SECONDS / 6 - 0.1)
            memory.append(psutil.Process(pid).memory_info().rss >> 20)
        outcomes = sum(running, Counter[str]())
    return {key: outcomes[key] for key in ("right", "wrong", "refused")} | {"mb_each_10_s": memory}
