"""The model as a folder and as commands, and the photos as a table and as class folders."""

import re
import shlex
import zipfile
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from mvcn_fast._backbones.files import is_export
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.answers import UNKNOWN_RATE, Sorter, csv_rows
from mvcn_fast._storage.folder import model_output
from mvcn_fast._web.page.commands import commands_for, link
from mvcn_fast._web.page.outcome import Outcome
from mvcn_fast._web.page.session import Session
from mvcn_fast._web.page.source import check_unchanged, set_aside
from mvcn_fast.classifier import Classifier


class Exists(MVCNError):
    """The page asks whether to replace it."""


class Exports:
    def __init__(self, session: Session) -> None:
        self.session = session
        # Not every Learner's transforms fit a folder.
        self.suffix = ".pkl" if is_export(session.source.model) else ""

    def free_name(self, ending: str = "taught", suffix: str = "") -> Path:
        stem = re.sub(r"\W+", "_", Path(self.session.given.title).stem).strip("_")
        paths = (Path.cwd() / f"{stem}_{ending}{f'_{number}' * (number > 1)}{suffix}" for number in count(1))
        return next(path for path in paths if not path.exists())

    def commands(self) -> list[str]:
        session = self.session
        return commands_for(self.finished(), session.source, session.workspace, self.free_name(suffix=self.suffix))

    def save(self, folder: str, overwrite: bool, memory: bool = True) -> Path:
        session, classifier, target = self.session, self.classifier(), self.target(folder)
        is_original = target == session.given.path
        if is_original and not memory:
            raise MVCNError(f"that would erase what {target} remembers of its photos: choose another folder")

        def write() -> None:
            with model_output(target, overwrite=True):
                if not overwrite and (target.is_file() or (target.is_dir() and any(target.iterdir()))):
                    raise Exists(f"{target} already holds a model")
                if is_original:
                    check_unchanged(session.workspace, session.given, classifier)
                    session.source = set_aside(session.workspace, session.source, classifier)
                classifier.save(target, overwrite, keep_statistics=memory)
                session.original.stamps.adopt(classifier.stamps)  # the page's later models replace this one

        session.worker.run(write)
        return target

    def target(self, folder: str) -> Path:
        if not folder.strip() or "\0" in folder:
            raise MVCNError("give the name of a folder to save to")
        target, workspace = Path(folder.strip()).expanduser().resolve(), self.session.workspace.folder
        if target.is_relative_to(workspace) or workspace.is_relative_to(target):
            raise MVCNError(f"the model must be saved apart from the workspace {workspace}: choose another folder")
        return target

    def labels(self) -> bytes:
        """A row for each photo: the user's label, or else the model's answer."""
        session, answers = self.session, self._answers(UNKNOWN_RATE)
        with TemporaryDirectory(dir=session.workspace.folder) as scratch:
            with csv_rows(table := Path(scratch, "labels.csv")) as write:
                for photo, (role, label) in session.lesson.places.items():
                    answer = answers.get(photo) if role == "unsorted" else None
                    stored = session.workspace.photos[photo]
                    row = dict(zip(("predicted", "probability", "unknown"), answer or ("",) * 3, strict=True))
                    write({"file": stored.name, "label": label, "use": role, **row, "copy": str(stored.path)})
            return table.read_bytes()

    def sorted_photos(self, with_answers: bool, unknown_rate: float) -> IO[bytes]:
        """Return a zip of the taught photos in class folders and, `with_answers`, of the unsorted ones too."""
        session = self.session
        lesson = self.finished().lesson if with_answers else session.lesson
        labels: dict[str, str | None] = {**lesson.photos("teach")}
        if with_answers:
            labels |= {
                photo: None if flag else label for photo, (label, _, flag) in self._answers(unknown_rate).items()
            }
        file = TemporaryFile(dir=session.workspace.folder)  # noqa: SIM115
        with TemporaryDirectory(dir=session.workspace.folder) as scratch, zipfile.ZipFile(file, "w") as archive:
            sorter = Sorter(root := Path(scratch, "sorted"), lesson.classes.names)
            for photo, label in labels.items():
                stored = session.workspace.photos[photo]
                stem = re.sub(r"^\.|[^\w .,()-]", "_", Path(stored.name).stem)[:60] or photo
                sorter.copy(named := link(stored.path, Path(scratch), stem + stored.path.suffix), label)
                named.unlink()
            for path in sorted(root.glob("*/*")):
                archive.write(path, path.relative_to(root))
        file.seek(0)
        return file

    def finished(self) -> Outcome:
        worker = self.session.worker
        if worker.problem:
            raise MVCNError(worker.problem)
        if not (outcome := worker.outcome) or outcome.lesson is not self.session.lesson or not outcome.is_whole:
            raise MVCNError("the model has not learnt from all its photos yet")
        if not outcome.classifier.classes.names:
            raise MVCNError("this model has no classes yet: teach it two or more")
        return outcome

    def classifier(self) -> Classifier:
        classifier, size = self.finished().classifier, self.session.workspace.database.note("photo size")
        return classifier.with_photo_size(tuple(size)) if size else classifier

    def _answers(self, unknown_rate: float) -> dict[str, tuple[str, float, bool | None]]:
        """By unsorted photo: its class, the probability of that, and the flag where the model can tell."""
        if not (outcome := self.session.worker.outcome) or not outcome.classifier.classes.names:
            return {}
        unlabelled, unknown = outcome.unlabelled, set(outcome.unlabelled.unknown(unknown_rate))
        return {
            photo: (label, probability, None if unlabelled.familiarities is None else photo in unknown)
            for photo, label, probability in zip(
                unlabelled.photos, unlabelled.labels, unlabelled.probabilities, strict=True
            )
        }


def serve_command(model: Path) -> str:
    return shlex.join(["mvcn", "serve", str(model), *["--trust-pickle"] * is_export(model)])
