"""What file names tell of the photo that an image came from."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

Words = tuple[str, ...]

_ROBOFLOW_TAIL = re.compile(r"_[a-z]+\.rf\.[0-9a-f]+$", re.IGNORECASE)
_DATE = re.compile(r"(.*_)?(19|20)\d\d_?[01]\d_?[0-3]\d")
_LARGEST_GUESSED_SHARE = 0.1
_NEAR_FRAMES = 30


def likely_sources(stems: Sequence[str]) -> list[str]:
    """For keeping images together, where a wrong guess costs little unless it joins very many."""
    guessed = _sources(stems, only_sure=False)
    sizes, largest = Counter(guessed), _LARGEST_GUESSED_SHARE * len(stems)
    pairs = zip(guessed, _sources(stems, only_sure=True), strict=True)
    return [guess if sizes[guess] <= largest else sure for guess, sure in pairs]


def sure_sources(stems: Sequence[str]) -> list[str]:
    """For saying that images leak. Equal names prove nothing: each folder may count from 1."""
    sources = _sources(stems, only_sure=True)
    forms = defaultdict(set)
    for source, stem in zip(sources, stems, strict=True):
        forms[source].add(stem)
    return [source if len(forms[source]) > 1 else f"/{n}" for n, source in enumerate(sources)]


def are_near_frames(first: str, second: str) -> bool:
    """Whether two names differ only by a small step in their last number."""
    a, b = (
        re.fullmatch(r"(.*?)(\d{1,18})", _ROBOFLOW_TAIL.sub("", stem)) for stem in (first, second)
    )
    return bool(a and b and a[1] == b[1] and abs(int(a[2]) - int(b[2])) <= _NEAR_FRAMES)


def _sources(stems: Sequence[str], only_sure: bool) -> list[str]:
    """An ending marks a tile or a copy when it recurs after different beginnings.

    `_3` does in `DSC_1352_3` and `DSC_1353_3`; the counters of `IMG_0001` and `IMG_0002` do not.
    """
    words = [tuple(re.split(r"[\s_-]+", _ROBOFLOW_TAIL.sub("", stem))) for stem in stems]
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
    has_camera_name = any(
        re.fullmatch(r"img|dsc|dji|image|photo", word, re.I) for word in ending[:-1]
    )
    return not (is_counter or has_camera_name or _DATE.fullmatch(beginning))


def _is_camera_name(words: Words) -> bool:
    return len(words) > 1 and words[0].isalpha() and bool(re.fullmatch(r"\d{4,}", words[1]))
