"""A backbone, a neck and a head, joined."""

from pathlib import Path

from torch import Tensor, nn

from fieldlens.networks.backbone import TimmBackbone
from fieldlens.networks.head import AnchorFreeHead, Prediction
from fieldlens.networks.neck import TopDownNeck
from fieldlens.zoo import Architecture


class DetectorNetwork(nn.Module):
    """Takes `uint8[B, H, W, 3]`, with H and W multiples of 32."""

    def __init__(
        self, architecture: Architecture, classes: int, backbone_weights: Path | None = None
    ) -> None:
        super().__init__()
        self.backbone = TimmBackbone(architecture, backbone_weights)
        self.neck = TopDownNeck(self.backbone.levels, architecture.width, architecture.head_levels)
        self.head = AnchorFreeHead(self.neck.levels, classes)

    def forward(self, images: Tensor) -> Prediction:
        return self.head(self.neck(self.backbone(images.permute(0, 3, 1, 2).float())))


class Deployed(nn.Module):
    """A network as the runtime sees it: one image in, `boxes[N, 4]` and `scores[N, C]` out."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        prediction = self.network(image)
        return prediction.boxes.flatten(0, 1), prediction.logits.flatten(0, 1).sigmoid()
