"""The words that people use for the three splits."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

_SPLIT_NAMES = {
    "train": r"train(ing|val)?|训练集?",
    "val": r"val(id(ation)?)?|验证集?",
    "test": r"test(ing)?|测试集?",
}
_DECORATION = r"[\s_-]?(\d*|set|data|images?|imgs?|list)"


@lru_cache(maxsize=1024)
def split_named(name: str) -> str | None:
    """The split that a folder or list of this name holds: "valid" and "val2017" give "val"."""
    for split, pattern in _SPLIT_NAMES.items():
        if re.fullmatch(f"({pattern}){_DECORATION}", name, re.IGNORECASE):
            return split
    return None


def first_split(names: Iterable[str]) -> str | None:
    return next(filter(None, map(split_named, names)), None)


def split_of_file(path: Path) -> str | None:
    """By a word of its name, or else its nearest folder; `path` is from the data set's root."""
    return first_split(reversed([*path.parts[:-1], *re.split(r"[\s._-]+", path.stem)]))
