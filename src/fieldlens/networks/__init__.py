"""Networks, built from an `Architecture`."""

from fieldlens.networks.detector import Deployed, DetectorNetwork
from fieldlens.networks.head import Prediction

__all__ = ["Deployed", "DetectorNetwork", "Prediction"]
