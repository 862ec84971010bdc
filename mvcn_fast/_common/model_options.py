"""What a user says of a model in plain text, on the command line or on the page."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvcn_fast._common.errors import MVCNError


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    arch: str | None = None
    labels: str | None = None
    size: int | None = None
    mean: str | None = None
    std: str | None = None
    pixel_bits: int | None = None
    trust_pickle: bool = False

    def hints(self) -> dict[str, Any]:
        """Return the keywords of `Classifier.load`."""
        vocab: Path | list[str] | None = None
        if (labels := self.labels) is not None:
            is_list = "," in labels and not os.path.isfile(os.path.expanduser(labels))
            vocab = [name.strip() for name in labels.split(",")] if is_list else Path(labels)
        levels = {"mean": _numbers(self.mean, "--mean"), "std": _numbers(self.std, "--std")}
        reading = {"pixel_bits": self.pixel_bits, "trust_pickle": self.trust_pickle}
        return {"arch": self.arch, "vocab": vocab, "size": self.size, **reading, **levels}


def refuse_hints(hints: Mapping[str, Any], model: str) -> None:
    """Raise where these keywords describe a model that needs none."""
    if any(hints.get(name) is not None for name in ("arch", "vocab", "size", "mean", "std", "transform")):
        raise MVCNError(f"{model} describes itself: leave out --arch, --labels, --size, --mean and --std")


def _numbers(text: str | None, option: str) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise MVCNError(f"{option} takes a number for each channel, such as 0.5,0.5,0.5, not {text!r}") from None
