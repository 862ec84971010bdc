"""Connections whose clients say nothing. uvicorn would keep them until the process ran out of files."""

import asyncio
import sys
import time

from uvicorn.protocols.http.h11_impl import H11Protocol

_HEAD_SECONDS = 10
_MOST = 1000


def most_connections() -> int:
    """Half of the files that the process may open, so that a model can still load."""
    if sys.platform == "win32":
        return _MOST
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST if files == resource.RLIM_INFINITY else min(_MOST, files // 2)


class Connection(H11Protocol):
    """It closes unless a request's head comes in time. Of too many, the one that has been silent longest gives way."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_request()
        if len(self.connections) > most_connections():
            waiting = (each for each in self.connections if isinstance(each, Connection) and each._waits_for_client())
            quietest = min(waiting, key=lambda each: each._heard)
            self.connections.discard(quietest)  # now, since the next may come before it is lost
            quietest.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._heard = time.monotonic()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._expect_request()  # a single byte stops uvicorn's own timer
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def _expect_request(self) -> None:
        self._heard = time.monotonic()
        self._deadline = self.loop.call_later(_HEAD_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self._is_idle():
            self.transport.close()

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _waits_for_client(self) -> bool:
        return self._is_idle() or self.cycle.more_body or self.flow.write_paused
