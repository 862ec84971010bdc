"""`mvcn remove`, `keep`, `rename` and `merge`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import print_saved
from mvcn_fast._common.model_options import ModelOptions

Classes = Annotated[list[str], Argument(help="Names of the model's classes.")]
TextHalf = Annotated[str | None, Option(help="The model's own siglip again, as a folder, to read the new name.")]


def remove(
    model: options.Model,
    classes: Classes,
    output: options.Output,
    *,
    described: ModelOptions,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Remove CLASSES, and what the model remembers of their photos."""
    _edit(lambda each: each.remove(classes), model, described, output, overwrite, json)


def keep(
    model: options.Model,
    output: options.Output,
    classes: Annotated[list[str] | None, Argument(help="Names of the model's classes.")] = None,
    added: Annotated[bool, Option("--added", help="Keep the classes that were added.")] = False,
    *,
    described: ModelOptions,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Keep only CLASSES, or with --added the added ones."""
    _edit(lambda each: each.keep(classes or [], added=added), model, described, output, overwrite, json)


def rename(
    model: options.Model,
    old: Annotated[str, Argument(help="The class's name.")],
    new: Annotated[str, Argument(help="Its new name.")],
    output: options.Output,
    second_backbone: TextHalf = None,
    names: options.Names = None,
    *,
    described: ModelOptions,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Give the class OLD the name NEW."""
    _edit(
        lambda each: each.rename({old: new}, second_backbone=second_backbone, use_names=names),
        model,
        described,
        output,
        overwrite,
        json,
    )


def merge(
    model: options.Model,
    classes: Classes,
    into: Annotated[str, Option(help="A new name, or a class that takes the others in.")],
    output: options.Output,
    second_backbone: TextHalf = None,
    names: options.Names = None,
    *,
    described: ModelOptions,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Make one class of CLASSES."""
    _edit(
        lambda each: each.merge(classes, into, second_backbone=second_backbone, use_names=names),
        model,
        described,
        output,
        overwrite,
        json,
    )


def _edit(
    edit: Callable[[Any], Any], model: str, described: ModelOptions, output: Path, overwrite: bool, json: bool
) -> None:
    from mvcn_fast._storage.folder import model_output
    from mvcn_fast.classifier import Classifier

    with model_output(output, overwrite):
        edited = edit(Classifier.load(model, device="cpu", **described.hints()))
        edited.save(output, overwrite)
    print_saved(edited, output, json)
