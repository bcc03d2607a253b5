"""A model as data: one small spec for each of its parts. docs/settings.md explains each field.

Users and stored files name a setting by one flat word. None always means "not set".
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from types import SimpleNamespace
from typing import Any, Literal, get_type_hints

import msgspec

LevelName = Literal["P1", "P2", "P3", "P4", "P5"]
Centres = Literal["never", "points", "loose"]

TORCHVISION_HEADS = "faster-rcnn", "ssd"


def stride_of(level: str) -> int:
    return 2 ** int(level[1:])


def level_at(stride: int) -> str:
    return f"P{stride.bit_length() - 1}"


def _between(default: object, low: float, high: float, length: int | None = None) -> Any:
    return field(default=default, metadata={"range": (low, high), "length": length})


@dataclass(frozen=True)
class Architecture:
    backbone: str
    """One of the Darknets, or any timm model."""
    depth_stride: Literal[8, 16, 32] = 16
    """The backbone is cut after its last map of this stride."""
    width: int = _between(48, 8, 1024)
    """Channels in a neck of one width; in the YOLO parts, at stride 2 and doubling from there."""
    max_width: int = _between(1024, 8, 4096)
    depth: int = _between(1, 1, 16)
    """Multiplies the units in C2f and CSP blocks."""
    activation: Literal["relu", "leaky", "silu", "mish"] = "relu"
    norm_eps: float = _between(1e-5, 1e-12, 1)
    norm_momentum: float = _between(0.1, 0, 1)
    separable: bool = False
    frozen_stride: int = _between(4, 0, 32)
    """Pretrained layers up to this stride do not learn: they cost the most and change the least."""
    frozen_depthwise: bool = True
    """Nor do a timm model's depthwise filters, whose gradients take a third of a CPU's step."""
    second_conv: Literal["plain", "odconv"] = "plain"
    odconv_kernels: int = _between(4, 1, 16)
    last_stage: Literal["own", "dense"] = "own"
    attention: str = "none"
    attention_at: Literal["output", "stage", "concat"] = "output"
    """On the way to the neck; after a stage, and so also into the next; or inside its block."""
    attention_levels: tuple[LevelName, ...] | None = None
    """None for all."""
    neck: str = "top-down"
    fusion: Literal["plain", "weighted"] = "plain"
    transformer: bool = False
    head: str = "shared"
    head_levels: tuple[Literal["P2", "P3", "P4", "P5"], ...] | None = None
    """The maps that have a head; None fits them to the objects."""
    box_coding: Literal["distances", "centres", "anchors"] = "distances"
    bins: int = _between(12, 2, 64)
    """A distance is a distribution over 0 to `bins - 1` strides (Li et al., GFL, NeurIPS 2020)."""
    anchors: tuple[float, ...] | None = _between(None, 0.1, 20_000)
    """Width, height, width, ... in input pixels, finest level first; None asks for k-means."""
    grid_stretch: float = _between(0.0, 0, 2)
    """How far past its cell a P3 anchor's centre may go, both ways together; halved each level."""
    dropout: float = _between(0.0, 0, 0.95)
    enhance: bool = False
    """Photos get a median filter, gamma and CLAHE, in training and in detection."""

    def channels(self, stride: int) -> int:
        return min(self.width * stride // 2, self.max_width)

    @property
    def head_strides(self) -> list[int]:
        return sorted(set(map(stride_of, self.head_levels or ())))


@dataclass(frozen=True)
class Budget:
    """At most one is set. With none, the data decides the minutes."""

    minutes: float | None = _between(None, 1e-3, 1e6)
    epochs: int | None = _between(None, 1, 10**6)
    steps: int | None = _between(None, 1, 10**9)


@dataclass(frozen=True)
class Initialisation:
    backbone_weights: str = "imagenet"
    """The path of a local file, or one of the words "imagenet" (the model hub) and "random"."""


@dataclass(frozen=True)
class Sampling:
    size: int | None = _between(None, 32, 20_000)
    """The long side that images are resized to."""
    auto_scale: bool = True
    """The objects decide any unset size and crop, and unfamiliar photos are probed and tiled."""
    crop: int | None = _between(None, 0, 2048)
    """The side of a training patch in working pixels; None leaves it to `size` or `auto_scale`."""
    batch: int = _between(10, 1, 4096)
    centres: Centres = "never"
    """Which labels are learnt by their centres: none, so that points are left out; points; or
    points and boxes that are mostly background."""

    @property
    def patch_side(self) -> int:
        """`crop`, once it is decided."""
        assert self.crop is not None
        return self.crop


@dataclass(frozen=True)
class OptimiserSpec:
    nominal_batch: int | None = _between(None, 0, 4096)
    """Gradients are accumulated, not averaged, over this many patches before the weights move."""
    kind: Literal["muon", "sgd", "adam", "adamw"] | None = "muon"
    """None chooses as YOLOv8 does."""
    learning_rate: float | None = _between(3e-3, 0, 10)
    """None takes YOLOv8's for the optimiser."""
    backbone_rate: float = _between(1.0, 0, 10)
    """Multiplies the learning rate of the backbone's convolutions."""
    momentum: float = _between(0.9, 0, 0.9999)
    nesterov: bool = False
    weight_decay: float = _between(0.3, 0, 10)
    max_gradient_norm: float | None = _between(10.0, 0, 1e9)


@dataclass(frozen=True)
class ScheduleSpec:
    kind: Literal["plateau", "linear", "cosine", "drops"] = "plateau"
    full_rate_steps: int | None = _between(None, 0, 10**9)
    """A budget of n times as many steps divides the rate by the root of n."""
    final_rate: float = _between(0.01, 0, 1)
    drops: tuple[float, ...] = _between((), 0, 1)
    """The shares of the budget at which the rate falls tenfold."""
    warm_up_steps: int = _between(30, 1, 10**6)
    warm_up_epochs: float = _between(0.0, 0, 1000)
    average_share: float | None = _between(0.1, 0, 1)
    """The moving average (EMA) remembers about this share of the steps so far."""
    average_decay: float = _between(0.0, 0, 1)
    """Without `average_share`: its decay, ramped up over some 2,000 updates."""
    frozen_share: float = _between(0.0, 0, 1)
    """A backbone that is not random is frozen for this first share of the budget."""


@dataclass(frozen=True)
class ValidationSpec:
    validations: int = _between(15, 1, 60)
    """At most so many, the last at the end; fewer where they would take much of the time."""
    patience: float = _between(0.4, 0, 1)
    """Cool down after this share of the budget with no better validation score."""
    patience_epochs: int | None = _between(None, 0, 10**6)
    """Stop outright after so many such epochs."""


@dataclass(frozen=True)
class LossSpec:
    kind: str = "aligned"
    class_weight: float = _between(1.0, 0, 1000)
    box_weight: float = _between(7.5, 0, 1000)
    side_weight: float = _between(1.5, 0, 1000)
    """Of the distribution focal loss."""
    focal_gamma: float = _between(0.0, 0, 10)
    """Above 0, objectness has a focal loss."""
    focal_alpha: float | None = _between(None, 0, 1)
    """The weight of positives in that loss; None weighs all alike."""


@dataclass(frozen=True)
class PostProcessing:
    nms_iou: float = _between(0.55, 0, 1)
    nms_by_class: bool = False
    box_voting: bool = True
    calibrate: bool = False
    """Scores become probabilities, and a photo's count is their sum."""
    int8: bool = False
    """The run also gets an INT8 model, if that proves as accurate, and a CPU then runs it."""


@dataclass(frozen=True)
class Augmentation:
    """A lone number from 0 to 1 is a probability, unless its comment says otherwise."""

    on_object: float = _between(0.0, 0, 1)
    zoom: float = _between(0.0, 0, 2)
    """Patches are scaled by up to e to this power, either way..."""
    scale_range: tuple[float, ...] = _between((1.0, 1.0), 0.05, 10, length=2)
    """...and by a factor drawn evenly from this range."""
    stretch: float = _between(0.0, 0, 1)
    """As `zoom`, for each axis alone."""
    shift: float = _between(0.0, 0, 1)
    """A share of the patch's side."""
    rotate: float = _between(0.0, 0, 180)
    shear: float = _between(0.0, 0, 40)
    quarter_turns: bool = False
    flip_horizontal: bool = True
    flip_vertical: bool = False
    symmetry: Literal["full", "mirror", "turns", "none"] | None = "full"
    """Which of `flip_horizontal` and the harder patches' turns keep the classes; None tests."""
    visible_share: float = _between(0.25, 0, 0.99)
    """An object that shows less of itself loses its label."""
    multi_scale: tuple[float, ...] = _between((1.0, 1.0), 0.1, 4, length=2)
    """The range of a batch's size, as factors."""
    mosaic: float = _between(0.0, 0, 1)
    mixup: float = _between(0.0, 0, 1)
    calm_share: float = _between(0.0, 0, 1)
    """This last share of the budget has no mosaic and no mixup."""
    copy_paste: float = _between(0.0, 0, 1)
    occlusion: float = _between(0.0, 0, 1)
    noise: float = _between(0.0, 0, 1)
    blur: float = _between(0.0, 0, 1)
    rain: float = _between(0.0, 0, 1)
    fog: float = _between(0.0, 0, 1)
    recolour: float = _between(0.0, 0, 1)
    colour: float = _between(0.0, 0, 2)
    """The strength of one quick change to brightness, saturation and white balance."""
    hue: float = _between(0.0, 0, 0.5)
    """A share of the colour circle."""
    saturation: float = _between(0.0, 0, 1)
    """This and the next two are gains of 1, plus or minus up to so much."""
    brightness: float = _between(0.0, 0, 1)
    contrast: float = _between(0.0, 0, 1)
    variety_at: float | None = _between(None, 0, 10**6)
    """From a budget of so many patches an object, all patches are harder ones."""
    turned: float = _between(0.0, 0, 1)
    """Until then, so many of the others are turned by quarters too, where `symmetry` allows."""


@dataclass(frozen=True)
class Spec:
    """A model. A default is what a run did before that setting existed."""

    architecture: Architecture
    budget: Budget = field(default_factory=Budget)
    initialisation: Initialisation = field(default_factory=Initialisation)
    sampling: Sampling = field(default_factory=Sampling)
    optimiser: OptimiserSpec = field(default_factory=OptimiserSpec)
    schedule: ScheduleSpec = field(default_factory=ScheduleSpec)
    validation: ValidationSpec = field(default_factory=ValidationSpec)
    loss: LossSpec = field(default_factory=LossSpec)
    post_processing: PostProcessing = field(default_factory=PostProcessing)
    augmentation: Augmentation = field(default_factory=Augmentation)

    def flat(self) -> dict[str, Any]:
        """Every setting, as users and stored files name and spell it."""
        values = {}
        for name, (part, setting) in FIELDS.items():
            value = getattr(getattr(self, part), setting.name)
            values[name] = UNSET.get(name) if value is None else value
        return values

    def with_flat(self, values: Mapping[str, Any]) -> "Spec":
        """These settings changed and no others, unchecked. `override` is for a user's values."""
        parts = by_part(values).items()
        return replace(self, **{part: replace(getattr(self, part), **own) for part, own in parts})

    @staticmethod
    def from_flat(values: Mapping[str, Any]) -> "Spec":
        """Stored settings. Only types are checked, since the data may choose beyond the ranges."""
        return msgspec.convert(by_part(values), Spec)

    @property
    def recipe(self) -> Any:
        """The settings as attributes, for the losses of plugins (docs/extending.md)."""
        return SimpleNamespace(**self.flat())


FIELDS = {
    part if setting.name == "kind" else setting.name: (part, setting)
    for part, part_type in get_type_hints(Spec).items()
    for setting in fields(part_type)
}
"""By flat name, each setting's part and field. A part's `kind` goes by the name of the part."""

UNSET: dict[str, object] = {
    **dict.fromkeys(("attention_levels", "head_levels", "anchors"), ()),
    **dict.fromkeys(("optimiser", "symmetry"), "auto"),
    **dict.fromkeys(("crop", "nominal_batch", "full_rate_steps", "patience_epochs"), 0),
    **dict.fromkeys(("learning_rate", "max_gradient_norm", "average_share"), 0.0),
    **dict.fromkeys(("focal_alpha", "variety_at"), 0.0),
}
"""How flat settings spell None, where they do not use None itself."""


def by_part(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Flat settings, nested as a `Spec` is."""
    parts: dict[str, dict[str, Any]] = {}
    for name, (part, setting) in FIELDS.items():
        if name in values:
            is_unset = name in UNSET and values[name] in (UNSET[name], [])  # JSON has no tuples
            parts.setdefault(part, {})[setting.name] = None if is_unset else values[name]
    return parts
