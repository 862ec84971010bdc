"""The requests of `mvcn serve`."""

import asyncio
import socket
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from PIL import Image

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.answers import UNKNOWN_RATE, decide
from mvcn_fast._photos.images import why_unreadable
from mvcn_fast._web import framework
from mvcn_fast._web.guard import Guard
from mvcn_fast._web.server import schemas
from mvcn_fast._web.server.batching import Batcher, Model
from mvcn_fast._web.server.metrics import Metrics
from mvcn_fast._web.server.places import Places
from mvcn_fast._web.server.recording import Recording
from mvcn_fast._web.server.uploads import MOST_MEGABYTES, Photo, read_photos
from mvcn_fast._web.server.watching import Loaded, Watched

_DECODERS = 8
_PUBLIC = ("/health", "/docs", "/openapi.json")
# Swagger's page is served from the package, but starts itself from an inline script.
_POLICY = "default-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
_HOST_ADVICE = ", or by a name that is given to --allow-host"
_PROMETHEUS_TEXT = "text/plain; version=0.0.4"


@dataclass(frozen=True)
class Settings:
    """`top_k` and `unknown_rate` hold for a request that names no others."""

    top_k: int = 3
    unknown_rate: float = UNKNOWN_RATE
    token: str | None = None
    is_loopback: bool = True
    allowed_hosts: tuple[str, ...] = ()
    threads: int | None = None
    access_log: bool = True


class _Server(uvicorn.Server):
    """asyncio accepts a whole backlog at once, which would use up the open files before any connection gave way."""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        waiting, self.config.backlog = self.config.backlog, 8
        await super().startup(sockets)
        for each in sockets or ():
            each.listen(waiting)


@contextmanager
def server_for(watched: Watched, settings: Settings) -> Iterator[uvicorn.Server]:
    # A large photo in one block goes back to the system. Of Pillow's usual blocks, glibc keeps a set for each thread.
    Image.core.set_block_size(1 << 30)
    metrics = Metrics(places := Places())
    with closing(Batcher()) as batcher, ThreadPoolExecutor(min(_DECODERS, settings.threads or _DECODERS)) as decoders:
        app = _application(watched, batcher, decoders, places, metrics, settings)
        hosts = settings.allowed_hosts
        guard = Guard(app, settings.token, MOST_MEGABYTES, settings.is_loopback, _PUBLIC, _POLICY, hosts, _HOST_ADVICE)
        yield _Server(framework.configuration(Recording(guard, watched, metrics, settings.access_log)))


def _application(
    watched: Watched, batcher: Batcher, decoders: Executor, places: Places, metrics: Metrics, settings: Settings
) -> FastAPI:
    app = FastAPIOffline(
        title="mvcn serve", redoc_url=None, static_url="/docs/files", swagger_ui_parameters={"validatorUrl": None}
    )
    framework.word_refusals(app, {MVCNError: 500})  # a photo's fault is named before the model runs
    with_token = [Depends(HTTPBearer(auto_error=False))]  # for the docs' button. The guard checks the token

    def current(request: Request) -> Loaded:
        loaded = watched.current
        request.state.version = loaded.version
        return loaded

    async def answer(model: Model, photo: Photo, top_k: int, unknown_rate: float) -> dict[str, Any]:
        prepared, reason = await asyncio.get_running_loop().run_in_executor(decoders, _prepared, model, photo.content)
        if reason:
            metrics.count_unreadable()
            error = f"cannot read {photo.name or 'the photo'}: {reason}"
            if photo.name is None:
                raise HTTPException(400, error)
            return {"file": photo.name, "error": error}
        logits, familiarity = await asyncio.wrap_future(batcher.submit(model, prepared))
        found = decide(logits, familiarity, model.names, top_k, unknown_rate)
        # At the server's own rate, so that no client's choice moves the share.
        metrics.count_answer(found.label, None if familiarity is None else familiarity < settings.unknown_rate)
        return {"file": photo.name, **found.record()}

    @app.post(
        "/predict",
        response_model=list[schemas.Answer | schemas.Unreadable],
        responses={"4XX": {"model": schemas.Refusal}, 503: {"model": schemas.Refusal}},
        openapi_extra={"requestBody": schemas.PHOTOS},
        dependencies=with_token,
    )
    async def predict(
        request: Request,
        top_k: Annotated[int, Query(ge=1)] = settings.top_k,
        unknown_rate: Annotated[float, Query(ge=0, lt=1)] = settings.unknown_rate,
    ) -> Response:
        """Classify the photo that is the body, or each file of a form, as `mvcn predict --json` does."""
        with places.claim() as claim:
            photos, model = await read_photos(request, places, claim), current(request).model
            answering = [asyncio.create_task(answer(model, each, top_k, unknown_rate)) for each in photos]
            try:
                return framework.AsciiJSON(await asyncio.gather(*answering))
            finally:  # after one's failure, the others would go on without a place
                for each in answering:
                    each.cancel()

    @app.get("/model", response_model=schemas.ServedModel, dependencies=with_token)
    async def served_model(request: Request) -> Response:
        """The model that answers now."""
        model, version, _ = current(request)
        return framework.AsciiJSON(
            {"version": version, "classes": list(model.names), "gives_familiarity": model.gives_familiarity}
        )

    @app.get("/metrics", response_class=PlainTextResponse, dependencies=with_token)
    async def figures(request: Request) -> Response:
        """In Prometheus's text format."""
        return Response(metrics.text(current(request)), media_type=_PROMETHEUS_TEXT)

    @app.get("/health", responses={503: {"model": schemas.Health}})
    async def health(request: Request, response: Response) -> schemas.Health:
        """Answers once the model is ready, and with 503 while the queue has no place for a photo. It needs no token."""
        (model, _, loads), is_full = current(request), places.is_full()
        response.status_code = 503 if is_full else 200
        return schemas.Health(status="busy" if is_full else "ok", classes=len(model.names), loads=loads)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    return app


def _prepared(model: Model, content: bytes) -> tuple[Any, str | None]:
    """The input, or else why there is none. An exception would keep the pixels that were decoded so far."""
    try:
        return model.prepare(content), None
    except MVCNError as error:
        return None, why_unreadable(error)
