"""The page's web server. Without a model it offers the starts, and then becomes that model's page."""

import mimetypes
import socket
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import uvicorn
from fastapi import APIRouter, FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.responses import HTMLResponse, Response
from starlette.types import Receive, Scope, Send

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._web import framework
from mvcn_fast._web.guard import Guard
from mvcn_fast._web.page import api
from mvcn_fast._web.page.export import Exists, Exports
from mvcn_fast._web.page.export_jobs import ExportJobs
from mvcn_fast._web.page.session import Session
from mvcn_fast._web.page.source import Source
from mvcn_fast._web.page.starting import Start, Starts
from mvcn_fast._web.page.uploads import MOST_MEGABYTES
from mvcn_fast._web.page.workspace import Workspace

_STATIC = Path(__file__).with_name("static")

mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise, and a module then does not load


class Server(uvicorn.Server):
    def __init__(self, token: str) -> None:
        async def current(scope: Scope, receive: Receive, send: Send) -> None:
            await self._app(scope, receive, send)

        self.token = token
        self.exporting: ExportJobs | None = None
        """None until there is a model."""
        super().__init__(framework.configuration(Guard(current, token, MOST_MEGABYTES)))

    def show(self, page: str, *routes: APIRouter) -> None:
        app = FastAPI(openapi_url=None)
        framework.word_refusals(app, {OSError: 400, sqlite3.Error: 400, Exists: 409})
        for each in routes:
            app.include_router(each, prefix="/api")
        # Without a file's date, by which a browser would keep the start page in place of the steps.
        app.get("/")(lambda: HTMLResponse((_STATIC / page).read_bytes()))
        app.mount("/", StaticFiles(directory=_STATIC))
        self._app = app

    def teach(self, session: Session) -> None:
        self.exporting = exporting = ExportJobs(exports := Exports(session))
        routes = api.teaching_routes(session), api.explaining_routes(session), api.state_routes(exporting)
        self.show("index.html", *routes, api.export_routes(exports, exporting))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.exporting:
            api.stop_work(self.exporting)  # an export would outlive us
        await super().shutdown(sockets)


@contextmanager
def server_for(workspace: Workspace, source: Source, second_backbone: str) -> Iterator[Server]:
    with closing(Session(workspace, source, second_backbone)) as session:
        (server := Server(workspace.token())).teach(session)
        yield server


@contextmanager
def starting_server(starts: Starts, second_backbone: str, token: str) -> Iterator[Server]:
    server, routes, one_start = Server(token), APIRouter(), threading.Lock()
    routes.get("/starts")(lambda: framework.AsciiJSON(starts.offered()))
    routes.get("/downloads")(lambda: framework.AsciiJSON(starts.downloads()))

    @routes.post("/starts")
    def start(given: Start) -> Response:
        with one_start, ExitStack() as opened:
            if server.exporting:
                raise MVCNError("another tab has chosen a model already: reload the page")
            source, folder = starts.chosen(given)
            workspace = opened.enter_context(closing(Workspace(folder)))
            server.teach(opened.enter_context(closing(Session(workspace, source, second_backbone))))
            held.push(opened.pop_all())
        return framework.AsciiJSON({})

    with ExitStack() as held:
        server.show("start.html", routes)
        yield server
