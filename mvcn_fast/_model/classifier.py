"""The one object that owns a classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from mvcn_fast._model.addition import Addition
from mvcn_fast._model.classes import Change
from mvcn_fast._model.network import LabelledNetwork


@dataclass(frozen=True, eq=False)
class Classifier(LabelledNetwork):
    """A value. Each operation returns a new one that shares the frozen network, so a failure has nothing to undo."""

    statistics: Mapping[str, Tensor] = field(default_factory=dict)
    """Of added classes' features, for later rounds. "classes" holds their rows in the head."""
    history: Sequence[Change] = ()
    addition: Addition | None = None
    """The latest round, which a further fit takes up again."""

    def first_half(self) -> "Classifier":
        return Classifier(**vars(super().first_half()))
