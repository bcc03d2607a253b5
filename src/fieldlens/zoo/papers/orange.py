"""Navel oranges, with an improved YOLOv8s."""

from fieldlens.zoo.studies import Paper, Row, Study

PAPER = Paper(
    model="yolov8-orange",
    citation="Detection of Navel Orange Based on the Improved YOLOv8s under Natural Environment",
    study=Study(
        model="yolov8s",
        settings={"epochs": 500, "patience_epochs": 0, "calm_share": 0.02},
        switches={
            "rain and fog": {"rain": 0.21, "fog": 0.21},
            "WConcat": {"fusion": "weighted"},
            "P2 head": {"head_levels": ("P2", "P4", "P5")},
            "ODConv": {"second_conv": "odconv"},
        },
        rows=(
            Row("YOLOv8s"),
            Row("+ rain and fog", ("rain and fog",)),
            Row("+ WConcat", ("rain and fog", "WConcat")),
            Row("+ P2 head", ("rain and fog", "WConcat", "P2 head")),
            Row("+ ODConv", ("rain and fog", "WConcat", "P2 head", "ODConv")),
        ),
    ),
)
