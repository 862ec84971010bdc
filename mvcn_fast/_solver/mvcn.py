"""The default recipe: MVCN, mended so that it places new rows against any trained head."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast import ops
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.recipe import Recipe
from mvcn_fast._recipes.sgd import Schedule
from mvcn_fast._recipes.task import Head, Task, class_means, ranks_in_class
from mvcn_fast._solver.ridge import Ridge

_SCALE = (0.65, 1.2)  # the new rows' spread over the old ones', on a small and on a large head
_RATE = 0.2  # over the features' squared norm, so that their unit does not matter
_DAMPING = 5.0  # of a direction, for each photo that varies along it and for being shared by the class means
_LEAN = 2.0  # towards kindred old rows, on a large head: a small one has none that are close
_LEAD = 5.0  # how far a class's only photo may lead the mean new logit, for the head to be as sure as it is right
_COMMON = 0.4  # the power by which the rows' common part makes up for that, since it must hold off the old rows alone
_FOLDS = 5  # leaves one photo out up to five a class, and bounds the cost above that
_SYNTHETIC = 256  # features, which puts their mean margin within a sixteenth of its spread
_LOGIT_SPREAD = 0.3  # how much a class's logit varies over its own photos, as a share of itself
_SHARED, _IF_IGNORED, _IF_SIGNED, _IF_ONE_CLASS = 0.8, 1.7, -1.1, -1.1  # log-odds of the share in `_background`


@dataclass(frozen=True, kw_only=True)
class Auto(Recipe):
    """MVCN for any head. It leaves the old rows and biases bit-identical, and the solver builds on its new ones."""

    mean_centering: bool = True
    train_base: bool = False
    steps: int = 50
    weight_decay: float = 0.0
    balance: float | None = None
    """Positive values favour the new classes, negative ones the old. Useful from about -1 to 1."""
    max_forgetting: float | None = None
    """The points of accuracy that labelled photos of the old classes may lose. The solver holds the limit."""

    def __post_init__(self) -> None:
        if self.balance is not None and not math.isfinite(self.balance):
            raise MVCNError(f"balance must be a finite number, not {self.balance}")
        if self.max_forgetting is not None and not 0 <= self.max_forgetting <= 100:
            raise MVCNError(f"max_forgetting must be from 0 to 100 points, not {self.max_forgetting}")

    def prepare(self, task: Task) -> Head:
        """The raw head has recentred old rows, as the paper assumes. `finish` takes only its new ones."""
        rows = _balanced(task.derived(_discriminant), task)
        return task.derived(_recentred).extended(Head(rows, _boundary(rows, task)[0]))

    def schedule(self, task: Task) -> Schedule:
        lr = _RATE / max(float(task.features.norm(dim=-1).square().mean()), 1e-12) if self.lr is None else self.lr
        return Schedule(self.steps, lr, self.momentum, self.weight_decay)

    def finish(self, raw: Head, task: Task) -> Head:
        rows, share = _tempered(_balanced(raw.weight[task.n_base :], task), task)
        (bias, spread), mean = _boundary(rows, task, share), task.base.mean_row()
        return task.base.extended(Head(rows + mean.weight, bias + mean.bias + (self.balance or 0) * spread))


def in_sample_bias(rows: Tensor, task: Task) -> Tensor:
    """Return how much higher each photo scores on the recentred new `rows` for having helped to make them.

    The shape is (photos, new classes). It is the discriminant's, by how much of that is left in the rows' mean and in
    their differences.
    """

    def gain(part: Tensor, unit: Tensor) -> Tensor:
        return (part * unit).sum() / unit.square().sum().clamp_min(1e-12)

    units, excess = task.derived(_discriminant), task.derived(_discriminant_bias)
    common = excess.mean(1, keepdim=True)
    apart = gain(rows - rows.mean(0), units - units.mean(0))
    return gain(rows.mean(0), units.mean(0)) * common + apart * (excess - common)


def _recentred(task: Task) -> Head:
    return task.base.recentred(task.base.mean_row())


def _top_logits(task: Task) -> Tensor:
    return task.derived(_recentred).top_logits(task.features[0])


def _by_head_size(task: Task, small: float, large: float) -> float:
    """`small` up to 10 old classes, `large` from 1,000, and between them by the logarithm."""
    return small + (large - small) * min(max((math.log10(task.n_base) - 1) / 2, 0), 1)


def _centred(features: Tensor) -> Tensor:
    """Each feature less its own mean, which a mean-centred row cannot see."""
    return features - features.mean(-1, keepdim=True)


def _is_lone(task: Task) -> Tensor:
    return task.labels.bincount()[task.labels] == 1


def _directions(task: Task) -> Tensor:
    """Centred unit features, averaged over the views. The square root keeps a few strong ones from making the row."""
    total = torch.zeros_like(task.features[0])
    for view in task.features:  # one at a time, so that all the features are never copied
        total += F.normalize(_centred(view.abs().sqrt().copysign(view)))
    return total / len(task.features)


def _old_directions(task: Task) -> Tensor:
    return F.normalize(_centred(task.derived(_recentred).weight))


def _discriminant(task: Task, photos: Tensor | slice = slice(None)) -> Tensor:
    """A unit row for each new class: its mean under a ridge discriminant's metric, turned towards kindred old rows."""
    directions, labels = task.derived(_directions)[photos], task.labels[photos]
    means, old = class_means(directions, labels), task.derived(_old_directions)
    nuisance = _DAMPING**0.5 * torch.cat([directions - means[labels], means / len(means) ** 0.5])
    likeness = means @ old.T
    kindred = (likeness / likeness.std(1, correction=0, keepdim=True).clamp_min(1e-12)).softmax(1) @ old
    return F.normalize(F.normalize(Ridge(nuisance).damped(means)) + _by_head_size(task, 0, _LEAN) * kindred)


def _discriminant_bias(task: Task) -> Tensor:
    """By cross-validation. A class's only photo is cautiously taken to score as the other classes' photos do."""
    features, members = task.features[0], F.one_hot(task.labels).bool()
    seen = features @ task.derived(_discriminant).T
    unseen = torch.where(members, (seen * ~members).sum(0) / (~members).sum(0).clamp_min(1), seen)
    folds = torch.where(_is_lone(task), -1, ranks_in_class(task.labels) % _FOLDS)
    for fold in range(int(folds.max()) + 1):
        unseen[folds == fold] = features[folds == fold] @ _discriminant(task, folds != fold).T
    return seen - unseen


def _balanced(rows: Tensor, task: Task) -> Tensor:
    """`rows` with a mean of zero, and a spread in proportion to the old rows'. This is the fused op."""
    joint = ops.normalize_(torch.cat([task.derived(_recentred).weight, rows]), task.n_base, rescale="novel")
    return _by_head_size(task, *_SCALE) * joint[task.n_base :]


def _tempered(rows: Tensor, task: Task) -> tuple[Tensor, float]:
    """Shrink the rows' differences where few photos would make the head too sure. Return the share that is left too."""
    common = rows.mean(0)
    lead = float((class_means(task.features[0], task.labels) * (rows - common)).sum(1).mean())
    limit = _LEAD * (len(task.labels) / task.n_novel) ** 0.25  # unseen photos keep more of it where there are more
    share = limit / max(lead, limit)
    return share * (rows - common) + share**-_COMMON * common, share


def _boundary(rows: Tensor, task: Task, share: float = 1.0) -> tuple[Tensor, Tensor]:
    """Return a bias for each recentred new row, and the spread of the old side's margins.

    A margin is the new logit less the top old one. The boundary lies equally many spreads from the margins of the
    synthetic features and from those of the new photos. `share` is what tempering left.
    """
    synthetic, labels = task.derived(_synthetic_features), task.labels
    responses = synthetic.features @ rows.T
    bias = -responses.mean(0)  # no new class is to draw more old photos than another
    old = (responses + bias).amax(1) - synthetic.logits
    unseen = (task.features[0] * rows[labels]).sum(1) - in_sample_bias(rows, task).gather(1, labels[:, None])[:, 0]
    new = unseen + bias[labels] - task.derived(_top_logits)

    new_mean = class_means(new[:, None], labels).mean()
    variance = class_means((new[:, None] - new_mean).square(), labels).mean() * len(new) / max(len(new) - 1, 1)
    old_spread = old.std().clamp_min(1e-12)
    evidence = len(new) - task.n_novel  # a class's first photo tells nothing of its spread, so it takes the old side's
    new_spread = torch.lerp(old_spread.square(), variance, evidence / (evidence + 1)).sqrt()
    between = torch.lerp(old.mean(), new_mean, old_spread / (old_spread + new_spread))
    # A class of one photo gives up a spread, unless tempering has made it cautious already.
    caution = share**2 * _is_lone(task).sum() / task.n_novel
    return bias - between - caution * old_spread, old_spread


class _Synthetic(NamedTuple):
    features: Tensor
    logits: Tensor
    """Of each one's own class."""


def _synthetic_features(task: Task) -> _Synthetic:
    """Sample synthetic features of the old classes, shape (256, width): noise, moved along a row to a usual logit."""
    head, generator, plain = task.derived(_recentred), task.generator(), task.features[0]
    lengths = head.weight.norm(dim=1)
    head = head.rows(lengths >= 1e-3 * lengths.max())  # no photo can be of a class whose row is the mean one
    count, width = head.weight.shape
    own = head.rows((torch.randperm(max(count, _SYNTHETIC), generator=generator)[:_SYNTHETIC] % count).to(plain.device))
    noise = torch.randn(_SYNTHETIC, width + 1, generator=generator).to(plain)
    noise -= noise.mean(0)
    features = _background(task) + _centred(plain).norm(dim=1).mean() / width**0.5 * noise[:, :-1]
    # Cautious: a head is surer of its own photos than of new ones, but nothing tells by how much.
    logits = task.derived(_top_logits).mean().abs() * (1 + _LOGIT_SPREAD * noise[:, -1])
    missing = logits - (features * own.weight).sum(1) - own.bias
    return _Synthetic(features + (missing / own.weight.square().sum(1).clamp_min(1e-20))[:, None] * own.weight, logits)


def _background(task: Task) -> Tensor:
    """Estimate what photos of the old classes have in common with the new ones.

    Training balances a head on what all its photos share. So where the head answers less to the new photos' mean than
    to the rest of them, its own photos hold that mean too: old and new are flowers alike, say. Signed features share
    less than those after a ReLU, and the mean of few classes is mostly their own.
    """

    def share_of_mean(values: Tensor) -> Tensor:
        return (values.mean(0).square().sum() + 1e-20) / (values.square().sum(1).mean() + 1e-20)

    plain = task.features[0]
    sample, means = plain[:: 1 + len(plain) // 1024], _centred(class_means(plain, task.labels))
    ignored = (1 - share_of_mean(task.derived(_recentred).logits(sample)) / share_of_mean(_centred(sample))).clamp(
        -1, 1
    )
    odds = _SHARED + _IF_IGNORED * ignored + _IF_SIGNED * (plain.min() < 0) + _IF_ONE_CLASS / len(means)
    return plain.mean() + odds.sigmoid() * means.mean(0)
