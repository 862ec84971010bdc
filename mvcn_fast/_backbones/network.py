"""A model as one whole network: the form that adapters open and write, a Learner holds, and ONNX traces."""

import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Self

from mvcn_fast._backbones.classes import Change, Classes, later_name
from mvcn_fast._backbones.describing import prepare_alike
from mvcn_fast._backbones.layers import LinearHead, find_head
from mvcn_fast._backbones.pixel_depth import bits_of, with_bits
from mvcn_fast._backbones.preprocessing import Preprocessing, first_of, probe_image
from mvcn_fast._backbones.stamps import Stamps
from mvcn_fast._backbones.text_encoder import TextEncoder
from mvcn_fast._backbones.two_backbones import TwoBackboneNetwork
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.task import Head
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.typical import Typical

PAST = ("memory", "typical", "keeps_memory", "settings", "history", "stamps")
"""The fields that say what a model was taught, as `Model` documents them."""


@dataclass(frozen=True, eq=False)
class LabelledNetwork:
    """`joining` turns it into a model's backbones and head, and back."""

    network: nn.Module
    """From a batch of inputs to logits. Where there is a `head`, it stands for the network's last layers."""
    preprocessing: Preprocessing
    classes: Classes
    head: Head | None = None
    """On the CPU. None until `with_head_found`, since predicting needs no linear head."""
    head_layers: Sequence[str] = ()
    photo_size: tuple[int, int] | None = None
    """The width and height of the photos that it is made for, where the preprocessing does not resize."""
    text_encoder: TextEncoder | None = None
    """Where the network came with its text half."""

    memory: Memory | None = None
    typical: Typical | None = None
    keeps_memory: bool = True
    settings: Mapping[str, Any] = field(default_factory=dict)
    history: Sequence[Change] = ()
    stamps: Stamps = field(default_factory=Stamps)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def second_width(self) -> int:
        """How many of the features, the last ones, are a second backbone's."""
        return self.network.second.width if isinstance(self.network, TwoBackboneNetwork) else 0

    def example(self) -> Tensor:
        """A batch of one input."""
        return self.preprocessing(probe_image(self.photo_size))[None]

    def layers(self) -> LinearHead:
        """The network's last layers, whose input is the features."""
        return LinearHead(self.network, self.head_layers)

    def first_backbone(self) -> "LabelledNetwork":
        """The network without its second backbone, to compute the model's own features or to be saved."""
        assert isinstance(self.network, TwoBackboneNetwork)
        layers = [name.removeprefix("first.") for name in self.head_layers]
        classes = Classes(self.classes.names)
        return LabelledNetwork(self.network.first, first_of(self.preprocessing), classes, None, layers, self.photo_size)

    def without_past(self) -> Self:
        """To hand on: today's classes, with no memory of photos, and nothing that tells what they were called."""
        history, names = self.history, self.classes.names
        renamed = {later_name(each.into, history[at + 1 :]) for at, each in enumerate(history) if each.into is not None}
        # A WordNet id says what a class was before its rename or merge.
        aliases = {
            alias: rows
            for alias, rows in self.classes.aliases.items()
            if renamed.isdisjoint(names[row] for row in rows)
        }
        classes = replace(self.classes, aliases=aliases, descriptions={})
        return replace(self, classes=classes, history=(), memory=None, typical=None, keeps_memory=False)

    def fingerprint(self) -> list[float]:
        """Changes with the backbones, as when `learn.load` brings others. Remembered features are then out of date."""
        trained, tensors = set(self.layers().parameters()), self.network.state_dict(keep_vars=True).values()
        return [tensor.detach().sum().item() for tensor in tensors if tensor not in trained]

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        """The answers stay, but features of photos that were prepared otherwise cannot be solved with new ones."""
        preprocessing = with_bits(preprocessing, bits_of(preprocessing) or bits_of(self.preprocessing))
        if both := getattr(self.preprocessing, "both", None):
            image = probe_image(self.photo_size)
            if preprocessing(image).shape == both.first(image).shape:
                preprocessing = replace(both, first=preprocessing)
        knows_photos = self.typical or (self.memory and len(self.memory.labels))
        if knows_photos and not prepare_alike(self.preprocessing, preprocessing, self.photo_size):
            warnings.warn(
                "Photos are now prepared otherwise than those that the model learnt from, so it no longer remembers "
                "them, and later changes take every class as an original one. To keep them, use its own transform.",
                stacklevel=2,
            )
            return replace(self, preprocessing=preprocessing, memory=None, typical=None)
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
