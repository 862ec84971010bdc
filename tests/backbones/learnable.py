"""Photos and heads with which a tiny random network can really learn."""

import torch
from colours import COLOURS
from fastai.vision import all as vision
from PIL import Image
from tiny_models import OLD

from mvcn_fast import load_classifier


def flat(name, index):
    """Without noise, which a random network magnifies until it hides the colour."""
    return Image.new("RGB", (48, 40), tuple(level + index for level in COLOURS[name]))


@torch.no_grad()
def with_trained_head(base, options):
    """Its BatchNorm has seen colours, and each row answers to its own. Random rows would tie with an added class."""
    learn = load_classifier(base, device="cpu", **options)
    for module in learn.model.eval().modules():
        module.training = isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
    head = [module for module in learn.model.modules() if isinstance(module, torch.nn.Linear)][-1]
    images = learn.dls.test_dl([flat(name, 3) for name in COLOURS], bs=len(COLOURS)).one_batch()[0]
    learn.model(images)
    with vision.Hook(head, lambda _, inputs, __: inputs[0]) as hook:
        learn.model.eval()(images)
    features = hook.stored.as_subclass(torch.Tensor)
    centre = features.mean(0) * (head.bias is not None)
    own = features[: len(OLD)] - centre
    head.weight.copy_(5 * own / own.square().sum(1, keepdim=True))
    if head.bias is not None:
        head.bias.copy_(-head.weight @ centre)
    return learn
