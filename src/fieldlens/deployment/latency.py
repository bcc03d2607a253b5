"""`bench`: how long a photo takes, on this device."""

import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from fieldlens.core.arrays import Pixels, Size
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, as_list
from fieldlens.core.images import encode_jpeg
from fieldlens.core.progress import progress_bar
from fieldlens.jobs.sources import find_images
from fieldlens.runtime import Model, load
from fieldlens.runtime.engines import engines_for
from fieldlens.runtime.model_file import SHIPPED, forms_of

_ROUNDS, _WARM_UP_CALLS = 3, 2


class Timing(NamedTuple):
    """From a file to its boxes, one at a time."""

    model: str
    engine: str
    calls: int
    median_ms: float
    p99_ms: float


def bench(
    models: PathLike | Iterable[PathLike] = (),
    images: PathLike | Iterable[PathLike] = (),
    *,
    seconds: float = 3.0,
    device: str = "cpu",
    threads: int | None = None,
) -> list[Timing]:
    """Time each file of each model on each engine that runs it, for about `seconds` each.

    With no `images`, on a synthetic JPEG of the size that the first model was trained on.
    """
    if not 0 < seconds <= 3600:
        raise InputError(f"seconds must be above 0 and at most 3600, not {seconds}")
    contenders = [
        (name, load(path, device=device, threads=threads, engine=engine))
        for model in as_list(models) or [SHIPPED]
        for name, path in _named_files(model).items()
        for engine in engines_for(path, device)
    ]
    with tempfile.TemporaryDirectory() as folder:
        sources = as_list(images)
        if not sources:
            side, jpeg = contenders[0][1].info.sizes.long_side, Path(folder, "synthetic.jpg")
            jpeg.write_bytes(encode_jpeg(synthetic_image((side, side * 3 // 4))))
            sources = [jpeg]
        paths = list(find_images(sources).values())
        times = take_turns([model for _, model in contenders], paths, seconds)
    return [
        Timing(name, model.engine, len(ms), *np.percentile(ms, [50, 99]).round(2).tolist())
        for (name, model), ms in zip(contenders, times, strict=True)
    ]


def synthetic_image(size: Size) -> Pixels:
    """Detail at several scales, and about as many bytes of JPEG as a photo of a tree."""
    rng = np.random.default_rng(0)
    layers = (rng.uniform(0, 85, (size[1] // n + 1, size[0] // n + 1, 3)) for n in (3, 12, 48))
    return np.sum([cv2.resize(layer, size) for layer in layers], axis=0).astype(np.uint8)


def _named_files(model: PathLike) -> dict[str, Path]:
    files = forms_of(model)
    if len(files) > 1:
        return {str(path): path for path in files}
    return {SHIPPED.name if model is SHIPPED else str(model): files[0]}


def take_turns(models: Sequence[Model], paths: Sequence[Path], seconds: float) -> list[list[float]]:
    """Each model's milliseconds. Interleaved, so that a slow spell of the machine falls on all."""
    times: list[list[float]] = [[] for _ in models]
    with progress_bar("timing") as advance:
        for turn in range(_ROUNDS * len(models)):
            model, own = models[turn % len(models)], times[turn % len(models)]
            for _ in range(_WARM_UP_CALLS):
                model(paths[0])
            ends_at = time.perf_counter() + seconds / _ROUNDS
            while (started := time.perf_counter()) < ends_at or not own:
                model(paths[len(own) % len(paths)])
                own.append(1000 * (time.perf_counter() - started))
            advance((turn + 1) / (_ROUNDS * len(models)), "")
    return times
