"""The paper's augmentation. Files from `learn.export` name these classes, so they never move."""

from typing import Any

from fastai.torch_core import TensorImage
from fastai.vision.core import PILImage
from fasttransform import Transform
from timm.data import resolve_model_data_config, str_to_interp_mode
from torch import nn
from torchvision import transforms

from mvcn_fast._models.preprocessing import model_preprocessing, timm_preprocessing
from mvcn_fast._training.transforms import Augment, Augmentation, OpenImage, Preprocess, Transforms


def pretraining_transforms(model: nn.Module, augment: bool | Augmentation, flip: bool, min_scale: float) -> Transforms:
    """The model's own preprocessing, after the paper's augmentation (True), none (False), or the user's."""
    steps: list[Transform] = [Augment(augmentation=augment)] if callable(augment) else []
    if augment is True:
        config = resolve_model_data_config(model)
        size, interpolation = config["input_size"][1:], str_to_interp_mode(config["interpolation"])
        papers = [
            transforms.RandomResizedCrop(size, (min_scale, 1.0), interpolation=interpolation),
            transforms.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.4),
            transforms.RandomHorizontalFlip(0.5 if flip else 0.0),
        ]
        steps = [Augment(transforms.Compose(papers)), PreprocessCrop(config)]
    return Transforms([OpenImage()], [*steps, Preprocess(model_preprocessing(model))], [])


class PreprocessCrop(Transform):
    """Turns a training crop into a tensor as a whole, before `Preprocess` would crop it a second time."""

    split_idx, order = 0, Preprocess.order - 1

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.preprocessing = timm_preprocessing({**config, "crop_pct": 1.0, "crop_mode": "center"})

    def encodes(self, image: PILImage) -> TensorImage:
        return self.preprocessing(image).as_subclass(TensorImage)
