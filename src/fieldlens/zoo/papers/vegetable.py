"""Vegetable seedlings among weeds, with an improved YOLOv4."""

from fieldlens.zoo.studies import Paper, Row, Study

_SWITCHES: dict[str, dict[str, object]] = {
    "SA": {"attention": "shuffle", "attention_at": "stage"},
    "C3TR": {"transformer": True},
    "decoupled head": {"head": "depthwise"},
    "GFL": {"loss": "gfl"},
}

PAPER = Paper(
    model="yolov4-vegetable",
    citation="Dong, Chen, Sun and Yao (2022), 基于改进YOLOv4和图像处理的蔬菜田杂草检测, "
    "doi:10.11996/JG.j.2095-302X.2022040559",
    study=Study(
        model="yolov4",
        settings={
            "enhance": True,
            "epochs": 550,
            "batch": 16,
            "learning_rate": 1e-3,
            "momentum": 0.9,
            "schedule": "cosine",
            "warm_up_epochs": 5,
            "warm_up_steps": 1,
            "frozen_share": 0.1,
            "nms_iou": 0.5,
            "mosaic": 0,
            "copy_paste": 0.2,
            "occlusion": 0.2,
            "noise": 0.2,
            "zoom": 0.25,
            "stretch": 0.1,
            "shift": 0.1,
            "rotate": 10,
            "quarter_turns": True,
            "flip_vertical": True,
            "hue": 0.02,
            "contrast": 0.3,
        },
        switches=_SWITCHES,
        rows=(
            Row("YOLOv4"),
            *(Row(f"+ {name}", (name,)) for name in _SWITCHES),
            Row("+ all four", tuple(_SWITCHES)),
            Row("SSD", model="ssd"),
            Row("Faster R-CNN", model="faster-rcnn"),
        ),
    ),
)
