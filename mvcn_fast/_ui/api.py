"""The page's requests. Each reads its arguments, calls one operation and returns JSON or a file."""

from collections.abc import Sequence
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response

from mvcn_fast._data.answers import UNKNOWN_RATE, check_unknown_rate
from mvcn_fast._data.images import open_image
from mvcn_fast._errors import MVCNError
from mvcn_fast._ui import views, wording
from mvcn_fast._ui.session import Session, new_step
from mvcn_fast._ui.taking_away import TakingAway
from mvcn_fast._ui.uploads import Uploads
from mvcn_fast._ui.views import Json
from mvcn_fast._ui.worker import Progress
from mvcn_fast._ui.workspace import ACTIONS, Entry, Photo, as_jpeg

T = TypeVar("T")

_ROLES = ("teach", "test", "unsorted")
_PREVIEW_SIDE = 1280
_FOR_GOOD = {"Cache-Control": "private, max-age=31536000, immutable"}  # a photo's address is its hash


class Api:
    """Every method takes the request's query, path parameters and JSON in one dictionary."""

    def __init__(self, session: Session) -> None:
        self._session, self._uploads, self._taking = session, Uploads(session), TakingAway(session)

    def status(self, _: Json) -> Json:
        worker = self._session.worker
        progress = worker.progress or (Progress("Exporting to ONNX") if self._taking.is_exporting else None)
        return {
            "version": self._session.version,
            "progress": progress and progress._asdict(),
            "problem": worker.problem,
            "stopped": worker.is_stopped,
            "unread": worker.unread,
        }

    def view(self, given: Json) -> Json:
        session, status = self._session, self.status(given)  # first, so that a change meanwhile is fetched too
        name = _choice(given, "name", ("teach", "see", "sort", "take"))
        if name == "sort":
            shown = views.sort(session, _rate(given.get("unknown_rate", UNKNOWN_RATE)))
        else:
            shown = self._take() if name == "take" else views.see(session) if name == "see" else views.teach(session)
        return {"status": status, "overview": views.overview(session), "view": shown}

    def step(self, given: Json) -> Json:
        entries = [self._entry(each) for each in _list(given, "entries", dict)]
        if not entries:
            raise MVCNError("there is nothing to do")
        return {"id": self._session.take(entries), "title": wording.title(entries)}

    def mark(self, given: Json) -> Json:
        self._session.mark(given["step"], _field(given, "undone", bool))
        return {}

    def drop(self, given: Json) -> Json:
        files = [(_field(each, "path", str), _field(each, "size", int)) for each in _list(given, "files", dict)]
        found = self._uploads.destinations(_choice(given, "role", _ROLES), _field(given, "label", str, ""), files)
        if self._session.worker.is_stopped:
            self._session.worker.resume()
        return {"step": new_step(), "files": [each._asdict() for each in found]}

    def upload(self, given: Json) -> Json:
        place = _choice(given, "role", _ROLES), _field(given, "label", str, "")
        return {"added": self._uploads.add(given["step"], *place, _field(given, "name", str), given["content"])}

    def thumbnail(self, given: Json) -> Response:
        return Response(self._photo(given).thumbnail.read_bytes(), media_type="image/jpeg", headers=_FOR_GOOD)

    def preview(self, given: Json) -> Response:
        """Encoded anew, so that no uploaded byte is ever served."""
        image = open_image(self._photo(given).path, _PREVIEW_SIDE)
        return Response(as_jpeg(image, _PREVIEW_SIDE), media_type="image/jpeg", headers=_FOR_GOOD)

    def cancel(self, _: Json) -> Json:
        if self._session.worker.progress:
            self._session.worker.stop()
        self._taking.cancel()
        return {}

    def resume(self, _: Json) -> Json:
        self._session.worker.resume()
        return {}

    def save(self, given: Json) -> Json:
        return {"saved": str(self._taking.save(_field(given, "folder", str), _field(given, "overwrite", bool, False)))}

    def export(self, _: Json) -> Json:
        self._taking.export()
        return {}

    def onnx(self, _: Json) -> Response:
        if not self._taking.onnx_file.is_file():
            raise HTTPException(404, "nothing has been exported yet")
        return FileResponse(self._taking.onnx_file, filename="model.onnx", media_type="application/octet-stream")

    def labels(self, _: Json) -> Response:
        headers = {"Content-Disposition": 'attachment; filename="labels.csv"'}
        return Response(self._taking.labels(), media_type="text/csv", headers=headers)

    def _take(self) -> Json:
        try:
            commands, obstacle = self._taking.commands(), ""
        except MVCNError as error:
            commands, obstacle = [], str(error)
        return {"folder": str(self._taking.free_name()), "commands": commands, "obstacle": obstacle}

    def _entry(self, given: Json) -> Entry:
        action = _choice(given, "action", ACTIONS)
        if action == "second_backbone":  # a switch: the page never names a model to load
            return Entry(action, self._session.second_backbone if _field(given, "on", bool) else "")
        photos, classes = (tuple(_list(given, key, str)) for key in ("photos", "classes"))
        return Entry(action, _field(given, "name", str, ""), () if action == "name" else photos, classes)

    def _photo(self, given: Json) -> Photo:
        if (photo := self._session.workspace.photos.get(given["photo"])) is None:
            raise HTTPException(404, "there is no such photo")
        return photo


def _field(given: Json, key: str, kind: type[T], default: Any = None) -> T:
    if not isinstance(value := given.get(key, default), kind):
        raise MVCNError(f"the request needs {key!r} as {kind.__name__}")
    return value


def _list(given: Json, key: str, kind: type[T]) -> list[T]:
    return [_field({key: each}, key, kind) for each in _field(given, key, list, [])]


def _choice(given: Json, key: str, choices: Sequence[str]) -> str:
    if (value := given.get(key)) not in choices:
        raise MVCNError(f"the request needs {key!r} to be one of {', '.join(choices)}")
    return str(value)


def _rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        raise MVCNError(f"the unknown rate must be a number, not {text!r}") from None
    check_unknown_rate(rate)
    return rate
