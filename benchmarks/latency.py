"""Print the milliseconds from each JPEG file to its boxes: `latency.py TOOL MODEL IMAGE...`.

A tool that ends in `-folder` takes folders, and its times are for each photo in them.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

_WARM_UP_SECONDS = 1


def detector_for(tool: str, model: str) -> Callable[[str], Any]:
    if tool.startswith(("peer", "sahi")):
        import peer

        return peer.load_sliced(model) if tool == "sahi" else peer.load(model)
    import fieldlens
    from fieldlens.runtime.model import load_for

    loaded = load_for(model, is_many=tool.endswith("-folder"))

    def whole_folder(folder: str) -> None:
        with tempfile.TemporaryDirectory() as out:
            fieldlens.detect(folder, loaded, out, pictures=False)

    if tool.startswith("scale="):
        return partial(loaded, scale=float(tool.removeprefix("scale=")))
    return whole_folder if tool.endswith("-folder") else loaded


def main(tool: str, model: str, *images: str) -> None:
    detector, times = detector_for(tool, model), []
    detector(images[0])
    warm_at = time.perf_counter() + _WARM_UP_SECONDS
    while time.perf_counter() < warm_at:
        detector(images[0])
    for image in images:
        count = len(list(Path(image).iterdir())) if tool.endswith("-folder") else 1
        start = time.perf_counter()
        detector(image)
        times.append(1000 * (time.perf_counter() - start) / count)
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
