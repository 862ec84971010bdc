"""What a recipe is given: a trained head and the features of a few images."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from mvcn_fast._common.errors import MVCNError

T = TypeVar("T")


class Head(NamedTuple):
    """A linear classifier: `weight` is (classes, width) and `bias` is (classes,), after any episode axis."""

    weight: Tensor
    bias: Tensor

    def logits(self, features: Tensor) -> Tensor:
        return features @ self.weight.mT + self.bias.unsqueeze(-2)

    def top_logits(self, features: Tensor) -> Tensor:
        """The highest logit of each feature, in chunks that keep large heads within memory."""
        return torch.cat([self.logits(chunk).amax(-1) for chunk in features.split(1024, -2)], -1)

    def rows(self, chosen: Any) -> "Head":
        return Head(self.weight[chosen], self.bias[chosen])

    def mean_row(self) -> "Head":
        """Return the mean row and bias, or zeros for a lone row, which would leave nothing to take a scale from."""
        return Head(*((len(self.bias) > 1) * part.mean(0, keepdim=True).nan_to_num() for part in self))

    def recentred(self, mean: "Head") -> "Head":
        """Subtract one row from every class, which changes no probability."""
        return Head(self.weight - mean.weight, self.bias - mean.bias)

    def clone(self) -> "Head":
        return Head(self.weight.detach().clone(), self.bias.detach().clone())

    def extended(self, novel: "Head") -> "Head":
        return Head(torch.cat([self.weight, novel.weight], -2), torch.cat([self.bias, novel.bias], -1))


@dataclass(frozen=True, eq=False)
class Task:
    """One request to add classes. Recipes read it and never write to its tensors."""

    base: Head
    features: Tensor
    """(views, images, width). View 0 is of the plain images, any others are augmented."""
    labels: Tensor
    """(images,), from 0 to the number of novel classes less one."""
    seed: int = 0
    base_features: Tensor | None = None
    """(images, width) of base classes, for the few users who have some."""
    base_labels: Tensor | None = None
    _derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def n_base(self) -> int:
        return len(self.base.weight)

    @property
    def n_novel(self) -> int:
        return int(self.labels.max()) + 1

    def generator(self) -> torch.Generator:
        """A new CPU generator, so that a result depends on the task alone, on any device."""
        return torch.Generator().manual_seed(self.seed)

    def derived(self, compute: Callable[["Task"], T]) -> T:
        """`compute(self)`, evaluated once: a head is finished after every epoch, so finishing must be cheap."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return self._derived[compute]

    def check(self) -> None:
        """Raise unless the tensors fit together."""
        weight, bias = self.base
        if weight.ndim != 2 or 0 in weight.shape or bias.shape != weight.shape[:1]:
            raise MVCNError(
                f"the head needs a (classes, width) weight and a (classes,) bias, not {_shapes(weight, bias)}"
            )
        if self.labels.ndim > 1:
            raise MVCNError("each image needs one label, its class's index: multi-label classes do not compete")
        if self.features.ndim != 3 or self.features.shape[1:] != (self.labels.numel(), weight.shape[1]):
            raise MVCNError(
                f"features need one row per label and the head's width of {weight.shape[1]}, "
                f"but features and labels are {_shapes(self.features.squeeze(0), self.labels)}"
            )
        if self.labels.ndim != 1 or self.features.numel() == 0:
            raise MVCNError("labels must be a list with at least one image's class")
        if not torch.equal(present := self.labels.unique(), torch.arange(len(present), device=present.device)):
            raise MVCNError(f"labels must run from 0 to k-1 with an image of each, but they are {present.tolist()}")
        for name, tensor in {"weights": weight, "biases": bias, "features": self.features}.items():
            if not tensor.sum().isfinite():  # `isfinite` on the tensor would copy it
                raise MVCNError(f"the {name} hold non-finite values (NaN or infinity): the model may be damaged")
        if self.base_features is not None and self.base_labels is not None:
            if self.base_features.shape != (self.base_labels.numel(), weight.shape[1]) or self.base_labels.ndim != 1:
                shapes = _shapes(self.base_features, self.base_labels)
                raise MVCNError(f"base_data needs (images, width) features and (images,) labels, not {shapes}")
            if not len(self.base_labels) or self.base_labels.min() < 0 or self.base_labels.max() >= self.n_base:
                raise MVCNError(f"base_data needs labels of old classes, from 0 to {self.n_base - 1}")


def _shapes(*tensors: Tensor) -> str:
    return " and ".join(str(tuple(tensor.shape)) for tensor in tensors)


def class_means(values: Tensor, labels: Tensor) -> Tensor:
    """Return the mean of `values` for each label from 0 on, shape (classes, width)."""
    # A product, since `index_add_` is not deterministic on a GPU.
    members = (labels[:, None] == torch.arange(int(labels.max()) + 1, device=labels.device)).to(values)
    return members.T @ values / members.sum(0)[:, None]


def class_shares(labels: Tensor) -> Tensor:
    """Return a weight for each photo. They sum to 1, and every class weighs the same."""
    _, classes, counts = labels.unique(return_inverse=True, return_counts=True)
    return 1 / (len(counts) * counts[classes])


def ranks_in_class(labels: Tensor) -> Tensor:
    """Return for each photo how many of its class come before it."""
    ordered, order = labels.sort(stable=True)
    return (torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered))[order.argsort()]


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Return how far each photo's logit for its label is above its highest other one."""
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -torch.inf).amax(1)
