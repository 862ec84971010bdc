"""The model that a workspace teaches, also after a save has replaced it."""

import hashlib
import os
import shutil
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mvcn_fast._backbones.adapters.from_state_dicts import is_weights
from mvcn_fast._backbones.files import as_path
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._common.atomic import replacing_folder
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.model_options import ModelOptions
from mvcn_fast._web.page.workspace import Workspace
from mvcn_fast.classifier import Classifier, open_model

_HINTS = ("arch", "labels", "size", "mean", "std", "pixel_bits")


@dataclass(frozen=True)
class Source(ModelOptions):
    """As the command line names it."""

    model: str
    device: str | None = None

    @property
    def path(self) -> Path | None:
        return as_path(self.model).resolve() if as_path(self.model).exists() else None

    @property
    def title(self) -> str:
        return self.path.name if self.path else self.model

    def open(self) -> Classifier:
        return Classifier.load(self.model, device=self.device, **self.hints())

    def network(self, named: bool) -> LabelledNetwork:
        return open_model(self.model, self.device, named=named, **self.hints())

    def other(self, model: str) -> "Source":
        """Another model on the same device, which the hints do not describe."""
        return Source(model, trust_pickle=self.trust_pickle, device=self.device)

    def anchored(self) -> "Source":
        """With paths that hold in any working directory."""
        is_file = self.labels is not None and os.path.isfile(os.path.expanduser(self.labels))
        labels = str(as_path(self.labels or "").resolve()) if is_file else self.labels
        return replace(self, model=str(self.path or self.model), labels=labels)


def base_for(workspace: Workspace, source: Source) -> tuple[Source, Classifier]:
    """The steps name classes, so they hold for any model with the same classes and history, and for no other."""
    base, source = source.open(), source.anchored()
    named = {"model": source.model, "hints": {name: getattr(source, name) for name in _HINTS}}
    if workspace.journal.steps() and (noted := workspace.database.note("base")):
        is_ours = _identity(base) in noted.get("saved_over", ())
        is_changed = "copy" in noted and noted["model"] == source.model and _identity(base) != noted["identity"]
        if is_ours or is_changed:
            copy = (copied := replace(source, **noted["copy"])).open()
            for folder, stamp in base.stamps.known():
                copy.stamps.note(folder, stamp if is_ours else "changed by another")
            return copied, copy
        if _identity(base) != noted["identity"]:
            raise MVCNError(
                f"the work in {workspace.folder} is for {noted['model']}, whose classes or history were not those of "
                f"{source.model}: open it with that model, or give this one another --workspace"
            )
        if noted["model"] != source.model:
            message = f"The work in {workspace.folder} was begun on {noted['model']}, and goes on with {source.model}."
            warnings.warn(message, stacklevel=2)
        workspace.database.set_note("base", {**noted, **named})
    else:
        workspace.database.set_note("base", {**named, "identity": _identity(base)})
    return source, base


def source_noted(noted: dict[str, Any], given: Source) -> Source:
    """The base of a workspace, as `base_for` noted it. A model that we saved describes itself."""
    if "copy" in noted:
        return given.other(noted["model"])
    hints = noted.get("hints", {})
    if is_weights(noted["model"]):  # earlier releases opened one without its size, mean and std
        hints = {name: value for name, value in hints.items() if value is not None}
    return replace(given, model=noted["model"], **hints)


def check_unchanged(workspace: Workspace, given: Source, classifier: Classifier) -> None:
    """Raise where another program has changed the base. Saving would refuse too, but only after `set_aside`."""
    now, noted = given.other(given.model).network(named=False), workspace.database.note("base")
    is_known_export = _identity(now) in (noted["identity"], *noted.get("saved_over", ()))  # a file has no stamp
    if not (stamps <= classifier.stamps.known() if (stamps := now.stamps.known()) else is_known_export):
        raise MVCNError(
            f"{given.model} was changed outside this page, and saving over it would lose that change: "
            "save to another folder"
        )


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


def _identity(classifier: Classifier | LabelledNetwork) -> str:
    return hashlib.sha256(repr([*classifier.classes.names, *map(str, classifier.history)]).encode()).hexdigest()
