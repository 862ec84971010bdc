"""From a request's body to the files of its photos."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator
from typing import NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from mvcn_fast._web.server.places import PLACE_BYTES, Claim, Places

MOST_MEGABYTES, MOST_PHOTOS = 50, 64  # of one request
_UPLOAD_SECONDS = 60
_HEADWAY_BYTES = 64_000  # so that a trickle counts as a stall


class Photo(NamedTuple):
    name: str | None
    """None outside a form."""
    content: bytes


async def read_photos(request: Request, places: Places, claim: Claim) -> list[Photo]:
    """The claim grows as the body arrives, and ends with a place for each photo too."""
    chunks: deque[bytes] = deque()
    claim.upload = upload = asyncio.create_task(_receive(request, chunks, places, claim))
    try:
        await asyncio.wait([upload], timeout=_UPLOAD_SECONDS)
        if not upload.done():
            raise HTTPException(408, f"the upload took over {_UPLOAD_SECONDS} seconds")
        if upload.cancelled():
            raise HTTPException(408, "the upload stalled while others needed its place")
        upload.result()
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            photos = await _Form(request.headers, _drained(chunks), max_files=MOST_PHOTOS).photos()
        else:
            photos = [Photo(None, b"".join(chunks))] if any(chunks) else []
    finally:
        upload.cancel()
        chunks.clear()  # a refusal's traceback would keep them while the rest of the body is discarded
    if not photos:
        raise HTTPException(400, "send a photo as the body, or several as the files of a form")
    places.resize(claim, len(photos) + int(claim.places))
    return photos


async def _receive(request: Request, chunks: deque[bytes], places: Places, claim: Claim) -> None:
    size = marked = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size - marked >= _HEADWAY_BYTES:
            marked, claim.moved = size, time.monotonic()
        places.resize(claim, size / PLACE_BYTES)
        chunks.append(chunk)


async def _drained(chunks: deque[bytes]) -> AsyncGenerator[bytes, None]:
    while chunks:
        yield chunks.popleft()
        await asyncio.sleep(0)  # other requests go on while a long form is parsed


class _Form(MultiPartParser):
    """Starlette's own takes a form without its end, and leaves out the file that was cut."""

    spool_max_size = MOST_MEGABYTES * 10**6  # in memory, where the places count it
    _has_ended = False

    def on_end(self) -> None:
        self._has_ended = True

    async def photos(self) -> list[Photo]:
        try:
            form = await self.parse()
        except (MultiPartException, ValueError) as error:
            raise HTTPException(400, f"the form is malformed ({error})") from error
        try:
            if not self._has_ended:
                raise HTTPException(400, "the form is cut off: it lacks its closing boundary")
            files = [each for _, each in form.multi_items() if isinstance(each, UploadFile)]
            return [Photo(each.filename or "", await each.read()) for each in files]
        finally:
            await form.close()
