"""Turn trained weights into a model file, its scores and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from fieldlens.core.files import write_atomically
from fieldlens.core.parallel import usable_cores
from fieldlens.datasets.preparing import TrainingData
from fieldlens.deployment.forms import save_model
from fieldlens.evaluation import score
from fieldlens.evaluation.evaluator import detect_samples
from fieldlens.networks import DetectorNetwork
from fieldlens.reports import training_report
from fieldlens.runtime import load
from fieldlens.runtime.model_file import ModelInfo
from fieldlens.training.choosing import departures
from fieldlens.training.export import to_onnx
from fieldlens.training.run_folder import CHECKPOINT, SCORES, WEIGHTS, Run, save_tensors
from fieldlens.training.settings import Settings
from fieldlens.zoo.overrides import format_setting


def finish_run(
    run: Run,
    network: DetectorNetwork,
    info: ModelInfo,
    settings: Settings,
    data: TrainingData,
    history: Sequence[Mapping[str, float]],
) -> None:
    run.save_history(history)
    notes = {"model": settings.model, "architecture": asdict(network.spec)}
    notes["loss"] = settings.spec.recipe.loss
    seen = {"names": info.names, "trained_on": info.trained_on}
    save_tensors(run.path / WEIGHTS, network.state_dict(), {**notes, **seen})

    # The threshold and the scores come from the exported file, on the engine that will run it.
    graph, draft = to_onnx(network, settings.spec.recipe.crop), run.path / ".unscored.onnx"
    save_model(graph, info, draft)
    exported = load(draft, streams=usable_cores())
    draft.unlink()
    found, _ = detect_samples(exported, data.val)
    scores = replace(score(list(found), list(found.values()), data.names), leaking=data.leaking)
    save_model(graph, replace(info, threshold=scores.threshold), run.model_file)

    facts = {
        "training images": len(data.train),
        "working scale": round(data.sizes.scale, 3),
        "scored on": exported.engine,
        **{k: format_setting(v) for k, v in settings.flat().items() if v not in (None, ())},
    }
    page = training_report(run.path.resolve().name, scores, history, facts, departures(settings))
    write_atomically(run.report, page)
    run.write(SCORES, scores.as_json())
    (run.path / CHECKPOINT).unlink()
