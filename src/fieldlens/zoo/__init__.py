"""The models by name, as data."""

from fieldlens.core.errors import InputError
from fieldlens.zoo.specs import Architecture, Recipe

__all__ = ["MODELS", "Architecture", "Recipe", "look_up"]

MODELS = {
    "scout": (Architecture(backbone="mobilenetv4_conv_small.e2400_r224_in1k"), Recipe()),
}


def look_up(name: str) -> tuple[Architecture, Recipe]:
    if name not in MODELS:
        raise InputError(f"no model {name!r}; choose from {', '.join(MODELS)}")
    return MODELS[name]
