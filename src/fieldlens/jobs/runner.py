"""The one runner: it takes a task over photos, footage and mosaics, and resumes if stopped."""

import logging
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from fieldlens.core.arrays import Pixels
from fieldlens.core.cluster import Cluster, connect
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.journal import Journal, key_of
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.progress import progress_bar
from fieldlens.datasets.writer import with_suffix
from fieldlens.footage import Footage, Frame, VideoWriter, until_stopped
from fieldlens.jobs.media_files import open_photo
from fieldlens.jobs.remote import PhotoStep, map_on_cluster
from fieldlens.jobs.sources import MASKS, PICTURES, Sources
from fieldlens.runtime.predictor import Predictor

if TYPE_CHECKING:
    from fieldlens.jobs.survey import Survey

log = logging.getLogger(__name__)


class FrameResult(NamedTuple):
    frame: Frame
    note: str
    """For the progress bar."""
    picture: Pixels | None = None
    mask: bytes | None = None


class Task(Protocol):
    """What a command does with each source, and the tables that it writes."""

    command: str
    results: Sequence[str]
    """The files and folders that an earlier job's are removed from."""
    drawn: Sequence[str]
    """Which of `PICTURES` and `MASKS` it gives."""
    options: object
    """A stopped job resumes only with the same."""
    predictor: Predictor
    on_photo: PhotoStep
    workers: int
    """The fewest threads for that step, if it does more than detect."""
    map_ending: str
    map_bands: Sequence[str]

    def writing(self, output: OutputFolder) -> AbstractContextManager[object]:
        """Claim and open its own files."""

    def add_photo(self, name: str, path: Path, record: Any, /) -> None:
        """Write what `on_photo` gave, now or before the job stopped."""

    def add_footage(self, name: str, footage: Footage) -> Generator[FrameResult, None, None]: ...

    def add_mosaic(self, name: str, survey: "Survey") -> None: ...


def run_job(
    task: Task,
    sources: Sources,
    out: PathLike,
    cell: float,
    cluster: str | None = None,
    device: str = "cpu",
) -> list[str]:
    """Gives the reason for each source that could not be read whole. Those do not stop the rest."""
    with OutputFolder(out, task.command, replaces=task.results) as output, ExitStack() as opened:
        output.protect(sources.paths)
        files = {folder: sources.claim(output, folder) for folder in task.drawn}
        maps = sources.claim_maps(output, cell, task.map_ending)
        opened.enter_context(task.writing(output))
        workers = opened.enter_context(connect(cluster)) if cluster else None
        journal = output.open_journal(task.predictor.identity(), task.options)
        job = _Job(task, output, files, journal)
        if sources.photos:
            job.run_photos(sources.photos, workers, device)
        for name, footage in sources.footage.items():
            job.run_footage(name, footage)
        for name, path in sources.mosaics.items():
            job.run_mosaic(name, path, output.draft(maps[name]), cell)
    return job.unreadable


def play(
    results: Generator[FrameResult, None, None],
    footage: Footage,
    video: Path | None,
    on_result: Callable[[FrameResult], None],
) -> InputError | None:
    """The one loop over frames. Their pictures go to `video`. Gives why the footage ended early."""
    with ExitStack() as opened, until_stopped(footage), closing(results):
        advance = opened.enter_context(progress_bar("detecting"))
        writer = opened.enter_context(closing(VideoWriter(video, footage))) if video else None
        try:
            for result in results:
                on_result(result)
                if writer and result.picture is not None:
                    writer.write(result.picture)
                advance(result.frame.progress, result.note)
        except InputError as error:
            if footage.is_live:
                raise
            return error
    return None


@dataclass(frozen=True)
class _Job:
    task: Task
    output: OutputFolder
    files: Mapping[str, Mapping[str, str]]
    """For pictures and for masks, the name of each source's."""
    journal: Journal
    unreadable: list[str] = field(default_factory=list)

    def run_photos(self, photos: Mapping[str, Path], cluster: Cluster | None, device: str) -> None:
        task, predictor = self.task, self.task.predictor
        pictures = dict(zip(photos, with_suffix(list(photos), ".jpg"), strict=True))
        keys = {name: key_of(path, pictures[name]) for name, path in photos.items()}
        done = {name for name, key in keys.items() if self._is_done(name, key)}
        left = [path for name, path in photos.items() if name not in done]
        if cluster:
            fresh = map_on_cluster(cluster, task.on_photo, predictor, left, device)
        else:
            fresh = predictor.map(partial(task.on_photo, predictor), left, open_photo, task.workers)

        with progress_bar("detecting") as advance:
            for number, (name, path) in enumerate(photos.items(), 1):
                advance(number / len(photos), f"{number} of {len(photos)}")
                if name in done:
                    task.add_photo(name, path, self.journal.get(keys[name]))
                elif isinstance(result := next(fresh), InputError):
                    self._skip(result)
                else:
                    for folder, content in result.files.items():
                        self.output.write(self.files[folder][name], content)
                    self.journal.put(keys[name], result.record)
                    task.add_photo(name, path, result.record)

    def run_footage(self, name: str, footage: Footage) -> None:
        frames = 0

        def on_result(result: FrameResult) -> None:
            nonlocal frames
            frames += 1
            if result.mask:
                stem = result.frame.name_in(self.files[MASKS][name])
                self.output.write(f"{stem}.png", result.mask)

        video = self.output.draft(self.files[PICTURES][name]) if PICTURES in self.files else None
        if error := play(self.task.add_footage(name, footage), footage, video, on_result):
            self._skip(InputError(f"the rest of {error}") if frames else error)

    def run_mosaic(self, name: str, path: Path, stem: Path, cell: float) -> None:
        from fieldlens.jobs.survey import Survey
        from fieldlens.maps.mosaic import open_mosaic

        task = self.task
        try:
            with open_mosaic(path) as mosaic:
                survey = Survey(mosaic, task.predictor, self.journal, stem, cell, task.map_bands)
                task.add_mosaic(name, survey)
        except InputError as error:
            self._skip(error)

    def _is_done(self, name: str, key: str) -> bool:
        files = (names[name] for names in self.files.values())
        return bool(self.journal.get(key)) and all(map(self.output.keep, files))

    def _skip(self, error: InputError) -> None:
        log.warning("skipped %s", error)
        self.unreadable.append(str(error))
