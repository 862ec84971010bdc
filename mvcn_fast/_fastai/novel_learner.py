"""A Learner for adding classes to a trained model."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace as changed
from pathlib import Path
from typing import Any

from fastai.learner import Learner
from torch.random import fork_rng

from mvcn_fast._data.listing import readable_images
from mvcn_fast._data.samples import Sample, Split, abridge
from mvcn_fast._errors import MVCNError
from mvcn_fast._fastai.columns import columns_for
from mvcn_fast._fastai.feature_cache import FeatureCache
from mvcn_fast._fastai.frozen import FrozenBackbone, HeadParameters
from mvcn_fast._fastai.further_photos import FurtherPhotos, counted_once, read_old_photos
from mvcn_fast._fastai.learner_adapter import AnyModel, open_model
from mvcn_fast._fastai.learner_transforms import transforms_for
from mvcn_fast._fastai.loaders import Device, make_dls, read_data
from mvcn_fast._fastai.metrics import metrics_for
from mvcn_fast._fastai.transforms import Augment, OpenImage
from mvcn_fast._fastai.view import learner_for
from mvcn_fast._model.advice import SECOND_BACKBONE
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.features import DEFAULT_VIEWS
from mvcn_fast._model.preprocessing import Augmentation, Transform, resizes
from mvcn_fast._model.rounds import with_new_classes
from mvcn_fast._model.second_backbone import with_second_backbone


@fork_rng(devices=[])  # building a model and trying the augmentation both draw numbers
def novel_learner(
    base: AnyModel,
    data: Any,
    *,
    second_backbone: AnyModel | None = None,
    base_data: Any = None,
    unlabelled: str | Path | Sequence[str | Path] | None = None,
    revise_old: bool = False,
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
    - `data`: Class folders, a .zip, a table, a DataFrame or `DataLoaders`. The validation set may hold old classes.
      Without one, the Learner validates on the plain training images.
    - `second_backbone`: A general model whose features the new classes use too, such as "facebook/dinov2-small". It
      may be anything that `base` may. The result keeps it for later additions.
    - `base_data`: Labelled photos of some or all old classes. The loss is measured on them, `max_forgetting` is held on
      them, and a second backbone learns from them what the old classes look like.
    - `unlabelled`: Folders or files of unsorted photos from where the model works, for a second backbone to learn from.
    - `revise_old`: Let a second backbone change the old classes' scores too, where those photos show that it helps.
    - `views`: How often the backbone sees each image: once plain, then augmented. None augments afresh at every step.
    - `augment`: From a PIL image to an augmented one, in place of the default crop and flip.
    - `extend`: Classes that the model already has learn from their photos in `data` too.
    - `replace`: The classes that the model already has and that start again from `data`, or True for all such.
    - `vocab`: The old classes' names, or the `Path` of a file that lists them, for a model that does not have them.
    - `transform`: From a PIL image to the model's input, for a model that does not have its own.
    - `arch`: The timm or torchvision architecture of a file of weights.
    - `size`: The side in pixels of the input that those weights were trained on; by default the architecture's.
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
    split = read_data(data, fn_col=fn_col, label_col=label_col, folder=folder, **reading)
    if not split.train:
        raise MVCNError("the data has no training images")
    if augment is not None and not callable(augment):
        raise MVCNError("`augment` must be one function from a PIL image to another, not a list of batch transforms")
    hints = {"vocab": vocab, "transform": transform, "arch": arch, "size": size, "mean": mean, "std": std}
    old = _for_one_size(open_model(base, pretrained=pretrained, trust_pickle=trust_pickle, **hints), split)
    if second_backbone is not None:
        other = open_model(second_backbone, named=False, pretrained=pretrained, trust_pickle=trust_pickle)
        old = with_second_backbone(old, other)
    if not old.second_width and (unlabelled is not None or revise_old):
        message = "`unlabelled` and `revise_old` (--unlabelled, --revise-old) have no effect without a second backbone"
        warnings.warn(f"{message}: add {SECOND_BACKBONE}", stacklevel=3)
    labels = {sample.label for sample in split.train}
    grown = with_new_classes(old, labels, [replace] if isinstance(replace, str) else replace, extend, seed, revise_old)
    old_photos = [] if base_data is None else read_old_photos(grown, base_data, **reading)
    support, old_photos, copies = counted_once(grown.classes.respelt(split.train), old_photos)
    unsorted = [] if unlabelled is None else readable_images(unlabelled, skip_unreadable)
    further = FurtherPhotos(old_photos, unsorted if grown.second_width else [], copies)

    transforms = transforms_for(grown.preprocessing)
    transforms.opening[0].columns = columns_for(data, split.layout, fn_col, label_col, folder, transforms.columns)
    if augment is not None:
        kept = [step for step in transforms.after_item if not isinstance(step, Augment)]
        transforms = transforms._replace(after_item=[Augment(augmentation=augment), *kept])
    held_out = grown.classes.respelt(split.valid)
    dls = make_dls(Split(support, held_out or support), grown.classes, transforms, device, bs, num_workers)
    defaults = {
        "metrics": metrics_for(grown.classes, {sample.label for sample in held_out}),
        "splitter": HeadParameters(grown.head_layers),  # so `unfreeze` finds only the head
        "train_bn": False,
    }
    learn = learner_for(grown, dls, **{**defaults, **learner_options})
    return learn.add_cbs([FrozenBackbone(), further, *([] if views is None else [FeatureCache(views, seed)])])


def _for_one_size(classifier: Classifier, split: Split) -> Classifier:
    """A model that does not resize is made for the size of these photos, which must all have it to share a batch."""
    if resizes(classifier.preprocessing):
        return classifier
    samples: list[Sample] = [*split.train, *split.valid]
    sizes = [OpenImage()(sample).size for sample in samples]
    ((width, height), _), *others = Counter(sizes).most_common()
    if others:
        odd = [
            f"{sample.image if isinstance(sample.image, Path) else sample.label} ({size[0]} x {size[1]})"
            for sample, size in zip(samples, sizes, strict=True)
            if size != (width, height)
        ]
        raise MVCNError(
            f"this model does not resize its photos, so all need one size. Most are {width} x {height}, but not "
            f"{abridge(odd)}: resize them to the size that it was trained on"
        )
    return changed(classifier, photo_size=classifier.photo_size or (width, height))
