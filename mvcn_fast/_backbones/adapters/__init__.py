"""One adapter for each kind of model. A new kind is a new file here, with an `ADAPTER`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, Protocol

from torch import Tensor, nn

from mvcn_fast._backbones.classes import Classes
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.noted_classes import NotedClasses
from mvcn_fast._backbones.preprocessing import Preprocessing
from mvcn_fast._backbones.two_backbones import TwoBackboneNetwork


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What the user says of a model, as `novel_learner` documents it."""

    vocab: Sequence[str] | Path | None = None
    transform: Any = None
    pretrained: bool = True
    trust_pickle: bool = False
    arch: str | None = None
    size: int | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None


@dataclass(frozen=True)
class Opened:
    """What a model says of itself. None is for the user to supply."""

    network: nn.Module
    """From a batch of inputs to a tensor of logits. A backbone gets a placeholder for a head, and no classes."""
    classes: Classes | None
    preprocessing: Preprocessing | None
    photo_size: tuple[int, int] | None = None
    past: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of its `LabelledNetwork`: a `text_encoder`, and `PAST` for a model that we taught."""
    statistics: Mapping[str, Tensor] = field(default_factory=dict)
    """What formats 1 and 2 stored in place of a memory."""
    noted: NotedClasses | None = None
    """The classes that its trainer noted, against which the user's names are checked."""


class CannotWrite(Exception):
    """Why an adapter's format cannot hold a classifier."""


class Adapter(Protocol):
    """Features need no method: they are the input of the network's last linear layers."""

    order: int
    """Lower ones are asked first."""

    def open(self, source: Any, hints: Hints) -> Opened | None:
        """A name, a `Path` or a private copy of a module, if it is of this kind."""

    def relabel(self, network: nn.Module, names: Sequence[str]) -> None:
        """If the network is of this kind, tell it the classes that its head now has."""
        return None

    def write(self, classifier: LabelledNetwork, folder: Path) -> bool:
        """If the network is of this kind, write the files from which its own library loads it.

        Return whether it is.
        """
        return False


@cache
def adapters() -> list[Adapter]:
    found = [import_module(f"{__name__}.{module.name}").ADAPTER for module in iter_modules(__path__)]
    return sorted(found, key=lambda adapter: adapter.order)


def with_native_network(classifier: LabelledNetwork) -> LabelledNetwork:
    """The classifier on a network that stands alone: it gives the logits, and its own library knows the classes."""
    if classifier.head is None:
        return classifier
    classifier = classifier.with_head_in_network()
    own = classifier.network.first if isinstance(classifier.network, TwoBackboneNetwork) else classifier.network
    for adapter in adapters():
        adapter.relabel(own, classifier.classes.names)
    return classifier
