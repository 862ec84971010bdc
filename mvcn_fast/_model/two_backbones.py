"""A network with a second backbone beside its own."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class TwoBackboneNetwork(nn.Module):
    """The first network's logits, plus a linear layer on the second backbone's features.

    Both see one input, so it is a model like any other to a Learner and to ONNX. A class whose row in `second_head` is
    zero has exactly the first network's logit.
    """

    def __init__(self, first: nn.Module, second: "SecondBackbone", classes: int) -> None:
        super().__init__()
        self.first, self.second = first, second
        self.second_head = nn.Linear(second.width, classes, bias=False)
        nn.init.zeros_(self.second_head.weight)

    def forward(self, images: Tensor) -> Tensor:
        return self.first(images) + self.second_head(self.second(images))


class SecondBackbone(nn.Module):
    """From the first network's input to features of length 1."""

    gain: Tensor
    offset: Tensor

    def __init__(
        self,
        network: nn.Module,
        head_layers: Sequence[str],
        width: int,
        size: Sequence[int],
        gain: Sequence[float],
        offset: Sequence[float],
    ) -> None:
        """It takes the head off `network`. `gain` and `offset` turn each channel into what that network expects."""
        super().__init__()
        self.network, self.head_layers, self.width, self.size = network, list(head_layers), width, list(size)
        self.register_buffer("gain", torch.tensor(gain)[:, None, None])
        self.register_buffer("offset", torch.tensor(offset)[:, None, None])
        self.removed = nn.ModuleList(map(network.get_submodule, head_layers))
        for name in head_layers:
            network.set_submodule(name, nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        shrinks = images.shape[-1] > self.size[-1]
        resized = F.interpolate(images, self.size, mode="bilinear", antialias=shrinks)
        return F.normalize(self.network(resized * self.gain + self.offset).flatten(1)[:, : self.width])

    def settings(self) -> dict[str, object]:
        """The arguments that build it again round `whole`."""
        levels = {name: getattr(self, name).flatten().tolist() for name in ("gain", "offset")}
        return {"head_layers": self.head_layers, "width": self.width, "size": self.size, **levels}

    def whole(self) -> nn.Module:
        """The network with its head back on, as its own library saves it. It shares this one's tensors."""
        tensors = chain(self.network.parameters(), self.network.buffers())
        network = deepcopy(self.network, {id(tensor): tensor for tensor in tensors})
        for name, layer in zip(self.head_layers, self.removed, strict=True):
            network.set_submodule(name, layer)
        return network
