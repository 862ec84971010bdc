"""How much a photo looks like any class of the model, as the share of known photos that look less so."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mvcn_fast._head.cholesky import solve_positive_definite
from mvcn_fast._head.second.parts import evenly, ranks_in_class
from mvcn_fast._head.task import Head

_LEVELS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 0.8)  # the shares of known photos at which the score is calibrated
_MOST_PHOTOS = 768  # bounds the time to build, and the size of an export
_OWN_SHARE = 0.2  # of a photo's direction, beside a second backbone
_WHITENING = 200.0  # how hard a direction is damped for its share of the remembered photos' energy
_RELATED = (0.85, 0.4)  # two bars for an unlabelled photo, from chance (0) to a labelled photo of another class (1)
_CAUTION = 0.5  # of each level, for labelled photos: taken together, they are more alike than later ones will be
_SHOWN = 0.7  # the share of the classes without labelled photos that unlabelled ones must show, to speak for them all
_MEDIAN = 1.7  # a cautious guess at the median top logit of known photos, in units of log(classes)
_STANDS_OUT = 1.5  # a logit this many times the highest that chance gives is not low, whatever its size
# Where photos show only some classes. benchmarks/keeping.py chooses these again without the data set that it scores.
_SHARPNESS = 4.0  # log-odds for one logit unit
_RUNNER_UP = 0.6  # how much the second logit speaks against the first, on a small head
_COMMON = (4.0, 10.6)  # against the other classes and those with photos, for being like all the photos at once
_ECHO = 3.5  # for a class with photos, where a photo is mistaken for what they are mistaken for
_SLOPE = 53.0  # log-odds for a cosine of 1
_LEAD = 0.5  # the deviations by which a remembered photo's class must outscore the classes without photos
_LONE = 0.2  # a usual cosine to a photo's own class, for a class whose one photo cannot be held out
_OFFSET = 2.5  # log-odds of the classes with photos against the others


class Familiarity(nn.Module):
    """From features to a p-value for each photo: about a share `p` of unseen known photos fall below `p`."""

    knots: Tensor
    slopes: Tensor

    @torch.no_grad()
    def __init__(self, head: Head, memory: Mapping[str, Tensor], second_width: int = 0) -> None:
        super().__init__()
        head = Head(head.weight.detach().float(), head.bias.detach().float())
        added = _has(memory.get("classes"), head)
        origin = ~added if (~added).sum() > 1 else torch.ones_like(added)
        head = Head(*(part - part[origin].mean(0) for part in head))
        photos, rows, unseen, unlabelled = _evidence(head, memory, second_width)
        self.score: _ByLogits | _ByPhotos | _ByBoth
        if not len(photos):
            self.score = _ByLogits(head, memory.get("means"))
        elif unseen.any():
            self.score = _ByBoth(head, unseen, photos, rows, second_width)
        else:
            self.score = _ByPhotos(photos, rows, second_width, _CAUTION + (1 - _CAUTION) * unlabelled)
        knots = self.score.quantiles
        steps = knots.diff().clamp_min(1e-3 * max(float(knots[-1] - knots[0]), 1e-2))
        self.register_buffer("knots", torch.cat([knots[:1], knots[0] + steps.cumsum(0)]))
        self.register_buffer("slopes", knots.new_tensor(_LEVELS).logit().diff() / steps)

    def forward(self, features: Tensor) -> Tensor:
        score = self.score(features.to(self.knots.dtype))
        within = torch.minimum(torch.maximum(score[:, None], self.knots[:-1]), self.knots[1:]) - self.knots[:-1]
        # Slow tails, so that far scores do not round to the same number.
        span = self.knots[-1] - self.knots[0]
        below, above = (self.knots[0] - score).relu() / span, (score - self.knots[-1]).relu() / span
        odds = (within * self.slopes).sum(1) + 2 * ((1 + above).log() - (1 + below).log())
        return (odds + math.log(_LEVELS[0] / (1 - _LEVELS[0]))).sigmoid()


class _ByLogits(nn.Module):
    """For a model that remembers no photo: its top logit, against what training usually makes of that."""

    weight: Tensor
    bias: Tensor

    def __init__(self, head: Head, means: Tensor | None) -> None:
        super().__init__()
        self.register_buffer("weight", head.weight)
        self.register_buffer("bias", head.bias)
        count = max(len(head.bias), 2)
        self.per_deviation = _low_logit(count) / (_STANDS_OUT * math.sqrt(2 * math.log(count)))
        self.quantiles = _usual_logits(count).to(head.bias)
        if means is not None and len(means):
            # Added rows are tamer than trained ones, and a class's mean flatters them.
            means = F.pad(means.to(head.weight), (0, head.weight.shape[1] - means.shape[1]))
            self.quantiles *= (self(means).median() / self.quantiles[-1]).clamp(1e-3, 1)

    def forward(self, features: Tensor) -> Tensor:
        logits = F.linear(features, self.weight, self.bias)
        top = logits.amax(1)
        # Label smoothing makes all logits small, but leaves the top one far from the rest.
        return torch.maximum(top, self.per_deviation * top / (logits.square().mean(1) + 1e-12).sqrt())


class _Likeness(nn.Module):
    """Cosines to the remembered classes and photos, with the directions damped that many of those photos share."""

    factor: Tensor
    references: Tensor

    def __init__(self, points: Tensor, rows: Tensor, with_photos: bool) -> None:
        super().__init__()
        damping, eye = _WHITENING / len(points), torch.eye(len(points)).to(points)
        lower = torch.linalg.cholesky(eye + damping * points @ points.T)
        inverse = torch.linalg.solve_triangular(lower, eye, upper=False)
        self.register_buffer("factor", damping**0.5 * inverse @ points)
        inverse = inverse.T @ inverse
        members = F.one_hot(rows.unique(return_inverse=True)[1]).to(points)
        self.classes = members.shape[1]
        groups = torch.cat([members, eye], 1) if with_photos else members
        gram = (eye - inverse) / damping
        products = torch.cat([gram @ members, gram], 1) if with_photos else gram @ members
        energy = (groups * products).sum(0)
        solved = inverse @ points
        solved = torch.cat([members.T @ solved, solved]) if with_photos else members.T @ solved
        self.register_buffer("references", solved / energy.clamp_min(1e-12).sqrt()[:, None])
        # Each photo's cosines had it not been remembered, in closed form (Sherman and Morrison).
        square, gain = gram.diagonal()[:, None], 1 / inverse.diagonal()[:, None]
        energy, products = energy - 2 * groups * products + groups * square, products - groups * square
        lengths = (energy + damping * gain * products.square()) * gain * square
        self.held_out = gain * products / lengths.clamp_min(1e-12).sqrt()

    def forward(self, points: Tensor) -> Tensor:
        squares = points.square().sum(1, keepdim=True) - F.linear(points, self.factor).square().sum(1, keepdim=True)
        return F.linear(points, self.references) / squares.clamp_min(1e-6).sqrt()


class _ByPhotos(nn.Module):
    """For a model whose photos show all its classes: how close the nearest class and the nearest photo are."""

    def __init__(self, photos: Tensor, rows: Tensor, second_width: int, caution: float) -> None:
        super().__init__()
        self.second_width = second_width
        self.likeness = _Likeness(_directions(photos, second_width), rows, with_photos=True)
        self.quantiles = _quantiles(self._nearest(self.likeness.held_out), caution)

    def forward(self, features: Tensor) -> Tensor:
        return self._nearest(self.likeness(_directions(features, self.second_width)))

    def _nearest(self, cosines: Tensor) -> Tensor:
        return cosines[:, : self.likeness.classes].amax(1) + cosines[:, self.likeness.classes :].amax(1)


class _ByBoth(nn.Module):
    """The odds of a class that the photos show, by likeness, plus those of any other class, by its logit."""

    weight: Tensor
    bias: Tensor
    common: Tensor
    echo: Tensor

    def __init__(self, head: Head, unseen: Tensor, photos: Tensor, rows: Tensor, second_width: int) -> None:
        super().__init__()
        count, points = int(unseen.sum()), _directions(photos, second_width)
        self.second_width, self.likeness = second_width, _Likeness(points, rows, with_photos=False)
        logits = head.logits(photos)
        unit = max(float(logits[:, unseen if count > 1 else slice(None)].std(1, correction=0).mean()), 1e-3)
        # A head of a thousand classes has near twins and no one subject, so neither of these signs says much there.
        small = min(max(3 - math.log10(count), 0), 1)
        self.runner_up, self.offset = _RUNNER_UP * small * (count > 1), _OFFSET
        self.register_buffer("common", small * _beside(points.mean(0), head.weight[unseen]))
        self.register_buffer("weight", _SHARPNESS / unit * head.weight[unseen])
        self.register_buffer("bias", _SHARPNESS / unit * head.bias[unseen])
        self.register_buffer("echo", _ECHO / unit * logits[:, unseen].mean(0))

        # To the other classes these photos are unknown ones. On a large head even those have high odds.
        cosines, members = self.likeness.held_out, F.one_hot(rows.unique(return_inverse=True)[1]).bool()
        is_lone = (members * members.sum(0)).sum(1, keepdim=True) == 1
        by_logit, known = self._odds(photos, points, cosines.masked_fill(members & is_lone, _LONE))
        self.offset += float((by_logit.median() + _LEAD * by_logit.std(correction=0) - known.median()).clamp_min(0))
        known, unknown = (self._odds(photos, points, each)[1] for each in (cosines, cosines.masked_fill(members, 0)))

        usual = _SHARPNESS * (1 - self.runner_up / 2) / unit * _usual_logits(max(count, 2)).to(photos)
        usual -= (usual[_LEVELS.index(0.05)] - by_logit.median()).clamp_min(0)  # a head that is timid throughout
        # Known photos of the other classes score at least as high as unknown ones.
        usual = torch.maximum(_either(usual, _quantiles(unknown)), _quantiles(_either(by_logit, unknown), _CAUTION))
        self.quantiles = torch.minimum(usual, _quantiles(_either(by_logit, known)))

    def forward(self, features: Tensor) -> Tensor:
        points = _directions(features, self.second_width)
        return _either(*self._odds(features, points, self.likeness(points)))

    def _odds(self, features: Tensor, points: Tensor, cosines: Tensor) -> tuple[Tensor, Tensor]:
        logits, common = F.linear(features, self.weight, self.bias), (points * self.common).sum(1)
        top = logits.topk(min(2, self.bias.shape[0])).values
        by_logit = top[:, 0] - self.runner_up * top[:, -1] - _COMMON[0] * common
        echo = (logits.softmax(1) * self.echo).sum(1)
        return by_logit, _SLOPE * cosines.amax(1) + echo - _COMMON[1] * common + self.offset


class _Evidence(NamedTuple):
    photos: Tensor
    """The remembered ones that are of known classes."""
    rows: Tensor
    unseen: Tensor
    """For each class, whether the photos do not speak for it."""
    unlabelled: float
    """The share of the photos whose row is a guess."""


def _evidence(head: Head, memory: Mapping[str, Tensor], second_width: int) -> _Evidence:
    photos = memory.get("photos/features")
    if photos is None or photos.shape[1] != head.weight.shape[1]:
        return _Evidence(head.weight[:0], head.bias[:0].long(), ~_has(None, head), 0.0)
    photos, rows = photos.to(head.weight), memory["photos/rows"].to(head.bias.device)
    photos, rows, pool = photos[rows >= 0], rows[rows >= 0], evenly(photos[rows < 0], _MOST_PHOTOS)
    unseen, labelled = ~_has(rows, head), len(rows)
    if second_width and len(pool) and len(photos):
        guesses = head.logits(pool).argmax(1)
        related = _related(pool[:, -second_width:], guesses, photos[:, -second_width:], rows)
        pool, guesses = pool[related], guesses[related]
        # A few guesses at a class may all be errors, so those classes must also get their part of the photos.
        enough = unseen[guesses].sum() >= _SHOWN * len(guesses) * unseen.float().mean()
        if enough and _has(guesses, head)[unseen].sum() >= _SHOWN * unseen.sum():
            unseen = torch.zeros_like(unseen)
        shown = ~unseen[guesses]
        photos, rows = torch.cat([photos, pool[shown]]), torch.cat([rows, guesses[shown]])
    chosen = ranks_in_class(rows).argsort(stable=True)[:_MOST_PHOTOS]
    return _Evidence(photos[chosen], rows[chosen], unseen, int((chosen >= labelled).sum()) / max(len(chosen), 1))


def _related(pool: Tensor, guesses: Tensor, photos: Tensor, rows: Tensor) -> Tensor:
    """Whether each unlabelled photo and its neighbours look like the labelled ones, to the second backbone."""
    photos, rows = evenly(photos, _MOST_PHOTOS), evenly(rows, _MOST_PHOTOS)
    chance = photos.mean().square() * photos.shape[1]  # the cosine with shuffled columns: far from zero after a ReLU
    usual = (photos @ photos.T).masked_fill(rows[:, None] == rows, -1).amax(1).mean()
    cosines, neighbours = pool @ photos.T, (pool @ pool.T).topk(min(8, len(pool))).indices
    closeness = cosines.amax(1)[neighbours].mean(1)[neighbours].mean(1)
    surely, maybe = (closeness > chance.lerp(usual, share) for share in _RELATED)
    if surely.float().mean() < _SHOWN and cosines.amax(0).mean() < usual:
        return torch.zeros_like(surely)  # a folder of other things, of which some always pass
    # A known class that is turned away would be flagged, so the bar is lower for one that has next to no photos yet.
    counts = guesses[surely].bincount(minlength=int(guesses.max()) + 1)
    return surely | (maybe & (3 * counts[guesses] * (counts > 0).sum() <= counts.sum()))


def _has(rows: Tensor | None, head: Head) -> Tensor:
    """Whether each class is among `rows`."""
    classes = torch.arange(len(head.bias), device=head.bias.device)
    return torch.isin(classes, classes[:0] if rows is None else rows.to(classes))


def _directions(features: Tensor, second_width: int) -> Tensor:
    """Unit features. The square root keeps a photo's few strongest own features from deciding alone."""
    width = features.shape[1] - second_width
    own = features[:, :width].abs().sqrt() * features[:, :width].sign()
    own = F.normalize(own - own.mean(1, keepdim=True))
    if not second_width:
        return own
    return torch.cat([_OWN_SHARE**0.5 * own, (1 - _OWN_SHARE) ** 0.5 * features[:, width:]], 1)


def _beside(vector: Tensor, weight: Tensor) -> Tensor:
    """The direction of `vector`, less what the rows of `weight` answer to."""
    rows = F.normalize(evenly(weight, _MOST_PHOTOS))
    gram = rows @ rows.T + 0.1 * torch.eye(len(rows)).to(rows)
    return F.normalize(vector - rows.T @ solve_positive_definite(gram, rows @ vector[:, None])[:, 0], dim=0)


def _either(first: Tensor, second: Tensor) -> Tensor:
    """`logaddexp`, in ops that export and cannot overflow."""
    return torch.maximum(first, second) + F.softplus(-(first - second).abs())


def _low_logit(classes: int) -> float:
    """The recentred top logit that one known photo in twenty falls below. With few classes it is close to a tie."""
    return math.log(classes) * (1 - 1 / classes) ** 3


def _usual_logits(classes: int) -> Tensor:
    """A cautious guess at the quantiles of known photos' top logits, as a log-logistic distribution."""
    median, odds = _MEDIAN * math.log(classes), torch.tensor(_LEVELS).logit()
    return median * (_low_logit(classes) / median) ** (odds / odds[_LEVELS.index(0.05)])


def _quantiles(scores: Tensor, caution: float = 1.0) -> Tensor:
    """What a further score falls below at each level. Where the scores are too few for one, their tail is extended."""
    ordered, ranks = scores.sort().values, caution * scores.new_tensor(_LEVELS) * (len(scores) + 1)
    places = (ranks - 1).clamp(0, len(scores) - 1)
    within = ordered[places.floor().long()].lerp(ordered[places.ceil().long()], places.frac())
    return within + scores.std(correction=0) * ranks.clamp_max(1).log()
