"""Class-activation maps: where a network's evidence for its detections lies."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch.nn import functional

from fieldlens.core.arrays import Floats, Pixels
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import Photo, resize
from fieldlens.core.views import Sizes, plan_views
from fieldlens.networks import DetectorNetwork
from fieldlens.runtime import Model, load
from fieldlens.runtime.model_file import MODEL_FILE, ModelInfo
from fieldlens.training.export import suppression_of
from fieldlens.training.hardware import Hardware
from fieldlens.training.run_folder import WEIGHTS
from fieldlens.training.start_weights import read_start
from fieldlens.training.validation import as_model
from fieldlens.zoo import look_up

_COUNTED_SHARE = 0.5
"""Predictions that reach this share of the threshold count, so near misses show too."""


@dataclass(frozen=True)
class Explainer:
    network: DetectorNetwork
    model: Model

    @staticmethod
    def open(source: PathLike) -> "Explainer":
        """From a run, or from any weights that `--from` takes."""
        start = read_start(source)
        network = DetectorNetwork(start.architecture, len(start.names))
        network.load_state_dict(network.state_dict() | start.tensors)
        spec = look_up(start.model)
        if start.path.name == WEIGHTS:
            info = load(start.path.with_name(MODEL_FILE)).info
        elif spec.sampling.size and not network.needs_window:
            sizes, rule = Sizes.fixed(spec.sampling.size), suppression_of(spec.post_processing)
            info = ModelInfo(start.model, start.names, sizes, suppression=rule)
        else:
            raise InputError(f"{source}: give the run folder, which knows the model's sizes")
        network.eval().requires_grad_(False)
        hardware = Hardware(torch.device("cpu"), torch.float32)
        return Explainer(network, as_model(network, info, hardware))

    def heat_map(self, photo: Photo, class_id: int | None = None) -> Floats:
        """From 0 to 1 at the working scale, through the same views and tiles as detection."""
        views = plan_views(photo.size, self.model.info.sizes, self.model.choose_scale(photo))
        working = self.model.working_pixels(photo, views[0].size)
        whole = np.zeros(working.shape[:2], np.float32)
        for view in views:
            image, heat = resize(working, view.size), np.zeros(view.size[::-1], np.float32)
            for left, top, right, bottom in view.tiles:
                spot, tile = heat[top:bottom, left:right], image[top:bottom, left:right]
                evidence = self._evidence(self.model.network_input(tile), class_id)
                np.maximum(spot, evidence[: bottom - top, : right - left], out=spot)
            whole = np.maximum(whole, cv2.resize(heat, views[0].size))
        return whole / max(float(whole.max()), 1e-12)

    def _evidence(self, batch: Pixels, class_id: int | None) -> Floats:
        """Activation times gradient (HiResCAM; Draelos and Carin, 2020), over every head level."""
        maps = [m.requires_grad_() for m in self.network.features(torch.tensor(batch))]
        scores = self.network.head(maps).scores[0]
        scores = scores if class_id is None else scores[:, class_id]
        scores = scores[scores >= _COUNTED_SHARE * self.model.threshold]
        # Logits, because the gradient of a confident score is almost nothing.
        target = (scores.detach() * scores.logit(1e-6)).sum()
        gradients = torch.autograd.grad(target, maps, materialize_grads=True)
        levels = [
            (g * m.detach()).sum(1, keepdim=True).relu()
            for g, m in zip(gradients, maps, strict=True)
        ]
        spread = [
            functional.interpolate(level, batch.shape[1:3], mode="bicubic") for level in levels
        ]
        return torch.stack(spread).sum(0)[0, 0].relu().numpy()
