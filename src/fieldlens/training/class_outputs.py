"""Carry a trained head's class outputs over to another list of classes, by name."""

import logging
from collections.abc import Mapping, Sequence

from torch import Tensor

from fieldlens.datasets.formats.labels import tidy_name

log = logging.getLogger(__name__)

_LAYERS = {
    "head.class_outputs.": (0, 1),
    "head.ssd.head.classification_head.": (1, 1),
    "head.refiner.box_predictor.cls_score.": (1, 1),
    "head.refiner.box_predictor.bbox_pred.": (1, 4),
}
"""Layers whose rows go by anchor, then class: their background classes, and the rows of a class."""


def carry_over(
    trained: Mapping[str, Tensor],
    trained_names: Sequence[str],
    fresh: Mapping[str, Tensor],
    names: Sequence[str],
) -> dict[str, Tensor]:
    """The `trained` tensors, with their class outputs laid out for `names`.

    A class that they lack keeps its `fresh` rows. A layer that has nothing to give is left out.
    """
    origins = match_classes(trained_names, names)
    tensors = {key: value for key, value in trained.items() if not key.startswith(tuple(_LAYERS))}
    outputs = {}
    for prefix, (background, rows) in _LAYERS.items():
        for key in (key for key in trained if key.startswith(prefix) and key in fresh):
            old = trained[key].unflatten(0, (-1, background + len(trained_names), rows))
            new = fresh[key].clone().unflatten(0, (-1, background + len(names), rows))
            if origins and old[:, 0].shape == new[:, 0].shape:
                new[:, :background] = old[:, :background]
                for number, origin in origins.items():
                    new[:, background + number] = old[:, background + origin]
                outputs[key] = new.flatten(0, 2)
    # A bias means nothing without its weights.
    outputs = {k: v for k, v in outputs.items() if k.replace(".bias", ".weight") in outputs}
    if outputs and tuple(names) != tuple(trained_names):
        starts = (
            f"{name} as {trained_names[origins[number]]}" if number in origins else f"{name} anew"
            for number, name in enumerate(names)
        )
        log.info("class outputs start: %s", ", ".join(starts))
    return tensors | outputs


def match_classes(trained_names: Sequence[str], names: Sequence[str]) -> dict[int, int]:
    """For each class that has one, the number of the trained class that it starts as."""
    if len(trained_names) == 1:  # each new class starts as the one that was learnt
        return dict.fromkeys(range(len(names)), 0)
    exact = {name: number for number, name in enumerate(trained_names)}
    alike = {_spelling(name): number for number, name in enumerate(trained_names)}
    found = (exact.get(name, alike.get(_spelling(name))) for name in names)
    origins = {number: origin for number, origin in enumerate(found) if origin is not None}
    numbers = [str(number) for number in range(len(names))]
    is_unnamed = numbers in (list(names), list(trained_names))
    if not origins and is_unnamed and len(names) == len(trained_names):
        return {number: number for number in range(len(names))}
    return origins


def _spelling(name: str) -> str:
    return tidy_name(name).casefold()
