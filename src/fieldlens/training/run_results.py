"""What a finished run holds: its weights, model files, history, scores and report."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import onnx

from fieldlens.core.detections import Detections
from fieldlens.core.files import write_atomically
from fieldlens.core.parallel import thread_limit, usable_cores
from fieldlens.datasets import Sample
from fieldlens.datasets.training_data import TrainingData
from fieldlens.deployment.accuracy import (
    MAX_AP_DROP,
    accuracy,
    after_quantisation,
    score_found,
    shortfall,
    with_calibration,
)
from fieldlens.deployment.formats import save_model
from fieldlens.deployment.int8 import quantised
from fieldlens.evaluation import Scores
from fieldlens.evaluation.counting import Trust, fit_calibration, trust_in
from fieldlens.evaluation.evaluator import detect_samples
from fieldlens.evaluation.matches import outcome_of
from fieldlens.reports import training_report
from fieldlens.runtime import Model, load
from fieldlens.runtime.model_file import INT8_FILE, MODEL_FILE, ModelInfo
from fieldlens.training.descriptions import evenly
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
_CALIBRATION_PIXELS, _CALIBRATION_PHOTOS = 25e6, (3, 100)
"""Of the training photos, which takes a second or two."""
_LOWEST_CALIBRATED = 0.01


class _ScoredModel(NamedTuple):
    graph: onnx.ModelProto
    model: Model
    found: dict[Sample, Detections]
    scores: Scores

    def save(self, path: Path) -> None:
        save_model(self.graph, self.model.info, path)

    def with_info(self, info: ModelInfo) -> "_ScoredModel":
        """The same detections, with the scores that they get under `info`."""
        model = Model(self.model.network, info, self.model.engine, self.model.streams)
        found = {}
        for sample, seen in self.found.items():
            own = self.model.own_scores(seen.scores)
            found[sample] = replace(seen, scores=model.reported(own))
        return _ScoredModel(self.graph, model, found, score_found(model, found))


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
    scored = scored.with_info(_with_counting_rule(scored, plan))
    scored.save(writer.draft(MODEL_FILE))
    int8 = _in_int8(scored, data, writer) if spec.post_processing.int8 else None
    if int8:
        int8.save(writer.draft(INT8_FILE))
        scored = int8
    scores, trust = replace(scored.scores, leaking=data.leaking), _trust(scored, data)

    facts = {
        "training images": len(data.train),
        "working scale": round(data.sizes.scale, 3),
        "scored on": scored.model.engine,
        **{k: format_setting(v) for k, v in settings.flat().items() if v not in (None, ())},
    }
    page = training_report(
        writer.run.path.resolve().name, scores, history, facts, departures(settings), str(trust)
    )
    write_atomically(writer.draft(REPORT), page)
    write_json(writer.draft(SCORES), scores.as_json() | {"trust": trust._asdict()})
    writer.finish()


def _score(
    graph: onnx.ModelProto, info: ModelInfo, data: TrainingData, writer: RunWriter
) -> _ScoredModel:
    """The threshold and the scores come from the file, on the engine that will run it."""
    draft = writer.draft("unscored.onnx")
    save_model(graph, info, draft)
    model = load(draft, threads=thread_limit(), streams=usable_cores())
    draft.unlink()
    found, _ = detect_samples(model, data.val)
    return _ScoredModel(graph, model, found, score_found(model, found))


def _with_counting_rule(scored: _ScoredModel, plan: Plan) -> ModelInfo:
    """A threshold from validation alone, or a calibration from all the labels."""
    info, train, spec = scored.model.info, plan.data.train, plan.settings.spec
    if not spec.post_processing.calibrate:
        return replace(info, threshold=scored.scores.threshold)
    pixels = np.mean([math.prod(info.sizes.working_size(sample.size)) for sample in train])
    count = int(np.clip(_CALIBRATION_PIXELS / pixels, *_CALIBRATION_PHOTOS))
    labelled = [sample for sample in train if len(sample.objects)]
    some = [train[index] for index in evenly(len(train), count)]
    if not any(len(sample.objects) for sample in some):
        some = labelled[:count]
    found, _ = detect_samples(scored.model, some, lowest=_LOWEST_CALIBRATED)
    learnt = [outcome_of(sample, seen) for sample, seen in found.items()]
    patches = plan.progress.step * spec.sampling.batch / sum(len(s.objects) for s in train)
    return with_calibration(info, fit_calibration(scored.scores.outcomes, learnt, patches))


def _trust(scored: _ScoredModel, data: TrainingData) -> Trust:
    """Counts do not need boxes that fit, so F1 is by centres."""
    labelled = [sample for sample in data.train + data.val if len(sample.objects)]
    f1 = score_found(scored.model, scored.found, "centre").overall.f1 or 0.0
    return trust_in(sum(len(s.objects) for s in labelled), len({s.path for s in labelled}), f1)


def _in_int8(original: _ScoredModel, data: TrainingData, writer: RunWriter) -> _ScoredModel | None:
    if accuracy(original.scores) < _LEAST_CHECKABLE:
        return None
    graph = quantised(original.graph, original.model, data.train)
    int8 = _score(graph, original.model.info, data, writer)
    if reason := shortfall(original.scores, int8.scores):
        log.info("no INT8 model is kept: %s", reason)
        return None
    return int8.with_info(after_quantisation(int8.model.info, original.scores, int8.scores))
