"""What a model knows of the folders that it was read from or saved to, so that a save loses no other change."""

from collections.abc import Callable
from pathlib import Path


class Stamps:
    """Each change of a model begins a new one, which also sees those of the models that it was made from.

    A folder may be replaced while it holds this model, an ancestor or a descendant, and not once it holds a sibling.
    """

    def __init__(self, parent: "Stamps | None" = None) -> None:
        self._own: set[tuple[Path, str]] = set()
        self._of_descendants: set[tuple[Path, str]] = set()
        self._ancestors: tuple[Stamps, ...] = (*parent._ancestors, parent) if parent else ()
        self.loses_to: Callable[[Path, bool], bool] | None = None
        """After retraining: whether the model at a path is clearly better, given whether that is an earlier state."""

    def note(self, folder: Path, stamp: str) -> None:
        for stamps in (self._own, *(each._of_descendants for each in self._ancestors)):
            stamps.add((folder.resolve(), stamp))

    def adopt(self, other: "Stamps") -> None:
        """Take what `other` has read or saved as this model's own, and so as that of all made from it."""
        self._own |= other.known()

    def known(self) -> set[tuple[Path, str]]:
        return self._own.union(self._of_descendants, *(each._own for each in self._ancestors))

    def allow(self, folder: Path, stamp: str) -> bool:
        """Return whether the folder is as one of those left it, or is none of theirs."""
        stamps = {each for path, each in self.known() if path == folder.resolve()}
        return not stamps or stamp in stamps

    def is_worse(self, path: Path, stamp: str) -> bool:
        """Return whether retraining left this model clearly worse than the one there, which is no save of its own."""
        is_earlier = stamp in {each for _, each in self.known()}
        return any(
            (path.resolve(), stamp) not in each._own | each._of_descendants and each.loses_to(path, is_earlier)
            for each in (*self._ancestors, self)
            if each.loses_to
        )
