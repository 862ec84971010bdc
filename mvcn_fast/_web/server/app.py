"""The requests of `mvcn serve`."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field
from starlette.datastructures import UploadFile

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.answers import decide
from mvcn_fast._photos.images import why_unreadable
from mvcn_fast._web import framework
from mvcn_fast._web.guard import Guard
from mvcn_fast._web.server.batching import Batcher, Model, Watched

MOST_MEGABYTES, MOST_PHOTOS = 50, 64  # of one request
QUEUE = 256
"""Places. A photo takes one, and so does each 2 MB of a request, which bounds the memory."""
_UPLOAD_SECONDS = 60
_DECODERS = 8
# Swagger's page is served from the package, but starts itself from an inline script.
_POLICY = "default-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
_PHOTO = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"photos": {"type": "array", "items": _PHOTO}}}
_BODY = {"content": {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _PHOTO}}}


class Prediction(BaseModel):
    label: str
    probability: float


class Answer(BaseModel):
    file: str | None = Field(description="The file's name in a form.")
    predictions: list[Prediction] = Field(description="The likeliest first.")
    familiarity: float | None = Field(description="Null where the model cannot tell, as then is `unknown`.")
    unknown: bool | None


class Health(BaseModel):
    status: str = "ok"
    classes: int
    loads: int = Field(description="It grows by one whenever a newly saved model takes over.")


class Refusal(BaseModel):
    error: str


class _Places:
    """Only the event loop counts them, so they need no lock."""

    def __init__(self) -> None:
        self._taken = 0

    @contextmanager
    def taking(self, count: int) -> Iterator[None]:
        if self._taken + count > QUEUE:
            raise HTTPException(503, "too many photos are waiting: try again shortly", {"Retry-After": "1"})
        self._taken += count
        try:
            yield
        finally:
            self._taken -= count


@contextmanager
def server_for(
    watched: Watched, top_k: int, unknown_rate: float, token: str | None, is_loopback: bool
) -> Iterator[uvicorn.Server]:
    """`top_k` and `unknown_rate` hold for a request that names no others."""
    with closing(Batcher()) as batcher, ThreadPoolExecutor(_DECODERS) as decoders:
        app = _application(watched, batcher, decoders, top_k, unknown_rate)
        public = ("/health", "/docs", "/openapi.json")
        yield uvicorn.Server(framework.configuration(Guard(app, token, MOST_MEGABYTES, is_loopback, public, _POLICY)))


def _application(watched: Watched, batcher: Batcher, decoders: Executor, count: int, rate: float) -> FastAPI:
    app = FastAPIOffline(
        title="mvcn serve", redoc_url=None, static_url="/docs/files", swagger_ui_parameters={"validatorUrl": None}
    )
    framework.word_refusals(app, {MVCNError: 500})  # a photo's fault is a 400 before the model runs
    places = _Places()

    @app.post(
        "/predict",
        response_model=list[Answer],
        responses={"4XX": {"model": Refusal}, 503: {"model": Refusal}},
        openapi_extra={"requestBody": _BODY},
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # for the docs' button. The guard checks the token
    )
    async def predict(
        request: Request,
        top_k: Annotated[int, Query(ge=1)] = count,
        unknown_rate: Annotated[float, Query(ge=0, lt=1)] = rate,
    ) -> Response:
        """Classify the photo that is the body, or each file of a form, as `mvcn predict --json` does."""
        with places.taking(1 + int(request.headers.get("content-length", 0)) // 2_000_000):
            try:
                photos = await asyncio.wait_for(_photos(request), _UPLOAD_SECONDS)
            except asyncio.TimeoutError:
                raise HTTPException(408, f"the upload took over {_UPLOAD_SECONDS} seconds") from None
            except ValueError as error:
                raise HTTPException(400, f"the form is malformed ({error})") from error
            with places.taking(len(photos) - 1):
                model, run = watched.model, asyncio.get_running_loop().run_in_executor
                inputs = await asyncio.gather(*(run(decoders, _prepared, model, *each) for each in photos))
                scores = await asyncio.gather(*(asyncio.wrap_future(batcher.submit(model, each)) for each in inputs))
        answers = (decide(*each, model.names, top_k, unknown_rate) for each in scores)
        return framework.AsciiJSON(
            [{"file": name, **each.record()} for (name, _), each in zip(photos, answers, strict=True)]
        )

    @app.get("/health")
    async def health() -> Health:
        """Answers once the model is ready, and needs no token."""
        return Health(classes=len(watched.model.names), loads=watched.loads)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    return app


async def _photos(request: Request) -> list[tuple[str | None, bytes]]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        photos: list[tuple[str | None, bytes]] = [(None, body)] if (body := await request.body()) else []
    else:
        async with request.form(max_files=MOST_PHOTOS) as form:
            files = [each for _, each in form.multi_items() if isinstance(each, UploadFile)]
            photos = [(each.filename, await each.read()) for each in files]
    if not photos:
        raise HTTPException(400, "send a photo as the body, or several as the files of a form")
    return photos


def _prepared(model: Model, name: str | None, content: bytes) -> Any:
    try:
        return model.prepare(content)
    except MVCNError as error:
        raise HTTPException(400, f"cannot read {name or 'the photo'}: {why_unreadable(error)}") from error
