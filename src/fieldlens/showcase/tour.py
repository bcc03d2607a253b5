"""Draw a data set, train on it, score the model and detect with it."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, make_folder
from fieldlens.evaluation import Evaluation, evaluate
from fieldlens.field.detecting import detect
from fieldlens.showcase.orchard import write_orchard
from fieldlens.training import Run, train
from fieldlens.training.pretrained import HubUnreachableError

log = logging.getLogger(__name__)

_MARKER = ".fieldlens-demo"


@dataclass(frozen=True)
class Demo:
    run: Run
    evaluation: Evaluation
    pictures: Path


def demo(out: PathLike = "fieldlens-demo", *, minutes: float = 1.0) -> Demo:
    """`out` must be new, empty, or an earlier demo's folder."""
    out = Path(out)
    if any(out.glob("[!.]*")) and not (out / _MARKER).exists():
        raise InputError(f"{out}: holds files that are not a demo's; choose another --out")
    make_folder(out)
    (out / _MARKER).touch()
    log.info("drawing orchard scenes in %s", out / "orchard")
    write_orchard(out / "orchard", {"train": 100, "test": 12})
    learn = partial(train, out / "orchard", out / "run", minutes=minutes, overwrite=True)
    try:
        run = learn()
    except HubUnreachableError as error:
        log.warning("%s\nDrawn fruit is easy enough to go on without them.", error)
        run = learn(settings={"backbone_weights": "random"})
    detect(out / "orchard" / "test" / "images", run, out / "found")
    return Demo(run, evaluate(out / "orchard", run), out / "found" / "pictures")
