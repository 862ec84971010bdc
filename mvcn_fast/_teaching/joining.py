"""Between a model's backbones and the one network that a Learner, a stored file and ONNX need."""

from contextlib import suppress
from dataclasses import replace

import torch

from mvcn_fast._backbones.adapters.from_image_text import text_encoder_of
from mvcn_fast._backbones.backbone import Backbone
from mvcn_fast._backbones.network import PAST, LabelledNetwork
from mvcn_fast._backbones.two_backbones import SecondBackbone, TwoBackboneNetwork
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._teaching.model import AnyModel, FixedModel, Model


def backbones_of(whole: LabelledNetwork) -> tuple[Backbone, ...]:
    """They share the network's modules. Where no head has been found, the one backbone gives the logits."""
    network, size = whole.network, whole.photo_size
    if whole.head is None:
        return (Backbone(network, whole.preprocessing, len(whole.classes), (), size),)
    own = whole.first_backbone() if isinstance(network, TwoBackboneNetwork) else whole
    width = whole.head.weight.shape[1] - whole.second_width
    backbones = [Backbone(own.network, own.preprocessing, width, tuple(own.head_layers), size)]
    if isinstance(network, TwoBackboneNetwork):
        backbones.append(Backbone(network.second, whole.preprocessing, whole.second_width, (), size))
    # The solver compares the names with the last backbone's features.
    encoder = whole.text_encoder or text_encoder_of(backbones[-1].network)
    return *backbones[:-1], replace(backbones[-1], text_encoder=encoder)


def model_of(whole: LabelledNetwork, kind: type[AnyModel]) -> AnyModel:
    """Raises where the network does not end in a linear layer."""
    whole = whole.with_head_found()
    assert whole.head is not None
    past = {name: getattr(whole, name) for name in PAST}
    return kind(backbones=backbones_of(whole), classes=whole.classes, head=whole.head, **past)


def predictor_of(whole: LabelledNetwork, kind: type[Model] = Model) -> FixedModel:
    """Return a model of this `kind`, or else one that can only predict."""
    with suppress(MVCNError):
        return model_of(whole, kind)
    return FixedModel(backbones=backbones_of(whole), classes=whole.classes, history=whole.history)


def joined(model: Model) -> LabelledNetwork:
    """Return one network that shares the model's modules. The result's `head` stands for its last layers."""
    first, last = model.backbones[0], model.backbones[-1]
    network, layers = first.network, list(first.head_layers)
    if isinstance(last.network, SecondBackbone):
        rows = len(network.get_submodule(layers[0]).get_parameter("weight"))
        with torch.random.fork_rng(devices=[]):
            network = TwoBackboneNetwork(network, last.network, rows).eval()
        network.second_head.to(model.device)
        layers = [f"first.{name}" for name in layers]
    past = {name: getattr(model, name) for name in PAST}
    return LabelledNetwork(
        network, last.preprocessing, model.classes, model.head, layers, first.photo_size, last.text_encoder, **past
    )
