"""Draw a data set, train on it, score the model and detect with it."""

import filecmp
import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fieldlens.core.files import PathLike
from fieldlens.core.output_folder import OutputFolder
from fieldlens.evaluation import Evaluation, evaluate
from fieldlens.jobs.detect import detect
from fieldlens.showcase.orchard import write_orchard
from fieldlens.training import Run, train
from fieldlens.training.pretrained import HubUnreachableError

log = logging.getLogger(__name__)

_OLD_MARKER = ".fieldlens-demo"
"""All that told a demo's folder up to version 0.4.0."""


@dataclass(frozen=True)
class Demo:
    run: Run
    evaluation: Evaluation
    pictures: Path


def demo(out: PathLike = "fieldlens-demo", *, minutes: float = 1.0) -> Demo:
    """`out` must be new, empty, or an earlier demo's folder."""
    with OutputFolder(out, "demo", replaces=["orchard"]) as output:
        out = output.path
        _draw_orchard(output)
        learn = partial(train, out / "orchard", out / "run", minutes=minutes, overwrite=True)
        try:
            run = learn()
        except HubUnreachableError as error:
            log.warning("%s\nDrawn fruit is easy enough to go on without them.", error)
            run = learn(settings={"backbone_weights": "random"})
        detect(out / "orchard" / "test" / "images", run, out / "found")
        return Demo(run, evaluate(out / "orchard", run), out / "found" / "pictures")


def _draw_orchard(output: OutputFolder) -> None:
    marker = output.path / _OLD_MARKER
    if not (output.manifest.path.exists() or marker.exists()):
        output.require_empty(complaint="holds files that are not a demo's")
    log.info("drawing orchard scenes in %s", output.path / "orchard")
    write_orchard(output.draft("orchard"), {"train": 100, "test": 12})
    if marker.exists():  # every demo draws the same scenes
        drawn = (name for name in output.names_in("orchard") if (output.drafts / name).is_file())
        output.manifest.adopt(
            name for name in drawn if filecmp.cmp(output.path / name, output.drafts / name, False)
        )
    output.publish()
    marker.unlink(missing_ok=True)
