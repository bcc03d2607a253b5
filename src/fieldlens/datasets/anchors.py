from fieldlens.datasets.object_sizes import fit_anchors

__all__ = ["fit_anchors"]
