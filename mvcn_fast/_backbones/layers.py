"""Find the linear head of any classifier, and read, write and grow it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvcn_fast._backbones.two_backbones import TwoBackboneNetwork
from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._recipes.task import Head

Layer = nn.Linear | nn.Conv2d
MULTI_LABEL_REASON = (
    "MVCN balances classes that compete for an image's one label, and multi-label classes do not compete"
)
_AS_A_BACKBONE = "to take its output as the features of a new classifier, pass the model with `vocab=[]`"


class LinearHead(nn.Module):
    """A model's last layers, seen as one linear map from features to logits.

    Distilled models average two layers, and a second backbone's layer is added. Either is one layer on the inputs
    laid side by side.
    """

    def __init__(self, network: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.names = tuple(names)
        self.layers: tuple[Layer, ...] = tuple(map(network.get_submodule, names))  # type: ignore[arg-type]
        self.seconds: tuple[nn.Linear, ...] = (network.second_head,) if isinstance(network, TwoBackboneNetwork) else ()
        self._registered = nn.ModuleList(self.layers + self.seconds)
        self.order: list[int] | None = None
        """The rows in the order that `read` and `write` use, where that is not the model's."""
        self._found_biases = [bias.detach().clone() for bias in self._biases()]

    @property
    def n_classes(self) -> int:
        return len(self.layers[0].weight)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, *self._joint())

    def features(self, model: nn.Module, images: Tensor) -> Tensor:
        """What the head receives when `model` sees `images`, in float32."""
        with recording(model, self.layers + self.seconds, len(self._registered)) as calls:
            model(images)
        inputs = {layer: features for layer, features, _ in calls}
        return torch.cat([inputs[layer].flatten(1) for layer in self.layers + self.seconds], 1).float()

    def read(self) -> Head:
        """A float32 copy."""
        rows = slice(None) if self.order is None else self.order
        return Head(*(part.detach()[rows].to(torch.float32, copy=True) for part in self._joint()))

    @torch.no_grad()
    def write(self, head: Head) -> None:
        head = Head(*(part.to(self.layers[0].weight.device) for part in head))
        if self.order is not None:
            head = Head(*(part[torch.tensor(self.order).argsort()] for part in head))
        weights = head.weight.split([layer.weight.shape[1] for layer in self.layers + self.seconds], 1)
        for second in self.seconds:
            second.weight.copy_(weights[-1])
        # Two layers' biases can differ. Where their mean is as it was found, so is each.
        as_found = head.bias == _mean(self._found_biases)
        for layer, weight, bias, found in zip(self.layers, weights, self._biases(), self._found_biases, strict=False):
            layer.weight.copy_((weight * len(self.layers)).reshape(layer.weight.shape))
            bias.copy_(torch.where(as_found, found, head.bias))

    @contextmanager
    def editing(self) -> Iterator[Head]:
        """The rows, to change in place: the parameters themselves where their layout allows."""
        if self.order is None and len(self._registered) == 1:
            yield Head(*(part.detach() for part in self._joint()))
        else:
            head = self.read()
            yield head
            self.write(head)

    @torch.no_grad()
    def resize(self, count: int) -> None:
        """Cut or pad to `count` rows, for `write` to fill, and add a bias where there is none."""
        for layer, bias in zip(self.layers, self._biases(), strict=True):
            if count != len(bias) or layer.bias is None:
                layer.bias = nn.Parameter(_resized(bias, count))
            if count != len(bias):
                layer.weight = nn.Parameter(_resized(layer.weight, count))
                setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", count)
        for layer in self.seconds:
            if count != len(layer.weight):
                layer.weight, layer.out_features = nn.Parameter(_resized(layer.weight, count)), count
        self._found_biases = [bias.clone() for bias in self._biases()]

    def _biases(self) -> list[Tensor]:
        return [
            layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias for layer in self.layers
        ]

    def _joint(self) -> Head:
        if len(self._registered) == 1:
            return Head(self.layers[0].weight.flatten(1), self._biases()[0])
        weights = [layer.weight.flatten(1) / len(self.layers) for layer in self.layers]
        return Head(torch.cat([*weights, *(layer.weight for layer in self.seconds)], 1), _mean(self._biases()))


def find_head(model: nn.Module, example: Tensor) -> LinearHead:
    """The layers whose output is the model's, on a batch of inputs. Running it beats guessing from layer names."""
    if isinstance(model, TwoBackboneNetwork):
        return LinearHead(model, [f"first.{name}" for name in find_head(model.first, model.first_input(example)).names])
    if any(isinstance(part, torch.jit.ScriptModule) for part in (model, *model.children())):
        raise MVCNError(
            "this model is TorchScript, whose layers cannot be changed: pass the original, "
            "or its file with the name of its architecture (--arch)"
        )
    if reason := getattr(model, "why_fixed", None):
        raise MVCNError(reason)
    candidates = {module: name for name, module in model.named_modules() if is_linear(module)}
    with recording(model, list(candidates), 2) as calls:
        output = output_of(model, example)
    classifier = model.get_classifier() if hasattr(model, "get_classifier") else model  # type: ignore[operator]
    parts = classifier if isinstance(classifier, tuple) else (classifier,)
    if not calls or classifier is None or not any(is_linear(module) for part in parts for module in part.modules()):
        raise MVCNError(f"this model has no classification head, so it has no classes to add to: {_AS_A_BACKBONE}")
    if not output.isfinite().all():
        raise MVCNError("the model gives non-finite features (NaN or infinity): its weights may be damaged")
    for last in (calls[-1:], calls[-2:]):
        logits = [result.flatten(1) for _, _, result in last]
        if all(part.shape == output.shape for part in logits) and _gives(_mean(logits), output):
            if not all(isinstance(layer.weight, nn.Parameter) for layer, _, _ in last):
                raise MVCNError("the head's weight is computed, as by `weight_norm`: remove that parametrization")
            return LinearHead(model, [candidates[layer] for layer, _, _ in last])
    raise MVCNError(
        f"this model's output is not that of its last linear layer: remove what follows it or, {_AS_A_BACKBONE}"
    )


def output_of(model: nn.Module, example: Tensor) -> Tensor:
    try:
        with evaluating(model):
            output = model(as_input(example, model))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise MVCNError(
            f"the model cannot take an input of shape {tuple(example.shape[1:])} ({briefly(error)}): "
            "give it another size, or a `transform=` that fits it"
        ) from error
    if not isinstance(output, Tensor):
        raise MVCNError(f"the model must return a tensor of logits, not a {type(output).__name__}")
    return output


def _gives(logits: Tensor, output: Tensor) -> bool:
    """As they are or after a softmax, which changes no answer."""
    endings = [logits.softmax(1), logits.log_softmax(1)] if logits.shape[1] > 1 else []
    return any(torch.allclose(each, output, atol=1e-5) for each in (logits, *endings))


def as_input(images: Tensor, model: nn.Module) -> Tensor:
    """A plain tensor on the model's device and in its precision."""
    weight = next(model.parameters(), images)
    return images.as_subclass(Tensor).to(weight.device, weight.dtype if images.is_floating_point() else None)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Run without gradients, dropout or BatchNorm updates, then give each module its mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def recording(model: nn.Module, layers: Sequence[nn.Module], count: int) -> Iterator[list[tuple[Any, Tensor, Tensor]]]:
    """Collect the layer, input and output of the last `count` calls to any of `layers`."""
    calls: list[tuple[Any, Tensor, Tensor]] = []

    def record(layer: nn.Module, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        # The copy survives an in-place activation.
        calls[:] = [*calls, (layer, inputs[0], output.clone())][-count:]

    with ExitStack() as stack:
        stack.enter_context(evaluating(model))
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(partial(record, layer)))  # an export passes a proxy
        yield calls


def is_linear(module: nn.Module) -> bool:
    pointwise = isinstance(module, nn.Conv2d) and module.kernel_size == (1, 1) and module.groups == 1
    return pointwise or isinstance(module, nn.Linear)


def _mean(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(tensors)).mean(0)


def _resized(rows: Tensor, count: int) -> Tensor:
    return torch.cat([rows, rows.new_zeros(count, *rows.shape[1:])])[:count].clone()
