"""The paper's settings, from its appendix, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mvcn_fast._common.errors import MVCNError


@dataclass(frozen=True, kw_only=True)
class Pretraining:
    """The base stage: SGD, with a rate that falls tenfold at each milestone."""

    arch: str
    epochs: int
    lr: float
    milestones: tuple[int, ...]
    batch_size: int
    momentum: float = 0.9
    weight_decay: float = 5e-4
    size: int | None = None
    """The side of the input. None keeps the architecture's own, as it does for `crop_pct`."""
    crop_pct: float | None = None
    """The share of an image's shorter side that scoring sees."""
    pretrained: bool = False
    freeze: bool = False
    model_args: Mapping[str, Any] = field(default_factory=dict)

    def rate(self, epoch: int) -> float:
        """The learning rate of an epoch, counted from 0."""
        return self.lr * 0.1 ** sum(epoch >= milestone for milestone in self.milestones)

    def changed(self, **given: Any) -> "Pretraining":
        """A copy with the settings that are not None. Milestones keep their place in a shorter or longer run."""
        given = {name: value for name, value in given.items() if value is not None}
        stretched = (round(epoch * given.get("epochs", self.epochs) / self.epochs) for epoch in self.milestones)
        given["milestones"] = tuple(given.get("milestones", (max(1, epoch) for epoch in stretched)))
        inherited = self.model_args if given.get("arch", self.arch) == self.arch else {}
        given["model_args"] = {**inherited, **given.get("model_args", {})}
        return replace(self, **given)


@dataclass(frozen=True, kw_only=True)
class Preset:
    pretraining: Pretraining
    shots: tuple[int, ...]
    steps: tuple[int, ...]
    """One value for each of `shots`, as in the next three."""
    lr: tuple[float, ...]
    linear_steps: tuple[int, ...] | None = None
    """None where the paper leaves out linear optimisation."""
    linear_lr: tuple[float, ...] | None = None
    ways: int | None = None
    """None where an episode has all the novel classes."""
    scored_base_classes: int | None = None
    """None where all the base classes are scored."""

    def fine_tuning(self, shots: int) -> dict[str, Any]:
        """Keywords for `recipes.Paper`, at the paper's number of shots that is nearest to `shots`."""
        at = min(range(len(self.shots)), key=lambda index: abs(self.shots[index] - shots))
        return {
            "steps": self.steps[at],
            "lr": self.lr[at],
            "momentum": self.pretraining.momentum,
            "weight_decay": self.pretraining.weight_decay,
            "linear_optimization": self.linear_steps is not None,
            "linear_steps": self.linear_steps[at] if self.linear_steps else None,
            "linear_lr": self.linear_lr[at] if self.linear_lr else None,
        }


# Without a preset.
FROM_SCRATCH = Pretraining(arch="", epochs=90, lr=0.1, milestones=(60, 80), batch_size=64)
FROM_WEIGHTS = Pretraining(arch="", pretrained=True, epochs=20, lr=0.01, milestones=(12, 17), batch_size=64)
HEAD_ALONE = replace(FROM_WEIGHTS, lr=0.1)

_MINI = Pretraining(arch="resnet12", size=84, crop_pct=0.913, epochs=90, lr=0.1, milestones=(60,), batch_size=60)
# The momentum of 0.1 is as printed, and may be a misprint of 0.9.
_CUB = Pretraining(
    arch="resnet101.tv_in1k",
    pretrained=True,
    size=224,
    crop_pct=0.875,
    epochs=60,
    lr=0.001,
    milestones=(20, 40),
    batch_size=256,
    momentum=0.1,
)

PRESETS = {
    "mini-imagenet": Preset(
        pretraining=_MINI,
        ways=5,
        shots=(1, 5, 10),
        steps=(500, 500, 500),
        lr=(0.005, 0.003, 0.001),
        linear_steps=(500, 50, 5),
        linear_lr=(0.005, 0.003, 0.001),
    ),
    "tiered-imagenet": Preset(
        pretraining=replace(
            _MINI, arch="resnet18", model_args={"drop_block_rate": 0.1}, epochs=120, milestones=(60, 90)
        ),
        ways=5,
        scored_base_classes=200,
        shots=(1, 5, 10),
        steps=(500, 500, 500),
        lr=(0.003, 0.001, 0.001),
        linear_steps=(500, 50, 5),
        linear_lr=(0.01, 0.01, 0.01),
    ),
    "imagenet-800": Preset(
        pretraining=replace(
            _MINI, arch="resnet50", size=224, crop_pct=0.875, milestones=(30, 50), batch_size=256, weight_decay=1e-4
        ),
        ways=5,
        shots=(1, 5, 10),
        steps=(100, 100, 100),
        lr=(0.003, 0.001, 0.001),
        linear_steps=(500, 500, 500),
        linear_lr=(0.05, 0.05, 0.05),
    ),
    "cub": Preset(pretraining=_CUB, shots=(1, 2, 5, 10), steps=(1000, 1000, 800, 800), lr=(0.0002,) * 4),
    "awa1": Preset(
        pretraining=replace(_CUB, freeze=True, epochs=100, lr=0.1, milestones=(50, 80)),
        shots=(1, 2, 5, 10),
        steps=(1000, 1000, 500, 500),
        lr=(0.0005,) * 4,
    ),
    "awa2": Preset(
        pretraining=replace(_CUB, lr=0.1, batch_size=60),
        shots=(1, 2, 5, 10),
        steps=(1000, 1000, 500, 500),
        lr=(0.0001,) * 4,
    ),
}


def get_preset(name: str) -> Preset:
    if name.lower() not in PRESETS:
        raise MVCNError(f"there is no preset {name!r}: choose from {', '.join(PRESETS)}")
    return PRESETS[name.lower()]
