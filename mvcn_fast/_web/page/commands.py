"""The commands that give an outcome's model, and the files that they read."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from mvcn_fast._backbones.files import as_path
from mvcn_fast._common.atomic import replacing_folder
from mvcn_fast._photos.answers import csv_rows
from mvcn_fast._web.page.outcome import Outcome, Plan
from mvcn_fast._web.page.source import Source
from mvcn_fast._web.page.workspace import Workspace

Options = dict[str, str | bool]
"""Those that are empty or False are left out."""


def commands_for(outcome: Outcome, source: Source, workspace: Workspace, output: Path) -> list[str]:
    """For a POSIX shell. The first reads the base, and each further one what the one before it wrote."""
    steps: list[tuple[str, list[str], Options]] = [
        (
            edit.action,
            [*edit.classes, *[edit.name] * (edit.action == "rename")],
            {"into": edit.action == "merge" and edit.name},
        )
        for edit in outcome.lesson.edits
    ]
    if (plan := outcome.plan).photos:
        inputs, lesson = _inputs(plan, workspace), outcome.lesson
        second = "" if outcome.start is lesson.base else lesson.second_backbone  # it may not have been had
        options: Options = {
            "extend": True,
            "second-backbone": second and str(as_path(second).resolve() if as_path(second).exists() else second),
            "unlabelled": bool(plan.unlabelled) and str(inputs / "unsorted"),
            "device": source.device or "",
        }
        steps.append(("add", [str(inputs / "photos.csv")], options))
    hints = {"arch": source.arch or "", "labels": source.labels or "", "size": str(source.size or "")}
    hints |= {"mean": source.mean or "", "std": source.std or "", "pixel-bits": str(source.pixel_bits or "")}
    return [
        _command(
            action,
            [str(output) if at else source.model, *arguments],
            {
                **options,
                **({"overwrite": True} if at else hints),
                "trust-pickle": source.trust_pickle,
                "output": str(output),
            },
        )
        for at, (action, arguments, options) in enumerate(steps)
    ]


def _command(action: str, arguments: Sequence[str], options: Options) -> str:
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value]
    is_dashed = any(argument.startswith("-") for argument in arguments)
    return shlex.join(["mvcn", action, *([*flags, "--", *arguments] if is_dashed else [*arguments, *flags])])


def _inputs(plan: Plan, workspace: Workspace) -> Path:
    """A folder for each plan, so that a command which was copied keeps its meaning."""
    folder = workspace.folder / "commands" / hashlib.sha256(repr(plan).encode()).hexdigest()[:8]
    if not folder.exists():
        with replacing_folder(folder) as draft:
            _write_table(draft / "photos.csv", plan.photos, workspace)
            for photo in plan.unlabelled:
                link(workspace.photos[photo].path, draft / "unsorted")
    return folder


def _write_table(path: Path, labelled: Sequence[tuple[str, str]], workspace: Workspace) -> None:
    with csv_rows(path) as write:
        for label, photo in labelled:
            # A zero-width space keeps a spreadsheet from running a name, and unlike an apostrophe is not read back.
            guard = "" if label[0].isalnum() else "\u200b"
            write({"file": f"../../photos/{workspace.photos[photo].path.name}", "label": guard + label})


def link(photo: Path, folder: Path, name: str = "") -> Path:
    """Put the photo into `folder`, without a copy where the filesystem allows."""
    folder.mkdir(exist_ok=True)
    try:
        os.link(photo, target := folder / (name or photo.name))
    except OSError:
        shutil.copyfile(photo, target)
    return target
