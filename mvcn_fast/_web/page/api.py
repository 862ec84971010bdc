"""The page's requests. FastAPI checks the arguments, and each calls one operation and returns JSON or a file."""

from collections.abc import Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import FileResponse, Response, StreamingResponse
from pydantic import Base64Bytes, BaseModel, Field

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.answers import UNKNOWN_RATE
from mvcn_fast._photos.images import open_image
from mvcn_fast._web.framework import AsciiJSON
from mvcn_fast._web.page import views, wording
from mvcn_fast._web.page.explaining import Explaining
from mvcn_fast._web.page.export import Exports, serve_command
from mvcn_fast._web.page.export_jobs import ExportJobs
from mvcn_fast._web.page.session import Session, new_step
from mvcn_fast._web.page.uploads import Dropped, Uploads
from mvcn_fast._web.page.views import Json
from mvcn_fast._web.page.workspace import Entry, Photo, as_jpeg

_PREVIEW_SIDE = 1280
_FOR_GOOD = {"Cache-Control": "private, max-age=31536000, immutable"}  # a photo's address is its hash

Role = Literal["teach", "test", "unsorted"]
Rate = Annotated[float, Query(ge=0, lt=1)]


class Change(BaseModel):
    action: Literal[Role, "discard", "confirm", "rename", "merge", "remove", "name"]
    name: str = ""
    photos: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()


class Switch(BaseModel):
    """On or off: the page never names a model to load."""

    action: Literal["second_backbone"]
    on: bool


class Step(BaseModel):
    entries: list[Annotated[Change | Switch, Field(discriminator="action")]] = Field(min_length=1)


class Mark(BaseModel):
    undone: bool


class DroppedFile(BaseModel):
    path: str
    size: int
    content: Base64Bytes | None = None


class Drop(BaseModel):
    role: Role
    label: str = ""
    files: list[DroppedFile]


class Save(BaseModel):
    folder: str
    overwrite: bool = False
    memory: bool = True


class Train(BaseModel):
    folder: str


class Export(BaseModel):
    familiarity: bool = False
    int8: bool = False


async def _body(request: Request) -> bytes:
    return await request.body()


def teaching_routes(session: Session) -> APIRouter:
    """Steps, drops and their photos."""
    api, uploads = APIRouter(), Uploads(session)

    def entry(given: Change | Switch) -> Entry:
        if isinstance(given, Switch):
            return Entry(given.action, session.second_backbone if given.on else "")
        return Entry(given.action, given.name, () if given.action == "name" else given.photos, given.classes)

    def stored(photo: str) -> Photo:
        if photo not in session.workspace.photos:
            raise HTTPException(404, "there is no such photo")
        return session.workspace.photos[photo]

    @api.post("/steps")
    def step(given: Step) -> Response:
        entries = [entry(each) for each in given.entries]
        return AsciiJSON({"id": session.take(entries), "title": wording.title(entries)})

    @api.post("/steps/{step}")
    def mark(step: str, given: Mark) -> Response:
        session.mark(step, given.undone)
        return AsciiJSON({})

    @api.post("/drops")
    def drop(given: Drop) -> Response:
        files = [Dropped(each.path, each.size, each.content) for each in given.files]
        found = uploads.destinations(given.role, given.label, files)
        if session.worker.is_stopped:
            session.worker.resume()
        return AsciiJSON({"step": new_step(), "files": [each._asdict() for each in found]})

    @api.put("/drops/{step}")
    def upload(
        step: str,
        role: Role,
        name: str,
        content: Annotated[bytes, Depends(_body)],
        label: str = "",
        frame: bool = False,
    ) -> Response:
        return AsciiJSON({"added": uploads.add(step, role, label, name, content, frame)})

    @api.get("/thumbnails/{photo}")
    def thumbnail(photo: str) -> Response:
        return Response(stored(photo).thumbnail.read_bytes(), media_type="image/jpeg", headers=_FOR_GOOD)

    @api.get("/previews/{photo}")
    def preview(photo: str) -> Response:
        """Encoded anew, so that no uploaded byte is ever served."""
        image = open_image(stored(photo).path, _PREVIEW_SIDE, bits=session.original.pixel_bits)
        return Response(as_jpeg(image, _PREVIEW_SIDE), media_type="image/jpeg", headers=_FOR_GOOD)

    return api


def explaining_routes(session: Session) -> APIRouter:
    api, explaining = APIRouter(), Explaining(session)

    @api.get("/why/{photo}")
    def why(photo: str) -> Response:
        return AsciiJSON(explaining.why(photo))

    @api.get("/curve")
    def curve() -> Response:
        return AsciiJSON(explaining.curve())

    @api.put("/answer")
    def answer(content: Annotated[bytes, Depends(_body)]) -> Response:
        return AsciiJSON(explaining.answer(content))

    return api


def state_routes(exporting: ExportJobs) -> APIRouter:
    """What the page shows, and stopping or resuming the work behind it."""
    api, exports = APIRouter(), exporting.exports
    session, worker = exports.session, exports.session.worker

    def current_status() -> Json:
        progress = worker.progress
        return {
            "version": f"{session.version}.{exporting.version}",
            "progress": progress._asdict() if progress else exporting.progress(),
            "problem": worker.problem,
            "stopped": worker.is_stopped,
            "unread": worker.unread,
            "download": views.download(session),
            "withoutGeneral": worker.without_general,
        }

    def take() -> Json:
        try:
            commands, obstacle = exports.commands(), ""
        except MVCNError as error:
            commands, obstacle = [], str(error)
        return {
            "folder": str(exports.free_name()),
            "commands": commands,
            "obstacle": obstacle,
            "serve": serve_command(exports.free_name()),
            "quickFolder": str(exports.free_name("quick", exports.suffix)),
            "retrainedFolder": str(exports.free_name("retrained", exports.suffix)),
            "running": exporting.running,
            "results": exporting.results(),
            "canRetrain": worker.outcome is not None and bool(worker.outcome.plan.photos),
            "suggestsRetraining": worker.outcome is not None and worker.outcome.suggests_retraining,
            "canDistil": worker.outcome is not None and worker.outcome.classifier.second_width > 0,
            "canFlag": worker.outcome is not None and worker.outcome.unlabelled.familiarities is not None,
        }

    @api.get("/status")
    def status() -> Response:
        return AsciiJSON(current_status())

    @api.get("/views/{name}")
    def view(name: Literal["teach", "see", "sort", "take"], unknown_rate: Rate = UNKNOWN_RATE) -> Response:
        status = current_status()  # first, so that a change meanwhile is fetched too
        if name == "sort":
            shown = views.sort(session, unknown_rate)
        else:
            shown = take() if name == "take" else views.see(session) if name == "see" else views.teach(session)
        return AsciiJSON({"status": status, "overview": views.overview(session), "view": shown})

    @api.post("/cancel")
    def cancel() -> Response:
        stop_work(exporting)
        return AsciiJSON({})

    @api.post("/resume")
    def resume() -> Response:
        worker.resume()
        return AsciiJSON({})

    return api


def stop_work(exporting: ExportJobs) -> None:
    if (worker := exporting.exports.session.worker).progress:
        worker.stop()
    exporting.cancel()


def export_routes(exports: Exports, exporting: ExportJobs) -> APIRouter:
    """The model, the labels and the photos, to take away."""
    api = APIRouter()

    @api.post("/save")
    def save(given: Save) -> Response:
        saved = exports.save(given.folder, given.overwrite, given.memory)
        return AsciiJSON({"saved": str(saved), "serve": serve_command(saved)})

    @api.post("/export")
    def export(given: Export) -> Response:
        return AsciiJSON(exporting.onnx(given.familiarity, given.int8))

    @api.post("/distil")
    def distil(given: Train) -> Response:
        return AsciiJSON(exporting.distil(exports.target(given.folder)))

    @api.post("/retrain")
    def retrain(given: Train) -> Response:
        return AsciiJSON(exporting.retrain(exports.target(given.folder)))

    @api.get("/model.onnx")
    def onnx() -> Response:
        if not exporting.onnx_file.is_file():
            raise HTTPException(404, "nothing has been exported yet")
        return FileResponse(exporting.onnx_file, filename="model.onnx", media_type="application/octet-stream")

    @api.get("/photos.zip")
    def photos(answers: bool = True, unknown_rate: Rate = UNKNOWN_RATE) -> Response:
        file = exports.sorted_photos(answers, unknown_rate)

        def blocks() -> Iterator[bytes]:
            with file:
                yield from iter(lambda: file.read(1 << 20), b"")

        headers = {"Content-Disposition": 'attachment; filename="photos.zip"'}
        return StreamingResponse(blocks(), media_type="application/zip", headers=headers)

    @api.get("/labels.csv")
    def labels() -> Response:
        headers = {"Content-Disposition": 'attachment; filename="labels.csv"'}
        return Response(exports.labels(), media_type="text/csv", headers=headers)

    return api
