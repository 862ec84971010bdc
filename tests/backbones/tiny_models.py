"""A tiny model of each kind, with random weights, that knows three colours or nothing."""

import timm
import torch
from fastai.vision import all as vision
from torch import nn
from torchvision import models, transforms

OLD = ["blue", "green", "red"]
LEVELS = {"mean": [0.5], "std": [0.5]}
LEVEL_FLAGS = ["--mean", 0.5, "--std", 0.5]
SMALL = {"channels": (4, 4, 8, 8), "stem_width": 4}
TO_TENSOR = transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])
TO_SMALL_TENSOR = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])


def settled(model, side=32):
    """With BatchNorm statistics that fit its weights, or every photo would give nearly the same features."""
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.momentum = 1.0
                nn.init.ones_(module.weight)
        model.train()(torch.randn(16, 3, 1, 1) + 0.3 * torch.randn(16, 3, side, side))
    return model.eval()


def timm_model(classes=3):
    config = {"input_size": (3, 32, 32)}
    return settled(timm.create_model("test_resnet", num_classes=classes, pretrained_cfg_overlay=config, **SMALL))


def processor():
    import transformers

    return transformers.BitImageProcessor(size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16})


def transformers_model(kind="ViTForImageClassification"):
    import transformers

    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    if kind.startswith("ResNet"):
        sizes = {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [1, 1]}
    kind = getattr(transformers, kind)
    labels = {"id2label": dict(enumerate(OLD))} if "Classification" in kind.__name__ else {}
    return settled(kind(kind.config_class(intermediate_size=16, initializer_range=0.2, **sizes, **labels)), 16)


def transformers_folder(folder, kind="ViTForImageClassification"):
    transformers_model(kind).save_pretrained(folder)
    processor().save_pretrained(folder)
    return folder


def encoder_folder(folder, kind="DINOv3ViTModel"):
    """A backbone for which transformers has no classifier."""
    import transformers

    family, square = kind.partition("Vision")[0], {"height": 32, "width": 32}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"patch_size": 8, **({"num_patches": 16} if family == "Siglip2" else {"image_size": 32})}
    if "ConvNext" in kind:
        sizes = {"hidden_sizes": [4, 4, 8, 16], "depths": [1, 1, 1, 1]}
    images = {"Siglip2": {"patch_size": 8, "max_num_patches": 16}, "CLIP": {"size": 32, "crop_size": square}}
    kind = getattr(transformers, kind)
    kind(kind.config_class(**sizes)).save_pretrained(folder)
    name = f"{'DINOv3ViT' if 'DINO' in family else family}ImageProcessor"
    image_processor = getattr(transformers, name, None) or getattr(transformers, f"{name}Fast")  # in transformers 5.0
    image_processor(**images.get(family, {"size": square})).save_pretrained(folder)
    return folder


def image_text_folder(folder, kind="SiglipModel"):
    """Or "Siglip2Model" or "CLIPModel", with its processor. The tokenizer spells words out, so any name has a row."""
    import tokenizers
    import transformers

    letters = ["<pad>", "<unk>", *map(chr, range(32, 127)), "</s>"]
    speller = tokenizers.Tokenizer(
        tokenizers.models.BPE({letter: at for at, letter in enumerate(letters)}, [], unk_token="<unk>")
    )
    speller.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", len(letters) - 1)]
    )
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "eos_token": "</s>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=speller, **special)

    family, square = kind.removesuffix("Model"), {"height": 16, "width": 16}
    sizes = {"hidden_size": 12, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": len(letters) - 1}
    grid, images = {
        "Siglip": ({"image_size": 16}, {"size": square}),
        "Siglip2": ({"num_patches": 4}, {"patch_size": 8, "max_num_patches": 4}),
        "CLIP": ({"image_size": 16}, {"size": {"shortest_edge": 16}, "crop_size": square}),
    }[family]
    config = getattr(transformers, f"{family}Config")(
        text_config={**sizes, **ids, "vocab_size": len(letters), "max_position_embeddings": 48},
        vision_config={**sizes, **grid, "patch_size": 8},
        **({"projection_dim": 10} if family == "CLIP" else {}),
    )
    getattr(transformers, kind)(config).save_pretrained(folder)
    image_processor = getattr(transformers, f"{family}ImageProcessor")(**images)
    getattr(transformers, f"{family}Processor")(image_processor, tokenizer).save_pretrained(folder)
    return folder


def loaders(photos, item_tfms=vision.Resize(32), batch_tfms=()):  # noqa: B008
    batch_tfms = [*batch_tfms, vision.Normalize.from_stats(*vision.imagenet_stats, cuda=False)]
    options = {"valid_pct": 0.25, "seed": 0, "bs": 4, "num_workers": 0, "device": "cpu"}
    return vision.ImageDataLoaders.from_folder(photos, item_tfms=item_tfms, batch_tfms=batch_tfms, **options)


def vision_learner(photos, arch="test_resnet", dls=None, **options):
    options = {**(SMALL if arch == "test_resnet" else {}), **options}
    learn = vision.vision_learner(dls or loaders(photos), arch, pretrained=False, lin_ftrs=[16], **options)
    settled(learn.model)
    return learn


def torchvision_model():
    model = models.shufflenet_v2_x0_5()
    model.fc = nn.Sequential(nn.Dropout(), nn.Linear(1024, 3))
    return settled(model, 64)


def shortened_torchvision_model():
    model = models.shufflenet_v2_x0_5()
    model.stage3, model.stage4, model.conv5, model.fc = nn.Identity(), nn.Identity(), nn.Identity(), nn.Linear(48, 3)
    return settled(model)


def layers():
    return nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3))


def exported(learn, path):
    learn.export(path)
    return path


def weights_file(model, path, prefix=""):
    torch.save({prefix + key: tensor for key, tensor in model.state_dict().items()}, path)
    return path


# From the folder of old photos and a scratch folder, to the base and the options that it needs.
KINDS = {
    "timm": lambda *_: (timm_model(), {"vocab": OLD}),
    "timm backbone": lambda *_: (timm_model(0), {}),
    "transformers folder": lambda _, scratch: (transformers_folder(scratch / "base"), {}),
    "transformers object": lambda *_: (transformers_model("ResNetForImageClassification"), {"transform": processor()}),
    "transformers backbone": lambda _, scratch: (transformers_folder(scratch / "base", "Dinov2Model"), {}),
    "encoder backbone": lambda _, scratch: (encoder_folder(scratch / "base"), {}),
    "image-text backbone": lambda _, scratch: (image_text_folder(scratch / "base", "CLIPModel"), {}),
    "vision_learner on timm": lambda photos, _: (vision_learner(photos), {}),
    "vision_learner on torchvision, exported": lambda photos, scratch: (
        exported(vision_learner(photos, models.shufflenet_v2_x0_5, cut=3), scratch / "base.pkl"),
        {"trust_pickle": True},
    ),
    "torchvision": lambda *_: (torchvision_model(), {"vocab": OLD}),
    "state dict": lambda _, scratch: (
        weights_file(settled(timm.create_model("test_resnet", num_classes=3)), scratch / "base.pth", "module."),
        {"vocab": OLD, "arch": "test_resnet", "size": 32, **LEVELS},
    ),
    "layers": lambda *_: (layers(), {"vocab": OLD, "transform": TO_TENSOR}),
    "layers as a backbone": lambda *_: (layers()[:-1], {"vocab": [], "transform": TO_TENSOR}),
}
