"""A frozen network from photos to features."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from mvcn_fast._backbones.layers import LinearHead, as_input, evaluating
from mvcn_fast._backbones.middle import averaging, middle_layers
from mvcn_fast._backbones.preprocessing import Preprocessing, probe_image
from mvcn_fast._backbones.text_encoder import TextEncoder
from mvcn_fast._common.errors import MVCNError


@dataclass(frozen=True, eq=False)
class Backbone:
    """Values share it, so nothing may change or move its network."""

    network: nn.Module
    preprocessing: Preprocessing
    width: int
    head_layers: tuple[str, ...] = ()
    """The network's last layers, whose input is the features. Without any, its output is."""
    photo_size: tuple[int, int] | None = None
    """The width and height of the photos that it is made for, where the preprocessing does not resize."""
    text_encoder: TextEncoder | None = None
    """For a model of images and text, which embeds words in the space of its features."""
    middle: Mapping[str, int] = field(default_factory=dict)
    """The layers whose averaged inputs come before the features, each with its number of channels."""

    @cached_property
    def tapped(self) -> "Backbone":
        """This backbone, giving its middle stage too, in the same pass."""
        try:
            return replace(self, middle=middle_layers(self.network, self.example()))
        except MVCNError:  # it takes no photos, or only the user's own
            return self

    @property
    def output_width(self) -> int:
        return sum(self.middle.values()) + self.width

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def example(self) -> Tensor:
        """Return a batch of one input."""
        return self.preprocessing(probe_image(self.photo_size))[None]

    def features(self, inputs: Tensor) -> Tensor:
        """Return float32 values on the network's device, shape (inputs, `output_width`)."""
        inputs, layers = as_input(inputs, self.network), LinearHead(self.network, self.head_layers)
        with averaging(self.network, self.middle) as middles, evaluating(self.network):
            features = layers.features(self.network, inputs) if self.head_layers else self.network(inputs).float()
        return torch.cat([*(middles[name] for name in self.middle), features], 1) if self.middle else features

    def weights(self) -> list[Tensor]:
        """Return the tensors that decide the features."""
        unused = set(LinearHead(self.network, self.head_layers).parameters())
        return [tensor for tensor in self.network.state_dict(keep_vars=True).values() if tensor not in unused]

    def on(self, device: torch.device) -> "Backbone":
        """Return this backbone where it is on `device` already, and else a copy there."""
        return self if device == self.device else replace(self, network=deepcopy(self.network).to(device))
