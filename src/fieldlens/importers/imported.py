"""What every importer gives, and the check that it is whole."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fieldlens.core.errors import InputError
from fieldlens.networks import DetectorNetwork
from fieldlens.zoo import Architecture

Renaming = Sequence[tuple[str, str]]
"""Patterns and their replacements, applied in turn."""


class Imported(NamedTuple):
    model: str
    architecture: Architecture
    tensors: dict[str, Tensor]
    names: tuple[str, ...]


def renamed(tensors: Mapping[str, Tensor], renaming: Renaming) -> dict[str, Tensor]:
    def rename(name: str) -> str:
        for pattern, replacement in renaming:
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): tensor for name, tensor in tensors.items()}


def meta_network(spec: Architecture, classes: int) -> DetectorNetwork:
    """A network with shapes and no values."""
    with torch.device("meta"):
        return DetectorNetwork(spec, classes)


def checked(
    path: Path, model: str, spec: Architecture, tensors: dict[str, Tensor], names: Sequence[str]
) -> Imported:
    """Refuse tensors that are not those of `spec` exactly: a near miss would compute nonsense."""
    own = meta_network(spec, len(names)).state_dict()
    ours, theirs = (
        {(k, v.shape) for k, v in some.items() if not re.search("normalise|num_batches", k)}
        for some in (own, tensors)
    )
    if ours != theirs:
        raise InputError(
            f"{path}: is not a standard {model} detector; it differs at {min(ours ^ theirs)[0]}"
        )
    return Imported(model, spec, tensors, tuple(names))


def numbered(classes: int) -> list[str]:
    return [str(number) for number in range(classes)]
