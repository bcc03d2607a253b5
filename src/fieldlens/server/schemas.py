"""What the API answers, as OpenAPI shows it."""

from pydantic import BaseModel, Field

_PIXELS = "In pixels of the upright, full-size photo."


class Refusal(BaseModel):
    code: str = Field(description="A word for the cause, such as too_large.")
    detail: str = Field(description="The cause, for people.")


class Health(BaseModel):
    status: str
    requests: int = Field(description="Photos that are waiting or being worked on.")


class ModelFacts(BaseModel):
    name: str
    classes: list[str]
    threshold: float = Field(description="The score from which a detection counts.")
    faintest: float = Field(description="The lowest score of a faint box.")
    architecture: str
    engine: str


class Models(BaseModel):
    models: list[ModelFacts] = Field(description="The first is the default.")
    max_megabytes: float
    max_megapixels: float


class Detection(BaseModel):
    class_name: str = Field(alias="class")
    score: float
    x1: float = Field(description=_PIXELS)
    y1: float
    x2: float
    y2: float


class Found(BaseModel):
    model: str
    width: int
    height: int
    scale: float = Field(description="What the photo was resized by.")
    unfamiliar: bool | None = Field(
        description="Whether it is unlike the training photos; null if the model cannot tell."
    )
    total: int
    counts: dict[str, int] = Field(description="By class.")
    detections: list[Detection] = Field(description="Best first.")
    faint: list[Detection] | None = Field(description="The next best, if they were asked for.")


class Weed(BaseModel):
    x: float = Field(description=f"The centroid. {_PIXELS}")
    y: float
    x1: float
    y1: float
    x2: float
    y2: float
    area: int
    target_x: int = Field(description="The pixel deepest inside the weed.")
    target_y: int
    crop_distance: float | None = Field(description="To the nearest crop or unknown, if any.")


class Weeds(BaseModel):
    model: str
    width: int
    height: int
    weed_cover: float = Field(description="A share of the photo.")
    crop_cover: float
    unknown_cover: float = Field(description="Vegetation that may be crop, and is not sprayed.")
    unknown_reason: str | None
    weeds: list[Weed]
    crops: list[list[float]] = Field(description="x1, y1, x2, y2 of each.")
    mask: str | None = Field(description="A base64 PNG: 0 soil, 1 weed, 2 crop, 3 unknown.")
