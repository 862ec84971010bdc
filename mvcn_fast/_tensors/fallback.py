"""The ops in PyTorch alone, for devices without a compiled kernel. The arithmetic follows csrc/job.h."""

import torch
from torch import Tensor


@torch.no_grad()
def center_novel_(weight: Tensor, n_base: int) -> None:
    weight[n_base:] = _centered(weight[n_base:])


def balance_(weight: Tensor, n_base: int, bias: Tensor | None, rescale_novel: bool) -> None:
    _rescale_(weight, n_base, bias, rescale_novel, center=False)


def normalize_(weight: Tensor, n_base: int, bias: Tensor | None, rescale_novel: bool) -> None:
    _rescale_(weight, n_base, bias, rescale_novel, center=True)


@torch.no_grad()
def _rescale_(weight: Tensor, n_base: int, bias: Tensor | None, rescale_novel: bool, center: bool) -> None:
    base, novel = slice(n_base), slice(n_base, None)
    kept, scaled = (base, novel) if rescale_novel else (novel, base)
    centered = _centered(weight)
    spread = centered.square().mean(1).sqrt()
    scale = spread[kept].mean() / spread[scaled]
    scale = torch.where(scale.isfinite() & (scale > 0), scale, 1)

    if center and not rescale_novel:
        weight[novel] = centered[novel]
    source = centered if center and rescale_novel else weight  # so that each value is rounded once
    weight[scaled] = source[scaled] * scale[:, None]
    if bias is not None:
        bias[scaled] = bias[scaled] * scale


def _centered(rows: Tensor) -> Tensor:
    """Each row minus its mean, in at least float32. Exactly zero for a constant row, and accurate at any mean."""
    rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
    first = rows[:, :1]
    deviations = rows - (first + (rows - first).mean(1, keepdim=True))
    return deviations - deviations.mean(1, keepdim=True)
