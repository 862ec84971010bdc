"""The fastai way of adding classes. It begins and ends as `Classifier.add` does, and leaves the fit to a Learner."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from fastai.learner import Learner
from torch.random import fork_rng

from mvcn_fast._backbones.features import DEFAULT_VIEWS
from mvcn_fast._backbones.preprocessing import Augmentation, Transform
from mvcn_fast._common.devices import Device
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.columns import columns_for
from mvcn_fast._fastai.learner_adapter import ModelSource
from mvcn_fast._fastai.learner_transforms import transforms_for
from mvcn_fast._fastai.loaders import read_data
from mvcn_fast._fastai.round_learner import fit_on_own_schedule, learner_for_round
from mvcn_fast._fastai.transforms import Augment
from mvcn_fast._photos.given import read_teaching_photos
from mvcn_fast._recipes.recipe import Recipe
from mvcn_fast._solver.fit_head import get_recipe
from mvcn_fast._teaching.joining import joined
from mvcn_fast._teaching.round import Options, Round
from mvcn_fast.classifier import open_for, open_second


@fork_rng(devices=[])  # building a model and trying the augmentation both draw numbers
def novel_learner(
    base: ModelSource,
    data: Any = None,
    *,
    second_backbone: ModelSource | None = None,
    base_data: Any = None,
    unlabelled: str | Path | Sequence[str | Path] | None = None,
    revise_old: bool | None = None,
    descriptions: Mapping[str, str] | None = None,
    use_names: bool | None = None,
    views: int | None = DEFAULT_VIEWS,
    augment: Augmentation | None = None,
    extend: bool = False,
    replace: bool | Collection[str] = False,
    vocab: Sequence[str] | Path | None = None,
    transform: Transform | None = None,
    arch: str | None = None,
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    pretrained: bool = True,
    trust_pickle: bool = False,
    fn_col: int | str | None = None,
    label_col: int | str | None = None,
    folder: str | Path | None = None,
    encoding: str | None = None,
    class_depth: int | None = None,
    skip_unreadable: bool = False,
    bs: int = 64,
    num_workers: int | None = None,
    device: Device = None,
    seed: int | None = None,
    **learner_options: Any,
) -> Learner:
    """A Learner on a copy of `base`, with a frozen backbone and a row for each class in `data`.

    Old classes keep their indices, and new ones follow in sorted order. Fit it with `cbs=MVCNCallback()`.

    - `base`: Anything that `Classifier.load` opens, with `vocab`, `transform`, `arch`, `size`, `mean`, `std`,
      `pretrained`, `trust_pickle` and `device` as there.
    - `data`: As in `Classifier.add`, like `second_backbone`, `base_data`, `unlabelled`, `revise_old`, `descriptions`,
      `use_names`, `extend` and `replace`. The validation set may hold old classes. Without one, the Learner validates
      on the plain training images.
    - `views`: The backbone's passes over each image, for training: once plain, then augmented.
      None augments afresh at every step.
    - `augment`: From a PIL image to an augmented one, in place of the default crop and flip.
    - `fn_col`: The table's column of file names; by default the one that has them.
    - `label_col`: The table's column of labels; by default its header decides.
    - `folder`: What the table's file names are relative to; by default its own folder.
    - `encoding`: That of a CSV file which is not UTF-8, such as "cp1252" or "utf-16".
    - `class_depth`: Which level of nested folders names the classes, from 1.
    - `skip_unreadable`: Leave out unreadable images with a warning.
    - `bs`: The batch size.
    - `num_workers`: Processes that read images; by default none on a CPU.
    - `seed`: Fixes the cached views and the recipe's random draws. By default the model's last one, or 0.
    - `learner_options`: For `Learner`, such as `metrics` or `opt_func`.
    """
    if augment is not None and not callable(augment):
        raise MVCNError("`augment` must be one function from a PIL image to another, not a list of batch transforms")
    reading: dict[str, Any] = {"encoding": encoding, "class_depth": class_depth, "skip_unreadable": skip_unreadable}
    given = read_teaching_photos(
        data, base_data, unlabelled, read_data, fn_col=fn_col, label_col=label_col, folder=folder, **reading
    )
    hints: dict[str, Any] = {"pretrained": pretrained, "trust_pickle": trust_pickle, "device": device}
    model = open_for(
        given.new.train, base, vocab=vocab, transform=transform, arch=arch, size=size, mean=mean, std=std, **hints
    )
    options = Options(
        extend=extend, replace=replace, descriptions=descriptions, revise_old=revise_old, use_names=use_names, seed=seed
    )
    begun = Round.begin(model, given, options, open_second(second_backbone, **hints))

    transforms = transforms_for(joined(begun.model).preprocessing)
    transforms.opening[0].columns = columns_for(data, given.new.layout, fn_col, label_col, folder, transforms.columns)
    if augment is not None:
        kept = [step for step in transforms.after_item if not isinstance(step, Augment)]
        transforms = transforms._replace(after_item=[Augment(augmentation=augment), *kept])
    return learner_for_round(begun, transforms, views, given.new.valid, bs, num_workers, **learner_options)


def add_classes(
    base: ModelSource,
    data: Any = None,
    recipe: str | Recipe = "auto",
    *,
    base_data: Any = None,
    keep_statistics: bool | None = None,
    **options: Any,
) -> Learner:
    """`novel_learner` and a fit on the recipe's own schedule, in one call. `learn.report` says how it went.

    `options` are those of `novel_learner` and of the recipe, such as `second_backbone`, `unlabelled`, `revise_old`,
    `balance` or `max_forgetting`. `base_data` is as in `novel_learner`, and `keep_statistics` as in `MVCNCallback`.
    """
    for_learner = {*inspect.signature(novel_learner).parameters, "metrics", "path", "model_dir"}
    recipe = get_recipe(recipe, **{name: value for name, value in options.items() if name not in for_learner})
    given = {name: value for name, value in options.items() if name in for_learner}
    learn = novel_learner(base, data, base_data=base_data, **given)
    fit_on_own_schedule(learn, recipe, keep_statistics)
    return learn
