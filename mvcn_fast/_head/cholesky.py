"""Linear systems with a symmetric, positive definite matrix."""

import torch
from torch import Tensor


def solve_positive_definite(matrix: Tensor, targets: Tensor) -> Tensor:
    """The two steps of `torch.cholesky_solve`, which Apple's GPUs lack in torch 2.10."""
    lower = torch.linalg.cholesky(matrix)
    halfway = torch.linalg.solve_triangular(lower, targets, upper=False)
    return torch.linalg.solve_triangular(lower.mT, halfway, upper=True)
