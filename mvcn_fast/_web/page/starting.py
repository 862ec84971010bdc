"""What the page offers before it has a model: three starts, and the earlier work in the folder."""

import os
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, PositiveInt

from mvcn_fast._backbones.files import CONFIG, WEIGHT_SUFFIXES
from mvcn_fast._backbones.published import download_size
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._web.page.source import Source, source_noted
from mvcn_fast._web.page.workspace import earlier_work, usual_workspace

STARTS = {"none": "siglip", "imagenet": "resnet18"}
_ON_THE_HUB = {"resnet18": "timm/resnet18.a1_in1k"}


class Start(BaseModel):
    kind: Literal["none", "imagenet", "own", "resume"]
    name: str = ""
    """Of the user's own model, or of the workspace."""
    arch: str = ""
    labels: str = ""
    size: PositiveInt | None = None
    mean: str = ""
    std: str = ""


class Starts:
    """`given` has the command line's options, and no model. Only there can a pickle be trusted."""

    def __init__(self, given: Source, workspace: Path | None) -> None:
        self._given, self._workspace = given, workspace

    def offered(self) -> dict[str, Any]:
        suffixes = (*WEIGHT_SUFFIXES, ".pkl")
        return {
            "folder": str(Path.cwd()),
            "models": sorted(
                name for name in os.listdir() if name.endswith(suffixes) or os.path.isfile(Path(name, CONFIG))
            ),
            "workspaces": [
                {"name": str(folder), "model": Source(noted["model"]).title, "photos": photos}
                for folder, (noted, photos) in self._earlier().items()
            ],
        }

    def downloads(self) -> dict[str, int | None]:
        """The bytes that each start would download, or None where it cannot be had."""
        return {kind: download_size(_ON_THE_HUB.get(name, name)) for kind, name in STARTS.items()}

    def chosen(self, start: Start) -> tuple[Source, Path]:
        """Return the model to open, and its workspace. Only resuming uses one that exists, unless it was given."""
        if start.kind == "resume":
            if (folder := Path(start.name)) not in (earlier := self._earlier()):
                raise MVCNError("that work is no longer here: reload the page")
            return source_noted(earlier[folder][0], self._given), folder
        if start.kind != "own":
            source = self._given.other(STARTS[start.kind])
        elif (name := start.name.strip()) and "\0" not in name:
            typed = {key: getattr(start, key).strip() for key in ("arch", "labels", "mean", "std")}
            hints = {key: value for key, value in {**typed, "size": start.size}.items() if value}
            source = replace(self._given, model=name, **hints)
        else:
            raise MVCNError("give the folder, the file or the name of your model")
        folders = (Path(f"{usual_workspace(source.model)}{f'_{number}' * (number > 1)}") for number in count(1))
        return source, self._workspace or next(folder for folder in folders if not folder.exists())

    def _earlier(self) -> dict[Path, tuple[dict[str, Any], int]]:
        folders = [self._workspace.expanduser()] if self._workspace else sorted(Path().iterdir())
        return {folder: found for folder in folders if (found := earlier_work(folder))}
