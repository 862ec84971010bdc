"""A network with a second backbone beside its own."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class TwoBackboneNetwork(nn.Module):
    """The first network's logits, plus a linear layer on the second backbone's features.

    It has one input, the first network's or `BothInputs`, so it is a model like any other to a Learner and to ONNX. A
    class whose row in `second_head` is zero has exactly the first network's logit.
    """

    def __init__(self, first: nn.Module, second: "SecondBackbone", classes: int) -> None:
        super().__init__()
        self.first, self.second = first, second
        self.second_head = nn.Linear(second.width, classes, bias=False)
        nn.init.zeros_(self.second_head.weight)

    def forward(self, images: Tensor) -> Tensor:
        return self.first(self.first_input(images)) + self.second_head(self.second(images))

    def first_input(self, images: Tensor) -> Tensor:
        if not self.second.gets_own_input(images):
            return images
        assert self.second.first_size is not None
        return images[:, 3:, : self.second.first_size[0], : self.second.first_size[1]].contiguous()


class SecondBackbone(nn.Module):
    """From the whole network's input to features of length 1."""

    gain: Tensor
    offset: Tensor
    first_size: list[int] | None = None
    """The height and width of the first network's part of `BothInputs`, or None where the two share their input."""

    def __init__(
        self,
        network: nn.Module,
        head_layers: Sequence[str],
        width: int,
        size: Sequence[int],
        gain: Sequence[float],
        offset: Sequence[float],
        first_size: list[int] | None = None,
    ) -> None:
        """It takes the head off `network`. `gain` and `offset` turn the first network's levels into that one's."""
        super().__init__()
        self.first_size = first_size
        self.network, self.head_layers, self.width, self.size = network, list(head_layers), width, list(size)
        self.register_buffer("gain", torch.tensor(gain)[:, None, None])
        self.register_buffer("offset", torch.tensor(offset)[:, None, None])
        self.removed = nn.ModuleList(map(network.get_submodule, head_layers))
        for name in head_layers:
            network.set_submodule(name, nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        if self.gets_own_input(images):
            images = images[:, :3]
        else:
            shrinks = images.shape[-1] > self.size[-1]
            images = F.interpolate(images, self.size, mode="bilinear", antialias=shrinks) * self.gain + self.offset
        return F.normalize(self.network(images).flatten(1)[:, : self.width])

    def gets_own_input(self, images: Tensor) -> bool:
        """Whether these are `BothInputs`. A user's own loader gives the first network's input alone."""
        return self.first_size is not None and images.shape[1] > 3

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
