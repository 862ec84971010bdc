"""The queue's places, which bound the memory that requests hold. Only the event loop counts them, so none is locked."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fastapi import HTTPException

QUEUE = 256
PLACE_BYTES = 2_000_000
"""A photo takes a place, and so do this many bytes that have really arrived."""
_STALL_SECONDS = 2


@dataclass(eq=False)
class Claim:
    """One request's places."""

    places: float = 0
    upload: asyncio.Task[None] | None = None
    moved: float = field(default_factory=time.monotonic)
    """When the upload last made headway."""

    @property
    def is_stalled(self) -> bool:
        return self.upload is not None and not self.upload.done() and time.monotonic() - self.moved > _STALL_SECONDS


class Places:
    """A stalled upload keeps its places only until another request needs them."""

    def __init__(self) -> None:
        self._claims: set[Claim] = set()

    def taken(self) -> float:
        return sum(each.places for each in self._claims)

    def is_full(self) -> bool:
        """Whether one more photo would be refused."""
        return sum(each.places for each in self._claims if not each.is_stalled) + 1 > QUEUE

    @contextmanager
    def claim(self) -> Iterator[Claim]:
        if self.is_full():
            raise _busy()
        self._claims.add(claim := Claim())
        try:
            yield claim
        finally:
            self._claims.remove(claim)

    def resize(self, claim: Claim, places: float) -> None:
        others = self._claims - {claim}
        while sum(each.places for each in others) + places > QUEUE:
            stalled = [each for each in others if each.is_stalled and each.places]
            if not stalled:
                raise _busy()
            largest = max(stalled, key=lambda each: each.places)
            assert largest.upload is not None
            largest.upload.cancel()
            largest.places = 0
        claim.places = places


def _busy() -> HTTPException:
    return HTTPException(503, "too many photos are waiting: try again shortly", {"Retry-After": "1"})
