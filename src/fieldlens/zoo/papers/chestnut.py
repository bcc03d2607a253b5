"""Chestnut burrs, with YOLOv8-Vcj."""

from fieldlens.zoo.studies import Paper, Row, Study

PAPER = Paper(
    model="yolov8-vcj",
    citation="Li, Luo, Ling and Li (2024), Detection method of Chinese chestnut in natural "
    "environment based on improved YOLOv8",
    study=Study(
        model="yolov8n",
        settings={"epochs": 200, "optimiser": "adamw", "learning_rate": 2e-3, "calm_share": 0.05},
        switches={
            "P2 head": {"head_levels": ("P2", "P3", "P4", "P5")},
            "CBAM": {"attention": "cbam", "attention_at": "concat", "attention_levels": "P3,P4"},
        },
        rows=(
            Row("YOLOv8n"),
            Row("YOLOv8-Vj", ("P2 head",)),
            Row("YOLOv8-Vcj", ("P2 head", "CBAM")),
        ),
    ),
)
