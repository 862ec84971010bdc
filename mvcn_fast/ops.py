"""Mean centering and variance balancing of a classifier's rows, in place.

`weight` is classes × features, and its first `n_base` rows are the base classes. Like the functions of
`torch.nn.init`, the ops accept a parameter, are not recorded by autograd, and return the tensor that they changed.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Literal

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.compiler import is_compiling

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._ops import native

__all__ = ["backend", "balance_", "center_novel_", "normalize_"]

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_center_novel = torch.ops.mvcn_fast.center_novel_.default
_balance = torch.ops.mvcn_fast.balance_.default
_normalize = torch.ops.mvcn_fast.normalize_.default


def center_novel_(weight: Tensor, n_base: int) -> Tensor:
    """Subtract from each novel row its own mean."""
    _check_head(weight, n_base)
    _run(_center_novel, (weight, n_base), changed=(weight,))
    return weight


def balance_(
    weight: Tensor, n_base: int, bias: Tensor | None = None, rescale: Literal["base", "novel"] = "base"
) -> Tensor:
    """Scale each row on the `rescale` side, and its bias, to the other side's mean standard deviation.

    The other side stays bit-identical. So does a row without spread, and every row if the other side has none.
    """
    return _rescale(_balance, weight, n_base, bias, rescale)


def normalize_(
    weight: Tensor, n_base: int, bias: Tensor | None = None, rescale: Literal["base", "novel"] = "base"
) -> Tensor:
    """`center_novel_` and then `balance_`, in one pass over the rows."""
    return _rescale(_normalize, weight, n_base, bias, rescale)


def backend(tensor: Tensor) -> Literal["cuda", "cpu", "torch"]:
    """What would run for this tensor: the compiled "cuda" or "cpu" kernel, or "torch" for PyTorch's own ops."""
    if tensor.is_cuda and native.STATUS["cuda"].compiled:
        return "cuda"
    if tensor.is_cpu and native.STATUS["cpu"].compiled:
        return "cpu"
    return "torch"


def _rescale(op: Callable[..., None], weight: Tensor, n_base: int, bias: Tensor | None, rescale: str) -> Tensor:
    _check_head(weight, n_base)
    if bias is not None:
        _check_bias(bias, weight)
    if rescale not in ("base", "novel"):
        raise MVCNError(f"rescale must be 'base' or 'novel', not {rescale!r}")
    _run(op, (weight, n_base, bias, rescale == "novel"), changed=(weight,) if bias is None else (weight, bias))
    return weight


def _run(op: Callable[..., None], arguments: tuple, changed: tuple[Tensor, ...]) -> None:
    if is_compiling():
        with torch.no_grad():  # the compiler replays the change as a copy, which autograd must not see either
            op(*arguments)
    else:
        op(*arguments)
        increment_version(changed)  # the kernels write through raw pointers


def _check_head(weight: Tensor, n_base: int) -> None:
    if not isinstance(weight, Tensor) or weight.layout is not torch.strided:
        raise MVCNError(f"weight must be a dense tensor, not {getattr(weight, 'layout', type(weight).__name__)}")
    shape = weight.shape
    if len(shape) != 2:
        raise MVCNError(f"weight must be 2-D (classes × features), not of shape {tuple(shape)}")
    if weight.dtype not in _DTYPES:
        raise MVCNError(f"weight must be float16, bfloat16, float32 or float64, not {weight.dtype}")
    is_integer = type(n_base) is int or (isinstance(n_base, Integral) and not isinstance(n_base, bool))
    if not is_integer or not 0 <= n_base <= shape[0]:
        raise MVCNError(f"n_base must be an integer from 0 to weight's {shape[0]} rows, not {n_base!r}")
    if not weight.is_contiguous() and _overlaps_itself(weight):
        raise MVCNError("weight's elements may share memory, as after expand() or unfold(); clone() it first")


def _check_bias(bias: Tensor, weight: Tensor) -> None:
    if not isinstance(bias, Tensor) or bias.layout is not torch.strided:
        raise MVCNError(f"bias must be a dense tensor or None, not {getattr(bias, 'layout', type(bias).__name__)}")
    if bias.shape != weight.shape[:1]:
        raise MVCNError(f"bias must have one value for each of weight's {len(weight)} rows, not {tuple(bias.shape)}")
    if bias.dtype != weight.dtype or bias.device != weight.device:
        raise MVCNError(
            f"bias must be {weight.dtype} on {weight.device} like weight, not {bias.dtype} on {bias.device}"
        )
    if not bias.is_contiguous() and bias.stride(0) == 0:
        raise MVCNError("bias's elements share memory, as after expand(); clone() it first")


def _overlaps_itself(matrix: Tensor) -> bool:
    """False if each step along one axis clears the whole of the other, as in any slice or transpose of a matrix."""
    (rows, columns), (row_stride, column_stride) = matrix.shape, matrix.stride()
    if (rows > 1 and row_stride == 0) or (columns > 1 and column_stride == 0):
        return True
    if rows == 1 or columns == 1:
        return False
    return row_stride <= (columns - 1) * column_stride and column_stride <= (rows - 1) * row_stride
