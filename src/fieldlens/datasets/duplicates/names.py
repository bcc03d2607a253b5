"""What file names tell of the photo that an image came from."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set

Words = tuple[str, ...]

_ROBOFLOW_TAIL = re.compile(r"_[a-z]+\.rf\.[0-9a-f]+$", re.IGNORECASE)
_DATE = re.compile(r"(.*_)?(19|20)\d\d_?[01]\d_?[0-3]\d")
_ROW = re.compile(r"\d\d?|(r|row|c|col|x|y|tile|patch|chip)\d+", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(.*?)(\d{1,18})")
_CAMERA_WORD = re.compile(r"img|dsc|dji|image|photo", re.IGNORECASE)
_LARGEST_GUESSED_SHARE = 0.1
_FEW_TILES, _MOST_TILES = 16, 150
_NEAR_FRAMES = 30


def likely_sources(stems: Sequence[str]) -> list[str]:
    """For keeping images together, where a wrong guess costs little unless it joins very many."""
    guessed, sure = _sources(stems, only_sure=False), _sources(stems, only_sure=True)
    guessed_sizes, sure_sizes = Counter(guessed), Counter(sure)
    largest = _LARGEST_GUESSED_SHARE * len(stems)

    def likeliest(stem: str, guess: str, source: str) -> str:
        if guessed_sizes[guess] <= largest:
            return guess
        # A camera's counter names one photo, where `field2` more likely names a series of them.
        most = _MOST_TILES if re.search(r"\d{3}", source) else _FEW_TILES
        return source if sure_sizes[source] <= max(most, largest) else _ROBOFLOW_TAIL.sub("", stem)

    return list(map(likeliest, stems, guessed, sure))


def sure_sources(stems: Sequence[str]) -> list[str]:
    """The photos that names claim for tiles and copies, which the pictures must then bear out.

    Equal names claim nothing, since each folder may count from 1. Nor do the tiles of a mosaic,
    which is many photos.
    """
    sources = _sources(stems, only_sure=True)
    variants = defaultdict(set)
    for source, stem in zip(sources, stems, strict=True):
        variants[source].add(stem)
    photos = {source for source, names in variants.items() if 1 < len(names) <= _MOST_TILES}
    photos -= _grid_rows(variants)
    return [source if source in photos else f"/{n}" for n, source in enumerate(sources)]


def are_near_frames(first: str, second: str) -> bool:
    """Whether two names differ only by a small step in their last number."""
    a, b = (_LAST_NUMBER.fullmatch(_ROBOFLOW_TAIL.sub("", stem)) for stem in (first, second))
    return bool(a and b and a[1] == b[1] and abs(int(a[2]) - int(b[2])) <= _NEAR_FRAMES)


def _grid_rows(variants: Mapping[str, Set[str]]) -> set[str]:
    """The sources that are one row among others, as `ortho_3` is for the tile `ortho_3_7`."""
    # Pixel offsets, as in `ortho_640_0` and `ortho_0_640`, are the same numbers both ways.
    columns = {
        _words(stem)[-1]
        for source, stems in variants.items()
        for stem in stems
        if "_".join(_words(stem)) != source
    }
    rows = defaultdict(set)
    for source in variants:
        mosaic, _, last = source.rpartition("_")
        if _ROW.fullmatch(last) or last in columns:
            rows[mosaic].add(source)
    return {source for own in rows.values() if len(own) > 1 for source in own}


def _words(stem: str) -> Words:
    return tuple(re.split(r"[\s_-]+", _ROBOFLOW_TAIL.sub("", stem)))


def _sources(stems: Sequence[str], only_sure: bool) -> list[str]:
    """An ending marks a tile or a copy when it recurs after different beginnings.

    `_3` does in `DSC_1352_3` and `DSC_1353_3`; the counters of `IMG_0001` and `IMG_0002` do not.
    """
    words = [_words(stem) for stem in stems]
    beginnings: defaultdict[Words, set[Words]] = defaultdict(set)
    for name in words:
        for cut in range(1, len(name)):
            beginnings[name[cut:]].add(name[:cut])
    photos = {
        start
        for ending, starts in beginnings.items()
        if len(starts) > 1
        for start in starts
        if not only_sure or _is_sure(start, ending)
    }
    # A word with no number before a long counter is a camera's prefix: IMG_0001 and DSC_0001.
    photos -= {name[:1] for name in words if _is_camera_name(name)}
    starts = ((name[:cut] for cut in range(1, len(name))) for name in words)
    return [
        "_".join(next(filter(photos.__contains__, options), name))
        for name, options in zip(words, starts, strict=True)
    ]


def _is_sure(start: Words, ending: Words) -> bool:
    """Not so for `apple_1`, `plot2_001` or `20240501_3`, which more likely count photos."""
    beginning = "_".join(start)
    if not re.search(r"\d", beginning):
        return all(word.isalpha() for word in ending)
    is_counter = len(ending) == 1 and re.fullmatch(r"0\d+|\d{3,}", ending[0])
    has_camera_name = any(map(_CAMERA_WORD.fullmatch, ending[:-1]))
    return not (is_counter or has_camera_name or _DATE.fullmatch(beginning))


def _is_camera_name(words: Words) -> bool:
    return len(words) > 1 and words[0].isalpha() and bool(re.fullmatch(r"\d{4,}", words[1]))
