"""`fetch`: download a public data set, and split it by photo."""

import http.client
import logging
import tempfile
import urllib.request
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.output_folder import new_folder
from fieldlens.core.progress import progress_bar
from fieldlens.datasets.archives import unpack
from fieldlens.datasets.conversion import resplit, write_dataset
from fieldlens.datasets.dataset import Dataset
from fieldlens.datasets.reader import read_dataset
from fieldlens.datasets.writer import write_text

log = logging.getLogger(__name__)

GITHUB = "https://github.com"
MAX_DOWNLOAD_BYTES = 8 << 30

_OWNER = "ai-agriculture-circuits-and-systems"
_TIMEOUT_SECONDS = 30


class PublicSet(NamedTuple):
    repository: str
    commit: str
    class_name: str
    credit: str


PUBLIC_SETS = {
    "pear640": PublicSet(
        f"{_OWNER}/Pear640",
        "77af95b817427b4be627c6304bd00705cb929367",
        "pear",
        "Pear640, by Kodors et al. (2023), doi:10.17770/etr2023vol1.7293",
    ),
    "apple-bbch81": PublicSet(
        f"{_OWNER}/AppleBBCH81",
        "982445d15077531a3bff0da27aa1764c64863fca",
        "apple",
        "AppleBBCH81, by the Institute of Horticulture (LatHort), Dobele; Drones 8(12):734",
    ),
}


def fetch(name: str, out: PathLike, *, mirror: str = GITHUB) -> Dataset:
    """Write the set to `out` in YOLO format, split 8:1:1. `mirror` stands in for github.com."""
    if name not in PUBLIC_SETS:
        raise InputError(f"no data set {name!r}; choose from {', '.join(PUBLIC_SETS)}")
    if not mirror.startswith(("http://", "https://")):
        raise InputError(f"a mirror must start with https:// or http://, not {mirror!r}")
    source = PUBLIC_SETS[name]
    with new_folder(out, "fetch") as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        archive, unpacked = Path(scratch, f"{name}.zip"), Path(scratch, name)
        _download(f"{mirror.rstrip('/')}/{source.repository}/archive/{source.commit}.zip", archive)
        unpack(archive, unpacked, _is_data)
        # GitHub names the top folder after the commit that it holds.
        roots = list(unpacked.glob(f"*-{source.commit}/data"))
        if not roots:
            raise InputError(f"{mirror}: sent something other than commit {source.commit}")
        write_text(roots[0] / "classes.txt", source.class_name)
        for image in (roots[0] / "images").glob("*.jpg"):  # a tile with no file has no fruit
            (roots[0] / "labels").mkdir(exist_ok=True)
            (roots[0] / "labels" / f"{image.stem}.txt").touch()
        dataset = resplit(read_dataset(roots[0]), {"train": 8, "val": 1, "test": 1}, seed=0)
        write_dataset(dataset, "yolo", folder)
        write_text(folder / "CREDIT.txt", _credit(source))
    log.info(_credit(source).strip())
    return replace(read_dataset(out), problems=dataset.problems)


def _credit(source: PublicSet) -> str:
    return (
        f"{source.credit}.\nLicence: CC BY 4.0, https://creativecommons.org/licenses/by/4.0/\n"
        f"From {GITHUB}/{source.repository} at commit {source.commit}.\n"
        f"The images and boxes are the authors'; the split by photo is fieldlens's.\n"
    )


def _is_data(path: PurePosixPath) -> bool:
    wanted = ("data", "images", ".jpg"), ("data", "labels", ".txt")
    return (*path.parts[1:-1], path.suffix) in wanted


def _download(url: str, path: Path) -> None:
    try:
        with (
            urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            path.open("wb") as file,
            progress_bar("downloading") as advance,
        ):
            total = int(response.headers.get("Content-Length") or 0)
            while max(total, file.tell()) <= MAX_DOWNLOAD_BYTES:
                if not file.write(response.read(1 << 20)):
                    return
                advance(file.tell() / total if total else 0, f"{file.tell() / 1e6:.0f} MB")
            raise InputError(f"{url}: is over {MAX_DOWNLOAD_BYTES >> 30} GB")
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"cannot download {url} ({error}); try again, or give --mirror") from None
