"""Ridge regression in closed form, with its leave-one-out scores."""

from functools import cached_property

import torch
from torch import Tensor


class Ridge:
    """Minimise the sum of |x W - t|² / penalty over the points x, plus |W|², for any targets t.

    `points` has the shape (photos, width), and `penalties` is one number or one for each point. The one inverse is
    that of the smaller Gram matrix, so the time grows in proportion to the photos once they outnumber the width.
    """

    def __init__(self, points: Tensor, penalties: Tensor | float = 1.0) -> None:
        self._weights = torch.as_tensor(penalties).to(points).rsqrt().expand(len(points))[:, None]
        self._points = points * self._weights
        self._is_wide = len(points) <= points.shape[1]
        gram = self._points @ self._points.T if self._is_wide else self._points.T @ self._points
        gram.diagonal().add_(1)
        self._root = torch.linalg.solve_triangular(
            torch.linalg.cholesky(gram), torch.eye(len(gram)).to(gram), upper=False
        )

    def fit(self, targets: Tensor) -> Tensor:
        """Return W, of shape (width, columns), for targets of shape (photos, columns)."""
        if self._is_wide:
            return self._points.T @ self._inverse_times(targets * self._weights)
        return self._inverse_times(self._points.T @ (targets * self._weights))

    def left_out(self, targets: Tensor) -> Tensor:
        """Return what each point would score in a fit to all the others, shape (photos, columns)."""
        if self._is_wide:
            residuals = self._inverse_times(targets * self._weights)
        else:
            residuals = targets * self._weights - self._points @ self.fit(targets)
        return targets - residuals / (self._weights * self._unexplained)

    def recentring_gain(self, targets: Tensor) -> Tensor:
        """Return the slope of each point's left-out score as all the points move along it, shape (photos, columns)."""
        weights, unexplained = self._weights, self._unexplained
        duals, ones = (targets - self.left_out(targets)) * unexplained * weights**2, torch.ones_like(weights)
        of_others = duals.sum(0) - duals * (ones - self.left_out(ones))
        return of_others * (1 / unexplained - 1) / weights**2

    def damped(self, rows: Tensor) -> Tensor:
        """Return `rows` times the inverse of (1 + XᵀX): less what lies along the points."""
        return rows - self.fit(self._points @ rows.T / self._weights).T

    def _inverse_times(self, values: Tensor) -> Tensor:
        return self._root.T @ (self._root @ values)

    @cached_property
    def _unexplained(self) -> Tensor:
        """One less each point's leverage, as a column."""
        if self._is_wide:
            return self._root.square().sum(0)[:, None]
        return 1 - (self._points @ self._root.T).square().sum(1, keepdim=True)
