"""What a video file declares of itself, and OpenCV does not tell. MediaInfo reads it."""

from pathlib import Path
from typing import NamedTuple

from pymediainfo import MediaInfo

_TAIL_BYTES = 4096
_CUT_IS_AN_ERROR = "Windows Media", "Flash Video"
"""MediaInfo reports a cut in these containers only as an error of form."""


class Metadata(NamedTuple):
    container: str = ""
    """MediaInfo's name for it, as are those of the colours."""
    is_truncated: bool = False
    has_errors: bool = False
    seconds: float = 0.0
    """Of the pictures alone; 0 if it is not known."""
    has_sound: bool = False
    transfer: str = ""
    primaries: str = ""
    matrix: str = ""


def read_metadata(path: Path) -> Metadata:
    # Given a name, MediaInfo would also read the files that are numbered after it.
    with path.open("rb") as file:
        found = MediaInfo.parse(file)
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        ends_in_zeros = not any(file.read())  # as a stopped download may
    if not found.video_tracks:
        return Metadata()
    general, video = found.general_tracks[0], found.video_tracks[0]
    has_errors = general.conformance_errors is not None
    is_cut = general.istruncated == "Yes" or (has_errors and general.format in _CUT_IS_AN_ERROR)
    return Metadata(
        container=general.format or "",
        is_truncated=is_cut or ends_in_zeros,
        has_errors=has_errors,
        seconds=float(video.duration) / 1000 if video.duration else 0.0,
        has_sound=bool(found.audio_tracks),
        transfer=video.transfer_characteristics or "",
        primaries=video.color_primaries or "",
        matrix=video.matrix_coefficients or "",
    )
