"""Ridge regression in closed form, with its leave-one-out scores."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

_AT_ONCE = 2048  # points, since a copy of them all could take gigabytes


class Ridge:
    """Minimise the sum of |x W - t|² / penalty over the points x, plus |W|², for any targets t.

    `points` has the shape (photos, width), and `penalties` is one number or one for each point. The one inverse is
    that of the smaller Gram matrix, so the time grows in proportion to the photos once they outnumber the width.
    """

    def __init__(self, points: Tensor, penalties: Tensor | float = 1.0) -> None:
        self._weights = torch.as_tensor(penalties).to(points).rsqrt().expand(len(points))[:, None]
        self._points, self._is_wide = points, len(points) <= points.shape[1]
        if self._is_wide:
            gram = (weighted := points * self._weights) @ weighted.T
        else:
            gram = points.new_zeros(points.shape[1], points.shape[1])
            for part in self._weighted():
                gram.addmm_(part.T, part)
        gram.diagonal().add_(1)
        self._root = torch.linalg.solve_triangular(
            torch.linalg.cholesky(gram), torch.eye(len(gram)).to(gram), upper=False
        )

    def fit(self, targets: Tensor) -> Tensor:
        """Return W, of shape (width, columns), for targets of shape (photos, columns)."""
        if self._is_wide:
            return self._points.T @ (self._weights * self._inverse_times(targets * self._weights))
        return self._inverse_times(self._points.T @ (targets * self._weights**2))

    def left_out(self, targets: Tensor) -> Tensor:
        """Return what each point would score in a fit to all the others, shape (photos, columns)."""
        if self._is_wide:
            residuals = self._inverse_times(targets * self._weights)
        else:
            residuals = (targets - self._points @ self.fit(targets)) * self._weights
        return targets - residuals / (self._weights * self._unexplained)

    def recentring_gain(self, targets: Tensor) -> Tensor:
        """Return the slope of each point's left-out score as all the points move along it, shape (photos, columns)."""
        weights, unexplained = self._weights, self._unexplained
        duals, ones = (targets - self.left_out(targets)) * unexplained * weights**2, torch.ones_like(weights)
        of_others = duals.sum(0) - duals * (ones - self.left_out(ones))
        return of_others * (1 / unexplained - 1) / weights**2

    def damped(self, rows: Tensor) -> Tensor:
        """Return `rows` times the inverse of (1 + XᵀX): less what lies along the points."""
        return rows - self.fit(self._points @ rows.T).T

    def _weighted(self) -> Iterator[Tensor]:
        return map(torch.mul, self._points.split(_AT_ONCE), self._weights.split(_AT_ONCE))

    def _inverse_times(self, values: Tensor) -> Tensor:
        return self._root.T @ (self._root @ values)

    @cached_property
    def _unexplained(self) -> Tensor:
        """One less each point's leverage, as a column."""
        if self._is_wide:
            return self._root.square().sum(0)[:, None]
        return 1 - torch.cat([(part @ self._root.T).square().sum(1, keepdim=True) for part in self._weighted()])
