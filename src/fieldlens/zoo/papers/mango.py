"""Mangoes on the tree, with ISD-YOLOv3."""

from fieldlens.zoo.studies import Paper, Row, Study

PAPER = Paper(
    model="isd-yolov3",
    citation="Li, Huang and Li, 基于改进YOLOv3的树上成熟芒果检测方法",
    study=Study(
        model="yolov3",
        settings={
            "loss": "yolov3-paddle",
            "steps": 14_000,
            "batch": 8,
            "drops": (7_000 / 14_000, 9_000 / 14_000),
            "warm_up_steps": 500,
            "stretch": 0.1,
            "scale_range": (1, 1.6),
            "hue": 0.05,
            "saturation": 0.5,
            "brightness": 0.5,
            "contrast": 0.5,
        },
        switches={
            "SE-ResNet50": {"backbone": "seresnet50.a1_in1k"},
            "dense block": {"last_stage": "dense"},
        },
        rows=(
            Row("YOLOv3"),
            Row("YOLOv3, SE-ResNet50", ("SE-ResNet50",)),
            Row("ISD-YOLOv3", ("SE-ResNet50", "dense block")),
            Row("Faster R-CNN", model="faster-rcnn"),
        ),
    ),
)
