"""Bring what earlier releases stored in a run up to today's format."""

import re
from pathlib import Path
from typing import Any

SLACK_SECONDS = 60
"""A file that was saved so long after its job had ended has been edited."""

_HEAD_LAYERS = {"towers": "trunks", "sides": "box_outputs", "scores": "class_outputs"}
_UNSTORED = {"stretch": 0.08}

_JSON, _TENSORS = rb'\A{\s*"format_version": \d+,\s*', rb'(?s)\A.{8}{"__metadata__":{"fieldlens"'
_ONNX = rb'(?s)\n\x09fieldlens\x12.{1,4}{"format_version"'
_MARKS = {
    "settings.json": _JSON + b'"settings": {',
    "split.json": _JSON + b'"train": ',
    "next-run/settings.json": _JSON + b'"settings": {',
    "next-run/split.json": _JSON + b'"train": ',
    "scores.json": _JSON,
    "history.csv": rb"\A\xef\xbb\xbfstep,epoch,seconds,learning_rate,",
    "report.html": " · fieldlens</title>".encode(),
    "checkpoint.safetensors": _TENSORS,
    "weights.safetensors": _TENSORS,
    "model.onnx": _ONNX,
    "model-int8.onnx": _ONNX,
}
_HEAD_BYTES = 4096
TEMPORARY_FILES = (
    ".lock",
    ".unscored.onnx",
    "..unscored.onnx.part",
    *(f".{n}.part" for n in _MARKS if "/" not in n),
)
"""What a training left in its folder up to version 0.4.0."""


def unlisted_run_files(folder: Path) -> list[str]:
    """Those of a run with no manifest: one of version 0.4.0 or earlier, or a copy that lacks it."""
    names = [name for name, mark in _MARKS.items() if _has_mark(folder / name, mark)]
    if "settings.json" not in names:
        return []
    if "scores.json" in names:
        ended = (folder / "scores.json").stat().st_mtime + SLACK_SECONDS
        editable = {"history.csv", "report.html"}.intersection(names)
        edited = [name for name in editable if (folder / name).stat().st_mtime > ended]
        names = [name for name in names if name not in edited]
    return [*names, *TEMPORARY_FILES]


def _has_mark(path: Path, mark: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:  # ONNX has its metadata last
        return bool(re.search(mark, file.read(None if path.suffix == ".onnx" else _HEAD_BYTES)))


def upgrade_content(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 counted head levels from P3, and nested its settings."""
    if "architecture" in content:
        content["architecture"] = _with_named_levels(content["architecture"])
    if settings := content.get("settings"):
        nested = _with_named_levels(settings.pop("architecture")) | settings.pop("recipe")
        content["settings"] = _UNSTORED | settings | nested
    return content


def upgrade_tensor_name(name: str) -> str:
    return re.sub(
        r"\bhead\.(towers|sides|scores)\.(\d)",
        lambda old: f"head.{_HEAD_LAYERS[old[1]]}.P{3 + int(old[2])}",
        name,
    )


def _with_named_levels(architecture: dict[str, Any]) -> dict[str, Any]:
    levels = [f"P{level}" for level in (3, 4, 5) if 2**level <= architecture["depth_stride"]]
    named = {"head_levels": levels[: architecture["head_levels"]]}
    return architecture | named | {"depth_stride": 2 ** int(levels[-1][1])}
