"""All that a classifier consists of: a network, its input, its classes, and what it was taught."""

import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from typing_extensions import Self

from mvcn_fast._errors import MVCNError
from mvcn_fast._head.memory import Memory, Settings
from mvcn_fast._head.task import Head
from mvcn_fast._model.classes import Change, Classes
from mvcn_fast._model.describing import prepare_alike
from mvcn_fast._model.layers import LinearHead, find_head
from mvcn_fast._model.preprocessing import Preprocessing, first_of, probe_image
from mvcn_fast._model.two_backbones import TwoBackboneNetwork

AnyNetwork = TypeVar("AnyNetwork", bound="LabelledNetwork")


@dataclass(frozen=True, eq=False)
class LabelledNetwork:
    """The state of a `Classifier`, for the modules that its methods call."""

    network: nn.Module
    """From a batch of inputs to logits. Where there is a `head`, it stands for the network's last layers."""
    preprocessing: Preprocessing
    classes: Classes
    head: Head | None = None
    """On the CPU. None until `with_head_found`, since predicting needs no linear head."""
    head_layers: Sequence[str] = ()
    photo_size: tuple[int, int] | None = None
    """The width and height of the photos that it is made for, where the preprocessing does not resize."""

    memory: Memory | None = None
    """What `head` was solved from. None where nothing was taught, or nothing was kept."""
    keeps_memory: bool = True
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The fields of the last `Settings`, since the user's choices outlast the memory."""
    history: Sequence[Change] = ()
    stamps: dict[Path, str] = field(default_factory=dict)
    """The folders that it was read from or saved to, as they were then. All the values made from it share this."""

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def second_width(self) -> int:
        """How many of the features, the last ones, are a second backbone's."""
        return self.network.second.width if isinstance(self.network, TwoBackboneNetwork) else 0

    def remembered(self) -> Memory:
        """Return the memory, or else that of a head in which every row is an original one."""
        assert self.head is not None
        return self.memory or replace(Memory.of(self.head, self.second_width), settings=Settings(**self.settings))

    def example(self) -> Tensor:
        """A batch of one input."""
        return self.preprocessing(probe_image(self.photo_size))[None]

    def layers(self) -> LinearHead:
        """The network's last layers, whose input is the features."""
        return LinearHead(self.network, self.head_layers)

    def first_half(self) -> "LabelledNetwork":
        """The network without its second backbone, to compute the model's own features or to be saved."""
        assert isinstance(self.network, TwoBackboneNetwork)
        layers = [name.removeprefix("first.") for name in self.head_layers]
        classes = Classes(self.classes.names)
        return LabelledNetwork(self.network.first, first_of(self.preprocessing), classes, None, layers, self.photo_size)

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        """The answers stay, but features of photos that were prepared otherwise cannot be solved with new ones."""
        if both := getattr(self.preprocessing, "both", None):
            image = probe_image(self.photo_size)
            if preprocessing(image).shape == both.first(image).shape:
                preprocessing = replace(both, first=preprocessing)
        if (
            self.memory
            and len(self.memory.labels)
            and not prepare_alike(self.preprocessing, preprocessing, self.photo_size)
        ):
            warnings.warn(
                "Photos are now prepared otherwise than those that the model learnt from, so it no longer remembers "
                "them, and later changes take every class as an original one. To keep them, use its own transform.",
                stacklevel=2,
            )
            return replace(self, preprocessing=preprocessing, memory=None)
        return replace(self, preprocessing=preprocessing)

    def with_head_found(self, example: Tensor | None = None) -> Self:
        """Raises where the network's output is not that of a linear layer."""
        if self.head is not None:
            return self
        layers = find_head(self.network, self.example() if example is None else example)
        if (count := len(self.classes.names)) not in (0, layers.n_classes):
            raise MVCNError(f"the vocabulary has {count} names, but the model has {layers.n_classes} classes")
        rows = slice(count)  # a backbone alone has a placeholder for a head
        return replace(self, head=Head(*(part[rows].cpu() for part in layers.read())), head_layers=layers.names)

    def with_head_in_network(self) -> Self:
        """The same classifier on a network that gives its logits. That shares all but the head with this one's."""
        if self.head is None:
            return self
        replaced = set(self.layers().parameters())
        tensors = chain(self.network.parameters(), self.network.buffers())
        network = deepcopy(self.network, {id(tensor): tensor for tensor in tensors if tensor not in replaced})
        layers = LinearHead(network, self.head_layers)
        layers.resize(len(self.head.weight))
        layers.write(self.head)
        return replace(self, network=network)
