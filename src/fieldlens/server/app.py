"""The routes."""

from collections.abc import Callable, Collection, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response

from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile, encode_jpeg
from fieldlens.core.overlays import shrunk_to
from fieldlens.core.pages import render
from fieldlens.runtime import Model
from fieldlens.runtime.scale import finest_scale
from fieldlens.server import answers, schemas
from fieldlens.server.guard import Guard
from fieldlens.server.intake import Intake, Limits
from fieldlens.server.refusals import STATUSES, RefusedError
from fieldlens.weed_maps import WeedMapper

ModelName = Annotated[str | None, Query(description="From /api/models; by default the first.")]
Conf = Annotated[float | None, Query(ge=0, le=1, description="A threshold; by default chosen.")]
Scale = Annotated[
    float | None, Query(gt=0, le=16, description="Resize by this; by default chosen.")
]

_PAGE = Path(__file__).with_name("page")
# Not guessed from the system's tables, which on Windows may call a script plain text.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_MEDIA_TYPES |= {".svg": "image/svg+xml"}
_PICTURE_SIDE = 8192
_FILE = {"type": "string", "format": "binary"}
_BODIES = {
    "image/*": {"schema": _FILE},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}}},
}
_TAKES_A_PHOTO: dict[str, Any] = {
    "openapi_extra": {"requestBody": {"required": True, "content": _BODIES}},
    "responses": {status: {"model": schemas.Refusal} for status in (*STATUSES.values(), "4XX")},
}


def create_app(
    models: Mapping[str, Model],
    *,
    token: str | None = None,
    hosts: Collection[str] = (),
    limits: Limits | None = None,
) -> FastAPI:
    """An ASGI application. Without a `token` it answers only under loopback names and `hosts`."""
    app = FastAPI(title="fieldlens", version=version("fieldlens"), docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token, hosts={host.lower() for host in hosts})
    for kind in (RefusedError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _explain)
    _add_api(app, models, limits or Limits())
    _add_pages(app)
    app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    app.openapi()["security"] = [{"token": []}] if token else []
    return app


def _add_api(app: FastAPI, models: Mapping[str, Model], limits: Limits) -> None:
    intake = Intake(limits)

    def chosen(name: str | None) -> str:
        if name is not None and name not in models:
            raise RefusedError("no_model", f"no such model; choose from {', '.join(models)}")
        return name or next(iter(models))

    async def answer(
        request: Request,
        name: str,
        scale: float | None,
        describe: Callable[[PhotoFile], dict[str, Any]],
    ) -> Response:
        model = models[name]

        def work(photo: PhotoFile) -> Response:
            content = describe(photo)
            size = {"width": photo.size[0], "height": photo.size[1]}
            return JSONResponse({"model": name, **size, **content})

        return await intake(
            request, work, lambda size: scale or finest_scale(model.info.sizes, size)
        )

    @app.post("/api/detect", response_model=schemas.Found, **_TAKES_A_PHOTO)
    async def detect(
        request: Request,
        model: ModelName = None,
        conf: Conf = None,
        scale: Scale = None,
        faint: Annotated[bool, Query(description="Send the boxes that do not count too.")] = False,
    ) -> Response:
        """Find and count the objects in a photo."""
        name = chosen(model)
        return await answer(
            request,
            name,
            scale,
            lambda photo: answers.detections_in(photo, models[name], conf, scale, faint),
        )

    @app.post("/api/weeds", response_model=schemas.Weeds, **_TAKES_A_PHOTO)
    async def weeds(
        request: Request,
        model: ModelName = None,
        conf: Conf = None,
        scale: Scale = None,
        crop: Annotated[list[str] | None, Query(description="The classes to protect.")] = None,
        fallow: Annotated[bool, Query(description="Weed a photo with no crop too.")] = False,
        mask: Annotated[bool, Query(description="Send the mask too.")] = False,
    ) -> Response:
        """Map the vegetation that is surely not the crop which the model finds."""
        try:
            mapper = WeedMapper(
                models[name := chosen(model)], crop=crop or (), conf=conf, fallow=fallow
            )
        except InputError as error:
            raise RefusedError("bad_request", str(error)) from None
        return await answer(
            request, name, scale, lambda photo: answers.weeds_in(photo, mapper, scale, mask)
        )

    @app.post("/api/picture", response_class=_Jpeg, openapi_extra=_TAKES_A_PHOTO["openapi_extra"])
    async def picture(request: Request) -> Response:
        """The photo as an upright JPEG, for a browser that cannot show its format."""
        return await intake(
            request, lambda p: _Jpeg(encode_jpeg(p.pixels(shrunk_to(p.size, _PICTURE_SIDE))))
        )

    @app.get("/api/models")
    async def list_models() -> schemas.Models:
        """The models that are served, and the limits on a photo."""
        facts = [
            schemas.ModelFacts(
                name=name,
                classes=model.names,
                threshold=model.threshold,
                faintest=model.faintest,
                architecture=model.info.architecture,
                engine=model.engine,
            )
            for name, model in models.items()
        ]
        return schemas.Models(
            models=facts, max_megabytes=limits.megabytes, max_megapixels=limits.megapixels
        )

    @app.get("/api/health")
    async def health() -> schemas.Health:
        """Answers at once, however many photos wait."""
        return schemas.Health(status="ok", requests=intake.requests)


def _add_pages(app: FastAPI) -> None:
    files = {path.name: path for path in _PAGE.iterdir() if path.suffix in _MEDIA_TYPES}

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        page = render("server", "docs.html", api=app.openapi(), statuses=STATUSES)
        return HTMLResponse(page)

    @app.get("/", include_in_schema=False)
    @app.get("/{name}", include_in_schema=False)
    async def page(name: str = "index.html") -> Response:
        if name not in files:
            raise HTTPException(404)
        return FileResponse(files[name], media_type=_MEDIA_TYPES[files[name].suffix])


class _Jpeg(Response):
    media_type = "image/jpeg"


async def _explain(_request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        detail = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        error = RefusedError("bad_request", detail)
    if isinstance(error, HTTPException):
        content = {"code": "bad_request", "detail": error.detail}
        return JSONResponse(content, error.status_code, error.headers)
    assert isinstance(error, RefusedError)
    return error.response()
