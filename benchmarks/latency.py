"""Print the milliseconds from each JPEG file to its boxes: `latency.py TOOL MODEL IMAGE...`."""

import json
import sys
import time
from functools import partial

_WARM_UP_CALLS = 10


def main(tool: str, model: str, *images: str) -> None:
    if tool in ("peer", "sahi"):
        import peer

        detector = peer.load(model) if tool == "peer" else peer.load_sliced(model)
    else:
        import fieldlens

        detector = fieldlens.load(model, engine=None if tool == "tiled" else tool)
        detector = partial(detector, scale=1) if tool == "tiled" else detector
    for _ in range(min(_WARM_UP_CALLS, len(images) // 4 + 1)):
        detector(images[0])
    times = []
    for image in images:
        start = time.perf_counter()
        detector(image)
        times.append(1000 * (time.perf_counter() - start))
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
