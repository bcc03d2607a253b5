"""What a finished run holds: its weights, model files, history, scores and report."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import onnx

from fieldlens.core.files import write_atomically
from fieldlens.core.parallel import thread_limit, usable_cores
from fieldlens.datasets.training_data import TrainingData
from fieldlens.deployment.accuracy import MAX_AP_DROP, accuracy, score_model, shortfall
from fieldlens.deployment.formats import save_model
from fieldlens.deployment.int8 import quantised
from fieldlens.evaluation import Scores
from fieldlens.reports import training_report
from fieldlens.runtime import Model, load
from fieldlens.runtime.model_file import INT8_FILE, MODEL_FILE, ModelInfo
from fieldlens.training.export import to_onnx
from fieldlens.training.loop import Trained
from fieldlens.training.planner import Plan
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
from fieldlens.training.settings import departures
from fieldlens.training.start_weights import WeightsNotes
from fieldlens.zoo.overrides import format_setting
from fieldlens.zoo.specs import FIELDS

log = logging.getLogger(__name__)

_LEAST_CHECKABLE = 5 * MAX_AP_DROP
"""Under this AP50-95, even a ruined INT8 model could pass."""


class _ScoredModel(NamedTuple):
    graph: onnx.ModelProto
    model: Model
    scores: Scores

    def save(self, path: Path) -> None:
        save_model(self.graph, replace(self.model.info, threshold=self.scores.threshold), path)


def write_results(writer: RunWriter, plan: Plan, trained: Trained) -> None:
    settings, data, history = plan.settings, plan.data, plan.progress.history
    spec, (network, info) = settings.spec, trained
    write_history(writer.draft(HISTORY), history)
    notes = WeightsNotes(
        model=settings.model,
        architecture={k: v for k, v in spec.flat().items() if FIELDS[k][0] == "architecture"},
        loss=spec.loss.kind,
        names=info.names,
        trained_on=info.trained_on,
    )
    save_tensors(writer.draft(WEIGHTS), network.state_dict(), msgspec.to_builtins(notes))

    scored = _score(to_onnx(network, spec.sampling.patch_side), info, data, writer)
    scored.save(writer.draft(MODEL_FILE))
    int8 = _in_int8(scored, data, writer) if spec.post_processing.int8 else None
    if int8:
        int8.save(writer.draft(INT8_FILE))
        scored = int8
    scores = scored.scores

    facts = {
        "training images": len(data.train),
        "working scale": round(data.sizes.scale, 3),
        "scored on": scored.model.engine,
        **{k: format_setting(v) for k, v in settings.flat().items() if v not in (None, ())},
    }
    page = training_report(
        writer.run.path.resolve().name, scores, history, facts, departures(settings)
    )
    write_atomically(writer.draft(REPORT), page)
    write_json(writer.draft(SCORES), scores.as_json())
    writer.finish()


def _score(
    graph: onnx.ModelProto, info: ModelInfo, data: TrainingData, writer: RunWriter
) -> _ScoredModel:
    """The threshold and the scores come from the file, on the engine that will run it."""
    draft = writer.draft("unscored.onnx")
    save_model(graph, info, draft)
    model = load(draft, threads=thread_limit(), streams=usable_cores())
    draft.unlink()
    return _ScoredModel(graph, model, replace(score_model(model, data.val), leaking=data.leaking))


def _in_int8(original: _ScoredModel, data: TrainingData, writer: RunWriter) -> _ScoredModel | None:
    if accuracy(original.scores) < _LEAST_CHECKABLE:
        return None
    graph = quantised(original.graph, original.model, data.train)
    int8 = _score(graph, original.model.info, data, writer)
    if reason := shortfall(original.scores, int8.scores):
        log.info("no INT8 model is kept: %s", reason)
        return None
    return int8
