"""Every object of a mosaic once, with its place on the ground."""

from collections.abc import Iterator
from typing import Any

from fieldlens.core.boxes import as_boxes, centres, has_centre_in, iou, sides
from fieldlens.core.detections import Detections
from fieldlens.core.views import Window
from fieldlens.jobs.survey import Survey
from fieldlens.maps.geojson import geojson_points
from fieldlens.maps.mosaic import Patch

_SEAM = 16
"""Two patches may disagree by this much on a centre, so both report what is so near their seam."""
_SAME_OBJECT_IOU = 0.5


def map_objects(survey: Survey) -> Iterator[Detections]:
    """Detections in the mosaic's pixels, a patch at a time. The maps are written by the end."""

    def detect(patch: Patch, _core: Window) -> list[Any]:
        found = survey.detect(patch)
        found = found[has_centre_in(found.xyxy, patch.core, _SEAM)]
        xs, ys = centres(found.xyxy).astype(int).T
        found = found[patch.is_valid[ys, xs] > 0]
        return found.with_boxes(found.xyxy + as_boxes(patch.origin * 2)).as_lists()

    mosaic, cells, at_seams = survey.mosaic, survey.cells, Detections.empty()
    with geojson_points(survey.points_file) as add_point:
        for core, lists in survey.map(detect):
            found = Detections.from_lists(*lists)
            at_seams = at_seams[at_seams.xyxy[:, 3] >= core[1] - _SEAM]
            rivals = at_seams.xyxy[has_centre_in(at_seams.xyxy, core, 2 * _SEAM)]
            found = found[iou(found.xyxy, rivals).max(axis=1, initial=0) <= _SAME_OBJECT_IOU]
            at_seams = Detections.join(
                [at_seams, found[~has_centre_in(found.xyxy, core, -2 * _SEAM)]]
            )

            points = centres(found.xyxy)
            cells.add_points(points, found.class_ids)
            metres = (sides(found.xyxy).astype(float) * mosaic.pixel_sides).round(3).tolist()
            _, scores, class_ids = found.as_lists()
            for position, class_id, score, (width, height) in zip(
                mosaic.positions(points).tolist(), class_ids, scores, metres, strict=True
            ):
                about = {"class": survey.predictor.class_name(class_id), "score": round(score, 4)}
                add_point(position, about | {"width_m": width, "height_m": height})
            yield found
    cells.write(survey.raster_file, cells.sums / cells.area, "1/m2")
