"""The one loop over a mosaic: patch by patch, remembering those that are done."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fieldlens.core.boxes import rescale
from fieldlens.core.detections import Detections
from fieldlens.core.images import size_of
from fieldlens.core.journal import Journal, key_of
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.core.progress import progress_bar
from fieldlens.core.views import Window
from fieldlens.maps.density import Cells, add_block
from fieldlens.maps.mosaic import Mosaic, Patch
from fieldlens.runtime.predictor import Predictor

log = logging.getLogger(__name__)

_MARGINS = 128, 1024
_MOST_WORKERS = 4
"""Reading is serial, so more would only hold more patches in memory."""


class Survey:
    """`stem` is the path of its files, less their endings."""

    def __init__(
        self,
        mosaic: Mosaic,
        predictor: Predictor,
        journal: Journal,
        stem: Path,
        cell: float,
        bands: Sequence[str],
    ) -> None:
        self.predictor, self._journal = predictor, journal
        self.mosaic, self.cells = mosaic, Cells(mosaic, cell, bands)
        self.points_file = stem.with_name(f"{stem.name}.geojson")
        self.raster_file = stem.with_name(f"{stem.name}-density.tif")
        self.scale = predictor.scale_for_mosaic(mosaic.samples())
        reach = predictor.reach(self.scale) * mosaic.pixel_side / mosaic.pixel_sides.min()
        wanted = 32 * math.ceil(reach / 2 / 32 + 1)
        self.margin = min(max(wanted, _MARGINS[0]), _MARGINS[1])
        """Any object whose centre is in a core lies whole in its patch."""
        log.info(
            f"{mosaic.path.name}: {1000 * mosaic.pixel_side:.3g} mm a pixel; using scale "
            f"{self.scale:.3g}, which --scale overrides"
        )

    def detect(self, patch: Patch) -> Detections:
        """Detect in the patch as it looks on the ground, in the patch's pixels."""
        image = self.mosaic.with_square_pixels(patch.image)
        found = self.predictor(image, self.scale)
        return found.with_boxes(rescale(found.xyxy, size_of(image), size_of(patch.image)))

    def is_unfamiliar(self) -> bool | None:
        """Whether most of a few parts of it are. None if the model cannot tell."""
        predictor, scale = self.predictor, self.scale
        if not (predictor.model and predictor.model.info.scenes):
            return None
        parts = self.mosaic.samples()
        marks = [bool(predictor.is_unfamiliar(one, scale, predictor(one, scale))) for one in parts]
        return 2 * sum(marks) > len(marks)

    def map(self, work: Callable[[Patch, Window], Any]) -> Iterator[tuple[Window, Any]]:
        """Each core that has data, with `work(patch, core)`, which must be what JSON holds."""

        def attempt(job: tuple[Window, str, Any]) -> tuple[Window, str, Any]:
            core, key, done = job
            if done is None:
                patch = self.mosaic.read(core, self.margin)
                valid = patch and self.cells.count_in(patch.in_core(patch.is_valid), core)
                done = [valid, patch and work(patch, core)]
            return core, key, done

        cores = list(self.mosaic.cores(self.margin))
        keys = [key_of(self.mosaic.path, core) for core in cores]
        jobs = zip(cores, keys, map(self._journal.get, keys), strict=True)
        results = map_ahead(attempt, jobs, min(usable_cores(), _MOST_WORKERS))
        with progress_bar("detecting") as advance:
            for number, (core, key, (valid, result)) in enumerate(results, 1):
                self._journal.put(key, [valid, result])
                advance(number / len(cores), self.mosaic.path.name)
                if valid:
                    add_block(self.cells.valid_pixels, valid)
                    yield core, result
