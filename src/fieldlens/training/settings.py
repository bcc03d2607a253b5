"""What a training was asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli

from fieldlens.core.errors import InputError
from fieldlens.core.files import read_text
from fieldlens.zoo import Spec


@dataclass(frozen=True)
class Settings:
    spec: Spec
    model: str
    seed: int = 0
    start_from: str | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be a whole number from 0, not {self.seed}")
        if (crop := self.spec.recipe.crop) % 32 or crop == 32:
            raise InputError(f"crop must be a multiple of 32 from 64, not {crop}")

    def flat(self) -> dict[str, Any]:
        """Every setting, under the name that users give it."""
        own = {"model": self.model, "seed": self.seed, "start_from": self.start_from}
        return own | self.spec.flat()

    @staticmethod
    def from_flat(values: dict[str, Any]) -> "Settings":
        own = {name: values[name] for name in ("model", "seed", "start_from")}
        return Settings(Spec.from_flat(values), **own)


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None
