"""The models by name, as data."""

from fieldlens.core.errors import InputError
from fieldlens.zoo.baselines import BASELINES, SCOUTS
from fieldlens.zoo.papers import PAPERS
from fieldlens.zoo.specs import Architecture, Augmentation, Spec

__all__ = ["MODELS", "PAPERS", "Architecture", "Augmentation", "Spec", "look_up"]

MODELS = {
    **SCOUTS,
    **BASELINES,
    **{paper.model: paper.spec(BASELINES[paper.study.model]) for paper in PAPERS.values()},
}


def look_up(name: str) -> Spec:
    """A model, by its own name or its paper's."""
    spec = MODELS.get(PAPERS[name].model if name in PAPERS else name)
    if spec is None:
        raise InputError(f"no model {name!r}; choose from {', '.join(MODELS)}")
    return spec
