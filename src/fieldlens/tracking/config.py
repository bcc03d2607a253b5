"""The tracker's constants."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackerConfig:
    match_iou: float = 0.35
    """Between a detection and a predicted box, both grown by the gate."""
    part_inside: float = 0.85
    """A box with this share inside another is a part of the same object, such as a leaf leaves."""
    duplicate_iou: float = 0.55
    """From this, two tracks lie on one object."""
    gate: float = 0.15
    largest_gate: float = 0.6
    """How far from its predicted place an object may be, in its own sides."""
    partial_ratio: float = 1.3
    """A box whose sides differ by more than this factor may show only a part of its object."""
    drift: float = 0.003
    """Pixels of uncertainty for each pixel that a track is carried unseen."""
    gain: float = 0.2
    """A box moves this share of the way to its detection, which a passing leaf may distort."""
    parallax_prior: float = 0.1
    """A movement of this share of the frame weighs as much as the belief in no parallax."""
    edge_pixels: int = 2
    """A side this near the frame's edge is the frame's, and not the object's."""
    absence_frames: int = 15
    """After so long unseen, a track that shows again has come back."""
    half_maturity_frames: int = 10
    """Confident frames after which a track is half as trusted as an old one."""
    min_hits: int = 2
    max_misses: int = 10
    """In frames. A track with fewer hits and more misses was a false alarm."""
    hits_per_sighting: float = 0.15
    hits_per_miss: float = 0.01
    most_hits_needed: int = 30
    """An object counts if it was confident in so many frames."""
    max_tracks: int = 4000
    """Past so many, those seen longest ago are settled and forgotten."""


CONFIG = TrackerConfig()
