"""What a model file says about itself, kept in its ONNX metadata."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.nms import Suppression
from fieldlens.core.versioned_json import dump_versioned, parse_versioned
from fieldlens.core.views import PAD_VALUE, Sizes
from fieldlens.runtime.appearance import Appearance
from fieldlens.runtime.calibration import Calibration

MODEL_FILE, OPENVINO_FILE, NCNN_FILE = "model.onnx", "model.xml", "model.param"
INT8_FILE = "model-int8.onnx"
SETTINGS, RUN_FORMAT_VERSION = "settings.json", 2
"""Of a run's own files, which `training` writes."""
SHIPPED = Path(__file__).parents[1] / "shipped" / "fruit"
_USUAL_STRIDE = 32
METADATA_KEY = "fieldlens"
USUAL_THRESHOLD = 0.25
"""For detections that no validation data has chosen a threshold for."""
FORMAT_VERSION = 4
"""Each version added fields, whose defaults are what the one before did."""


@dataclass(frozen=True)
class ModelInfo:
    architecture: str
    names: tuple[str, ...]
    sizes: Sizes
    threshold: float = USUAL_THRESHOLD
    """For the network's own scores, before any `calibration`."""
    stride: int = _USUAL_STRIDE
    """The input's height and width are padded to a multiple of this..."""
    pad_value: int = PAD_VALUE
    """...with this grey, on the right and below. Normalisation is part of the graph."""
    trained_on: tuple[str, ...] = ()
    """Fingerprints of the training images."""
    validated_on: tuple[str, ...] = ()
    enhance: bool = False
    """The image is put through `core.enhancing.enhance` once it is at the working scale."""
    suppression: Suppression = field(default_factory=Suppression)
    needs_float32: bool = False
    """Coordinates pass through the middle of the graph, where bfloat16 would blur them."""
    appearance: Appearance | None = field(default=None, repr=False)
    """Of the training objects."""
    scenes: Appearance | None = field(default=None, repr=False)
    """Of the training photos."""
    calibration: Calibration | None = None
    finds_centres: bool = False
    """It learnt from points or loose boxes, so the edges of its boxes mean little."""
    window: int | None = None
    """The side of the square input, for a network that takes no other."""
    is_generic: bool = False
    """Its one class stands for fruit of every kind, and its threshold was not chosen on data."""

    def to_json(self) -> str:
        return dump_versioned(FORMAT_VERSION, msgspec.to_builtins(self))

    @staticmethod
    def from_json(text: str, source: Path) -> "ModelInfo":
        content, version = parse_versioned(text, FORMAT_VERSION, source)
        try:
            info = msgspec.convert(content, ModelInfo)
        except msgspec.ValidationError as error:
            raise InputError(f"{source}: its metadata is damaged: {error}") from None
        if version < 4:  # where other fields stood for these
            window = info.stride if info.stride > _USUAL_STRIDE else None
            return replace(info, window=window, is_generic=info.sizes.any_distance)
        return info


def resolve_name(model: PathLike | None) -> Path:
    """The shipped model for None and, unless the user has a run of that name, for its name."""
    marks = SETTINGS, MODEL_FILE, OPENVINO_FILE, NCNN_FILE
    is_name = str(model) == SHIPPED.name and not any(Path(SHIPPED.name, m).exists() for m in marks)
    return SHIPPED if model is None or is_name else Path(model)


def locate_model(model: PathLike | None) -> Path:
    """The model file that a path or a name stands for. Of a run, that is the float one."""
    path = resolve_name(model)
    if not path.exists():
        raise InputError(f"{path}: no such model; give a run folder, an export or fruit")
    if not path.is_dir():
        return path
    for name in (MODEL_FILE, OPENVINO_FILE, NCNN_FILE):
        if (path / name).is_file():
            return path / name
    raise InputError(f"{path}: has no {MODEL_FILE}; if its training stopped, use --resume")


def forms_of(model: PathLike | None) -> list[Path]:
    """A model's files, the fastest on a CPU first. Only a run has more than one."""
    int8 = resolve_name(model) / INT8_FILE
    return [int8, locate_model(model)] if int8.is_file() else [locate_model(model)]


def weights_file(model_file: Path) -> Path:
    """OpenVINO and ncnn keep theirs beside the graph."""
    is_apart = model_file.suffix in (".xml", ".param")
    return model_file.with_suffix(".bin") if is_apart else model_file
