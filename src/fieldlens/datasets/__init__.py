"""Labelled images: finding, reading, splitting and writing them."""

from fieldlens.datasets.dataset import Dataset, Sample
from fieldlens.datasets.reader import read_dataset

__all__ = ["Dataset", "Sample", "read_dataset"]
