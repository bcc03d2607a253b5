"""Networks, built from an `Architecture`."""

from fieldlens.networks.blocks import Convs, Level
from fieldlens.networks.box_coders import Prediction
from fieldlens.networks.detector import Deployed, DetectorNetwork

__all__ = ["Convs", "Deployed", "DetectorNetwork", "Level", "Prediction"]
