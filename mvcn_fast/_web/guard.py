"""Who may ask the page or `mvcn serve`, and how much they may send."""

import asyncio
import hashlib
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since an SSH tunnel may have another.
_LOCAL = re.compile(r"(127(\.\d+){3}|localhost|\[::1\])(:\d+)?")
_STRICT = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_LINGER_SECONDS = 5


@dataclass(frozen=True)
class Guard:
    """ASGI middleware. The token may come as a bearer token, or once in the address and then in a cookie."""

    app: ASGIApp
    token: str | None
    most_megabytes: int
    is_loopback: bool = True
    public: tuple[str, ...] = ()
    """The beginnings of the paths that need no token."""
    content_policy: str = _STRICT
    allowed_hosts: tuple[str, ...] = ()
    """The names by which clients know a proxy in front of the server, in lower case and without a port."""
    host_advice: str = ""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        is_sending = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
        received = 0

        async def watched() -> Message:
            nonlocal is_sending
            message = await receive()
            is_sending = message.get("more_body", False)
            return message

        async def limited() -> Message:
            """A chunked upload does not state its length."""
            nonlocal received
            message = await watched()
            received += len(message.get("body", b""))
            if received > self.most_megabytes * 10**6:
                raise HTTPException(413, self._too_large())
            return message

        async def discard_body() -> None:
            while is_sending:
                await watched()

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in {**_HEADERS, "Content-Security-Policy": self.content_policy}.items():
                    headers.setdefault(name, value)
            elif is_sending and not message.get("more_body"):
                # Most clients read only after they have sent all. If we hung up, they would never see the refusal.
                await send({**message, "more_body": True})
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(discard_body(), _LINGER_SECONDS)
                message = {"type": "http.response.body"}
            await send(message)

        await (self._own_answer(request) or self.app)(scope, limited, answer)

    def _own_answer(self, request: Request) -> Response | None:
        """A refusal or a redirection, decided before any of the body is read."""
        headers, path = request.headers, request.scope["path"]
        host = headers.get("host", "")
        if self.is_loopback and not _LOCAL.fullmatch(host) and not self._is_allowed(host):
            return _refusal(403, f"this server answers only as 127.0.0.1 or localhost{self.host_advice}")
        # A browser sends no Origin with an image or a link, but says whose page it was on.
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and path not in ("/", "/docs")
        origin = re.fullmatch("https?://(.*)", headers.get("origin", f"http://{host}"))
        # A proxy may forward another Host than the browser sent, or drop its port.
        if is_foreign or not (origin and (origin[1] == host or self._is_allowed(origin[1]))):
            return _refusal(403, "this server does not answer other sites")
        if self.token and not path.startswith(self.public):
            # A host's ports share their cookies, so each token has one of its own.
            cookie = f"mvcn-{hashlib.sha256(self.token.encode()).hexdigest()[:8]}"
            if path == "/" and self._is_token(request.query_params.get("token", "")):
                welcome = RedirectResponse("./", 303)
                welcome.set_cookie(cookie, self.token, httponly=True)
                return welcome
            scheme, _, bearer = headers.get("authorization", "").partition(" ")
            if not self._is_token(bearer if scheme.lower() == "bearer" else request.cookies.get(cookie, "")):
                advice = "open the whole address that mvcn printed, or send `Authorization: Bearer TOKEN`"
                return _refusal(401, f"the token is missing or wrong: {advice}", {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > self.most_megabytes * 10**6:  # h11 has checked that it is a number
            return _refusal(413, self._too_large())
        return None

    def _too_large(self) -> str:
        return f"larger than the limit of {self.most_megabytes} MB"

    def _is_allowed(self, host: str) -> bool:
        return re.sub(r":\d+$", "", host).lower() in self.allowed_hosts

    def _is_token(self, given: str) -> bool:
        return self.token is not None and secrets.compare_digest(given.encode(errors="replace"), self.token.encode())


def _refusal(status: int, reason: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": reason}, status, headers)
