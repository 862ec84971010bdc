"""A Learner for the base stage: any timm backbone with one linear head, its images and their transforms."""

import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from fastai.losses import CrossEntropyLossFlat
from fastai.metrics import AccumMetric
from fastai.torch_core import TensorImage, no_random, num_distrib
from fastai.vision.core import PILImage
from fasttransform import Transform
from timm.data import resolve_input_data_config
from torch import Tensor, nn

from mvcn_fast._backbones.adapters import Hints
from mvcn_fast._backbones.adapters.from_timm import create_model
from mvcn_fast._backbones.classes import Classes
from mvcn_fast._backbones.files import as_path, config_of
from mvcn_fast._backbones.layers import find_head
from mvcn_fast._backbones.preprocessing import Augmentation, paper_augmentation, timm_steps
from mvcn_fast._common.devices import Device, choose_device
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.checkpointer import describe_data
from mvcn_fast._fastai.loaders import make_dls, read_data
from mvcn_fast._fastai.transforms import Augment, OpenImage, Preprocess, Transforms
from mvcn_fast._fastai.view import carry, network_of
from mvcn_fast._photos.datasets import hold_out, is_dataset, read_dataset
from mvcn_fast._photos.listing import _conflicts, spelling_mistakes
from mvcn_fast._photos.pixels import checked_bits, side_for
from mvcn_fast._photos.samples import Listing, Split, abridge
from mvcn_fast._storage.folder import read_folder
from mvcn_fast._training.presets import FROM_SCRATCH, FROM_WEIGHTS, HEAD_ALONE, Pretraining, get_preset
from mvcn_fast._training.pretrain_loop import PretrainLearner, StillBackbone


def pretrain_learner(
    data: Any,
    arch: str | Path | None = None,
    *,
    preset: str | None = None,
    pretrained: bool | None = None,
    freeze: bool | None = None,
    size: int | None = None,
    pixel_bits: int | None = None,
    model_args: Mapping[str, Any] | None = None,
    augment: bool | Augmentation = True,
    flip: bool = True,
    min_scale: float = 0.08,
    valid_pct: float = 0.1,
    split_file: str | Path | None = None,
    fn_col: int | str | None = None,
    label_col: int | str | None = None,
    folder: str | Path | None = None,
    encoding: str | None = None,
    class_depth: int | None = None,
    skip_unreadable: bool = False,
    bs: int | None = None,
    mixed_precision: bool | None = None,
    num_workers: int | None = None,
    device: Device = None,
    seed: int = 0,
    **learner_options: Any,
) -> PretrainLearner:
    """A Learner for the classes in `data`, in sorted order. Train it with `fit_sgd`, as in the paper, or any other fit.

    - `data`: Class folders, a .zip, a table, a DataFrame, `DataLoaders`, or a data set, whose base classes are taken.
    - `arch`: A timm name, "resnet12" among them, or a saved folder. By default the preset's.
    - `preset`: The paper's settings for a data set, such as "mini-imagenet". Other arguments override them.
    - `pretrained`: Whether to start from the weights that `arch` comes with. By default only for a saved folder.
    - `freeze`: Train the head alone. The backbone stays as it is, BatchNorm statistics included.
    - `size`: The side of the input in pixels; by default the architecture's own.
    - `pixel_bits`: As in `Classifier.load`.
    - `model_args`: For `timm.create_model`, such as `drop_block_rate`, or ResNet-12's `widths`.
    - `augment`: True for the paper's crop, colour jitter and flip; False for none; or from a PIL image to another.
    - `flip`: Whether the paper's augmentation may mirror an image.
    - `min_scale`: The least share of an image's area that its crop keeps.
    - `valid_pct`: The share of each class that is held out where `data` has no validation set.
    - `split_file`: A JSON file whose lists "base" and "novel" divide the class folders in `data`.
    - `fn_col`: The table's column of file names; by default the one that has them.
    - `label_col`: The table's column of labels; by default its header decides.
    - `folder`: What the table's file names are relative to; by default its own folder.
    - `encoding`: That of a CSV file which is not UTF-8, such as "cp1252" or "utf-16".
    - `class_depth`: Which level of nested folders names the classes, from 1.
    - `skip_unreadable`: Leave out unreadable images with a warning.
    - `bs`: The batch size, over all processes together.
    - `mixed_precision`: By default on a GPU only. On a CPU it pays where there are bfloat16 instructions.
    - `num_workers`: Processes that read images; by default none on a CPU.
    - `device`: By default a GPU if there is one.
    - `seed`: Fixes the first weights, the held-out images, and the order and augmentation in every fit.
    - `learner_options`: For `Learner`, such as `metrics` or `opt_func`.
    """
    name = None if arch is None else str(arch)
    settings = _settings(preset, name, pretrained, freeze=freeze, size=size, batch_size=bs, model_args=model_args)
    if not (0 < min_scale <= 1 and 0 < valid_pct < 1):
        raise MVCNError(f"min_scale and valid_pct are shares between 0 and 1, not {min_scale} and {valid_pct}")
    device, processes = choose_device(device), max(1, num_distrib())
    if processes > 1:
        from mvcn_fast._fastai.distributed import join_processes

        device = join_processes(device)

    reading = {
        "fn_col": fn_col,
        "label_col": label_col,
        "folder": folder,
        "encoding": encoding,
        "class_depth": class_depth,
    }
    split = read_base_split(data, split_file, valid_pct, seed, skip_unreadable=skip_unreadable, **reading)
    names = sorted({sample.label for sample in split.train})
    own_batch = min(settings.batch_size, len(split.train)) // processes
    if own_batch < 2:
        raise MVCNError(f"each process needs a batch of 2 images or more, so a batch size of at least {2 * processes}")
    with no_random(seed):
        model = new_model(settings, names)
        transforms = pretraining_transforms(model, augment, flip, min_scale)
        transforms.opening[0].pixel_bits = checked_bits(pixel_bits)
        dls = make_dls(split, Classes(names), transforms, device, own_batch, num_workers)
    dls.train.drop_last = True  # BatchNorm cannot train on a last batch of one image

    # Unlike fastai's `accuracy`, this leaves out the images that pad the processes' shares to one length.
    metric = AccumMetric(_share_equal, dim_argmax=-1, name="accuracy")
    defaults = {"loss_func": CrossEntropyLossFlat(), "metrics": metric, "train_bn": not settings.freeze}
    learn = PretrainLearner(dls, model.to(device), **{**defaults, **learner_options})
    carry(learn, network_of(learn))
    learn._mvcn_settings = settings
    learn._mvcn_mixed_precision = device.type == "cuda" if mixed_precision is None else mixed_precision
    learn._mvcn_inputs = {
        "seed": seed,
        "data": describe_data(split),
        "augment": augment if isinstance(augment, bool) else "custom",
        "flip": flip,
        "min_scale": min_scale,
    }
    return learn.add_cb(StillBackbone()) if settings.freeze else learn


def _settings(preset: str | None, arch: str | None, pretrained: bool | None, **given: Any) -> Pretraining:
    if pretrained is None and arch and is_folder(arch):
        pretrained = True
    if preset is not None:
        defaults = get_preset(preset).pretraining
    elif pretrained:
        defaults = HEAD_ALONE if given["freeze"] else FROM_WEIGHTS
    else:
        defaults = FROM_SCRATCH
    settings = defaults.changed(arch=arch, pretrained=pretrained, **given)
    if not settings.arch:
        raise MVCNError("name a backbone with `arch` (--arch), such as resnet12, or choose a `preset` (--preset)")
    if settings.freeze and not settings.pretrained:
        raise MVCNError("a frozen backbone would keep its random weights: add `pretrained=True` (--pretrained)")
    return settings


def _share_equal(predicted: Tensor, labels: Tensor) -> Tensor:
    return torch.eq(predicted, labels).float().mean()


def read_base_split(
    data: Any, split_file: str | Path | None, valid_pct: float, seed: int, *, skip_unreadable: bool, **options: Any
) -> Split:
    """Images of two classes or more, with a validation set. `options` are those of `read_split`."""
    if split_file is not None or is_dataset(data):
        split = _read_dataset(data, split_file, skip_unreadable)
    else:
        split = read_data(data, skip_unreadable=skip_unreadable, allow_conflicts=True, **options)
        _warn_of_conflicts(split)
    if not split.valid:
        split = hold_out(split.train, valid_pct, seed, limit=None)

    names = {sample.label for sample in split.train}
    if mistakes := spelling_mistakes(names):
        raise MVCNError(mistakes[0])
    if len(names) < 2:
        raise MVCNError(f"a classifier needs training images of two classes or more, but the data has {len(names)}")
    if not split.valid:
        raise MVCNError("each class has only one image, which leaves none to validate on: add more")
    if stray := sorted({sample.label for sample in split.valid} - names):
        raise MVCNError(f"these classes have validation images, but none to train on: {abridge(stray)}")
    return split


def _read_dataset(path: Any, split_file: str | Path | None, skip_unreadable: bool) -> Split:
    if not isinstance(path, str | Path):
        raise MVCNError("a split file divides class folders: give their folder as the data")
    dataset = read_dataset(path, split_file, skip_unreadable=skip_unreadable, for_pretraining=True)
    if dataset.is_features:
        raise MVCNError(
            f"{path} has features but no images/ or JPEGImages/ to train a backbone on: "
            "`mvcn benchmark` trains its base head from the features"
        )
    return dataset.base


def _warn_of_conflicts(split: Split) -> None:
    """Not an error, as it is among a few photos: CIFAR-100 itself has such images, and they do little harm."""
    are_files = all(isinstance(sample.image, Path) for sample in split.train + split.valid)
    if are_files and (conflicts := _conflicts(split, {}, Listing(Path.cwd()))):
        warnings.warn(f"The same image is in two classes: {abridge(conflicts)}.", stacklevel=4)


def new_model(settings: Pretraining, names: Sequence[str]) -> nn.Module:
    """Its timm configuration holds the class names and the input size, so that both travel with it."""
    try:
        model = _create(settings, len(names))
        # Transformers build their position embedding for one size.
        own = model.pretrained_cfg
        if own.get("fixed_input_size") and settings.size not in (None, own["input_size"][-1]):
            model = _create(settings, len(names), img_size=settings.size)
    except MVCNError:
        raise
    except (TypeError, ValueError, RuntimeError, AssertionError) as error:
        cause = " ".join(str(error).split())[:200]
        raise MVCNError(f"timm cannot build {settings.arch} with this size and these arguments: {cause}") from error

    config = timm.data.resolve_input_data_config(model)
    if settings.size:
        config["input_size"] = (config["input_size"][0], settings.size, settings.size)
    config["crop_pct"] = settings.crop_pct or config["crop_pct"]
    outdated = ("file", "source", "label_descriptions", "pool_size", "test_input_size", "test_crop_pct")
    kept = {key: value for key, value in model.pretrained_cfg.items() if key not in outdated}
    model.default_cfg = model.pretrained_cfg = {**kept, **config, "num_classes": len(names), "label_names": list(names)}

    head = find_head(model, torch.randn(1, *config["input_size"]))
    if settings.freeze:
        model.requires_grad_(False)
        head.requires_grad_(True)
    return model.to(memory_format=torch.channels_last)


def is_folder(arch: str) -> bool:
    return bool(arch) and as_path(arch).is_dir()


def _create(settings: Pretraining, count: int, **options: Any) -> Any:
    options = {**options, **settings.model_args, "num_classes": count}
    if is_folder(settings.arch):
        read_folder(as_path(settings.arch), Hints())  # names any damage, and makes sure that timm will not unpickle
        if "architecture" not in config_of(as_path(settings.arch)):
            raise MVCNError(f"{settings.arch} is not a timm model, and pretraining takes only those")
        return timm.create_model(f"local-dir:{as_path(settings.arch)}", pretrained=settings.pretrained, **options)
    if settings.pretrained and timm.is_model(settings.arch) and not timm.is_model_pretrained(settings.arch):
        raise MVCNError(f"{settings.arch} has no published weights: train it from scratch, or choose another")
    return create_model(settings.arch, settings.pretrained, **options)


def pretraining_transforms(model: nn.Module, augment: bool | Augmentation, flip: bool, min_scale: float) -> Transforms:
    """The model's own preprocessing, after the paper's augmentation (True), none (False), or the user's."""
    config = resolve_input_data_config(model)
    steps: list[Transform] = [Augment(augmentation=augment)] if callable(augment) else []
    if augment is True:
        papers = paper_augmentation(config["input_size"][1:], min_scale, flip, config["interpolation"])
        steps = [Augment(papers), PreprocessCrop(config)]
    opener = OpenImage()
    if not callable(augment):  # the user's may want every pixel
        opener.min_side = side_for([math.ceil(side / min_scale**0.5) for side in config["input_size"][1:]])
    return Transforms([opener], [*steps, Preprocess(timm_steps(config))], [])


class PreprocessCrop(Transform):
    """Turns a training crop into a tensor as a whole, before `Preprocess` would crop it a second time."""

    split_idx, order = 0, Preprocess.order - 1

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.preprocessing = timm_steps({**config, "crop_pct": 1.0, "crop_mode": "center"})

    def encodes(self, image: PILImage) -> TensorImage:
        return self.preprocessing(image).as_subclass(TensorImage)
