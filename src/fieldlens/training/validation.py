"""Score a network during training, through the same scaling, tiling and NMS as a model file."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from fieldlens.core.arrays import Boxes, Floats, Pixels
from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.datasets import Sample
from fieldlens.evaluation import score
from fieldlens.evaluation.matches import Match
from fieldlens.evaluation.scores import HEADLINE
from fieldlens.networks import Deployed
from fieldlens.runtime import Model
from fieldlens.runtime.model_file import ModelInfo
from fieldlens.runtime.predictor import Predictor
from fieldlens.training.hardware import Hardware

_QUICK_FLOOR = 0.02
"""A young network has thousands of boxes below this, which cost time and change little."""


class Validator:
    """Scores the weights that `network` has when it is called."""

    def __init__(
        self, network: nn.Module, info: ModelInfo, hardware: Hardware, samples: Sequence[Sample]
    ) -> None:
        self._predictor = Predictor(as_model(network, info, hardware), _QUICK_FLOOR)
        self._samples, self._sizes = samples, info.sizes
        self._match: Match = "centre" if info.finds_centres else "iou"
        objects = sum(len(sample.objects) for sample in samples)
        self.noise = max(0.01, 0.25 / math.sqrt(objects))
        """Roughly how far luck moves AP50-95 between like weights, on so few objects."""

    def __call__(self) -> dict[str, float]:
        found = [self._detect(sample) for sample in self._samples]
        overall = score(self._samples, found, self._predictor.names, match=self._match).overall
        return {name: getattr(overall, name) or 0.0 for name in HEADLINE}

    def _detect(self, sample: Sample) -> Detections:
        try:
            return self._predictor(sample.path, self._sizes.scale_for(sample.size))
        except InputError:  # the final scoring names the file and leaves it out
            return Detections.empty()


def as_model(network: nn.Module, info: ModelInfo, hardware: Hardware) -> Model:
    """A network in evaluation mode, run by torch as the runtime would run its export."""
    deployed = Deployed(network)

    def forward(batch: Pixels) -> tuple[Boxes, Floats]:
        with torch.no_grad(), hardware.autocast():
            boxes, scores = deployed(hardware.images_to_device(torch.tensor(batch)))
        return boxes.cpu().numpy(), scores.cpu().numpy()

    return Model(forward, info, engine="torch")
