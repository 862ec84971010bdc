"""FastAPI and uvicorn as the page and `mvcn serve` use them. Every refusal is `{"error": reason}`."""

import json
from collections.abc import Mapping
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._web.connections import Connection


class AsciiJSON(JSONResponse):
    """JSON in ASCII, since a path may hold bytes that are not UTF-8."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


def word_refusals(app: FastAPI, statuses: Mapping[type[Exception], int]) -> None:
    """Answer each of these exceptions, and a bad request, with its status and its message."""

    def refuse(kind: type[Exception], status: int) -> None:
        async def handler(_: Request, error: Exception) -> Response:
            if isinstance(error, HTTPException):
                return AsciiJSON({"error": error.detail}, error.status_code, error.headers)
            return AsciiJSON({"error": _reason(error)}, status)

        app.add_exception_handler(kind, handler)

    usual = dict.fromkeys((MVCNError, RequestValidationError, ClientDisconnect, HTTPException), 400)
    for kind, status in {**usual, **statuses}.items():
        refuse(kind, status)


def _reason(error: Exception) -> str:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return "the upload broke off" if isinstance(error, ClientDisconnect) else str(error)


def configuration(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=Connection,
        loop="asyncio",  # uvloop, if it is installed, would hang up on new clients in a burst of connections
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=5,
    )
