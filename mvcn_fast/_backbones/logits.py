"""Make a classifier give one logit for each class, where it ends in a softmax or has one output for two classes."""

from copy import deepcopy
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn

from mvcn_fast._backbones.adapters import with_native_network
from mvcn_fast._backbones.layers import MULTI_LABEL_REASON, find_head, is_linear, output_of, recording
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.task import Head

_ENDINGS = (nn.Softmax, nn.LogSoftmax, nn.Sigmoid)


class Log(nn.Module):
    """Logits from probabilities, where the softmax is in code that cannot be taken out."""

    def forward(self, probabilities: Tensor) -> Tensor:
        return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()


def giving_logits(classifier: LabelledNetwork) -> LabelledNetwork:
    """A classifier the softmax of whose output is this one's probabilities. It shares the weights."""
    network = classifier.network
    parts = {part: name for name, part in network.named_modules() if is_linear(part) or isinstance(part, _ENDINGS)}
    try:
        example = classifier.example()
        with recording(network, list(parts), 2) as calls:
            output = output_of(network, example)
    except Exception:  # it may take only the user's own photos, and says what is wrong once it gets them
        return classifier
    is_single = output[0].numel() == 1
    last, _, result = calls[-1] if calls else (None, None, output)
    is_last = result.shape == output.shape and torch.equal(result, output)
    in_sigmoid = isinstance(last, nn.Sigmoid) and is_last
    if not is_single and (in_sigmoid or (result.shape == output.shape and torch.allclose(result.sigmoid(), output))):
        raise MVCNError(f"this model ends in a sigmoid, so it is multi-label: {MULTI_LABEL_REASON}")
    if isinstance(last, _ENDINGS) and is_last:
        network = deepcopy(network, {id(each): each for each in chain(network.parameters(), network.buffers())})
        network.set_submodule(parts[last], nn.Identity())
    elif not is_single and output.min() >= 0 and abs(output.sum() - 1) < 1e-4:
        network = nn.Sequential(network, Log()).eval()
    if is_single and len(classifier.classes.names) == 2:
        # The softmax of -z / 2 and z / 2 is the sigmoid of z.
        layers = find_head(network, example)
        head = Head(*(torch.cat([-part, part]).cpu() / 2 for part in layers.read()))
        return with_native_network(replace(classifier, network=network, head=head, head_layers=layers.names))
    return classifier if network is classifier.network else replace(classifier, network=network)
