"""`mvcn remove`, `keep`, `rename` and `merge`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.models import model_output, open_model, save_model
from mvcn_fast._cli.output import one_line, print_json

Classes = Annotated[list[str], Argument(help="Names of the model's classes.")]


def remove(
    model: options.Model,
    classes: Classes,
    output: options.Output,
    arch: options.Arch = None,
    labels: options.Labels = None,
    size: options.Size = None,
    mean: options.Mean = None,
    std: options.Std = None,
    trust_pickle: options.TrustPickle = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Remove CLASSES, and what the model remembers of their photos."""
    hints = options.model_hints(arch, labels, size, trust_pickle, mean, std)
    _edit("remove", [classes], model, hints, output, overwrite, json)


def keep(
    model: options.Model,
    output: options.Output,
    classes: Annotated[list[str] | None, Argument(help="Names of the model's classes.")] = None,
    added: Annotated[bool, Option("--added", help="Keep the classes that were added.")] = False,
    arch: options.Arch = None,
    labels: options.Labels = None,
    size: options.Size = None,
    mean: options.Mean = None,
    std: options.Std = None,
    trust_pickle: options.TrustPickle = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Keep only CLASSES, or with --added the added ones."""
    hints = options.model_hints(arch, labels, size, trust_pickle, mean, std)
    _edit("keep", [classes or [], added], model, hints, output, overwrite, json)


def rename(
    model: options.Model,
    old: Annotated[str, Argument(help="The class's name.")],
    new: Annotated[str, Argument(help="Its new name.")],
    output: options.Output,
    arch: options.Arch = None,
    labels: options.Labels = None,
    size: options.Size = None,
    mean: options.Mean = None,
    std: options.Std = None,
    trust_pickle: options.TrustPickle = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Give the class OLD the name NEW."""
    hints = options.model_hints(arch, labels, size, trust_pickle, mean, std)
    _edit("rename", [{old: new}], model, hints, output, overwrite, json)


def merge(
    model: options.Model,
    classes: Classes,
    into: Annotated[str, Option(help="A new name, or a class that takes the others in.")],
    output: options.Output,
    arch: options.Arch = None,
    labels: options.Labels = None,
    size: options.Size = None,
    mean: options.Mean = None,
    std: options.Std = None,
    trust_pickle: options.TrustPickle = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Make one class of CLASSES."""
    hints = options.model_hints(arch, labels, size, trust_pickle, mean, std)
    _edit("merge", [classes, into], model, hints, output, overwrite, json)


def _edit(
    name: str, arguments: list[Any], model: str, hints: dict[str, Any], output: Path, overwrite: bool, json: bool
) -> None:
    with model_output(output, overwrite):
        edited = getattr(open_model(model, "cpu", **hints), name)(*arguments)
        save_model(edited, output, overwrite)
    if json:
        print_json({"output": str(output), "classes": len(edited.classes.names)})
    else:
        print(f"Saved {len(edited.classes.names)} classes to {one_line(output)}")
