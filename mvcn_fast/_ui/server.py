"""The page's web server."""

import mimetypes
import socket
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from mvcn_fast._ui import api, web
from mvcn_fast._ui.guard import Guard
from mvcn_fast._ui.session import Session
from mvcn_fast._ui.source import Source
from mvcn_fast._ui.taking_away import Exists, TakingAway
from mvcn_fast._ui.uploads import MOST_MEGABYTES
from mvcn_fast._ui.workspace import Workspace

mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise, and a module then does not load


class Server(uvicorn.Server):
    def __init__(self, session: Session) -> None:
        self._session, self._taking = session, (taking := TakingAway(session))
        app = FastAPI(openapi_url=None)
        web.word_refusals(app, {OSError: 400, sqlite3.Error: 400, Exists: 409})
        for routes in (api.teaching_routes(session), api.state_routes(session, taking), api.export_routes(taking)):
            app.include_router(routes, prefix="/api")
        app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
        super().__init__(web.configuration(Guard(app, session.workspace.token(), MOST_MEGABYTES)))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        api.stop_work(self._session, self._taking)  # an export would outlive us
        await super().shutdown(sockets)


@contextmanager
def server_for(workspace: Workspace, source: Source, second_backbone: str) -> Iterator[Server]:
    with closing(Session(workspace, source, second_backbone)) as session:
        yield Server(session)
