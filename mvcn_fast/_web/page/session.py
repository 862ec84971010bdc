"""A workspace while it is open. A step is checked, then stored, and only then learnt."""

import secrets
import threading
from collections.abc import Sequence

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._web.page.general_model import needs_one
from mvcn_fast._web.page.lesson import Lesson
from mvcn_fast._web.page.source import Source, base_for
from mvcn_fast._web.page.worker import Worker
from mvcn_fast._web.page.workspace import EDITS, Entry, Workspace


class Session:
    def __init__(self, workspace: Workspace, source: Source, second_backbone: str) -> None:
        self.workspace, self.second_backbone = workspace, second_backbone
        self.given = source.anchored()
        self.source, self.original = base_for(workspace, source)
        """The given model, or its copy once a save has replaced that."""
        if not workspace.journal.steps():  # earlier work keeps its setting
            workspace.database.set_note("second backbone", second_backbone if needs_one(self.original) else "")
        self._first = Lesson.on(self.original, workspace.database.note("second backbone") or "")
        self.lesson = self._replayed(workspace.journal.undone)
        self.turn = threading.RLock()
        """Held while the lesson is read and then changed."""
        self.worker = Worker(workspace, self.source, self.original, self.lesson)
        self._run, self._changes = secrets.token_hex(4), 0

    @property
    def version(self) -> str:
        """Differs whenever a page would."""
        return f"{self._run}.{self._changes}.{self.worker.version}"

    def take(self, entries: Sequence[Entry], step: str | None = None) -> str:
        """As a new step, or as a further part of `step`."""
        with self.turn:
            if any(photo not in self.workspace.photos for entry in entries for photo in entry.photos):
                raise MVCNError("some of those photos are not in this workspace: reload the page")
            if step in self.workspace.journal.undone:
                raise MVCNError("adding these photos has been undone")
            lesson = self.lesson.after(entries := [self._with_likely_photos(entry) for entry in entries])
            for entry in entries:
                self.lesson.check_merge(entry)
            self.workspace.journal.append(step := step or new_step(), entries)
            self._adopt(lesson)
            return step

    def mark(self, step: str, undone: bool) -> None:
        """Undo or redo any step, unless a later one builds on it."""
        with self.turn:
            journal = self.workspace.journal
            steps, without = journal.steps(), {*journal.undone} - {step}
            if step not in steps:
                raise MVCNError("there is no such step: reload the page")
            if undone == (step in journal.undone):  # another tab was first
                return
            refusal = MVCNError("a later step depends on this one: undo that first")
            later = [
                entry
                for each in list(steps)[list(steps).index(step) + 1 :]
                if each not in without
                for entry in steps[each]
            ]
            if _names([entry for entry in steps[step] if entry.action in EDITS]) & _names(later):
                raise refusal
            try:
                lesson = self._replayed([*without, *[step] * undone])
            except MVCNError as error:
                raise (refusal if undone else MVCNError(f"this step cannot be redone now: {error}")) from error
            journal.mark(step, undone)
            self._adopt(lesson)

    def close(self) -> None:
        self.worker.close()

    def _with_likely_photos(self, entry: Entry) -> Entry:
        """A removal notes the unsorted photos that are taken for its classes, so that those are forgotten too."""
        if entry.action != "remove" or (outcome := self.worker.outcome) is None:
            return entry
        answers, names = (
            zip(outcome.unlabelled.photos, outcome.unlabelled.labels, strict=True),
            {*map(self.lesson.spelt, entry.classes)},
        )
        return entry._replace(photos=tuple(photo for photo, label in answers if label in names))

    def _replayed(self, without: Sequence[str]) -> Lesson:
        return self._first.after(self.workspace.journal.entries(without))

    def _adopt(self, lesson: Lesson) -> None:
        if lesson.second_backbone != self.lesson.second_backbone:
            self.worker.is_stopped = False
        self.lesson = lesson
        self.worker.learn(lesson)
        self._changes += 1


def new_step() -> str:
    return secrets.token_hex(8)


def _names(entries: Sequence[Entry]) -> set[str]:
    return {name.casefold() for entry in entries for name in (entry.name, *entry.classes) if name}
