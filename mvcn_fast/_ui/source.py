"""The model that a workspace teaches, also after a save has replaced it."""

import hashlib
import os
import shutil
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

from mvcn_fast._cli.models import open_any
from mvcn_fast._cli.options import model_hints
from mvcn_fast._data.atomic import replacing_folder
from mvcn_fast._errors import MVCNError
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.opening import as_path
from mvcn_fast._ui.workspace import Workspace


@dataclass(frozen=True)
class Source:
    """As the command line names it."""

    model: str
    arch: str | None = None
    labels: str | None = None
    size: int | None = None
    trust_pickle: bool = False
    device: str | None = None
    mean: str | None = None
    std: str | None = None

    @property
    def path(self) -> Path | None:
        return as_path(self.model).resolve() if as_path(self.model).exists() else None

    @property
    def title(self) -> str:
        return self.path.name if self.path else self.model

    def open(self, named: bool = True) -> Classifier:
        hints = model_hints(self.arch, self.labels, self.size, self.trust_pickle, self.mean, self.std)
        return open_any(self.model, self.device, named=named, **hints).with_head_found()

    def anchored(self) -> "Source":
        """With paths that hold in any working directory."""
        is_file = self.labels is not None and os.path.isfile(os.path.expanduser(self.labels))
        labels = str(as_path(self.labels or "").resolve()) if is_file else self.labels
        return replace(self, model=str(self.path or self.model), labels=labels)


def base_for(workspace: Workspace, source: Source) -> tuple[Source, Classifier]:
    """The steps name classes, so they hold for any model with the same classes and history, and for no other."""
    base, source = source.open(), source.anchored()
    if workspace.journal.steps() and (noted := workspace.database.note("base")):
        if _identity(base) in noted.get("saved_over", ()):
            source = replace(source, **noted["copy"])
            return source, source.open()
        if _identity(base) != noted["identity"]:
            raise MVCNError(
                f"the work in {workspace.folder} is for {noted['model']}, whose classes or history were not those of "
                f"{source.model}: open it with that model, or give this one another --workspace"
            )
        if noted["model"] != source.model:
            message = f"The work in {workspace.folder} was begun on {noted['model']}, and goes on with {source.model}."
            warnings.warn(message, stacklevel=2)
        workspace.database.set_note("base", {**noted, "model": source.model})
    else:
        workspace.database.set_note("base", {"model": source.model, "identity": _identity(base)})
    return source, base


def set_aside(workspace: Workspace, source: Source, successor: Classifier) -> Source:
    """Before `successor` replaces the base: a copy of that, on which the steps still hold."""
    assert source.path is not None
    if not source.path.is_relative_to(workspace.folder):
        with replacing_folder(workspace.folder / "original", owned=[source.path.name]) as draft:
            (shutil.copytree if source.path.is_dir() else shutil.copy2)(source.path, draft / source.path.name)
        source = replace(source, model=str(workspace.folder / "original" / source.path.name))
    noted = workspace.database.note("base")
    saved = {*noted.get("saved_over", ()), _identity(successor)} - {noted["identity"]}
    copy = {"model": source.model, "labels": source.labels}
    workspace.database.set_note("base", {**noted, "saved_over": sorted(saved), "copy": copy})
    return source


def _identity(classifier: Classifier) -> str:
    return hashlib.sha256(repr([*classifier.classes.names, *map(str, classifier.history)]).encode()).hexdigest()
