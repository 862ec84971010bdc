"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mvcn_fast._errors import MVCNError

Model = Annotated[str, Argument(help="A saved folder, a timm or Hugging Face name, a file of weights, or a .pkl.")]
Arch = Annotated[str | None, Option(help="The timm or torchvision architecture of a file of weights.")]
Labels = Annotated[str | None, Option(help="The model's classes in order: a file with one a line, JSON, or a,b,c.")]
Size = Annotated[int | None, Option(min=1, help="The side of the model's input in pixels, if it does not say.")]
Mean = Annotated[str | None, Option(help="What the model's training subtracted from pixels of 0 to 1, as R,G,B.")]
Std = Annotated[str | None, Option(help="What the model's training then divided them by, as R,G,B.")]
Output = Annotated[Path, Option("--output", "-o", help="The folder to save to, or NAME.pkl for a fastai export.")]
UnknownRate = Annotated[float, Option(help="Roughly the share of known photos that may be flagged as unknown.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, ... By default a GPU if there is one.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes every random draw.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output of the same kind.")]
TrustPickle = Annotated[
    bool, Option("--trust-pickle", help="Load a pickle, such as a fastai .pkl, which can run any code.")
]
SkipUnreadable = Annotated[bool, Option("--skip-unreadable", help="Leave out unreadable photos, with a warning.")]
FileColumn = Annotated[
    str | None, Option(help="The table's column of file names, by name or from 0. By default the one that has them.")
]
LabelColumn = Annotated[
    str | None, Option(help="The table's column of labels, by name or from 0. By default the header decides.")
]
Folder = Annotated[Path | None, Option(help="What the table's file names are relative to. By default its own folder.")]
Encoding = Annotated[str | None, Option(help="The encoding of a CSV file that is not UTF-8: cp1252, utf-16, ...")]
ClassDepth = Annotated[int | None, Option(min=1, help="Which level of nested folders names the classes, from 1.")]


def model_hints(
    arch: str | None, labels: str | None, size: int | None, trust_pickle: bool, mean: str | None, std: str | None
) -> dict[str, Any]:
    """The keywords of `load_classifier` that say what a model is."""
    vocab: Path | list[str] | None = None
    if labels is not None:
        is_list = "," in labels and not os.path.isfile(os.path.expanduser(labels))
        vocab = [name.strip() for name in labels.split(",")] if is_list else Path(labels)
    levels = {"mean": _numbers(mean, "--mean"), "std": _numbers(std, "--std")}
    return {"arch": arch, "vocab": vocab, "size": size, "trust_pickle": trust_pickle, **levels}


def _numbers(text: str | None, option: str) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise MVCNError(f"{option} takes a number for each channel, such as 0.5,0.5,0.5, not {text!r}") from None


def reading_options(
    fn_col: str | None,
    label_col: str | None,
    folder: Path | None,
    encoding: str | None,
    class_depth: int | None,
    skip_unreadable: bool,
) -> dict[str, Any]:
    """The keywords of `read_split`."""
    files, labels = (int(column) if column and column.isdecimal() else column for column in (fn_col, label_col))
    return {
        "fn_col": files,
        "label_col": labels,
        "folder": folder,
        "encoding": encoding,
        "class_depth": class_depth,
        "skip_unreadable": skip_unreadable,
    }
