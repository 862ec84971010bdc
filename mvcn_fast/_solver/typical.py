"""What known photos typically look like, and a p-value for how far another photo lies from that.

The distance is Mahalanobis's, under a covariance of a few axes plus noise. It is calibrated on the same photos, each
scored by a fit that did not see it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

FEWEST_PHOTOS = 5
_MOST_PHOTOS, _FOLDS = 500, 5
_MOST_AXES, _PHOTOS_PER_AXIS = 64, 4  # far fewer axes than photos, or the axes would give the photos away
_FULL_CLASS = 3  # photos. A smaller class weighs less in the fit, or an axis would point at its one photo
_LEAST_VARIANCE = 0.02  # of the mean over the features, or one that is nearly constant would decide alone
_SMOOTHING = 0.6  # the factor in Silverman's rule for a bandwidth


class Typical(NamedTuple):
    """A summary of photos' features, which holds none of them."""

    mean: Tensor
    scale: Tensor
    """Divides each feature by its deviation, and by that of the noise."""
    axes: Tensor
    """Shape (axes, width). Each is as long as the part of a step along it that the distance forgives."""
    levels: Tensor
    """The known photos' log distances, in order."""
    shares: Tensor
    """The weight of each of those. They sum to 1."""
    bandwidth: Tensor

    def p_value(self, features: Tensor) -> Tensor:
        """Return for each photo the share of known photos that lie further out. It is smooth, so it sorts photos."""
        distances = _log_distance(features, self.mean, self.scale, self.axes)
        return ((self.levels - distances[:, None]) / self.bandwidth).sigmoid() @ self.shares


def typical_of(features: Tensor, labels: Tensor) -> Typical:
    """Every labelled class counts the same, and the photos with a negative label as much as all those together.

    Of many photos, the first of each class are used.
    """
    _, groups, counts = labels.unique(return_inverse=True, return_counts=True)
    order, starts, ranks = groups.argsort(stable=True), counts.cumsum(0) - counts, torch.empty_like(groups)
    ranks[order] = torch.arange(len(labels)) - starts[groups[order]]
    worth = torch.where(labels < 0, max(len(counts) - 1, 1), 1)
    chosen = ((ranks + 0.5) / worth).argsort(stable=True)[:_MOST_PHOTOS]
    # A class's photos fall into different folds, whatever its number.
    folds, groups = (ranks + order[starts][groups])[chosen] % _FOLDS, groups[chosen]
    points, sizes = features[chosen].double(), groups.bincount()[groups].double()
    weights, in_fit = worth[chosen] / sizes, worth[chosen] / sizes.clamp_min(_FULL_CLASS)

    levels = torch.empty(len(points), dtype=torch.double)
    for fold in folds.unique():
        is_out = folds == fold
        levels[is_out] = _log_distance(points[is_out], *_fit(points[~is_out], in_fit[~is_out]))
    levels, order = levels.sort(stable=True)
    shares = weights[order] / weights.sum()
    deviation, count = (shares @ (levels - shares @ levels).square()).sqrt(), 1 / shares.square().sum()
    # Few photos underrate their own deviation.
    bandwidth = (deviation * (_SMOOTHING * count**-0.2 + 2 / count)).clamp_min(1e-2)
    return Typical(*(part.float() for part in (*_fit(points, in_fit), levels, shares, bandwidth)))


def _fit(points: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, the scale and the axes of a probabilistic PCA."""
    shares, width = weights / weights.sum(), points.shape[1]
    mean = shares @ points
    variances = shares @ (points - mean).square()
    scale = (variances + _LEAST_VARIANCE * variances.mean()).clamp_min(1e-12).rsqrt()
    rows = (points - mean) * scale * shares.sqrt()[:, None]
    count = min(len(points) // _PHOTOS_PER_AXIS, _MOST_AXES, width // 2)
    energies, mixtures = (part.flip(-1) for part in torch.linalg.eigh(rows @ rows.T))
    noise = (energies[count:].sum() / (width - count)).clamp_min(1e-6)
    axes = mixtures[:, :count].T @ rows / (energies[:count, None].relu() + noise).sqrt()
    return mean, scale / noise.sqrt(), axes


def _log_distance(features: Tensor, mean: Tensor, scale: Tensor, axes: Tensor) -> Tensor:
    steps = (features - mean) * scale
    return (steps.square().sum(1) - (steps @ axes.T).square().sum(1)).clamp_min(1e-6).log()
