"""Why a request was not served."""

from starlette.responses import JSONResponse

STATUSES = {
    "bad_request": 400,
    "token": 401,
    "foreign": 403,
    "no_model": 404,
    "too_slow": 408,
    "too_large": 413,
    "too_many_pixels": 413,
    "not_a_photo": 415,
    "busy": 503,
    "out_of_memory": 503,
}
BUSY = "too many photos are waiting; try again in a moment"
_HEADERS = {"busy": {"Retry-After": "1"}, "token": {"WWW-Authenticate": "Bearer"}}


class RefusedError(Exception):
    """`code` is for programs and for the page's translations, and `detail` for people."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code

    def response(self) -> JSONResponse:
        content = {"code": self.code, "detail": str(self)}
        return JSONResponse(content, STATUSES[self.code], _HEADERS.get(self.code))
