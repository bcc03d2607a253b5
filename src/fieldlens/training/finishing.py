"""Turn trained weights into a model file, its scores and its report."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import onnx

from fieldlens.core.files import write_atomically
from fieldlens.core.parallel import thread_limit, usable_cores
from fieldlens.datasets.training_data import TrainingData
from fieldlens.deployment.accuracy import MOST_LOSS, accuracy, score_model, shortfall
from fieldlens.deployment.formats import save_model
from fieldlens.deployment.int8 import quantised
from fieldlens.evaluation import Scores
from fieldlens.networks import DetectorNetwork
from fieldlens.reports import training_report
from fieldlens.runtime import Model, load
from fieldlens.runtime.model_file import INT8_FILE, MODEL_FILE, ModelInfo
from fieldlens.training.choosing import departures
from fieldlens.training.export import to_onnx
from fieldlens.training.run_folder import (
    HISTORY,
    REPORT,
    SCORES,
    WEIGHTS,
    save_tensors,
    write_history,
    write_json,
)
from fieldlens.training.run_writer import RunWriter
from fieldlens.training.settings import Settings
from fieldlens.zoo.overrides import format_setting

log = logging.getLogger(__name__)

_LEAST_CHECKABLE = 5 * MOST_LOSS
"""Under this AP50-95, even a ruined INT8 form could pass."""


class _Form(NamedTuple):
    graph: onnx.ModelProto
    model: Model
    scores: Scores

    @staticmethod
    def scored(
        graph: onnx.ModelProto, info: ModelInfo, data: TrainingData, writer: RunWriter
    ) -> "_Form":
        """The threshold and the scores come from the file, on the engine that will run it."""
        save_model(graph, info, draft := writer.draft("unscored.onnx"))
        model = load(draft, threads=thread_limit(), streams=usable_cores())
        draft.unlink()
        return _Form(graph, model, replace(score_model(model, data.val), leaking=data.leaking))

    def save(self, path: Path) -> None:
        save_model(self.graph, replace(self.model.info, threshold=self.scores.threshold), path)


def finish_run(
    writer: RunWriter,
    network: DetectorNetwork,
    info: ModelInfo,
    settings: Settings,
    data: TrainingData,
    history: Sequence[Mapping[str, float]],
) -> None:
    write_history(writer.draft(HISTORY), history)
    notes = {"model": settings.model, "architecture": asdict(network.spec)}
    notes["loss"] = settings.spec.recipe.loss
    seen = {"names": info.names, "trained_on": info.trained_on}
    save_tensors(writer.draft(WEIGHTS), network.state_dict(), {**notes, **seen})

    form = _Form.scored(to_onnx(network, settings.spec.recipe.crop), info, data, writer)
    form.save(writer.draft(MODEL_FILE))
    if settings.spec.recipe.int8 and (faster := _in_int8(form, data, writer)):
        form = faster
        form.save(writer.draft(INT8_FILE))
    scores = form.scores

    facts = {
        "training images": len(data.train),
        "working scale": round(data.sizes.scale, 3),
        "scored on": form.model.engine,
        **{k: format_setting(v) for k, v in settings.flat().items() if v not in (None, ())},
    }
    page = training_report(
        writer.run.path.resolve().name, scores, history, facts, departures(settings)
    )
    write_atomically(writer.draft(REPORT), page)
    write_json(writer.draft(SCORES), scores.as_json())
    writer.finish()


def _in_int8(original: _Form, data: TrainingData, writer: RunWriter) -> _Form | None:
    if accuracy(original.scores) < _LEAST_CHECKABLE:
        return None
    graph = quantised(original.graph, original.model, data.train)
    form = _Form.scored(graph, original.model.info, data, writer)
    if reason := shortfall(original.scores, form.scores):
        log.info("no INT8 form is kept: %s", reason)
        return None
    return form
