"""Numbers that foretell a finished head's accuracy and forgetting. None depends on the features' unit."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._head.discriminant import centered, is_lone
from mvcn_fast._head.original import original_head, original_rows, recentered
from mvcn_fast._head.stand_ins import ignored_mean, stand_ins, typical_logit
from mvcn_fast._head.task import Head, Task

_MOST = 100  # images, or old classes, that a sign looks at
_TINY = 1e-12


def signs(head: Head, unseen: Tensor, task: Task) -> dict[str, float]:
    """`unseen` holds the new rows' held-out logits of the support images. A share is given as its `angle`."""
    found = _of_stand_ins(head, task) | _of_margins(head, unseen, task) | _of_moved(head, unseen, task) | _of_task(task)
    return {name: float(torch.as_tensor(value).nan_to_num(0, 0, 0)) for name, value in found.items()}


def angle(share: Tensor) -> Tensor:
    """The scale on which a measured share is equally uncertain everywhere."""
    return share.clamp(0, 1).sqrt().asin()


def _of_stand_ins(head: Head, task: Task) -> dict[str, Tensor | float]:
    fakes = task.derived(stand_ins)
    rows = task.derived(original_rows)[fakes.classes]
    own = (fakes.features * head.weight[rows]).sum(1) + head.bias[rows]
    margins = Head(*(part[task.n_base :] for part in head)).top_logits(fakes.features) - own
    mean, spread, typical = margins.mean(), margins.std().clamp_min(_TINY), typical_logit(task)
    return {
        "stand-ins lost": angle(torch.special.ndtr(mean / spread)),
        "surer stand-ins lost": angle(torch.special.ndtr((mean - typical / 3) / spread)),
        "stand-ins' margin": mean.asinh(),
        "stand-ins' spread": (spread / typical).log1p(),
    }


def _of_margins(head: Head, unseen: Tensor, task: Task) -> dict[str, Tensor | float]:
    """How the support images score on their own row, on the other new ones and on the old ones."""
    plain, own, typical = task.features[0], task.labels[:, None], typical_logit(task)
    old = Head(*(part[: task.n_base] for part in head)).top_logits(plain)
    seen = Head(*(part[task.n_base :] for part in head)).logits(plain).gather(1, own)[:, 0]
    mine, others = unseen.gather(1, own)[:, 0], unseen.scatter(1, own, -torch.inf).amax(1)
    judged = ~is_lone(task)

    def wins(margins: Tensor) -> Tensor:
        """A narrow win counts in part, which steadies the share of few images."""
        spread = (margins - margins.mean()).square().mean().sqrt()
        return angle(torch.sigmoid(3 * margins / spread.clamp_min(_TINY)).mean())

    return {
        "held-out hits": wins((mine - old.maximum(others))[judged]),
        "held-out wins over old classes": wins((mine - old)[judged]),
        "held-out lead": ((mine - old)[judged].mean() / typical).asinh(),
        "lead when seen": ((seen - old).mean() / typical).asinh(),
        "other new classes' lead": ((others - old).mean() / typical).asinh(),
        "other new classes' wins": angle((others > old).to(old).mean()),
    }


def _of_moved(head: Head, unseen: Tensor, task: Task) -> dict[str, Tensor | float]:
    """Stand-ins with real variation: each support image, moved along each old row until it scores as old images do."""
    images, rows = _sample(len(unseen)), _sample(task.n_base)
    plain, own = task.features[0, images], task.labels[images]
    along, finished = recentered(task, rows), Head(*(part[: task.n_base][rows] for part in head))
    steps = along.weight / along.weight.square().sum(1, keepdim=True).clamp_min(_TINY)
    before = along.logits(plain)
    variety = 1 + torch.randn(before.shape, generator=task.generator()).to(before) / 3
    slopes = steps @ head.weight[task.n_base :].T - (steps * finished.weight).sum(1, keepdim=True)
    margins = unseen[images, None] - finished.logits(plain)[..., None]

    def lost(logit: Tensor, margins: Tensor) -> Tensor:
        moved = margins + (logit * variety - before)[..., None] * slopes
        return angle((moved.amax(2) > 0).to(moved).mean())

    strangers = margins.masked_fill(F.one_hot(own, task.n_novel).bool()[:, None], -torch.inf)
    aligned = along.weight.norm(dim=1).mean() * centered(plain).norm(dim=1).mean()
    return {
        "moved images lost": lost(typical_logit(task), margins),
        "surer moved images lost": lost(2 * typical_logit(task), margins),
        "moved images lost to others": lost(1.5 * typical_logit(task), strangers),
        "aligned images lost to others": lost(0.3 * aligned, strangers),
    }


def _of_task(task: Task) -> dict[str, Tensor | float]:
    original, images = task.derived(original_head), _sample(len(task.labels))
    plain, labels = task.features[0, images], task.labels[images]
    logits, directions = original.logits(plain), F.normalize(centered(plain))
    cosines, same = directions @ directions.T, labels[:, None] == labels
    rows = F.normalize(original.weight[_sample(len(original.weight))])
    random_logit = original.weight.norm(dim=1).square().mean() * centered(plain).square().mean()
    return {
        "likeness within classes": cosines[same.triu(1)].mean(),
        "likeness between classes": cosines[~same].mean(),
        "likeness of old rows": (rows @ rows.T).fill_diagonal_(-1).amax(1).mean(),
        "old rows' response": (logits.square().mean() / random_logit).log(),
        "old head's confidence": logits.softmax(1).amax(1).mean(),
        "old head's peak": (logits.amax(1) / logits.std(1, correction=0)).mean().log(),
        "ignored mean": task.derived(ignored_mean),
        "old classes": math.log(task.n_base),
        "new classes": math.log(task.n_novel),
        "few new classes": 1 / task.n_novel,
        "few images": task.n_novel / len(task.labels),
    }


def _sample(count: int) -> slice:
    return slice(None, None, math.ceil(count / _MOST))
