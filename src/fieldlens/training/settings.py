"""What a training was asked to do."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tomli

from fieldlens.core.errors import InputError
from fieldlens.core.files import read_text
from fieldlens.zoo import Architecture, Recipe


@dataclass(frozen=True)
class Settings:
    architecture: Architecture
    recipe: Recipe
    model: str
    minutes: float | None = None
    epochs: int | None = None
    seed: int = 0
    size: int | None = None
    start_from: str | None = None

    def __post_init__(self) -> None:
        if self.minutes is not None and self.epochs is not None:
            raise InputError("give --minutes or --epochs, not both")
        for name, value in (("minutes", self.minutes), ("epochs", self.epochs)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be above 0, not {value}")
        if self.size is not None and not 32 <= self.size <= 20_000:
            raise InputError(f"size must be from 32 to 20000 px, not {self.size}")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be a whole number from 0, not {self.seed}")
        if self.recipe.crop % 32 or self.recipe.crop == 32:
            raise InputError(f"crop must be a multiple of 32 from 64, not {self.recipe.crop}")

    def flat(self) -> dict[str, Any]:
        """Every setting, under the name that users give it."""
        content = asdict(self)
        parts = content.pop("architecture") | content.pop("recipe")
        return content | parts

    @staticmethod
    def from_json(content: dict[str, Any]) -> "Settings":
        rest = dict(content)
        architecture, recipe = (
            Architecture(**rest.pop("architecture")),
            Recipe(**rest.pop("recipe")),
        )
        return Settings(architecture, recipe, **rest)


def read_config(path: Path) -> dict[str, object]:
    """Settings from a TOML file of `name = value` lines."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None
