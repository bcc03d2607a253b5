"""`estimate`: a total with a 95% interval, from a detector and a person's check of it."""

import math
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, csv_rows, fingerprint
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.core.versioned_json import dump_versioned, parse_versioned
from fieldlens.core.views import Window
from fieldlens.jobs import sheets
from fieldlens.jobs.census import COMMAND, Census, refuse_video, take_census
from fieldlens.jobs.sources import Source, open_sources
from fieldlens.runtime import Model
from fieldlens.runtime.model import load_for
from fieldlens.runtime.predictor import DetectorLike, Predictor
from fieldlens.totals.estimator import FEWEST_PATCHES, Estimator, Interval, draw_order, weights_for
from fieldlens.totals.harvest import FEWEST_TREES, as_yield

SAMPLE, TOTALS = "sample.json", "totals.csv"
FORMAT_VERSION = 1

Checker = Callable[[Path, Window], int]
"""Gives the number of objects whose centres lie in a window of a file."""


@dataclass(frozen=True)
class Estimate:
    """Of what is visible. The total and its 95% interval are None until enough is checked."""

    detected: float
    """What the detector alone expects."""
    checked: int
    patches: int
    """All that the images were cut into."""
    total: float | None = None
    low: float | None = None
    high: float | None = None
    more_patches: int | None = None
    """About how many more must be checked for the wanted precision."""
    folders: dict[str, Interval] = field(default_factory=dict)
    harvest: Interval | None = None
    """The total as yield, where some trees' harvests were given."""
    sheet: Path | None = None
    """The next that has counts to fill in."""

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {
            "folders": {name: interval._asdict() for name, interval in self.folders.items()},
            "harvest": self.harvest and self.harvest._asdict(),
            "sheet": self.sheet and str(self.sheet),
        }


class _Sample(msgspec.Struct):
    """The content of sample.json: all that turns the sheets' counts into a total."""

    request: dict[str, Any]
    census: Census
    weights: list[float]
    order: list[int]
    sheets: list[int] = []
    """How many patches each has."""

    def patch(self, number: int) -> tuple[str, Window]:
        """They are numbered from 1, in the order of their drawing."""
        index = self.order[number - 1]
        return self.census.images[index], self.census.windows[index]


def estimate(
    sources: Source | Iterable[Source],
    model: DetectorLike = None,
    out: PathLike | None = None,
    *,
    checker: Checker | None = None,
    patches: int = 40,
    seed: int = 0,
    precision: float = 0.1,
    only: str | None = None,
    harvest: PathLike | Mapping[str, float] | None = None,
    scale: float | None = None,
) -> Estimate:
    """Draw `patches` of some photos or mosaics, and total them from a person's counts.

    `checker` stands for the person. Without it, `out` gets the patches and a sheet to fill in, and
    the same call reads that back. `precision` is the wanted half-width, as a share of the total.
    `only` is the one class to count. `harvest` has what was picked from a few trees, each named by
    its folder or photo, or is a CSV of `tree,harvested`.
    """
    _check_options(out, checker, patches, seed, precision)
    found = open_sources(sources)
    for name in found.footage:
        refuse_video(name)
    if not (harvest is None or isinstance(harvest, Mapping)):
        harvest = sheets.read_harvest(Path(harvest))
    paths, detector = found.photos | found.mosaics, load_for(model, is_many=True)
    request = {
        "images": {name: fingerprint(path) for name, path in paths.items()},
        "model": Predictor(detector).identity() if isinstance(detector, Model) else None,
        "options": [seed, scale, only],
    }

    def draw(folder: PathLike) -> _Sample:
        census = take_census(found, detector, scale, only, folder)
        if not census.images:
            raise InputError("the mosaics hold no data")
        weights = weights_for(np.array(census.expected)).round(3)
        return _Sample(request, census, weights.tolist(), draw_order(weights, seed).tolist())

    if checker:
        with tempfile.TemporaryDirectory() as scratch:
            sample = draw(scratch)
        _harvested_trees(sample.census, harvest)  # refused before the person's work
        drawn = map(sample.patch, range(1, min(patches, len(sample.order)) + 1))
        counts = [_checked(checker(paths[image], window), image) for image, window in drawn]
        return _total(sample, counts, precision, harvest)

    assert out is not None
    sample = _stored(Path(out), request) or draw(out)
    with OutputFolder(out, COMMAND, replaces=[TOTALS]) as output:
        sample = _stored(output.path, request) or sample  # another job may have come between
        _ask(output, sample, min(patches, len(sample.order)), paths)
        answers, sheet = _answers(output.path, sample)
        result = replace(_total(sample, answers, precision, harvest), sheet=sheet)
        _write_totals(output, result)
    return result


def _check_options(
    out: PathLike | None, checker: Checker | None, patches: int, seed: int, precision: float
) -> None:
    if (out is None) == (checker is None):
        raise InputError("give a checker, or else a folder for the patches and their sheet")
    if patches < FEWEST_PATCHES or seed < 0:
        raise InputError(f"patches must be {FEWEST_PATCHES} or more, and seed 0 or more")
    if not 0 < precision < 1:
        raise InputError(f"precision is a share of the total, such as 0.1, and not {precision}")


def _checked(count: object, image: str) -> float:
    if not (isinstance(count, Real) and 0 <= float(count) < math.inf):
        raise InputError(f"the checker gave {count!r} for a patch of {image}, and not a count")
    return float(count)


def _stored(folder: Path, request: Mapping[str, Any]) -> _Sample | None:
    path = folder / SAMPLE
    if not path.is_file():
        return None
    try:
        sample = msgspec.convert(
            parse_versioned(path.read_bytes(), FORMAT_VERSION, path)[0], _Sample
        )
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: is damaged: {error}") from None
    for key, value in request.items():
        if sample.request.get(key) != value:
            raise InputError(
                f"{folder}: its patches were drawn for other {key}; repeat the command that drew "
                f"them, or choose another --out"
            )
    return sample


def _ask(output: OutputFolder, sample: _Sample, patches: int, paths: Mapping[str, Path]) -> None:
    """Add a sheet and its pictures, for those of so many patches that have none yet."""
    numbers = range(sum(sample.sheets) + 1, patches + 1)
    if not numbers:
        return
    sample.sheets.append(len(numbers))
    sheet = sheets.sheet_name(len(sample.sheets))
    output.claim_folder(sheets.PATCHES)
    output.claim([sheet, *map(sheets.picture_name, numbers)])

    def picture(number: int) -> bytes:
        image, window = sample.patch(number)
        return sheets.picture_of(paths[image], window)

    for number, content in zip(numbers, map_ahead(picture, numbers, usable_cores()), strict=True):
        output.draft(sheets.picture_name(number)).write_bytes(content)
    sheets.write_sheet(output.draft(sheet), [(n, *sample.patch(n)) for n in numbers])
    output.draft(SAMPLE).write_text(dump_versioned(FORMAT_VERSION, msgspec.to_builtins(sample)))
    output.publish()


def _answers(folder: Path, sample: _Sample) -> tuple[list[int], Path | None]:
    """The counts up to the first blank, and its sheet. Skipping hard patches would bias them."""
    counts: list[int] = []
    for number, size in enumerate(sample.sheets, 1):
        path = folder / sheets.sheet_name(number)
        own = range(len(counts) + 1, len(counts) + size + 1)
        if not path.is_file():
            raise InputError(f"{path}: is gone; put it back, or choose another --out")
        filled = sheets.read_sheet(path, own)
        for patch in own:
            if patch not in filled:
                if any(later > patch for later in filled):
                    raise InputError(f"{path}: patch {patch} has no count; write 0 if it is empty")
                return counts, path
            counts.append(filled[patch])
    return counts, None


def _total(
    sample: _Sample, counts: Sequence[float], precision: float, harvest: Mapping[str, float] | None
) -> Estimate:
    census, expected = sample.census, np.array(sample.census.expected)
    trees = _harvested_trees(census, harvest)
    result = Estimate(round(float(expected.sum()), 1), len(counts), len(expected))
    if len(counts) < min(FEWEST_PATCHES, len(expected)):
        return result
    estimator = Estimator(expected, np.array(sample.weights), np.array(sample.order), counts)
    whole, folders = estimator.interval(), np.array([_folder_of(name) for name in census.images])
    picked = None
    if harvest and whole.total:
        picked = as_yield(whole, expected.sum(), np.array(trees), np.array([*harvest.values()]))
    return replace(
        result,
        **whole._asdict(),
        more_patches=estimator.patches_for(precision) - len(counts),
        folders={name: estimator.interval(folders == name) for name in np.unique(folders).tolist()},
        harvest=picked,
    )


def _folder_of(image: str) -> str:
    return str(PurePosixPath(image).parent)


def _harvested_trees(census: Census, harvest: Mapping[str, float] | None) -> list[float]:
    """What the detector expects on each."""
    if harvest is None:
        return []
    patches = [census.within(tree) for tree in harvest]
    for tree, own in zip(harvest, patches, strict=True):
        if not own.any():
            raise InputError(f"the harvested tree {tree} is no folder or photo among the sources")
    counts = [float(np.array(census.expected)[own].sum()) for own in patches]
    is_real = all(0 <= value < math.inf for value in harvest.values()) and any(harvest.values())
    if len(harvest) < FEWEST_TREES or not (is_real and any(counts)):
        raise InputError(
            f"a yield needs the harvests of {FEWEST_TREES} or more trees, with fruit on some"
        )
    if np.sum(patches, axis=0).max() > 1:
        raise InputError("one harvested tree's folder holds another's")
    return counts


def _write_totals(output: OutputFolder, result: Estimate) -> None:
    if result.total is None:
        return
    rows = [("all", (result.total, result.low, result.high))]
    rows += result.folders.items() if len(result.folders) > 1 else []
    with csv_rows(output.draft(TOTALS), ["folder", *Interval._fields]) as add:
        for name, interval in rows:
            add([name, *(round(value or 0) for value in interval)])
