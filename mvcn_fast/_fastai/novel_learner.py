"""A Learner for adding classes to a trained model."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from fastai.learner import Learner
from torch.random import fork_rng

from mvcn_fast._data.listing import readable_images
from mvcn_fast._data.samples import Split
from mvcn_fast._errors import MVCNError
from mvcn_fast._fastai.columns import columns_for
from mvcn_fast._fastai.feature_cache import FeatureCache
from mvcn_fast._fastai.frozen import FrozenBackbone, HeadParameters
from mvcn_fast._fastai.learner_adapter import AnyModel, open_model
from mvcn_fast._fastai.learner_fit import LearnerRound
from mvcn_fast._fastai.learner_transforms import transforms_for
from mvcn_fast._fastai.loaders import Device, empty_dls, make_dls, read_data, read_old_photos
from mvcn_fast._fastai.metrics import metrics_for
from mvcn_fast._fastai.transforms import Augment
from mvcn_fast._fastai.view import learner_for
from mvcn_fast._model.assumptions import check_assumed_preprocessing
from mvcn_fast._model.features import DEFAULT_VIEWS
from mvcn_fast._model.opening import for_one_size
from mvcn_fast._model.preprocessing import Augmentation, Transform
from mvcn_fast._model.second_backbone import with_second_backbone
from mvcn_fast._model.teaching import Options, Round


@fork_rng(devices=[])  # building a model and trying the augmentation both draw numbers
def novel_learner(
    base: AnyModel,
    data: Any = None,
    *,
    second_backbone: AnyModel | None = None,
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
    seed: int = 0,
    **learner_options: Any,
) -> Learner:
    """A Learner on a copy of `base`, with a frozen backbone and a row for each class in `data`.

    Old classes keep their indices, and new ones follow in sorted order. Fit it with `cbs=MVCNCallback()`.

    - `base`: A timm or Hugging Face name, a saved folder, a trained Learner, its `.pkl` export, an `nn.Module`, or a
      file of weights. A backbone without a head becomes a classifier of the classes in `data` alone.
    - `data`: Class folders, a .zip, a table, a DataFrame, `{label: photos}` or `DataLoaders`. The validation set may
      hold old classes. Without one, the Learner validates on the plain training images.
    - `second_backbone`: A general model whose features the classes use too: "siglip", which also reads the classes'
      names, the smaller "dinov2", or anything that `base` may be. The result keeps it for later changes.
    - `base_data`: Labelled photos of some or all old classes. The model learns from them what those look like, the
      loss is measured on them, and `max_forgetting` is held on them.
    - `unlabelled`: Folders or files of unsorted photos from where the model works, which it learns from too.
    - `revise_old`: Whether those photos and the names may change the original classes' scores. By default they may
      with a second backbone, and not without one. The choice lasts through later changes.
    - `descriptions`: For a model that reads names, words that stand for a class, as `{label: text}`. A label that
      neither the model nor `data` has becomes a class without photos, and `data` may then be left out.
    - `use_names`: False leaves the names unused, in later changes too.
    - `views`: The backbone's passes over each image, for training: once plain, then augmented.
      None augments afresh at every step.
    - `augment`: From a PIL image to an augmented one, in place of the default crop and flip.
    - `extend`: Classes that the model already has learn from their photos in `data` too.
    - `replace`: The classes that the model already has and that start again from `data`, or True for all such.
    - `vocab`: The old classes' names, or the `Path` of a file that lists them, for a model that does not have them.
    - `transform`: From a PIL image to the model's input, for a model that does not have its own.
    - `arch`: The timm or torchvision architecture of a file of weights.
    - `size`: The side in pixels of the input that those weights were trained on; by default the architecture's.
    - `mean`, `std`: The normalisation that they were trained with, for pixels from 0 to 1.
    - `pretrained`: Whether a timm or torchvision name comes with its weights.
    - `trust_pickle`: Allow a `.pkl` base, although loading one can run any code.
    - `fn_col`: The table's column of file names; by default the one that has them.
    - `label_col`: The table's column of labels; by default its header decides.
    - `folder`: What the table's file names are relative to; by default its own folder.
    - `encoding`: That of a CSV file which is not UTF-8, such as "cp1252" or "utf-16".
    - `class_depth`: Which level of nested folders names the classes, from 1.
    - `skip_unreadable`: Leave out unreadable images with a warning.
    - `bs`: The batch size.
    - `num_workers`: Processes that read images; by default none on a CPU.
    - `device`: By default a GPU if there is one.
    - `seed`: Fixes the cached views and the recipe's random draws.
    - `learner_options`: For `Learner`, such as `metrics` or `opt_func`.
    """
    if views is not None and views < 1:
        raise MVCNError(f"views must be at least 1, or None for fresh augmentation, not {views}")
    reading = {"encoding": encoding, "class_depth": class_depth, "skip_unreadable": skip_unreadable}
    split = (
        Split([], []) if data is None else read_data(data, fn_col=fn_col, label_col=label_col, folder=folder, **reading)
    )
    if not (split.train or descriptions):
        raise MVCNError("there are no photos to learn from")
    if augment is not None and not callable(augment):
        raise MVCNError("`augment` must be one function from a PIL image to another, not a list of batch transforms")
    hints = {"vocab": vocab, "transform": transform, "arch": arch, "size": size, "mean": mean, "std": std}
    old = first = for_one_size(
        open_model(base, pretrained=pretrained, trust_pickle=trust_pickle, **hints), [*split.train, *split.valid]
    )
    if second_backbone is not None:
        other = open_model(second_backbone, named=False, pretrained=pretrained, trust_pickle=trust_pickle)
        old = with_second_backbone(old, other)
    options = Options(
        extend=extend, replace=replace, descriptions=descriptions, revise_old=revise_old, use_names=use_names, seed=seed
    )
    begun = Round.of(old, {sample.label for sample in split.train}, options)
    grown = begun.model
    old_photos = [] if base_data is None else read_old_photos(base_data, grown.classes, **reading)
    unsorted = [] if unlabelled is None else readable_images(unlabelled, skip_unreadable)
    photos = begun.photos(split.train, old_photos, unsorted)
    check_assumed_preprocessing(first, photos.old)

    transforms = transforms_for(grown.preprocessing)
    transforms.opening[0].columns = columns_for(data, split.layout, fn_col, label_col, folder, transforms.columns)
    if augment is not None:
        kept = [step for step in transforms.after_item if not isinstance(step, Augment)]
        transforms = transforms._replace(after_item=[Augment(augmentation=augment), *kept])
    held_out = grown.classes.respelt(split.valid)
    if photos.new:
        dls = make_dls(
            Split(list(photos.new), held_out or list(photos.new)), grown.classes, transforms, device, bs, num_workers
        )
    else:
        dls = empty_dls(grown.classes, transforms, device)
    defaults = {
        "metrics": metrics_for(grown.classes, {sample.label for sample in held_out}),
        "splitter": HeadParameters(grown.head_layers),  # so `unfreeze` finds only the head
        "train_bn": False,
    }
    learn = learner_for(grown, dls, **{**defaults, **learner_options})
    learn._mvcn_round = LearnerRound(begun, photos)
    return learn.add_cbs([FrozenBackbone(), *([] if views is None else [FeatureCache(views, seed)])])
