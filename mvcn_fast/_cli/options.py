"""Arguments and options that several commands share."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mvcn_fast._common.model_options import ModelOptions

Model = Annotated[str, Argument(help="A saved folder, a timm or Hugging Face name, a file of weights, or a .pkl.")]
Output = Annotated[Path, Option("--output", "-o", help="The folder to save to, or NAME.pkl for a fastai export.")]
UnknownRate = Annotated[float, Option(help="Roughly the share of known photos that may be flagged as unknown.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, ... By default a GPU if there is one.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes every random draw.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output of the same kind.")]
TrustPickle = Annotated[
    bool, Option("--trust-pickle", help="Load a pickle, such as a fastai .pkl, which can run any code.")
]
PixelBits = Annotated[
    int | None, Option(min=8, max=16, help="The bits that 16-bit photos use, such as 12. The model keeps it.")
]
SkipUnreadable = Annotated[bool, Option("--skip-unreadable", help="Leave out unreadable photos, with a warning.")]
Encoding = Annotated[str | None, Option(help="The encoding of a CSV file that is not UTF-8: cp1252, utf-16, ...")]
ClassDepth = Annotated[int | None, Option(min=1, help="Which level of nested folders names the classes, from 1.")]


SecondBackbone = Annotated[
    str | None, Option(help="A general model that looks at the photos too: siglip, dinov2, or any other.")
]
Unlabelled = Annotated[list[Path] | None, Option(help="Unsorted photos, to learn from. May be repeated.")]
Names = Annotated[
    bool | None, Option(help="Whether a model such as siglip reads the class names. On until you switch it off.")
]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read labelled photos."""

    fn_col: str | None = None
    label_col: str | None = None
    folder: Path | None = None
    encoding: str | None = None
    class_depth: int | None = None
    skip_unreadable: bool = False

    def keywords(self) -> dict[str, Any]:
        """Return those of `read_split`."""
        columns = {"fn_col": self.fn_col, "label_col": self.label_col}
        return asdict(self) | {name: int(text) for name, text in columns.items() if text and text.isdecimal()}


# The option for each field of a group.
_GROUPS: dict[type, dict[str, Any]] = {
    ModelOptions: {
        "arch": Annotated[str | None, Option(help="The timm or torchvision architecture of a file of weights.")],
        "labels": Annotated[
            str | None, Option(help="The model's classes in order: a file with one a line, JSON, or a,b,c.")
        ],
        "size": Annotated[
            int | None, Option(min=1, help="The side of the model's input in pixels, if it does not say.")
        ],
        "mean": Annotated[
            str | None, Option(help="What the model's training subtracted from pixels of 0 to 1, as R,G,B.")
        ],
        "std": Annotated[str | None, Option(help="What the model's training then divided them by, as R,G,B.")],
        "pixel_bits": PixelBits,
        "trust_pickle": TrustPickle,
    },
    Reading: {
        "fn_col": Annotated[
            str | None,
            Option(help="The table's column of file names, by name or from 0. By default the one that has them."),
        ],
        "label_col": Annotated[
            str | None, Option(help="The table's column of labels, by name or from 0. By default the header decides.")
        ],
        "folder": Annotated[
            Path | None, Option(help="What the table's file names are relative to. By default its own folder.")
        ],
        "encoding": Encoding,
        "class_depth": ClassDepth,
        "skip_unreadable": SkipUnreadable,
    },
}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command as typer needs it, with an option for each field of a `ModelOptions` or a `Reading`."""
    parameters, groups = [], {}
    for each in signature(command).parameters.values():
        if (group := each.annotation) not in tuple(_GROUPS):
            parameters.append(each.replace(kind=Parameter.KEYWORD_ONLY))
            continue
        groups[each.name] = group
        for name, option in _GROUPS[group].items():
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=getattr(group, name), annotation=option))

    @wraps(command)
    def expanded(**given: Any) -> None:
        made = {name: group(**{key: given.pop(key) for key in _GROUPS[group]}) for name, group in groups.items()}
        command(**given, **made)

    vars(expanded)["__signature__"] = Signature(parameters)
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded
