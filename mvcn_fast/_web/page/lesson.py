"""What a journal's entries add up to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from mvcn_fast._backbones.classes import Classes
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.samples import clean_label, is_garbled
from mvcn_fast._teaching.edits import merge
from mvcn_fast._web.page.workspace import EDITS, Entry
from mvcn_fast.classifier import Classifier

LONGEST_NAME = 200


class Place(NamedTuple):
    role: str
    """teach, test or unsorted."""
    label: str = ""


@dataclass(eq=False)
class Lesson:
    """Only `after` changes one, and only its own copy.

    An edit of old classes goes to `base`, before any photo is learnt. One of new classes relabels their photos.
    """

    base: Classifier
    edits: tuple[Entry, ...] = ()
    """Those that `base` has been through."""
    classes: Classes = field(default_factory=lambda: Classes([]))
    """The old ones, and then the new ones, which need not have a photo yet."""
    places: dict[str, Place] = field(default_factory=dict)
    second_backbone: str = ""
    withheld: frozenset[str] = frozenset()
    """Photos of removed classes, and unsorted ones that were taken for those. Unsorted, they teach nothing."""
    confirmed: frozenset[tuple[str, str]] = frozenset()
    """Photos, each with a label that was in doubt and that the user stands by."""

    @classmethod
    def on(cls, base: Classifier, second_backbone: str) -> "Lesson":
        return cls(base, classes=base.classes, second_backbone=second_backbone)

    @property
    def new_names(self) -> Sequence[str]:
        return self.classes.names[len(self.base.classes.names) :]

    def photos(self, role: str) -> dict[str, str]:
        """Each with its label. A test photo's may be of no class yet."""
        return {photo: place.label for photo, place in self.places.items() if place.role == role}

    def spelt(self, name: str) -> str:
        """As the class that it means has it, if there is one."""
        if self.classes.rows(name) or self.classes.rows(name := _checked(name)):
            return self.classes.names[self.classes.row_of([name])[name]]
        return name

    def after(self, entries: Iterable[Entry]) -> "Lesson":
        lesson = replace(self, places=dict(self.places))
        for entry in entries:
            lesson._apply(entry)
        return lesson

    def check_merge(self, entry: Entry) -> None:
        """Refuse a new step that would lose the photos of old classes. A stored one is replayed as it is."""
        meant = self.base.classes.rows
        rows = dict.fromkeys(row for name in (entry.name, *entry.classes) for row in meant(name)[:1])
        if entry.action == "merge" and len(rows) > 1:
            try:
                self.base.merge([self.base.classes.names[row] for row in rows], entry.name)
            except MVCNError as error:
                raise MVCNError(
                    "merging old classes can lose their photos: teach five photos or more of each, save the model, "
                    "and merge them in that one, which checks on those photos"
                ) from error

    def _apply(self, entry: Entry) -> None:
        if entry.action in EDITS:
            self._edit(entry)
        elif entry.action == "second_backbone":
            if self.base.second_width:
                raise MVCNError("this model has help from a general model already")
            self.second_backbone = entry.name
        elif entry.action == "confirm":
            self.confirmed |= {(photo, self.places[photo].label) for photo in entry.photos if photo in self.places}
        elif entry.action == "discard":
            for photo in entry.photos:
                self.places.pop(photo, None)
        elif entry.action == "unsorted":
            self.places |= dict.fromkeys(entry.photos, Place("unsorted"))
        else:
            name = self.spelt(entry.name)
            if entry.action != "test" and not self.classes.rows(name):
                self._set_new_names([*self.new_names, name])
                self._respell_test_photos()
            self.places |= dict.fromkeys(entry.photos, Place(entry.action, name))

    def _edit(self, entry: Entry) -> None:
        names = [self.classes.names[row] for row in dict.fromkeys(self.classes.row_of(entry.classes).values())]
        if not names or (entry.action == "rename" and len(names) > 1):
            raise MVCNError(f"choose {'one class' if entry.action == 'rename' else 'a class'} to {entry.action}")
        into = "" if entry.action == "remove" else _checked(entry.name)
        if entry.action == "rename":
            self.classes.renamed(dict.fromkeys(self.classes.rows(names[0]), into))  # refuses a name that is taken
        elif entry.action == "merge":
            into = self.spelt(into)
            names += [into] if self.classes.rows(into) and into not in names else []
            if len(names) < 2:
                raise MVCNError("a merge needs two classes or more: to give one another name, rename it")

        new_names = self.new_names
        if old := tuple(name for name in names if name not in new_names):
            edit = Entry("remove" if not into else "merge" if old[1:] else "rename", into, (), old)
            if old != (into,):
                self.base, self.edits = _edited(self.base, edit), (*self.edits, edit)
        successor = "" if old else into
        self._set_new_names(filter(None, (successor if name in names else name for name in new_names)))
        if not into:
            self.withheld |= {*entry.photos, *(photo for photo, place in self.places.items() if place.label in names)}
        self.confirmed = frozenset((photo, into if label in names else label) for photo, label in self.confirmed)
        for photo, place in list(self.places.items()):
            if place.label in names:
                self.places[photo] = Place(place.role, into) if into else Place("unsorted")
        self._respell_test_photos()

    def _set_new_names(self, names: Iterable[str]) -> None:
        self.classes = replace(self.base.classes, names=[*self.base.classes.names, *dict.fromkeys(names)])

    def _respell_test_photos(self) -> None:
        """They may have come before their class did."""
        for photo, label in self.photos("test").items():
            if len(rows := self.classes.rows(label)) == 1:
                self.places[photo] = Place("test", self.classes.names[rows[0]])


@lru_cache(maxsize=64)  # every undo replays the journal
def _edited(base: Classifier, edit: Entry) -> Classifier:
    if edit.action == "rename":
        return base.rename({edit.classes[0]: edit.name})
    return (
        merge(base, edit.classes, edit.name, is_checked=False) if edit.action == "merge" else base.remove(edit.classes)
    )


def _checked(name: str) -> str:
    if not (cleaned := clean_label(name)) or is_garbled(cleaned):
        raise MVCNError(f"{name!r} is blank or garbled, so it cannot be the name of a class")
    if len(cleaned) > LONGEST_NAME:
        raise MVCNError(f"the name of a class may have {LONGEST_NAME} characters, and this has {len(cleaned)}")
    return cleaned
