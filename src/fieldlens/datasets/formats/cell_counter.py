"""The markers of ImageJ's Cell Counter: an XML file an image, which names that image."""

from pathlib import Path

from fieldlens.datasets.formats.documents import read_xml, reading
from fieldlens.datasets.formats.labels import Entry, Index, LabelBuilder, number

ROOT_TAG = b"<CellCounter_Marker_File"


def read_index(path: Path) -> Index:
    root, builder = read_xml(path), LabelBuilder()
    with reading(path):
        # The plugin marks a copy of the image, and some versions store that window's title.
        title = root.findtext("Image_Properties/Image_Filename", "").strip()
        image = title.removeprefix("Counter Window - ") or path.stem.removeprefix("CellCounter_")
        for kind in root.iterfind("Marker_Data/Marker_Type"):
            name = kind.findtext("Name", "").strip() or f"Type {kind.findtext('Type', '').strip()}"
            for marker in kind.iterfind("Marker"):
                if number(marker.findtext("MarkerZ") or 1) > 1:
                    raise ValueError("has markers on several slices of a stack; save each alone")
                x, y = (number(marker.findtext(tag)) for tag in ("MarkerX", "MarkerY"))
                builder.add_point(name, (x + 0.5, y + 0.5))  # it counts whole pixels
    # ImageJ shows a photo as it is stored, whatever its EXIF orientation.
    return Index([Entry(image, builder.build(path, "cell-counter", is_as_stored=True))])
