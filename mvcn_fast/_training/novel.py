"""A Learner for adding classes to a trained model."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from fastai.learner import Learner, Metric
from fastai.metrics import accuracy

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.listing import Split
from mvcn_fast._models.classes import Classes
from mvcn_fast._models.head import find_head
from mvcn_fast._models.preprocessing import Preprocessing
from mvcn_fast._training.addition import Addition
from mvcn_fast._training.base import BaseModel, resolve_base
from mvcn_fast._training.cache import FeatureCache
from mvcn_fast._training.data import Device, empty_dls, make_dls, read_data, with_model_labels
from mvcn_fast._training.features import DEFAULT_VIEWS
from mvcn_fast._training.learner import FrozenBackbone, RowAccuracy, make_learner
from mvcn_fast._training.transforms import Augment, Augmentation, preprocessing_of


def novel_learner(
    base: BaseModel,
    data: Any,
    *,
    views: int | None = DEFAULT_VIEWS,
    augment: Augmentation | None = None,
    replace: bool | Collection[str] = False,
    vocab: Sequence[str] | None = None,
    transform: Preprocessing | None = None,
    pretrained: bool = True,
    trust_pickle: bool = False,
    fn_col: int | str = 0,
    label_col: int | str = 1,
    folder: str | Path | None = None,
    skip_unreadable: bool = False,
    bs: int = 64,
    num_workers: int | None = None,
    device: Device = None,
    seed: int = 0,
    **learner_options: Any,
) -> Learner:
    """A Learner on a copy of `base`, with a frozen backbone and a row for each class in `data`.

    Old classes keep their indices, and new ones follow in sorted order. Fit it with `cbs=MVCNCallback()`.

    - `base`: A timm name, a saved folder, a trained Learner, its `.pkl` export, or an `nn.Module`.
    - `data`: Class folders, a CSV file, a DataFrame or `DataLoaders`. The validation set may hold old classes.
      Without one, the Learner validates on the plain training images.
    - `views`: How often the backbone sees each image: once plain, then augmented. None augments afresh at every step.
    - `augment`: From a PIL image to an augmented one, in place of the default crop and flip.
    - `replace`: The classes that the model already has and that `data` replaces, or True for all such.
    - `vocab`: The old classes' names, for an `nn.Module`.
    - `transform`: From a PIL image to the model's input, for an `nn.Module`.
    - `pretrained`: Whether a timm name comes with its weights.
    - `trust_pickle`: Allow a `.pkl` base, although loading one can run any code.
    - `fn_col`: The table's column of file names.
    - `label_col`: The table's column of labels.
    - `folder`: What the table's file names are relative to; by default the CSV file's folder.
    - `skip_unreadable`: Leave out unreadable images with a warning.
    - `bs`: The batch size.
    - `num_workers`: Processes that read images; by default none on a CPU.
    - `device`: By default a GPU if there is one.
    - `seed`: Fixes the cached views and the recipe's random draws.
    - `learner_options`: For `Learner`, such as `metrics` or `opt_func`.
    """
    if views is not None and views < 1:
        raise MVCNError(f"views must be at least 1, or None for fresh augmentation, not {views}")
    split = read_data(data, fn_col=fn_col, label_col=label_col, folder=folder, skip_unreadable=skip_unreadable)
    if not split.train:
        raise MVCNError("the data has no training images")
    model, old, transforms = resolve_base(base, vocab, transform, pretrained, trust_pickle)
    if augment is not None:
        if not callable(augment):
            raise MVCNError(
                "`augment` must be one function from a PIL image to another, not a list of batch transforms"
            )
        kept = [step for step in transforms.after_item if not isinstance(step, Augment)]
        transforms = transforms._replace(after_item=[Augment(augmentation=augment), *kept])

    example = preprocessing_of(empty_dls(["any"], transforms, "cpu"))(split.train[0])
    head = find_head(model.cpu(), example[None].to(next(model.parameters(), example).dtype))
    if old is None:
        raise MVCNError(f"this model does not name its {head.n_classes} classes: pass them as `vocab=`")
    if len(old.names) != head.n_classes:
        raise MVCNError(f"the vocabulary has {len(old.names)} names, but the model has {head.n_classes} classes")
    labels = {sample.label for sample in split.train}
    classes, novel_rows = old.with_novel(labels, [replace] if isinstance(replace, str) else replace)
    model.requires_grad_(False)
    head.grow(len(classes.names) - len(old.names))
    head.requires_grad_(True)
    for module in model.modules():
        if getattr(module, "num_classes", None) == len(old.names):
            module.num_classes = len(classes.names)  # type: ignore[assignment]

    if hasattr(model, "pretrained_cfg"):
        model.pretrained_cfg = {**model.pretrained_cfg, "label_names": list(classes.names)}  # type: ignore

    support, held_out = with_model_labels(split.train, classes), with_model_labels(split.valid, classes)
    dls = make_dls(Split(support, held_out or support), classes.names, transforms, device, bs, num_workers)
    learner_options.setdefault("metrics", _metrics(classes, {sample.label for sample in held_out}))
    # The default splitter takes the parameters that need gradients, so `unfreeze` finds only the head.
    learn = make_learner(dls, model, classes, **{"train_bn": False, **learner_options})
    learn._mvcn_addition = Addition.begin(head, classes, novel_rows, seed)
    return learn.add_cbs([FrozenBackbone(), *([] if views is None else [FeatureCache(views, seed)])])


def _metrics(classes: Classes, held_out: Collection[str]) -> list[Metric]:
    rows = set(range(len(classes.names)))
    if not held_out:
        return [RowAccuracy("support_accuracy", rows)]
    if {classes.names[row] for row in classes.added}.issuperset(held_out):
        return [accuracy]
    return [
        accuracy,
        RowAccuracy("novel_accuracy", classes.added),
        RowAccuracy("base_accuracy", rows - {*classes.added}),
    ]
