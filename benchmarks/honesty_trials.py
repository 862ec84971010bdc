"""Many additions, each with what it really did on unseen photos. For `honesty.py` and `fit_estimates.py`."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import torch
from recipe_episodes import accuracy, episodes
from recipe_features import Labelled, data_folder, stored_set
from recipe_heads import GROUPS, STORED, Case
from recipe_protocols import Trial, head_trials, models, own_trials, untouched
from safetensors.torch import load_file

from mvcn_fast._head.solver import solve
from mvcn_fast.recipes import Auto, Head, Paper, Recipe

IMAGENET = ("resnet18", "resnet50", "vit_base")
GENERATED = ((6, 64, 9, False), (12, 256, 14, True), (20, 128, 6, True), (40, 128, 11, False), (50, 256, 7, False))


class Request(NamedTuple):
    kind: str
    ways: int
    shots: int
    recipe: Recipe = Auto()


MAIN = "1 and 5 photos"
REQUESTS = [
    *(Request(MAIN, 5, shots) for shots in (1, 5)),
    *(Request("2 and 10 photos", 5, shots) for shots in (2, 10)),
    *(Request("1 and 2 classes", ways, shots) for ways in (1, 2) for shots in (1, 5)),
    *(Request("up to 20 classes", 20, shots) for shots in (1, 5)),
    *(Request("balance ±1", 5, shots, Auto(balance=balance)) for shots in (1, 5) for balance in (-1, 1)),
    *(
        Request("paper, plain", ways, shots, recipe)
        for recipe in (Paper(), Recipe())
        for ways, shots in ((5, 1), (5, 5), (1, 5))
    ),
]


@cache
def further_heads() -> dict:
    """Those of `recipe_heads.py` that need no backbone. They widen the fit, and no target is judged on them."""
    slow = ("dino", "r18 cifar")
    heads = GROUPS["tuning"] | GROUPS["held out"]
    generated = {f"generated, {each}": partial(_generated, *each) for each in GENERATED}
    return {name: build for name, build in heads.items() if not name.startswith(slow)} | generated


def _generated(classes: int, width: int, distance: float, signed: bool) -> tuple:
    """A head on normal clusters. The real heads include none that is nearly always right, and users have those."""
    generator = torch.Generator().manual_seed(classes)
    centers = distance / width**0.5 * torch.randn(classes + 20, width, generator=generator)

    def draw(first: int, last: int) -> Labelled:
        labels = torch.arange(first, last).repeat_interleave(40)
        features = centers[labels] + torch.randn(len(labels), width, generator=generator)
        return features if signed else features.relu(), labels

    head = Head(torch.zeros(classes, width, requires_grad=True), torch.zeros(classes, requires_grad=True))
    (features, labels), descent = draw(0, classes), torch.optim.AdamW(head, 0.01)
    for _ in range(100):
        torch.nn.functional.cross_entropy(head.logits(features), labels).backward()
        descent.step()
        descent.zero_grad()
    return *head.clone(), draw(0, classes), [draw(classes, classes + 20)]


def judged_models() -> list[str]:
    return [*models("own_models"), *STORED]


def data_set(model: str) -> str:
    """The photos of the model's old classes. All large heads are ImageNet's, so each backbone counts as one."""
    if model.startswith(IMAGENET):
        return model.split(",")[0]
    return next((name for name in ("grocery", "waste", "cifar", "digits", "generated") if name in model), "flowers")


def trials(model: str, request: Request) -> list[Trial]:
    """The main requests have all the episodes of their protocol, and the others ten or fewer."""
    many = request.ways > 5
    if model in models("own_models"):
        return own_trials(model, request.shots, request.ways) if "grocery" in model or not many else []
    if model in STORED and not many:
        found = head_trials(model, request.shots, request.ways)
        return found if request.kind == MAIN else found[:: len(found) // 10]
    case = _case(model)
    ways = min(request.ways, len(case.novel[0][1].unique()))
    if many and ways < 10:
        return []
    drawn = episodes(case._replace(novel=case.novel[:1]) if many else case, [request.shots] * ways, 4)
    return [Trial(each.task, (each.queries, each.answers), each.case.base) for each in drawn]


def additions(model: str, request: Request) -> Iterator[tuple[Trial, Head]]:
    for trial in trials(model, request):
        trial = trial._replace(task=replace(trial.task))  # so that what is derived from it is not kept
        yield trial, solve(request.recipe, [trial.task])[0]


def new_accuracy(head: Head, photos: Labelled) -> float:
    features, labels = photos
    right = head.logits(features).argmax(1).eq(labels).float()
    return 100 * torch.stack([right[labels == label].mean() for label in labels.unique()]).mean().item()


def points_lost(base: Head, head: Head, photos: Labelled) -> float:
    count = len(base.bias)
    top, right = untouched(*base, *photos)
    if all(torch.equal(part[:count], old) for part, old in zip(head, base, strict=True)):  # a shortcut
        return (
            100 * (right & (Head(*(part[count:] for part in head)).top_logits(photos[0]) > top)).float().mean().item()
        )
    return 100 * right.float().mean().item() - accuracy(head, *photos)


def old_photos(model: str, seed: int) -> Iterator[tuple[str, Labelled, Labelled]]:
    """What a user might give of the old classes: a name for it, the photos, and others to judge on."""
    rng, (unseen, trained) = random.Random(seed), _old_sets(model)
    labels = unseen[1].tolist()
    some = set(rng.sample(sorted(set(labels)), max(len(set(labels)) // 4, 1)))
    everything = range(len(labels))
    covered = [index for index in everything if labels[index] in some]
    for name, given in {
        "10 unseen": rng.sample(everything, 10),
        "many unseen": rng.sample(everything, min(len(labels) // 2, 400)),
        "some classes": rng.sample(covered, min(len(covered) // 2, 100)),
    }.items():
        rest = sorted(set(everything) - set(given))
        yield name, *((unseen[0][rows], unseen[1][rows]) for rows in (given, rest))
    if trained is not None:
        groups = [(trained[1] == label).nonzero()[:, 0].tolist() for label in trained[1].unique()]
        two_each = [index for group in groups for index in rng.sample(group, 2)]
        many = rng.sample(range(len(trained[1])), min(len(trained[1]), 400))
        for name, given in {"trained on, 2 a class": two_each, "trained on, many": many}.items():
            yield name, (trained[0][given], trained[1][given]), unseen


@cache
def _case(model: str) -> Case:
    return Case(*(GROUPS["stored"] | further_heads())[model]())


@cache
def _old_sets(model: str) -> tuple[Labelled, Labelled | None]:
    """Photos that the model has not seen, and those that it was trained on where they are stored."""
    if model in STORED:
        return stored_set(model, "base"), None
    file = load_file(data_folder() / "own_models" / f"{model}.safetensors")
    unseen, trained = ((file[f"old.{part}.own"].float(), file[f"old.{part}.y"].long()) for part in ("valid", "train"))
    return unseen, trained
