"""Print the milliseconds from each JPEG file to its boxes: `latency.py TOOL MODEL IMAGE...`."""

import json
import sys
import time

_WARM_UP_CALLS = 10


def main(tool: str, model: str, *images: str) -> None:
    if tool == "peer":
        from peer import load

        detector = load(model)
    else:
        import fieldlens

        detector = fieldlens.load(model, engine=tool)
    for _ in range(_WARM_UP_CALLS):
        detector(images[0])
    times = []
    for image in images:
        start = time.perf_counter()
        detector(image)
        times.append(1000 * (time.perf_counter() - start))
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
