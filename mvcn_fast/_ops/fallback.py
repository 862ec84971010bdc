"""The ops in PyTorch alone, for devices without a compiled kernel. The arithmetic follows csrc/job.h."""

import torch
from torch import Tensor


@torch.no_grad()
def center_novel_(weight: Tensor, n_base: int) -> None:
    novel = weight[n_base:]
    novel.copy_(_centered(novel))


def balance_(weight: Tensor, n_base: int, bias: Tensor | None, rescale_novel: bool) -> None:
    _rescale_(weight, n_base, bias, rescale_novel, center=False)


def normalize_(weight: Tensor, n_base: int, bias: Tensor | None, rescale_novel: bool) -> None:
    _rescale_(weight, n_base, bias, rescale_novel, center=True)


@torch.no_grad()
def _rescale_(weight: Tensor, n_base: int, bias: Tensor | None, rescale_novel: bool, center: bool) -> None:
    base, novel = slice(n_base), slice(n_base, None)
    kept, scaled = (base, novel) if rescale_novel else (novel, base)
    spread = _spread(weight)
    scale = (spread[kept].mean() / spread[scaled]).nan_to_num_(nan=1, posinf=1)
    scale.masked_fill_(scale == 0, 1)

    if center:
        centered = _centered(weight[novel])
        weight[novel] = centered.mul_(scale[:, None]) if rescale_novel else centered  # each value is rounded once
    if not (center and rescale_novel):
        weight[scaled].mul_(scale[:, None])
    if bias is not None:
        bias[scaled].mul_(scale)


def _spread(rows: Tensor) -> Tensor:
    """Exactly zero for a constant row, and accurate at any mean. On a CPU these four passes are quicker than `std`."""
    deviations = rows - _first_values(rows)
    return deviations.sub_(deviations.mean(1, keepdim=True)).square_().mean(1).sqrt_()


def _centered(rows: Tensor) -> Tensor:
    """Each row minus its mean. The second mean takes out what the first lost to an outlier or to rounding."""
    first = _first_values(rows)
    deviations = rows - (first + (rows - first).mean(1, keepdim=True))
    return deviations.sub_(deviations.mean(1, keepdim=True))


def _first_values(rows: Tensor) -> Tensor:
    """As a column in at least float32, which whatever is computed from it then has too."""
    return rows[:, :1].to(torch.promote_types(rows.dtype, torch.float32))
