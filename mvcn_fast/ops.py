"""Mean centering and variance balancing of a classifier's rows, in place."""

from typing import Literal

import torch
from torch import Tensor

from mvcn_fast._errors import MVCNError

__all__ = ["backend", "balance_", "center_novel_", "normalize_"]

Rescale = Literal["base", "novel"]


@torch.no_grad()
def center_novel_(weight: Tensor, n_base: int) -> Tensor:
    """Remove each novel row's own mean."""
    if weight.dim() != 2 or not 0 <= n_base <= len(weight):
        raise MVCNError("weight must be 2-D, and n_base between 0 and its number of rows")
    weight[n_base:] -= weight[n_base:].mean(1, keepdim=True)
    return weight


@torch.no_grad()
def balance_(weight: Tensor, n_base: int, bias: Tensor | None = None, rescale: Rescale = "base") -> Tensor:
    """Bring each row on the `rescale` side to the other side's mean standard deviation."""
    spread = weight.std(1, correction=0)
    base, novel = slice(n_base), slice(n_base, None)
    scaled, kept = (base, novel) if rescale == "base" else (novel, base)
    scale = spread[kept].mean() / spread[scaled]
    scale = torch.where(scale.isfinite() & (scale > 0), scale, 1)
    weight[scaled] *= scale[:, None]
    if bias is not None:
        bias[scaled] *= scale
    return weight


def normalize_(weight: Tensor, n_base: int, bias: Tensor | None = None, rescale: Rescale = "base") -> Tensor:
    """`center_novel_`, then `balance_`."""
    return balance_(center_novel_(weight, n_base), n_base, bias, rescale)


def backend(tensor: Tensor) -> Literal["cuda", "cpu", "torch"]:
    """What would run for this tensor."""
    return "torch"
