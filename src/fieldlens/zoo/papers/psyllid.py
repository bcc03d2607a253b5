"""Citrus psyllids, with an improved YOLOX."""

from fieldlens.zoo.studies import Paper, Row, Study

PAPER = Paper(
    model="yolox-psyllid",
    citation="Wang, Yu, Xiao, Yang, Chen, Yi, Lin and Luo, 基于改进YOLOX模型的柑橘木虱检测方法",
    study=Study(
        model="yolox-s",
        settings={
            "epochs": 100,
            "batch": 16,
            "optimiser": "adam",
            "learning_rate": 1e-3,
            "weight_decay": 0,
            "calm_share": 0.15,
            "quarter_turns": True,
            "flip_vertical": True,
        },
        switches={"CBAM": {"attention": "cbam"}, "focal loss": {"focal_gamma": 2}},
        rows=(
            Row("YOLOX-s"),
            Row("+ CBAM", ("CBAM",)),
            Row("+ focal loss", ("focal loss",)),
            Row("+ both", ("CBAM", "focal loss")),
            # The paper compares three other YOLOs, in a table that its text does not name.
            Row("YOLOv3", model="yolov3"),
            Row("YOLOv4", model="yolov4"),
        ),
    ),
)
