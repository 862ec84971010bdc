"""Give a classifier a second backbone."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mvcn_fast._backbones.adapters import with_native_network
from mvcn_fast._backbones.adapters.from_image_text import ImageHalf, image_half_of, text_encoder_of
from mvcn_fast._backbones.backbone import Backbone
from mvcn_fast._backbones.both_inputs import BothInputs
from mvcn_fast._backbones.classes import numbered_classes
from mvcn_fast._backbones.describing import steps_for
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import Preprocessing, Steps, black_and_white, resizes
from mvcn_fast._backbones.two_backbones import SecondBackbone
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.task import Head
from mvcn_fast._teaching.model import AnyModel


def with_second_backbone(base: AnyModel, other: LabelledNetwork) -> AnyModel:
    """Return `base`, whose head also sees the features of `other`. No class uses them yet, so no logit changes.

    A model that has this backbone already gains only its text half.
    """
    first, last = base.backbones[0], base.backbones[-1]
    encoder, held = other.text_encoder or text_encoder_of(other.network), image_half_of(last.network)
    if held and isinstance(other.network, ImageHalf) and other.network.digest == held.digest:
        backbones = *base.backbones[:-1], replace(last, text_encoder=other.text_encoder or last.text_encoder)
        return replace(base, backbones=backbones)
    if other.second_width:
        raise MVCNError("the second backbone has two backbones itself: name a plain one, such as siglip or dinov2")
    network, preprocessing = _as_second(other, first.preprocessing).eval(), first.preprocessing
    if isinstance(last.network, SecondBackbone):
        if not _same_weights(last.network, network):
            raise MVCNError("this model has another second backbone, which its classes need: leave the option out")
        return base
    if (own := steps_for(other.preprocessing)) and _sees_less(first, network.size):
        network.first_size, preprocessing = list(first.example().shape[2:]), BothInputs(preprocessing, Steps(own))
    second = Backbone(network, preprocessing, network.width, (), first.photo_size, encoder).on(base.device)
    return replace(
        base,
        backbones=(first, second),
        head=Head(F.pad(base.head.weight, (0, second.width)), base.head.bias),
        memory=base.memory and base.memory.with_second_width(second.width),
    )


def without_second_backbone(base: AnyModel) -> AnyModel:
    """Return `base` on its own backbone. Its head loses the columns of the other."""
    first, memory = base.backbones[0], base.memory and base.memory.with_second_width(0)
    first = replace(first, text_encoder=first.text_encoder or text_encoder_of(first.network))
    return replace(
        base, backbones=(first,), head=Head(base.head.weight[:, : first.width], base.head.bias), memory=memory
    )


def _sees_less(backbone: Backbone, size: Sequence[int]) -> bool:
    """Whether it shrinks a photo below `size`. Where it opens files in its own way, only it knows their pixels."""
    if getattr(backbone.preprocessing, "reads_files", False) or not resizes(backbone.preprocessing):
        return False
    spare = [side - own for side, own in zip(size, backbone.example().shape[2:], strict=True)]
    return min(spare) >= 0 and any(spare)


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
    size = other.example().shape[2:]
    return SecondBackbone(network, other.head_layers, width, size, gain.tolist(), offset.tolist()).to(other.device)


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
