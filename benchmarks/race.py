"""`scout` beside the strongest peer: time to accuracy, latency, start-up and size."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import opening
from contest import HERE, compare_latency, export_peer, figures, test_split, train_ours, train_peer

import fieldlens

STRONGEST_PEER = "yolov8n-imagenet"
MINUTES, SPRINTS = 10, (1, 1.8)
SEEDS = {"pear": 3, "apple": 1, "tomato": 1, "whitefly": 1}
TIMED_SEED = {crop: seeds // 2 for crop, seeds in SEEDS.items()}
PEER_OPTIONS = {
    "pear": {"imgsz": 416},
    "apple": {"imgsz": 416},
    "tomato": {"imgsz": 416},
    # At 416 px the insects are specks, and at 1024 px batches of 16 would leave too few steps.
    "whitefly": {"imgsz": 1024, "batch": 4, "nbs": 4},
}
SHARES_OF_SCALE = 1, 0.8, 0.65, 0.5
LARGER_SCOUTS = ("scout-l",)
FOLDER_COPIES, STARTS = 20, 5
PEERS_DETECT = """import os, sys
os.environ |= {"YOLO_OFFLINE": "true", "CI": "true"}
from ultralytics import YOLO
YOLO(sys.argv[1], task="detect")(sys.argv[2], verbose=False)"""

Results = dict[str, dict[str, Any]]


def job_name(crop: str, who: str, seed: int | None = None) -> str:
    return f"race-{crop}-seed{TIMED_SEED[crop] if seed is None else seed}-{who}"


@dataclass(frozen=True)
class Race:
    data: Path
    work: Path
    peer: Path
    """Its Python."""
    peer_model: str
    results: Results

    def jobs(self) -> dict[str, Callable[[], dict[str, Any]]]:
        jobs: dict[str, Callable[[], dict[str, Any]]] = {}
        for crop, seeds in SEEDS.items():
            for seed in range(seeds):
                jobs[job_name(crop, "peer", seed)] = partial(self.train_peer, crop, seed)
                jobs[job_name(crop, "scout", seed)] = partial(self.train, crop, seed, "scout")
                jobs[job_name(crop, "sprint", seed)] = partial(self.sprint, crop, seed)
        for model in LARGER_SCOUTS:
            jobs[job_name("pear", model)] = partial(self.train, "pear", TIMED_SEED["pear"], model)
        return jobs | {
            **{f"race-{crop}-curve": partial(self.curve, crop) for crop in SEEDS},
            "race-12mp": self.large_photos,
            "race-start-up": self.start_up,
            "race-install": install_size,
        }

    def folder(self, crop: str, who: str, seed: int | None = None) -> Path:
        return self.work / job_name(crop, who, seed)

    def train_peer(self, crop: str, seed: int) -> dict[str, Any]:
        options = {"time": MINUTES / 60, "warmup_epochs": 1, "seed": seed} | PEER_OPTIONS[crop]
        out = self.folder(crop, "peer", seed)
        return train_peer(self.peer, self.data / crop, out, self.peer_model, **options)

    def train(self, crop: str, seed: int, model: str) -> dict[str, Any]:
        out = self.folder(crop, model, seed)
        return train_ours(self.data / crop, out, seed, model=model, minutes=MINUTES)

    def sprint(self, crop: str, seed: int) -> dict[str, Any]:
        """New runs with longer and longer budgets, until one is as accurate as the peer's best."""
        peers = (self.results.get(job_name(crop, "peer", n)) for n in range(SEEDS[crop]))
        goal, runs = max(peer["ap50_95"] for peer in peers if peer), {}
        for minutes in SPRINTS:
            out = self.folder(crop, "sprint", seed)
            runs[f"{minutes}min"] = last = train_ours(self.data / crop, out, seed, minutes=minutes)
            if last["ap50_95"] >= goal:
                break
        return runs

    def export(self, crop: str, side: int) -> tuple[Path, dict[str, float]]:
        return export_peer(self.peer, self.data / crop, self.folder(crop, "peer"), side)

    def curve(self, crop: str) -> dict[str, Any]:
        """Accuracy and latency of each contender at each size."""
        data, commands, scores = self.data / crop, {}, {}
        trained = (m for m in ("scout", *LARGER_SCOUTS) if job_name(crop, m) in self.results)
        for model in trained:
            run = self.folder(crop, model)
            sizes = fieldlens.load(run).info.sizes
            for scale in (share * sizes.scale for share in SHARES_OF_SCALE):
                name = f"{model} {scale * sizes.long_side:.0f}"
                commands[name] = [sys.executable, f"scale={scale}", run]
                scores[name] = figures(fieldlens.evaluate(data, run, scale=scale).scores)
        for side in sorted({PEER_OPTIONS[crop]["imgsz"], 640}):
            folder, scores[f"peer {side}"] = self.export(crop, side)
            commands[f"peer {side}"] = [self.peer, "peer", folder]
        images = [sample.path for sample in test_split(data).samples]
        return {name: scores[name] | ms for name, ms in compare_latency(commands, images).items()}

    def large_photos(self) -> dict[str, Any]:
        """The tomato models, on photos as their camera wrote them."""
        photos = sorted((self.data / "large-photos").glob("tomato*.JPG"))
        ours, theirs = self.folder("tomato", "scout"), self.export("tomato", 416)[0]
        with tempfile.TemporaryDirectory() as folder:
            for number, photo in enumerate(photos * FOLDER_COPIES):
                shutil.copy(photo, Path(folder, f"{number}.jpg"))
            return {
                way: compare_latency(
                    {
                        "scout": [sys.executable, f"scout{suffix}", ours],
                        "peer": [self.peer, f"peer{suffix}", theirs],
                    },
                    sources,
                )
                for way, suffix, sources in (
                    ("one at a time", "", photos * 10),
                    ("by the folder", "-folder", [Path(folder)]),
                )
            }

    def start_up(self) -> dict[str, Any]:
        """A new process that detects in one photo. Ours also draws it and writes its tables."""
        photo = test_split(self.data / "pear").samples[0].path
        ours = "-m", "fieldlens", "detect", photo, "--model", self.folder("pear", "scout")
        theirs = "-c", PEERS_DETECT, self.export("pear", 416)[0], photo
        costs: dict[str, list[Any]] = {"scout": [], "peer": []}
        for _ in range(STARTS):
            with tempfile.TemporaryDirectory() as out:
                costs["scout"].append(opening.timed(*ours, "--out", out)[:2])
            costs["peer"].append(opening.timed(*theirs, python=self.peer)[:2])
        return {
            name: dict(zip(("seconds", "peak_mb"), np.median(own, axis=0).tolist(), strict=True))
            for name, own in costs.items()
        }


def install_size() -> dict[str, Any]:
    """All that pip writes for the base install, bytecode included."""
    with tempfile.TemporaryDirectory() as folder:
        pip = sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, HERE.parent
        subprocess.run(pip, check=True)
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        return {"megabytes": round(sum(path.stat().st_size for path in files) / 1e6)}
