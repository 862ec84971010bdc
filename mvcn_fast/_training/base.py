"""Whatever the user calls a base model, as a private copy with its classes and transforms."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

from fastai.data.transforms import Categorize
from fastai.learner import Learner, load_learner
from fastai.losses import BCEWithLogitsLossFlat
from torch import nn

from mvcn_fast._errors import MVCNError
from mvcn_fast._models.classes import Classes, named_classes, timm_classes
from mvcn_fast._models.head import MULTI_LABEL_REASON
from mvcn_fast._models.named import load_model
from mvcn_fast._models.preprocessing import Preprocessing, model_preprocessing
from mvcn_fast._training.borrowed import transforms_of
from mvcn_fast._training.data import has_transform, is_multi_label
from mvcn_fast._training.transforms import Transforms, plain_transforms

BaseModel: TypeAlias = str | Path | Learner | nn.Module


class Base(NamedTuple):
    model: nn.Module
    classes: Classes | None
    transforms: Transforms


def resolve_base(
    base: BaseModel,
    vocab: Sequence[str] | None = None,
    transform: Preprocessing | None = None,
    pretrained: bool = True,
    trust_pickle: bool = False,
) -> Base:
    if is_export(base):
        base = load_export(Path(base).expanduser(), trust_pickle)  # type: ignore[arg-type]
    classes: Classes | None
    if isinstance(base, Learner):
        refuse_multi_label(base)
        model, classes = deepcopy(base.model), classes_of(base)
    elif isinstance(base, nn.Module):
        model, classes = deepcopy(base), timm_classes(base)
    elif isinstance(base, (str, Path)):
        model, classes = load_model(base, pretrained)
    else:
        raise MVCNError(f"`base` must be a timm name, a folder, a Learner or an nn.Module, not {type(base).__name__}")

    if transform is not None:
        transforms = plain_transforms(transform)
    elif isinstance(base, Learner):
        transforms = transforms_of(base.dls)
    elif hasattr(model, "pretrained_cfg"):
        transforms = plain_transforms(model_preprocessing(model))
    else:
        raise MVCNError("a plain nn.Module needs `transform=`, from a PIL image to its input, and `vocab=`")
    if vocab is not None:
        given = named_classes(vocab)
        classes = given if classes is None else replace(given, added=classes.added, memory=classes.memory)
    return Base(model.eval(), classes, transforms)


def classes_of(learn: Learner) -> Classes | None:
    """What we know of any Learner's classes. Its vocabulary has the last word, since users swap `learn.dls`."""
    known: Classes | None = vars(learn).get("_mvcn_classes")
    if (vocab := getattr(learn.dls, "vocab", None)) is None:
        return known
    listed = named_classes(vocab)
    if known is None or list(known.names) != listed.names[: len(known.names)]:
        return listed
    return replace(known, names=listed.names)


def require_classes(learn: Learner) -> Classes:
    if (classes := classes_of(learn)) is None:
        raise MVCNError("this Learner has no class names: its DataLoaders need a `vocab`")
    return classes


def refuse_multi_label(learn: Learner) -> None:
    # A single-label model may be trained with binary cross-entropy too, so the labels have the first word.
    binary_loss = isinstance(learn.loss_func, (BCEWithLogitsLossFlat, nn.BCEWithLogitsLoss, nn.BCELoss))
    if is_multi_label(learn.dls) or (binary_loss and not has_transform(learn.dls, Categorize)):
        raise MVCNError(f"this model is multi-label: {MULTI_LABEL_REASON}")


def is_export(path: object) -> bool:
    return (
        isinstance(path, (str, Path)) and Path(path).suffix.lower() == ".pkl" and not Path(path).expanduser().is_dir()
    )


def load_export(path: Path, trust_pickle: bool) -> Learner:
    if not path.is_file():
        raise MVCNError(f"{path} does not exist")
    if not trust_pickle:
        raise MVCNError(
            f"{path} is a pickle, and loading one can run any code: "
            "if you trust it, pass `trust_pickle=True` or `--trust-pickle`"
        )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "load_learner")  # the user has just answered that warning
            learn = load_learner(path)
    except Exception as error:  # unpickling runs the file's own code, which may raise anything
        raise MVCNError(
            f"{path} is damaged, or needs code that is not here ({' '.join(str(error).split())})"
        ) from error
    if not isinstance(learn, Learner):
        raise MVCNError(f"{path} was not written by `learn.export`")
    return learn
