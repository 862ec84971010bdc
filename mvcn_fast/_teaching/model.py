"""The state of a `Classifier`, for the modules that its methods call, and how it gives answers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import Self

from mvcn_fast._backbones.backbone import Backbone
from mvcn_fast._backbones.classes import Change, Classes
from mvcn_fast._backbones.features import stream_plain
from mvcn_fast._backbones.pixel_depth import bits_of
from mvcn_fast._backbones.stamps import Stamps
from mvcn_fast._photos.answers import UNKNOWN_RATE, Answer, Predictor, check_unknown_rate, decide
from mvcn_fast._photos.listing import Unreadable
from mvcn_fast._recipes.task import Head
from mvcn_fast._solver.familiarity import CannotTell, familiarity_of
from mvcn_fast._solver.memory import Memory, Settings
from mvcn_fast._solver.typical import Typical

AnyModel = TypeVar("AnyModel", bound="Model")


class Scores(NamedTuple):
    logits: Tensor
    """Shape (photos, classes)."""
    familiarity: Tensor | None
    """Shape (photos,), or None where the model cannot tell."""

    def by_photo(self) -> list[tuple[np.ndarray, float | None]]:
        levels = [None] * len(self.logits) if self.familiarity is None else self.familiarity.tolist()
        return list(zip(self.logits.numpy(), levels, strict=True))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FixedModel(Predictor):
    """A network that can only predict, since it does not end in a linear layer. Its features are its logits."""

    backbones: tuple[Backbone, ...]
    classes: Classes
    history: Sequence[Change] = ()

    @property
    def tapped(self) -> tuple[Backbone, ...]:
        """The backbones, as they give what `scores` takes."""
        return self.backbones

    @property
    def why_no_familiarity(self) -> str | None:
        return str(CannotTell("its last layer is not linear"))

    def scores(self, outputs: Tensor) -> Scores:
        return Scores(outputs, None)

    def answers_from(self, outputs: Tensor, count: int = 1, unknown_rate: float = UNKNOWN_RATE) -> list[Answer]:
        """Return the answer for each row of `outputs`, with its `count` likeliest classes."""
        return [decide(*each, self.classes.names, count, unknown_rate) for each in self.scores(outputs).by_photo()]

    def answers(
        self,
        photos: Sequence[Any],
        count: int = 1,
        unknown_rate: float = UNKNOWN_RATE,
        unreadable: Unreadable | None = None,
    ) -> Iterator[Answer]:
        check_unknown_rate(unknown_rate)
        for outputs in stream_plain(self.tapped, photos, "Predicting", unreadable):
            yield from self.answers_from(outputs, count, unknown_rate)

    @property
    def names(self) -> Sequence[str]:
        return self.classes.names

    @property
    def pixel_bits(self) -> int | None:
        return bits_of(self.backbones[0].preprocessing)

    @property
    def device(self) -> torch.device:
        return self.backbones[0].device


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Model(FixedModel):
    """A value. Each change makes a new one that shares the backbones, so a failure has nothing to undo."""

    head: Head
    """On the CPU, over the backbones' features side by side."""
    memory: Memory | None = None
    """What `head` was solved from. None where nothing was taught, or nothing was kept."""
    typical: Typical | None = None
    """Of the middle stage, on the photos that a distilled model was trained on and does not remember."""
    keeps_memory: bool = True
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The fields of the last `Settings`, since the user's choices outlast the memory."""
    stamps: Stamps = field(default_factory=Stamps)
    report: Any = None
    """Of the `add`, the `retrain` or the `distil` that made this model."""

    @property
    def tapped(self) -> tuple[Backbone, ...]:
        return self.backbones[0].tapped, *self.backbones[1:]

    def parted(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the middle stage and the features, from the outputs of `tapped`."""
        start = outputs.shape[1] - self.head.weight.shape[1]
        return outputs[:, :start], outputs[:, start:]

    def scores(self, outputs: Tensor) -> Scores:
        """The one way from the backbones to what prediction, evaluation, the server and the page show."""
        middles, features = self.parted(outputs)
        familiarity = None if self.familiarity is None else self.familiarity(middles, features)
        return Scores(self.head.logits(features), familiarity)

    @property
    def familiarity(self) -> nn.Module | None:
        return None if isinstance(self._familiarity, str) else self._familiarity

    @property
    def why_no_familiarity(self) -> str | None:
        return self._familiarity if isinstance(self._familiarity, str) else None

    @cached_property
    def _familiarity(self) -> nn.Module | str:
        try:
            return familiarity_of(self.head, self.remembered(), self.typical, bool(self.tapped[0].middle))
        except CannotTell as cause:
            return str(cause)

    @property
    def second_width(self) -> int:
        """How many of the features, the last ones, are not the first backbone's."""
        return sum(backbone.width for backbone in self.backbones[1:])

    def remembered(self) -> Memory:
        """Return the memory, or else that of a head in which every row is an original one."""
        return self.memory or replace(Memory.of(self.head, self.second_width), settings=Settings(**self.settings))

    def changed(self, **fields: Any) -> Self:
        """Return the model that a change begins with. Its saves are its own, and it has no report yet."""
        return replace(self, stamps=Stamps(self.stamps), report=None, **fields)

    def with_photo_size(self, size: tuple[int, int] | None) -> Self:
        return replace(self, backbones=tuple(replace(each, photo_size=size) for each in self.backbones))

    def __repr__(self) -> str:
        counts = f"{len(self.classes)} classes, {len(self.classes.added)} of them added"
        return f"<{type(self).__name__}: {counts}, on {len(self.backbones)} backbone{'s' * (len(self.backbones) > 1)}>"
