"""The middle stage of a network: six of its layers' inputs, averaged over the photo.

Fine-tuning empties the last layers of all that does not tell its classes apart. The middle ones still show that a
photo is of another kind. Stored models hold these values, so the choice of layers is part of their format.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn

from mvcn_fast._backbones.layers import output_of

_FROM, _TO, _LAYERS, _CHANNELS = 0.1, 0.65, 6, 128


def middle_layers(network: nn.Module, example: Tensor) -> dict[str, int]:
    """Return the widest layer of each sixth of the middle, with its channels. Some networks have none."""
    layers = {name: 1 << 30 for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    with averaging(network, layers) as found:
        output_of(network, example)
    names = [name for name, values in found.items() if len(values) == len(example)]  # and not a row for each window
    names = names[int(_FROM * len(names)) : int(_TO * len(names))]
    parts = (names[len(names) * at // _LAYERS : len(names) * (at + 1) // _LAYERS] for at in range(_LAYERS))
    widest = (max(reversed(part), key=lambda name: found[name].shape[1]) for part in parts if part)
    return {name: min(found[name].shape[1], _CHANNELS) for name in widest}


@contextmanager
def averaging(network: nn.Module, layers: Mapping[str, int]) -> Iterator[dict[str, Tensor]]:
    """Collect the signed root of the mean of the first channels of each layer's input, in the order of the calls."""
    found: dict[str, Tensor] = {}

    def record(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        axis = 1 if isinstance(layer, nn.Conv2d) else -1
        if inputs and math.prod((values := inputs[0]).shape[1:]) > values.shape[axis]:  # unlike a head's or a gate's
            positions = (2, 3) if axis == 1 else tuple(range(1, values.ndim - 1))
            means = values.narrow(axis, 0, min(layers[name], values.shape[axis])).mean(positions).float()
            found[name] = means.sign() * means.abs().sqrt()  # or a channel that seldom fires would decide alone

    with ExitStack() as stack:
        for name in layers:
            stack.enter_context(network.get_submodule(name).register_forward_pre_hook(partial(record, name)))
        yield found
