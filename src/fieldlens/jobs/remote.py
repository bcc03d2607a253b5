"""A task's step for one photo, and that step on a Ray cluster, which needs no shared folder."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from fieldlens.core.cluster import Cluster
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile
from fieldlens.jobs.media_files import open_photo
from fieldlens.runtime import Model, load
from fieldlens.runtime.model_file import INT8_FILE, MODEL_FILE
from fieldlens.runtime.predictor import Predictor

_PHOTOS_A_TASK = 8


class PhotoResult(NamedTuple):
    record: Any
    """All that the tables need, in what JSON holds."""
    files: dict[str, bytes]
    """Its picture and its mask, each under the name of its folder."""


PhotoStep: TypeAlias = Callable[[Predictor, PhotoFile], PhotoResult]
_Upload: TypeAlias = tuple[Path, bytes] | InputError


class _Shared(NamedTuple):
    step: PhotoStep
    model_file: bytes
    has_gpu: bool
    conf: float | None
    scale: float | None


def map_on_cluster(
    cluster: Cluster, step: PhotoStep, predictor: Predictor, paths: Sequence[Path], device: str
) -> Iterator[PhotoResult | InputError]:
    """`step` must be one that pickle can send."""
    file, has_gpu = predictor.model and predictor.model.path, device != "cpu"
    if not file or file.suffix != ".onnx":
        raise InputError("a cluster takes a run, or an ONNX file")
    if has_gpu and file.name == INT8_FILE:
        file = file.with_name(MODEL_FILE)

    def upload(path: Path) -> _Upload:
        try:
            return path, open_photo(path).content()
        except InputError as error:
            return error

    uploads = map(upload, paths)
    batches = iter(lambda: list(islice(uploads, _PHOTOS_A_TASK)), [])
    shared = _Shared(step, file.read_bytes(), has_gpu, predictor.conf, predictor.scale)
    for results in cluster.map(_run_on_worker, shared, batches, gpus=int(has_gpu)):
        yield from results


def _run_on_worker(shared: _Shared, uploads: Sequence[_Upload]) -> list[PhotoResult | InputError]:
    model = _received_model(shared.model_file, shared.has_gpu)
    predictor = Predictor(model, shared.conf, shared.scale)

    def attempt(upload: _Upload) -> PhotoResult | InputError:
        if isinstance(upload, InputError):
            return upload
        try:
            return shared.step(predictor, PhotoFile(*upload))
        except InputError as error:
            return error

    return [attempt(upload) for upload in uploads]


@lru_cache(maxsize=1)
def _received_model(content: bytes, has_gpu: bool) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, MODEL_FILE)).write_bytes(content)
        return load(path, device="cuda" if has_gpu else "cpu", threads=1)
