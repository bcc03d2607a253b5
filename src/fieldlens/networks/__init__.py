"""Networks, built from an `Architecture`."""

from fieldlens.networks.blocks import Convs, Level
from fieldlens.networks.box_coders import Prediction
from fieldlens.networks.detector import Deployed, DetectorNetwork
from fieldlens.networks.heads import DenseHead, Towers

__all__ = ["Convs", "DenseHead", "Deployed", "DetectorNetwork", "Level", "Prediction", "Towers"]
