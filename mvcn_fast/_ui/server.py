"""The web server: which address leads to which request."""

import json
import mimetypes
import socket
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from mvcn_fast._errors import MVCNError
from mvcn_fast._ui.api import Api
from mvcn_fast._ui.guard import Guard
from mvcn_fast._ui.session import Session
from mvcn_fast._ui.source import Source
from mvcn_fast._ui.taking_away import Exists
from mvcn_fast._ui.views import Json
from mvcn_fast._ui.workspace import Workspace

mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise, and a module then does not load


def application(api: Api) -> ASGIApp:
    routes = [
        _route("GET", "/api/status", api.status),
        _route("GET", "/api/views/{name}", api.view),
        _route("POST", "/api/steps", api.step),
        _route("POST", "/api/steps/{step}", api.mark),
        _route("POST", "/api/drops", api.drop),
        _route("PUT", "/api/drops/{step}", api.upload),
        _route("GET", "/api/thumbnails/{photo}", api.thumbnail),
        _route("GET", "/api/previews/{photo}", api.preview),
        _route("POST", "/api/cancel", api.cancel),
        _route("POST", "/api/resume", api.resume),
        _route("POST", "/api/save", api.save),
        _route("POST", "/api/export", api.export),
        _route("GET", "/api/model.onnx", api.onnx),
        _route("GET", "/api/labels.csv", api.labels),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    return Guard(Starlette(routes=routes))


def _route(method: str, path: str, handler: Callable[[Json], Json | Response]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            body = await request.body()
            given = {"content": body} if method == "PUT" else _parsed(body)
            answer = await run_in_threadpool(handler, {**request.query_params, **given, **request.path_params})
        except ClientDisconnect:
            return _json({"error": "the upload broke off"}, 400)
        except HTTPException as error:
            return _json({"error": error.detail}, error.status_code)
        except (MVCNError, OSError, sqlite3.Error) as error:
            return _json({"error": str(error)}, 409 if isinstance(error, Exists) else 400)
        return answer if isinstance(answer, Response) else _json(answer)

    return Route(path, endpoint, methods=[method])


def _parsed(body: bytes) -> Json:
    try:
        return {**json.loads(body or b"{}")}
    except (ValueError, TypeError):
        raise MVCNError("the request must be a JSON object") from None


def _json(content: Json, status: int = 200) -> Response:
    """In ASCII, since a path may hold bytes that are not UTF-8."""
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


class Server(uvicorn.Server):
    def __init__(self, api: Api) -> None:
        self._api = api
        options = {"lifespan": "off", "ws": "none", "proxy_headers": False, "timeout_graceful_shutdown": 5}
        super().__init__(uvicorn.Config(application(api), log_level="error", **options))  # type: ignore[arg-type]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._api.cancel({})  # an export would outlive us
        await super().shutdown(sockets)


@contextmanager
def server_for(workspace: Workspace, source: Source, second_backbone: str) -> Iterator[Server]:
    with closing(Session(workspace, source, second_backbone)) as session:
        yield Server(Api(session))
