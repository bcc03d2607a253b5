"""How a training changes its run folder, so that a kill at any moment leaves a usable run.

A model that is being overwritten stays, with all its files, until the new one is whole. Meanwhile
the new training's settings and split wait in a subfolder.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from fieldlens.core.errors import InputError
from fieldlens.core.output_folder import OutputFolder
from fieldlens.runtime.model_file import INT8_FILE, MODEL_FILE, SETTINGS
from fieldlens.training.migration import TEMPORARY_FILES, unlisted_run_files
from fieldlens.training.planner import Plan
from fieldlens.training.run_folder import (
    CHECKPOINT,
    HISTORY,
    REPORT,
    SCORES,
    SPLIT,
    WEIGHTS,
    Run,
    reading,
    write_json,
)
from fieldlens.training.settings import Settings
from fieldlens.zoo.specs import by_part

_NEXT = "next-run"
_NEXT_SETTINGS, _NEXT_SPLIT = f"{_NEXT}/{SETTINGS}", f"{_NEXT}/{SPLIT}"

_RESULTS = HISTORY, REPORT, WEIGHTS, MODEL_FILE, INT8_FILE, SCORES
"""In the order in which they appear. The scores mark a run as finished."""


class RunRecord(msgspec.Struct, kw_only=True):
    """The content of settings.json."""

    settings: dict[str, Any]
    data: str | None = None
    """Where it was, for `export` to score on."""
    data_digest: str
    trained_before: tuple[str, ...]


def read_record(run: Run) -> tuple[RunRecord, Settings]:
    with reading(run.path / SETTINGS):
        record = msgspec.convert(run.read(SETTINGS), RunRecord)
        settings = msgspec.convert(record.settings | {"spec": by_part(record.settings)}, Settings)
    return record, settings


class RunWriter:
    def __init__(self, output: OutputFolder) -> None:
        self.run, self._output = Run(output.path), output

    @property
    def is_overwriting(self) -> bool:
        return self._has(_NEXT_SETTINGS)

    @property
    def is_started(self) -> bool:
        return self.is_overwriting or self._has(SETTINGS)

    @property
    def is_stopped(self) -> bool:
        return self.is_overwriting or (self.is_started and not self.run.is_finished)

    @property
    def has_checkpoint(self) -> bool:
        return self._has(CHECKPOINT)

    @property
    def newest(self) -> Run:
        """Where the settings and the split of the newest training are."""
        return Run(self.run.path / _NEXT) if self.is_overwriting else self.run

    def check_usable(self, resume: bool, overwrite: bool) -> None:
        """Both are taken for a stopped run, as when --resume is added to the command."""
        if resume and overwrite and not self.is_stopped:
            raise InputError(
                f"{self.run.path}: holds no stopped run; give --resume or --overwrite, not both"
            )
        if not self.is_started:
            self._output.require_empty(complaint="holds files, and is not a run")
        elif not (resume or overwrite):
            raise InputError(
                f"{self.run.path}: already holds a run; add --resume or --overwrite, "
                f"or change --out"
            )

    def claim(self, is_new: bool) -> None:
        """Refuse now what could not be replaced at the end. An INT8 file must go with its run."""
        self._output.claim([*_RESULTS, CHECKPOINT])
        if is_new or self.is_overwriting:
            self._output.claim([SETTINGS, SPLIT, _NEXT_SETTINGS, _NEXT_SPLIT])

    def begin(self, plan: Plan, data: Path) -> None:
        record = RunRecord(
            settings=plan.settings.flat(),
            data=str(data.resolve()),
            data_digest=plan.data.digest(),
            trained_before=plan.trained_before,
        )
        split = {"train": [s.name for s in plan.data.train], "val": [s.name for s in plan.data.val]}
        output, settings_name, split_name = self._output, _NEXT_SETTINGS, _NEXT_SPLIT
        output.remove([CHECKPOINT, _NEXT_SPLIT])
        if not self.run.model_file.exists():
            output.remove([*reversed(_RESULTS), SPLIT, _NEXT_SETTINGS])
            settings_name, split_name = SETTINGS, SPLIT
        for name, content in ((settings_name, msgspec.to_builtins(record)), (split_name, split)):
            write_json(output.draft(name), content)
            output.publish(name)

    def allow_checkpoints(self) -> None:
        self._output.in_place(CHECKPOINT)

    def draft(self, name: str) -> Path:
        return self._output.draft(name)

    def finish(self) -> None:
        """Publish the drafts. Until the checkpoint goes, `--resume` can make them all again."""
        output, names = self._output, list(_RESULTS)
        if self.is_overwriting:
            shutil.copyfile(self.run.path / _NEXT_SETTINGS, self.draft(SETTINGS))
            shutil.copyfile(self.run.path / _NEXT_SPLIT, self.draft(SPLIT))
            names = [SETTINGS, SPLIT, *names]
        output.claim(names)
        output.remove([SCORES, INT8_FILE])
        for name in names:
            output.publish(name)
        self.tidy()

    def tidy(self) -> None:
        """Remove what only an unfinished run needs."""
        self._output.remove([_NEXT_SETTINGS, _NEXT_SPLIT, CHECKPOINT, *TEMPORARY_FILES])

    def _has(self, name: str) -> bool:
        return name in self._output.manifest.files and (self.run.path / name).is_file()


@contextmanager
def writing_run(path: Path) -> Iterator[RunWriter]:
    with OutputFolder(path, "train") as output:
        if not output.manifest.path.exists():
            output.manifest.adopt(unlisted_run_files(path))
        yield RunWriter(output)
