"""Measure fieldlens beside Ultralytics. A stopped benchmark continues from its results file."""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import commands
import field_scale
import fruit
import load
import opening
import serving
import spraying
import weeding
from contest import HERE, compare_latency, figures, train_ours, train_peer
from race import STRONGEST_PEER, Race

import fieldlens
from fieldlens.core.parallel import usable_cores
from fieldlens.runtime.model_file import forms_of

SAME_EPOCHS, SAME_SIZE = 25, 320
# The peer runs with nbs=16 and val=False, and ends its mosaic 10 epochs before any end.
SAME_RECIPE = {"model": "yolov8n", "epochs": SAME_EPOCHS, "size": SAME_SIZE, "nominal_batch": 16}
SAME_RECIPE |= {"calm_share": 10 / SAME_EPOCHS, "validations": 1}
SMOKE = {"minutes": 15, "size": 416, "crop": 192, "batch": 8}
SMOKE_RUNS = {
    "yolov8-orange": ("pear", {"nominal_batch": 8}),
    "yolov8-vcj": ("pear", {"nominal_batch": 8}),
    "yolox-psyllid": ("pear", {}),
    "isd-yolov3": ("pear", {"backbone_weights": "random"}),
    "yolov4-vegetable": (
        "tomato",
        {"backbone_weights": "random", "optimiser": "adamw", "size": 608, "crop": 160},
    ),
}


def smoke_run(data: Path, run: Path, **settings: object) -> dict[str, float]:
    result = train_ours(data, run, seed=0, **settings)
    last_row = (run / "history.csv").read_text().splitlines()[-1]
    return result | {"steps": int(last_row.split(",")[0]), "cores": usable_cores()}


def exported_forms(data: Path, run: Path) -> dict[str, Any]:
    """Each form's test score on its default engine, and its times on every engine."""
    with tempfile.TemporaryDirectory() as folder:
        forms = {path.name: path for path in forms_of(run)}
        forms["ncnn"] = fieldlens.export(run, Path(folder, "ncnn"), format="ncnn", data=data).path
        timings = fieldlens.bench(forms.values(), data / "test/images", seconds=4)
        return {
            name: {"ap50_95": figures(fieldlens.evaluate(data, path).scores)["ap50_95"]}
            | {t.engine: [t.median_ms, t.p99_ms] for t in timings if t.model == str(path)}
            for name, path in forms.items()
        }


def two_processes(data: Path, run: Path) -> dict[str, Any]:
    """The same steps and batch, by one process and by two under torchrun."""
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    train = "-m", "fieldlens", "train", data, "--out", run, "--overwrite", "--steps=1500"
    result = {}
    for name, launcher in {"one": (), "two": torchrun}.items():
        seconds = opening.timed(*launcher, *train)[0]
        result[name] = figures(fieldlens.evaluate(data, run).scores) | {"wall_seconds": seconds}
    return result


def plan(race: Race) -> dict[str, Callable[[], dict[str, Any]]]:
    data, work, peer, jobs = race.data, race.work, race.peer, race.jobs()
    for name in ("pear", "apple", "tomato", "cauliflower"):
        key = f"scout-{name}-5min-seed0"
        jobs[key] = partial(train_ours, data / name, work / key, 0, minutes=5)

    for seed in range(3):
        key = f"same-recipe-peer-seed{seed}"
        options = {"epochs": SAME_EPOCHS, "imgsz": SAME_SIZE, "seed": seed}
        jobs[key] = partial(train_peer, peer, data / "pear", work / key, "yolov8n", **options)
        key = f"same-recipe-ours-seed{seed}"
        jobs[key] = partial(train_ours, data / "pear", work / key, seed, **SAME_RECIPE)
    for model, (name, changes) in SMOKE_RUNS.items():
        key = f"smoke-{model}-{name}"
        jobs[key] = partial(smoke_run, data / name, work / key, model=model, **SMOKE | changes)
    jobs["check-pear"] = partial(opening.measure, data / "pear")
    for count in (2_000, 20_000):
        jobs[f"check-made-{count}"] = partial(opening.measure_made, work / f"made-{count}", count)

    photos = [min((data / "pear/test/images").iterdir()), data / "large-photos/mango_0090.JPG"]
    sets = data / "pear", work / "made-2000"
    jobs["commands"] = partial(commands.measure, *sets, race.folder("pear", "scout"), photos)
    jobs["exports-pear"] = partial(exported_forms, data / "pear", race.folder("pear", "scout"))
    jobs["each-model"] = partial(commands.each_model, data / "tomato")

    carrots, cauliflower = data / "carrot-weed", data / "cauliflower"
    weeder = partial(spraying.trained, data, work, "cauliflower")
    jobs["weeds-carrot-methods"] = partial(weeding.by_method, carrots, None, ("all",))
    jobs["weeds-carrot-unseen-half"] = partial(weeding.on_unseen_half, carrots)
    jobs["weeds-cauliflower"] = lambda: weeding.by_method(cauliflower, weeder(), weeding.COMPARED)
    jobs["weeds-cut-plants"] = partial(spraying.cut_plants, data, work)
    jobs["weeds-cabbage-video"] = partial(spraying.cabbage_video, data, work)
    jobs["weeds-other-crops"] = partial(spraying.other_crops, data, work)
    jobs["weeds-720p"] = lambda: weeding.frames_a_second(cauliflower, weeder())
    return jobs | field_jobs(race)


def field_jobs(race: Race) -> dict[str, Callable[[], dict[str, Any]]]:
    """They use the five-minute models, and the peer's export, of the jobs before."""
    data, work = race.data, race.work
    runs = {kind: (data / kind, work / f"scout-{kind}-5min-seed0") for kind in fruit.KINDS}
    pear, cauliflower = runs["pear"], (data / "cauliflower", work / "scout-cauliflower-5min-seed0")
    tiles, left_out = sorted((data / "pear/test/images").iterdir()), work / "fruit-without-tomato"
    return {
        "labels-whitefly": partial(field_scale.label_ceiling, data / "whitefly"),
        "latency-20mp": lambda: compare_latency(
            {
                "scout": [sys.executable, "scale=1", pear[1]],
                "sahi": [race.peer, "sahi", race.export("pear", 640)[0]],
            },
            field_scale.write_large_photos(pear[0], work / "20mp"),
        ),
        **{f"count-{kind}": partial(field_scale.count_pans, *runs[kind]) for kind in runs},
        "long-video": partial(field_scale.long_videos, *pear),
        "mosaic-detect": partial(field_scale.large_mosaics, *pear, "detect"),
        "mosaic-weeds": partial(field_scale.large_mosaics, *cauliflower, "weeds"),
        "two-processes": partial(two_processes, data / "pear", work / "two-processes"),
        "fruit-learnt": partial(fruit.on_learnt_kinds, data),
        "fruit-left-out": partial(fruit.on_the_left_out_kind, data, left_out),
        "fruit-few-images": partial(fruit.gain_on_few_images, data, left_out),
        "serve-scout": partial(serving.measure, pear[1], tiles),
        "serve-fruit": partial(serving.measure, "fruit", tiles),
        **load.JOBS,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pear, apple and the rest")
    parser.add_argument("--peer-python", type=Path, default=Path(".peer/bin/python"))
    parser.add_argument("--peer-weights", help="Ultralytics weights to start from, as yolo26n.pt")
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--results", type=Path, default=HERE / "results.json")
    parser.add_argument("--only", default="", help="run the jobs whose name has this pattern")
    options = parser.parse_args()

    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    libraries = {name: version(name) for name in ("torch", "openvino", "onnxruntime")}
    results.setdefault("machine", {"cores": usable_cores(), **libraries})
    places = options.data.resolve(), options.work.resolve(), options.peer_python.absolute()
    race = Race(*places, options.peer_weights or STRONGEST_PEER, results)
    for name, job in plan(race).items():
        if re.search(options.only, name) and name not in results:
            results[name] = job()
            options.results.write_text(json.dumps(results, indent=1) + "\n")
            print(name, results[name], flush=True)


if __name__ == "__main__":
    main()
