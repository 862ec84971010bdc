"""The paper's ResNet-12. Importing this module registers it with timm as "resnet12"."""

from collections.abc import Sequence
from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import ClassifierHead
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import Tensor, nn
from torchvision.ops import drop_block2d

__all__ = ["ResNet12", "resnet12"]

_SLOPE = 0.1


class ResNet12(nn.Module):
    """The few-shot ResNet: four stages that each halve the size, made of blocks of three convolutions.

    - `widths`: The channels of each stage.
    - `depths`: The blocks of each stage. (1, 1, 2, 2) is what the paper's authors call ResNet-18.
    - `drop_block_rate`: The share of activations that DropBlock removes after the last two stages.
    - `drop_block_size`: The side of a dropped block, where the feature map is that large.
    - `drop_rate`: Dropout before the classifier.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        in_chans: int = 3,
        global_pool: str = "avg",
        widths: Sequence[int] = (64, 160, 320, 640),
        depths: Sequence[int] = (1, 1, 1, 1),
        drop_block_rate: float = 0.1,
        drop_block_size: int = 5,
        drop_rate: float = 0.0,
    ) -> None:
        super().__init__()
        self.num_classes, self.in_chans = num_classes, in_chans
        self.num_features = self.head_hidden_size = widths[-1]
        self.stages = nn.Sequential()
        self.feature_info = []
        for stage, (before, width, depth) in enumerate(zip((in_chans, *widths[:-1]), widths, depths, strict=True)):
            for block in range(depth):
                rate = drop_block_rate if stage >= len(widths) - 2 and block == depth - 1 else 0.0
                self.stages.append(_Block(width if block else before, width, block == 0, rate, drop_block_size))
            last = f"stages.{len(self.stages) - 1}"
            self.feature_info.append({"num_chs": width, "reduction": 2 ** (stage + 1), "module": last})
        self.head = ClassifierHead(self.num_features, num_classes, global_pool, drop_rate)
        for module in self.stages.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, _SLOPE, mode="fan_out")

    def group_matcher(self, coarse: bool = False) -> dict[str, str]:
        return {"stem": r"^stages\.0", "blocks": r"^stages\.(\d+)"}

    def get_classifier(self) -> nn.Module:
        return self.head.fc

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        self.num_classes = num_classes
        self.head.reset(num_classes, global_pool)

    def forward_features(self, images: Tensor) -> Tensor:
        return self.stages(images)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return self.head(features, pre_logits=pre_logits)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


class _Block(nn.Module):
    def __init__(self, before: int, width: int, halves: bool, drop_block_rate: float, drop_block_size: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_normalized_conv(before, width, 3),
            nn.LeakyReLU(_SLOPE, inplace=True),
            *_normalized_conv(width, width, 3),
            nn.LeakyReLU(_SLOPE, inplace=True),
            *_normalized_conv(width, width, 3),
        )
        self.shortcut = nn.Sequential(*_normalized_conv(before, width, 1)) if halves else nn.Identity()
        self.pool = nn.MaxPool2d(2) if halves else nn.Identity()
        self.activation = nn.LeakyReLU(_SLOPE)
        self.drop_block_rate, self.drop_block_size = drop_block_rate, drop_block_size

    def forward(self, x: Tensor) -> Tensor:
        x = self.activation(self.pool(self.body(x) + self.shortcut(x)))  # the two commute, and this order is cheaper
        if self.training and self.drop_block_rate > 0:
            size = min(self.drop_block_size, x.shape[2], x.shape[3])
            # torchvision takes odd sizes only, and its count of kept activations would overflow float16.
            x = drop_block2d(x.float(), self.drop_block_rate, size - 1 + size % 2).to(x.dtype)
        return x


def _normalized_conv(before: int, width: int, size: int) -> list[nn.Module]:
    return [nn.Conv2d(before, width, size, padding=size // 2, bias=False), nn.BatchNorm2d(width)]


# timm's registry reads this name.
default_cfgs = generate_default_cfgs(
    {
        "resnet12.untrained": {
            "num_classes": 1000,
            "input_size": (3, 84, 84),
            "pool_size": (5, 5),
            "crop_pct": 0.913,  # the centre of 92 pixels
            "interpolation": "bilinear",
            "mean": IMAGENET_DEFAULT_MEAN,
            "std": IMAGENET_DEFAULT_STD,
            "first_conv": ("stages.0.body.0", "stages.0.shortcut.0"),
            "classifier": "head.fc",
        }
    }
)


@register_model
def resnet12(pretrained: bool = False, **kwargs: Any) -> ResNet12:
    features = {"flatten_sequential": True, "out_indices": (0, 1, 2, 3)}
    return build_model_with_cfg(ResNet12, "resnet12", pretrained, feature_cfg=features, **kwargs)
