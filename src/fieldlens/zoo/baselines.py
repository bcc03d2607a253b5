"""Our own detector, and the published ones that the papers start from or compare with."""

from fieldlens.zoo.overrides import changed
from fieldlens.zoo.specs import Architecture, Augmentation, Spec

SCOUT = changed(
    Spec(
        Architecture(backbone="mobilenetv4_conv_small.e2400_r224_in1k"),
        augmentation=Augmentation(
            on_object=0.8,
            zoom=0.25,
            stretch=0.08,
            colour=1.0,
            variety_at=16,
            symmetry=None,
            blur=0.2,
            turned=0.5,
        ),
    ),
    backbone_rate=0.3,
    full_rate_steps=1500,
    centres="loose",
    calibrate=True,
    int8=True,
)
SCOUT_L = changed(SCOUT, backbone="efficientnet_lite0.ra_in1k", depth_stride=32, width=64)
SCOUTS = {"scout": SCOUT, "scout-l": SCOUT_L}

_PUBLISHED = changed(
    Spec(Architecture(backbone="darknet53")),
    depth_stride=32,
    frozen_stride=0,
    frozen_depthwise=False,
    head_levels=("P3", "P4", "P5"),
    auto_scale=False,
    centres="points",
    optimiser="sgd",
    weight_decay=5e-4,
    max_gradient_norm=0,
    average_share=0,
    validations=60,
    patience=1,
    nms_by_class=True,
    box_voting=False,
)
_MODERN = changed(
    _PUBLISHED,
    activation="silu",
    norm_eps=1e-3,
    norm_momentum=0.03,
    size=640,
    nesterov=True,
    shift=0.1,
    visible_share=0.1,
    mosaic=1,
)

YOLOV8N = changed(
    _MODERN,
    backbone="c2f-darknet",
    width=16,
    neck="c2f-pan",
    head="split",
    loss="yolov8",
    epochs=100,
    batch=16,
    nominal_batch=64,
    optimiser="auto",
    learning_rate=0,
    max_gradient_norm=10,
    schedule="linear",
    warm_up_epochs=3,
    warm_up_steps=100,
    average_decay=0.9999,
    patience_epochs=50,
    nms_iou=0.7,
    scale_range=(0.5, 1.5),
    calm_share=0.1,
    hue=0.015,
    saturation=0.7,
    brightness=0.4,
)
YOLOV8S = changed(YOLOV8N, width=32)

YOLOX_S = changed(
    _MODERN,
    backbone="focus-darknet",
    width=32,
    neck="csp-pan",
    head="decoupled",
    loss="yolox",
    epochs=300,
    batch=64,
    learning_rate=0.01,
    schedule="cosine",
    final_rate=0.05,
    warm_up_epochs=5,
    average_decay=0.9998,
    nms_iou=0.65,
    scale_range=(0.1, 2),
    rotate=10,
    shear=2,
    multi_scale=(0.75, 1.25),
    mixup=1,
    calm_share=0.05,
    hue=0.03,
    saturation=0.12,
    brightness=0.12,
)
_YOLOX_TINY = changed(
    YOLOX_S, width=24, size=416, scale_range=(0.5, 1.5), multi_scale=(0.77, 1.54), mixup=0
)

YOLOV3 = changed(
    _PUBLISHED,
    backbone="darknet53",
    width=64,
    activation="leaky",
    neck="five-fpn",
    head="coupled",
    loss="yolov3",
    anchors=(10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326),
    size=608,
    steps=6000,
    batch=64,
    learning_rate=1e-3,
    schedule="drops",
    drops=(0.8, 0.9),
    warm_up_steps=1000,
    nms_iou=0.45,
    stretch=0.3,
    multi_scale=(0.526, 1),
    hue=0.1,
    saturation=0.4,
    brightness=0.4,
)
YOLOV4 = changed(
    YOLOV3,
    backbone="cspdarknet53",
    neck="five-pan",
    loss="yolov4",
    anchors=(12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401),
    grid_stretch=0.2,
    learning_rate=1.3e-3,
    momentum=0.949,
    multi_scale=(1, 1),
    mosaic=1,
)

_TORCHVISION = changed(_PUBLISHED, loss="torchvision", schedule="drops", warm_up_steps=1000)
FASTER_RCNN = changed(
    _TORCHVISION,
    backbone="resnet50.a1_in1k",
    width=256,
    neck="fpn",
    head="faster-rcnn",
    head_levels=("P2", "P3", "P4", "P5"),
    size=800,
    epochs=26,
    batch=16,
    learning_rate=0.02,
    weight_decay=1e-4,
    drops=(0.62, 0.85),
    nms_iou=0.5,
)
SSD = changed(
    _TORCHVISION,
    backbone="vgg16.tv_in1k",
    depth_stride=16,
    width=256,
    neck="ssd-extras",
    head="ssd",
    head_levels=("P3", "P4"),
    size=320,
    epochs=120,
    batch=32,
    learning_rate=2e-3,
    drops=(0.67, 0.92),
    nms_iou=0.45,
    zoom=0.7,
    stretch=0.3,
    hue=0.05,
    saturation=0.5,
    brightness=0.125,
    contrast=0.5,
)

BASELINES = {
    "yolov8n": YOLOV8N,
    "yolov8s": YOLOV8S,
    "yolov8m": changed(YOLOV8N, width=48, max_width=576, depth=2),
    "yolov8l": changed(YOLOV8N, width=64, max_width=512, depth=3),
    "yolov8x": changed(YOLOV8N, width=80, max_width=640, depth=3),
    "yolov3": YOLOV3,
    "yolov4": YOLOV4,
    "yolox-nano": changed(_YOLOX_TINY, width=16, separable=True, mosaic=0.5),
    "yolox-tiny": _YOLOX_TINY,
    "yolox-s": YOLOX_S,
    "faster-rcnn": FASTER_RCNN,
    "ssd": SSD,
}
