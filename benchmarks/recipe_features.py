"""Labelled features of real images, for `recipe_heads.py`. What is slow to compute is cached outside the repository."""

import io
import os
import sys
import tarfile
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torchvision import transforms

Labelled = tuple[Tensor, Tensor]

CACHE = Path(os.environ.get("MVCN_RECIPE_CACHE", Path.home() / ".cache" / "mvcn_fast_recipe"))


def data_folder() -> Path:
    return Path(os.environ.get("MVCN_DATA") or sys.exit("set MVCN_DATA to the folder that holds images/ and heads/"))


def on_disk(compute: Callable) -> Callable:
    """Keep a seeded function's result, under its name and its arguments."""

    @cache
    @wraps(compute)
    def cached(*arguments: object) -> object:
        path = CACHE / ("-".join(map(str, (compute.__name__, *arguments))) + ".pt")
        if not path.exists():
            torch.manual_seed(0)
            CACHE.mkdir(parents=True, exist_ok=True)
            torch.save(compute(*arguments), path)
        return torch.load(path, weights_only=True)

    return cached


@cache
def stored(head: str) -> dict[str, Tensor]:
    return load_file(data_folder() / "heads" / f"{head}.safetensors")


def stored_set(head: str, name: str) -> Labelled:
    key = name if name == "base" else f"novel.{name}"
    return stored(head)[f"{key}.x"].float(), stored(head)[f"{key}.y"].long()


@on_disk
def photos(backbone: str, size: int, folder: str, views: int = 1) -> Labelled:
    """Features (views, images, width) of class folders. View 0 is plain; the others are flipped and cropped."""
    model = _backbone(backbone, size)
    classes = sorted((data_folder() / "images" / folder).iterdir())
    files = [(file, label) for label, path in enumerate(classes) for file in sorted(path.iterdir())]
    images = [Image.open(file).convert("RGB") for file, _ in files]
    plain = timm.data.create_transform(size, crop_pct=0.95, interpolation="bicubic")
    crop = transforms.RandomResizedCrop(size, scale=(0.6, 1))
    augmented = transforms.Compose([crop, transforms.RandomHorizontalFlip(), *plain.transforms[2:]])
    features = [_features(model, images, augmented if view else plain) for view in range(views)]
    return torch.stack(features), torch.tensor([label for _, label in files])


@on_disk
def cifar(backbone: str, size: int) -> Labelled:
    """The first 100 training images of each of the 84 classes."""
    with tarfile.open(data_folder() / "images" / "cifar100_subset.tar.gz") as archive:
        members = (m for m in archive if m.isfile() and "/valid/" not in m.name and int(Path(m.name).stem) < 100)
        files = sorted((Path(m.name).parent.name, archive.extractfile(m).read()) for m in members)
    names = sorted({name for name, _ in files})
    images = [Image.open(io.BytesIO(content)).convert("RGB") for _, content in files]
    features = _features(_backbone(backbone, size), images, timm.data.create_transform(size, crop_pct=1))
    return features, torch.tensor([names.index(name) for name, _ in files])


def digits() -> Labelled:
    pixels, labels = load_digits(return_X_y=True)
    return torch.tensor(pixels).float() / 16, torch.tensor(labels)


@torch.no_grad()
def _features(model: nn.Module, images: list[Image.Image], transform: Callable) -> Tensor:
    batches = (torch.stack([transform(image) for image in images[i : i + 32]]) for i in range(0, len(images), 32))
    return torch.cat([model(batch.contiguous(memory_format=torch.channels_last)) for batch in batches])


def _backbone(name: str, size: int) -> nn.Module:
    return (_dinov2(size) if name == "dinov2" else timm.create_model(name, pretrained=True, num_classes=0)).eval()


def _dinov2(size: int) -> nn.Module:
    """facebook/dinov2-small, whose weights are named for transformers, as a timm model."""
    source = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors"))
    renames = {
        "embeddings.patch_embeddings.projection": "patch_embed.proj",
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.": "",
        "encoder.layer": "blocks",
        "attention.output.dense": "attn.proj",
        "layer_scale": "ls",
        "lambda1": "gamma",
        "layernorm": "norm",
    }
    weights = {}
    for key, tensor in source.items():
        name = key
        for old, new in renames.items():
            name = name.replace(old, new)
        if ".query." in key:
            parts = [source[key.replace("query", part)] for part in ("query", "key", "value")]
            weights[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
        elif ".attention." not in name and name != "mask_token":
            weights[name] = tensor
    weights["pos_embed"] = timm.layers.resample_abs_pos_embed(weights["pos_embed"], [size // 14] * 2)
    model = timm.create_model("vit_small_patch14_dinov2", img_size=size)
    model.load_state_dict(weights)
    return model
