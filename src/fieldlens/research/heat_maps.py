"""`explain`: each photo beside the heat maps of one or more models."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from fieldlens.core.arrays import Floats, Pixels
from fieldlens.core.boxes import rescale
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, as_list, shared_depth
from fieldlens.core.images import PhotoFile, encode_jpeg, size_of
from fieldlens.core.manifest_migration import unlisted_files
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.overlays import draw_boxes, sheet, shrunk_to
from fieldlens.datasets.writer import with_suffix
from fieldlens.jobs.sources import find_images
from fieldlens.research.class_activation import Explainer

log = logging.getLogger(__name__)

_PANEL_SIDE, _COLUMNS = 960, 4
_WHITE = 255, 255, 255


@dataclass(frozen=True)
class Explained:
    pictures: list[Path]
    unreadable: list[str]


def explain(
    images: PathLike | Sequence[PathLike],
    models: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    class_name: str | None = None,
) -> Explained:
    """Write `NAME.heat.jpg` for each image, for one class or by default for all."""
    named, sources = find_images(_as_paths(images)), _as_paths(models)
    pictures = dict(zip(with_suffix(list(named), ".heat.jpg"), named.values(), strict=True))
    explainers = [Explainer.open(source) for source in sources]
    for source, names in zip(sources, (e.model.names for e in explainers), strict=True):
        if class_name is not None and class_name not in names:
            raise InputError(f"{source}: has no class {class_name!r}, only {', '.join(names)}")
    # A long path would lose its end, which is what tells models apart.
    shared = shared_depth(source.resolve().parts[:-1] for source in sources)
    titles = ["photo", *("/".join(source.resolve().parts[shared:]) for source in sources)]
    result = Explained([], [])
    with OutputFolder(out, "explain") as output:
        _adopt_unlisted(output, pictures)
        output.protect(named.values())
        output.claim(pictures)
        for name, path in pictures.items():
            try:
                photo = PhotoFile(path)
                shown = photo.pixels(shrunk_to(photo.size, _PANEL_SIDE))
                panels = [shown, *(_panel(photo, shown, e, class_name) for e in explainers)]
            except InputError as error:
                log.warning("left out %s", error)
                result.unreadable.append(str(error))
                continue
            output.write(name, encode_jpeg(sheet(panels, _COLUMNS, titles)))
            result.pictures.append(output.path / name)
    return result


def _adopt_unlisted(output: OutputFolder, names: Iterable[str]) -> None:
    """Up to version 0.4.0 no manifest was kept, and subfolders may hold pictures of that time."""
    for folder in {PurePosixPath(name).parent for name in names}:
        found = (str(folder / name) for name in unlisted_files(output.path / folder, "explain"))
        output.manifest.adopt([name for name in found if name not in output.manifest.files])


def _as_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(path) for path in as_list(paths)]


def _panel(photo: PhotoFile, shown: Pixels, explainer: Explainer, name: str | None) -> Pixels:
    class_id = None if name is None else explainer.model.names.index(name)
    canvas = _overlay(shown, explainer.heat_map(photo, class_id))
    found = explainer.model(photo)
    if class_id is not None:
        found = found[found.class_ids == class_id]
    draw_boxes(canvas, rescale(found.xyxy, photo.size, size_of(canvas)), _WHITE, 1)
    return canvas


def _overlay(image: Pixels, heat: Floats) -> Pixels:
    # The root keeps fainter objects visible beside the strongest.
    warmth = np.sqrt(cv2.resize(heat, size_of(image)))
    colours = cv2.applyColorMap((255 * warmth).astype(np.uint8), cv2.COLORMAP_TURBO)
    opacity = (0.35 + 0.35 * warmth).astype(np.float32)
    return cv2.blendLinear(image, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), 1 - opacity, opacity)
