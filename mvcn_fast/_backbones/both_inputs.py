"""One input that gives each of two backbones the photo at its own resolution."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._backbones.describing import steps_for
from mvcn_fast._backbones.preprocessing import Preprocessing, Step


@dataclass(frozen=True, eq=False)
class BothInputs:
    """The second backbone's three channels, and then the first one's smaller input, padded right and below with 0.

    A Learner and an ONNX file thus still have one input, and the first backbone's part of it is unchanged.
    """

    first: Preprocessing
    second: Preprocessing

    def __call__(self, photo: Any) -> Tensor:
        first, second = self.first(photo).as_subclass(Tensor), self.second(photo)
        rows, columns = (side - own for side, own in zip(second.shape[1:], first.shape[1:], strict=True))
        return torch.cat([second, F.pad(first, (0, columns, 0, rows))])

    @property
    def both(self) -> "BothInputs":
        """A Learner's preprocessing that wraps this one has the same attribute."""
        return self

    def steps(self) -> list[Step] | None:
        first = steps_for(self.first)
        return first and [{"step": "both", "first": first, "second": self.second.steps()}]
