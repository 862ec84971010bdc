"""What a benchmark run is asked for. Free of torch, so that the command line can show the defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._training.presets import Preset, get_preset

DEFAULT_METHODS = ("auto", "ablation")


@dataclass(frozen=True, kw_only=True)
class Settings:
    preset: str | None = None
    shots: Sequence[int] = (1, 5, 10)
    ways: int | None = 5
    """None gives every episode all the novel classes."""
    queries: int = 15
    episodes: int = 600
    slow_episodes: int = 100
    """The most episodes for a method that trains through autograd."""
    views: int = 4
    augmentation: str = "crop"
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.shots:
            raise MVCNError("shots must list at least one number")
        counts = {name: getattr(self, name) for name in ("queries", "episodes", "slow_episodes", "views")}
        for name, count in {**counts, "shots": min(self.shots), "ways": 1 if self.ways is None else self.ways}.items():
            if count < 1:
                raise MVCNError(f"{name} must be at least 1, not {count}")
        if self.seed < 0:
            raise MVCNError(f"seed must be at least 0, not {self.seed}")
        if self.augmentation not in ("crop", "paper"):
            raise MVCNError(f"there is no augmentation {self.augmentation!r}: choose from crop, paper")

    @property
    def paper(self) -> Preset | None:
        return None if self.preset is None else get_preset(self.preset)


def make_settings(preset: str | None = None, shots: int | Sequence[int] | None = None, **options: Any) -> Settings:
    """The options that are not None, over the preset's values, over the defaults."""
    values: dict[str, Any] = {}
    if preset is not None:
        paper = get_preset(preset)
        values = {"shots": paper.shots, "ways": paper.ways, "augmentation": "paper"}
    if shots is not None:
        values["shots"] = (shots,) if isinstance(shots, int) else tuple(sorted(set(shots)))
    return Settings(preset=preset, **values | {name: value for name, value in options.items() if value is not None})
