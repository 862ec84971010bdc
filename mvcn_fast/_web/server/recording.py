"""What every answer gets, be it a refusal: the model's version, a count in the metrics, and a line in the log."""

import json
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mvcn_fast._web.server.metrics import Metrics
from mvcn_fast._web.server.watching import Watched

_LONGEST = 200  # characters of a client's text in the log


@dataclass(frozen=True)
class Recording:
    """ASGI middleware. A route that uses a model names it in `request.state.version`, as another may take over."""

    app: ASGIApp
    watched: Watched
    metrics: Metrics
    access_log: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, start = Request(scope), time.perf_counter()

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                version = getattr(request.state, "version", self.watched.current.version)
                MutableHeaders(scope=message)["X-Model-Version"] = version
                status, seconds = message["status"], time.perf_counter() - start
                self.metrics.count_request(scope["path"], status, seconds)
                if self.access_log:
                    _log(request, status, seconds, version)
            await send(message)

        await self.app(scope, receive, answer)


def _log(request: Request, status: int, seconds: float, version: str) -> None:
    """As JSON in ASCII, in which no text can begin a line or a field. The query is left out: it may hold the token."""
    entry = {
        "time": datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
        "client": request.client and request.client.host,
        "forwarded_for": request.headers.get("x-forwarded-for", "")[-_LONGEST:] or None,
        "method": request.method[:_LONGEST],
        "path": request.scope["path"][:_LONGEST],
        "status": status,
        "seconds": round(seconds, 4),
        "version": version,
    }
    with suppress(OSError):  # a full disk is no reason to fail the request
        print(json.dumps(entry) + "\n", end="", file=sys.stderr, flush=True)  # one write, which no thread can split
