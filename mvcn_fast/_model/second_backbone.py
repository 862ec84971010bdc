"""Give a classifier a second backbone."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from mvcn_fast._errors import MVCNError
from mvcn_fast._head.task import Head
from mvcn_fast._model.adapters import with_native_network
from mvcn_fast._model.adapters.image_text_models import ImageHalf
from mvcn_fast._model.both_inputs import BothInputs
from mvcn_fast._model.classes import numbered_classes
from mvcn_fast._model.describing import steps_for
from mvcn_fast._model.network import AnyNetwork, LabelledNetwork
from mvcn_fast._model.preprocessing import Preprocessing, Steps, black_and_white, first_of, resizes
from mvcn_fast._model.two_backbones import SecondBackbone, TwoBackboneNetwork


def with_second_backbone(base: AnyNetwork, other: LabelledNetwork) -> AnyNetwork:
    """`base`, whose head also sees the features of `other`. No class uses them yet, so no logit changes."""
    if _is_held(other.network, base.network):  # opening it again has told where its text half is
        return base
    if other.second_width:
        raise MVCNError("the second backbone has two backbones itself: name a plain one, such as siglip or dinov2")
    second = _as_second(other, first_of(base.preprocessing))
    if isinstance(base.network, TwoBackboneNetwork):
        if not _same_weights(base.network.second, second):
            raise MVCNError("this model has another second backbone, which its classes need: leave the option out")
        return base
    base = base.with_head_found()
    if (own := steps_for(other.preprocessing)) and _sees_less(base, second.size):
        second.first_size = list(base.example().shape[2:])
        base = replace(base, preprocessing=BothInputs(base.preprocessing, Steps(own)))
    assert base.head is not None
    return replace(
        base,
        network=TwoBackboneNetwork(base.network, second, base.layers().n_classes).to(base.device).eval(),
        head=Head(F.pad(base.head.weight, (0, second.width)), base.head.bias),
        memory=base.memory and base.memory.with_second_width(second.width),
        head_layers=[f"first.{name}" for name in base.head_layers],
    )


def _sees_less(base: LabelledNetwork, size: Sequence[int]) -> bool:
    """Whether `base` shrinks a photo below `size`. Where it opens files in its own way, only it knows their pixels."""
    if getattr(base.preprocessing, "reads_files", False) or not resizes(base.preprocessing):
        return False
    spare = [side - own for side, own in zip(size, base.example().shape[2:], strict=True)]
    return min(spare) >= 0 and any(spare)


def _is_held(given: nn.Module, network: nn.Module) -> bool:
    digests = [part.digest for part in network.modules() if isinstance(part, ImageHalf)]
    return isinstance(given, ImageHalf) and given.digest in digests


def _as_second(other: LabelledNetwork, first: Preprocessing) -> SecondBackbone:
    black, white = _levels(first, "the model's")
    own_black, own_white = _levels(other.preprocessing, "the second backbone's")
    if len(own_black) != 3:
        raise MVCNError("a second backbone must take colour photos")
    gain = (own_white - own_black) / (white - black)
    offset = own_black - gain * black

    other = other.with_head_found()
    assert other.head is not None
    inputs = other.head.weight.shape[1]
    # Its own classes are of no use. One row of zeros keeps it a classifier that its library can save.
    bare = replace(other, head=Head(torch.zeros(1, inputs), torch.zeros(1)), classes=numbered_classes(1))
    network = with_native_network(bare).network
    width = getattr(network, "pooled_width", 0) or inputs // len(other.head_layers)
    return SecondBackbone(network, other.head_layers, width, other.example().shape[2:], gain.tolist(), offset.tolist())


def _levels(preprocessing: Preprocessing, owner: str) -> tuple[Tensor, Tensor]:
    """What black and white become. One input serves both backbones only if all other levels lie evenly between."""
    black, white = black_and_white(preprocessing)
    grey = preprocessing(Image.new("RGB", (256, 256), (51, 51, 51)))
    is_image = grey.ndim == 3 and len(grey) in (1, 3)
    if not (is_image and ((grey.mean((1, 2)) - black) / (white - black) - 0.2).abs().max() < 0.01):
        raise MVCNError(f"a second backbone needs {owner} input to be the photo, resized and normalised, and it is not")
    return black, white


def _same_weights(known: SecondBackbone, given: SecondBackbone) -> bool:
    pairs = list(zip(known.network.parameters(), given.network.parameters(), strict=False))
    return known.width == given.width and all(torch.equal(ours.cpu(), theirs.cpu()) for ours, theirs in pairs)


def without_second_backbone(base: AnyNetwork) -> AnyNetwork:
    """Return `base` on its own backbone. Its head loses the columns of the other."""
    assert base.head is not None
    first, head = base.first_half(), Head(base.head.weight[:, : -base.second_width], base.head.bias)
    memory = base.memory and base.memory.with_second_width(0)
    return replace(
        base,
        network=first.network,
        preprocessing=first.preprocessing,
        head_layers=first.head_layers,
        head=head,
        memory=memory,
    )
