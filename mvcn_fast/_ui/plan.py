"""A lesson's photos as the arguments of one `mvcn add --extend --views 1`, and that addition on stored features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mvcn_fast._head.auto import Auto
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.features import Features
from mvcn_fast._model.fit import Fit
from mvcn_fast._model.report import Report
from mvcn_fast._model.rounds import with_new_classes

_MOST = 0.55  # of the old classes. Where photos show fewer, none is revised, so only a correction mends a mistake

FeaturesOf = Callable[[Classifier, Sequence[str]], Tensor]
Labelled = Sequence[tuple[str, str]]
"""Labels and photos, in the order in which the command line reads them."""


@dataclass(frozen=True)
class Plan:
    photos: Labelled = ()
    old_photos: Labelled = ()
    """For --base-data."""
    unlabelled: Sequence[str] = ()
    revise_old: bool = False


def plan_for(base: Classifier, labels: Mapping[str, str], unsorted: Sequence[str], features_of: FeaturesOf) -> Plan:
    """Photos of original classes correct them, unless a second backbone can make better use of them."""
    assert base.head is not None
    labelled = sorted((label, photo) for photo, label in labels.items())
    remembered = set(base.statistics["classes"].tolist()) if "classes" in base.statistics else set()
    original = {name: row for row, name in enumerate(base.classes.names) if row not in remembered}
    old = [each for each in labelled if each[0] in original]
    if not base.second_width or len(old) == len(labelled):  # it learns only along with a class that is fitted
        return Plan(labelled)
    guesses = base.head.logits(features_of(base, [*(photo for _, photo in old), *unsorted])).argmax(1).tolist()
    if len({*guesses[len(old) :], *(original[label] for label, _ in old)}) < _MOST * len(base.classes.names):
        old = [each for each, guess in zip(old, guesses, strict=False) if guess == original[each[0]]]
    return Plan(sorted(set(labelled) - set(old)), old, sorted(unsorted), revise_old=True)


def taught(base: Classifier, plan: Plan, features_of: FeaturesOf) -> tuple[Classifier, Report]:
    grown = with_new_classes(base, {label for label, _ in plan.photos}, extend=True, revise_old=plan.revise_old)

    def features(labelled: Labelled) -> Features:
        rows = grown.classes.row_of({label for label, _ in labelled})
        plain = features_of(base, [photo for _, photo in labelled])
        return Features(plain[None], torch.tensor([rows[label] for label, _ in labelled]))

    old = features(plan.old_photos) if plan.old_photos else None
    unlabelled = features_of(base, plan.unlabelled) if plan.unlabelled else None
    fit = Fit.of(grown, Auto(), features(plan.photos), old, unlabelled)
    return fit.conclude(raw := fit.solve(), fit.finish(raw))
