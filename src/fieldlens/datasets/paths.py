"""What the names of a data set's folders and files mean, and which are the same name."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?", re.IGNORECASE)
LABEL_FOLDER = re.compile(r"labels?|annotations?|xmls?|txts?|jsons?|标注|标签", re.IGNORECASE)

_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)")

_SPLIT_NAMES = {
    "train": r"train(ing|val)?|训练集?",
    "val": r"val(id(ation)?)?|验证集?",
    "test": r"test(ing)?|测试集?",
}
_DECORATION = r"[\s_-]?(\d*|set|data|images?|imgs?|list)"


def is_layout_name(name: str) -> bool:
    """Whether a folder of this name is a part of a data set, such as `images` or `val`."""
    return bool(IMAGE_FOLDER.fullmatch(name) or split_named(name))


def top_of(folder: Path) -> Path:
    """The data set that a folder such as `train/images` is a part of; any other folder itself."""
    while is_layout_name(folder.name):
        folder = folder.parent
    return folder


def home_of(index: Path) -> Path:
    """The folder whose images an index describes."""
    return index.parents[1] if LABEL_FOLDER.fullmatch(index.parent.name) else index.parent


def resolved_above_layout(path: Path) -> Path:
    """An absolute path. A linked `images` folder keeps its place, which is beside its labels."""
    path = path.absolute()
    inner = (folder for folder in (path, *path.parents) if IMAGE_FOLDER.fullmatch(folder.name))
    top = top_of(next(inner, path))
    rest = path.relative_to(top)
    return path.resolve() if ".." in rest.parts else top.resolve() / rest


def folded(name: str) -> str:
    """Windows ignores case, and a Mac splits accents from their letters."""
    return unicodedata.normalize("NFC", name.casefold())


def as_uploaded(name: str) -> str:
    """What Label Studio keeps of a file's name: `pear (1).jpg` becomes `pear_1.jpg`."""
    return re.sub(r"[^-\w.]", "", folded(name).strip().replace(" ", "_"))


def upload_named(name: str) -> str | None:
    """`as_uploaded` of the original, if this is the name of one of Label Studio's uploads."""
    prefix = _UPLOAD_PREFIX.match(name)
    return as_uploaded(unquote(name[prefix.end() :])) if prefix else None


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


class PathsByName:
    """Finds paths by their stem or their name. Each table is built when it is first needed."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._tables: dict[object, dict[str, list[Path]]] = {}

    def find(
        self, text: str, by: tuple[str, ...] = ("name", "stem"), key: Callable[[str], str] = folded
    ) -> list[Path]:
        """Those for which `key` of one of the attributes in `by` is `text`."""
        if (by, key) not in self._tables:
            table = self._tables[by, key] = {}
            for path in self._paths:
                for attribute in by:
                    table.setdefault(key(getattr(path, attribute)), []).append(path)
        return self._tables[by, key].get(text, [])
