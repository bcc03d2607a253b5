"""Measure fieldlens beside Ultralytics. A stopped benchmark continues from its results file."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import field_scale
import fruit
import numpy as np
import opening
import serving
import weeding
import yaml

import fieldlens
from fieldlens.core.parallel import usable_cores
from fieldlens.datasets import Dataset, Sample, read_dataset
from fieldlens.datasets.preparing import prepare_data
from fieldlens.datasets.writing import write_labels
from fieldlens.evaluation import Scores, score

HERE = Path(__file__).parent
FIGURES = "ap50", "ap50_95", "precision", "recall", "count_mae"
STRONGEST_PEER, PEER_SIZE = "yolov8n-imagenet", 416
LATENCY_ROUNDS = 3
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
# The peer gets the allocator settings that fieldlens gives itself.
PEER_ENV = os.environ | {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 31),
}


def figures(scores: Scores) -> dict[str, float]:
    everything = scores.as_json()
    return {name: round(everything[name], 4) for name in FIGURES}


def train_ours(data: Path, run: Path, seed: int, **settings: object) -> dict[str, float]:
    command = [sys.executable, "-m", "fieldlens", "train", data, "--out", run, "--overwrite"]
    command += [f"--model={settings.pop('model', 'scout')}", f"--seed={seed}"]
    start = time.perf_counter()
    process = subprocess.Popen([*command, *(f"--set={k}={v}" for k, v in settings.items())])
    cost = {}
    if sys.platform == "linux":
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        cost["peak_mb"] = usage.ru_maxrss // 1024
    if process.wait():
        raise SystemExit(f"training {run} failed")
    cost["wall_seconds"] = round(time.perf_counter() - start)
    return figures(fieldlens.evaluate(data, run, split="test").scores) | cost


def smoke_run(data: Path, run: Path, **settings: object) -> dict[str, float]:
    result = train_ours(data, run, seed=0, **settings)
    last_row = (run / "history.csv").read_text().splitlines()[-1]
    return result | {"steps": int(last_row.split(",")[0]), "cores": usable_cores()}


def exported_forms(data: Path, run: Path) -> dict[str, Any]:
    """Each form's test score on its default engine, and its times on every engine."""
    with tempfile.TemporaryDirectory() as folder:
        forms = {"float": run}
        for name, form, int8 in (("int8.onnx", "onnx", True), ("ncnn", "ncnn", False)):
            forms[name] = fieldlens.export(
                run, Path(folder, name), format=form, int8=int8, data=data
            ).path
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


def copy_for_peer(data: Path, folder: Path) -> tuple[Path, Dataset]:
    """A copy with our own train and val split; the peer writes caches into its data."""
    prepared = prepare_data(data, size=None)
    test = read_dataset(data, ["test"]).renumbered(prepared.names)
    for split, samples in {
        "train": prepared.train,
        "val": prepared.val,
        "test": test.samples,
    }.items():
        renamed = tuple(replace(sample, name=peer_name(sample)) for sample in samples)
        write_labels(Dataset(test.names, renamed), "yolo", folder / split)
        for sample in renamed:
            (folder / split / sample.name).write_bytes(sample.path.read_bytes())
    index = {"train": "train", "val": "val", "names": list(test.names)}
    (folder / "data.yaml").write_text(yaml.safe_dump(index))
    return folder / "data.yaml", test


def peer_name(sample: Sample) -> str:
    return f"{sample.path.stem}.jpg"


def train_peer(
    python: Path, data: Path, out: Path, model: str, *, exports: bool = False, **options: object
) -> dict[str, Any]:
    index, test = copy_for_peer(data, out / "data")
    steps = [["train", model, index, out, json.dumps(options)], ["export", out, index]]
    for step in steps[: 1 + exports]:
        subprocess.run([python, HERE / "peer.py", *step], env=PEER_ENV, check=True)
    result = json.loads((out / "test.json").read_text())
    rows = (np.float32(result["found"][peer_name(s)]).reshape(-1, 6) for s in test.samples)
    found = [fieldlens.Detections(r[:, :4], r[:, 4], r[:, 5].astype(int)) for r in rows]
    scored = figures(score(test.samples, found, test.names, threshold=0.25))
    about = {"ultralytics": result["version"], "wall_seconds": round(result["seconds"])}
    return about | {name: scored[name] for name in FIGURES[:2]}


def compare_latency(commands: dict[str, list[Any]], images: list[Path]) -> dict[str, Any]:
    """Contenders take turns, so that a slow spell of the machine falls on them all."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(LATENCY_ROUNDS):
        for name, (python, *arguments) in commands.items():
            output = subprocess.check_output([python, HERE / "latency.py", *arguments, *images])
            times[name] += json.loads(output.splitlines()[-1])
    return {
        name: {"median_ms": np.median(ms).round(2), "p99_ms": np.percentile(ms, 99).round(2)}
        for name, ms in times.items()
    }


def plan(data: Path, work: Path, peer: Path) -> dict[str, Callable[[], dict[str, Any]]]:
    jobs: dict[str, Callable[[], dict[str, Any]]] = {}
    runs = [("pear", minutes, seed) for seed in range(3) for minutes in (1, 5)]
    runs += [(name, 5, 0) for name in ("apple", "tomato", "cauliflower", "whitefly")]
    for name, minutes, seed in runs:
        key = f"scout-{name}-{minutes}min-seed{seed}"
        jobs[key] = partial(train_ours, data / name, work / key, seed, minutes=minutes)

    key = "scout-whitefly-5min-shrunk"
    jobs[key] = partial(train_ours, data / "whitefly", work / key, 0, minutes=5, size=640)

    contenders = {
        f"scout {engine}": [sys.executable, engine, work / "scout-pear-5min-seed0"]
        for engine in ("openvino", "onnxruntime")
    }
    # The last two only have their speed measured. Barely trained, they find few boxes, which
    # spares them NMS and so favours them.
    for model, minutes in {STRONGEST_PEER: 10, "yolov8n": 0.2, "yolo26n": 0.2}.items():
        key = f"{model}-pear-{minutes}min"
        options = {"time": minutes / 60, "imgsz": PEER_SIZE, "warmup_epochs": 1, "exports": True}
        jobs[key] = partial(train_peer, peer, data / "pear", work / key, model, **options)
        for form in ("float", "int8"):
            contenders[f"{model} {form}"] = [peer, "peer", work / key / f"{form}_openvino_model"]
    tiles = sorted((data / "pear/test/images").iterdir())
    jobs["latency-640px"] = partial(compare_latency, contenders, tiles)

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

    carrots, cauliflower = (
        data / "carrot-weed",
        (data / "cauliflower", work / "scout-cauliflower-5min-seed0"),
    )
    jobs["weeds-carrot-methods"] = partial(weeding.by_method, carrots, None, ("all",))
    jobs["weeds-carrot-unseen-half"] = partial(weeding.on_unseen_half, carrots)
    jobs["weeds-cauliflower"] = partial(weeding.by_method, *cauliflower, weeding.COMPARED)
    jobs["weeds-720p"] = partial(weeding.frames_a_second, *cauliflower)
    return jobs | field_jobs(data, work, peer)


def field_jobs(data: Path, work: Path, peer: Path) -> dict[str, Callable[[], dict[str, Any]]]:
    """They use the five-minute models, and the peer's export, of the jobs before."""
    runs = {kind: (data / kind, work / f"scout-{kind}-5min-seed0") for kind in fruit.KINDS}
    pear, cauliflower = runs["pear"], (data / "cauliflower", work / "scout-cauliflower-5min-seed0")
    tiles, left_out = sorted((data / "pear/test/images").iterdir()), work / "fruit-without-tomato"
    sliced = {
        "scout": [sys.executable, "tiled", pear[1]],
        "sahi": [peer, "sahi", work / f"{STRONGEST_PEER}-pear-10min/int8_openvino_model"],
    }
    return {
        "labels-whitefly": partial(field_scale.label_ceiling, data / "whitefly"),
        "latency-20mp": lambda: compare_latency(
            sliced, field_scale.write_large_photos(pear[0], work / "20mp")
        ),
        **{f"count-{kind}": partial(field_scale.count_pans, *runs[kind]) for kind in runs},
        "long-video": partial(field_scale.long_videos, *pear),
        "mosaic-detect": partial(field_scale.large_mosaics, *pear, "detect"),
        "mosaic-weeds": partial(field_scale.large_mosaics, *cauliflower, "weeds"),
        "exports-pear": partial(exported_forms, *pear),
        "two-processes": partial(two_processes, data / "pear", work / "two-processes"),
        "fruit-learnt": partial(fruit.on_learnt_kinds, data),
        "fruit-left-out": partial(fruit.on_the_left_out_kind, data, left_out),
        "fruit-few-images": partial(fruit.gain_on_few_images, data, left_out),
        "serve-scout": partial(serving.measure, pear[1], tiles),
        "serve-fruit": partial(serving.measure, "fruit", tiles),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pear, apple and the rest")
    parser.add_argument("--peer-python", type=Path, default=Path(".peer/bin/python"))
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--results", type=Path, default=HERE / "results.json")
    parser.add_argument("--only", default="", help="run the jobs whose name contains this")
    options = parser.parse_args()

    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    libraries = {name: version(name) for name in ("torch", "openvino", "onnxruntime")}
    results.setdefault("machine", {"cores": usable_cores(), **libraries})
    jobs = plan(options.data.resolve(), options.work.resolve(), options.peer_python.absolute())
    for name, job in jobs.items():
        if options.only in name and name not in results:
            results[name] = job()
            options.results.write_text(json.dumps(results, indent=1) + "\n")
            print(name, results[name], flush=True)


if __name__ == "__main__":
    main()
