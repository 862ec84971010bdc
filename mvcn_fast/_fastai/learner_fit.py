"""A `Fit` on a Learner's model and data, for the callback and for `add_classes`."""

from dataclasses import dataclass, replace
from operator import add
from typing import Any

import torch
from fastai.learner import Learner
from torch import Tensor

from mvcn_fast._data.duplicates import Copies, without_duplicates
from mvcn_fast._data.samples import Sample
from mvcn_fast._errors import MVCNError
from mvcn_fast._fastai.batches import example_of, features_of
from mvcn_fast._fastai.feature_cache import FeatureCache
from mvcn_fast._fastai.learner_adapter import refuse_multi_label
from mvcn_fast._fastai.learner_transforms import NoPhotos
from mvcn_fast._fastai.loaders import read_old_photos, sources_of
from mvcn_fast._fastai.view import carried, carry, classifier_of, find_callback
from mvcn_fast._head.mvcn import Auto
from mvcn_fast._head.recipe import Recipe
from mvcn_fast._head.task import Head
from mvcn_fast._model.classes import numbered_classes
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.features import DEFAULT_VIEWS, Features, fingerprint, plain_features
from mvcn_fast._model.fit import Fit
from mvcn_fast._model.layers import LinearHead, find_head
from mvcn_fast._model.teaching import Photos, Round


@dataclass(eq=False)
class LearnerRound:
    """What a Learner keeps between the fits of one round, as `_mvcn_round`. None of it is exported."""

    begun: Round[Classifier]
    photos: Photos | None = None
    """Those of a `novel_learner`. The user's own Learner has only its data."""
    recipe: Recipe | None = None
    """Of the last fit, like `raw`."""
    raw: Head | None = None
    further: tuple[list[float], Features, Tensor] | None = None
    """The backbone's fingerprint, and its features of the old and of the unlabelled photos."""


@torch.random.fork_rng(devices=[])  # the example is augmented
def fit_of(
    learn: Learner, recipe: Recipe, n_base: int | None = None, base_data: Any = None, **reading: Any
) -> Fit[Classifier]:
    refuse_multi_label(learn)
    state = vars(learn).get("_mvcn_round")
    if not len(learn.dls.train.dataset) and not (state and state.begun.options.descriptions):
        raise MVCNError("this Learner has no training images: pass it to `novel_learner` as the base, with some")
    state = learn._mvcn_round = _round_of(learn, n_base)
    begun, model, photos = state.begun, state.begun.model, state.photos or Photos()
    if state.further is None or state.further[0] != fingerprint(model):
        state.further = (
            fingerprint(model),
            begun.features(photos.old, plain_features),
            plain_features(model, photos.unlabelled),
        )
    _, old, unlabelled = state.further
    if base_data is not None:
        given = begun.photos([], read_old_photos(base_data, model.classes, **reading))
        photos = replace(photos, old=given.old, copies=Copies(*map(add, photos.copies, given.copies)))
        old = begun.features(photos.old, plain_features)

    views = 1 if isinstance(recipe, Auto) else None  # the memory holds the plain view alone
    if not len(learn.dls.train.dataset):
        new = begun.features([], plain_features)
    elif cache := find_callback(learn, FeatureCache):
        new = cache.support(model, views)
    else:
        new = features_of(model, learn.dls.train, views or DEFAULT_VIEWS, begun.options.seed)
    # `novel_learner` has left its copies out already.
    sources = [] if state.photos or isinstance(model.preprocessing, NoPhotos) else sources_of(learn.dls)
    if new.labels.shape == (len(sources),):
        names = dict(enumerate(model.classes.names))
        samples = [Sample(each, names.get(row, "")) for each, row in zip(sources, new.labels.tolist(), strict=True)]
        kept, copies = without_duplicates(samples)
        new = Features(new.views[:, kept], new.labels[kept])
        photos = replace(photos, new=[samples[at] for at in kept], copies=Copies(*map(add, photos.copies, copies)))
    return Fit(begun, recipe, photos, new, old, unlabelled)


def layers_of(fit: Fit[Classifier]) -> LinearHead:
    """Return the network's last layers, with their rows in the fit's order."""
    layers = fit.round.model.layers()
    layers.order = None if fit.order == sorted(fit.order) else fit.order
    return layers


def start_of(learn: Learner, fit: Fit[Classifier]) -> Head:
    """Return the raw head where the last fit of this recipe stopped, or else a new one."""
    state = learn._mvcn_round
    return state.raw.clone() if state.raw is not None and state.recipe == fit.recipe else fit.start()


def conclude(
    learn: Learner, fit: Fit[Classifier], raw: Head, keep_statistics: bool | None, shown: Head | None = None
) -> None:
    """`shown` is the finished head that `learn.model` holds already, which a callback may have chosen."""
    classifier, learn.report = fit.conclude(raw, keep_statistics, shown)
    if shown is None:
        assert classifier.head is not None
        classifier.layers().write(classifier.head)
    learn._mvcn_round.recipe, learn._mvcn_round.raw = fit.recipe, raw
    carry(learn, classifier)


def _round_of(learn: Learner, n_base: int | None) -> LearnerRound:
    """Return the Learner's round on its model as it is now, or a new one on a head that the user grew."""
    now, last, state = classifier_of(learn), carried(learn), vars(learn).get("_mvcn_round")
    layers = find_head(now.network, example_of(learn) if len(learn.dls.train.dataset) else now.example())
    head = Head(*(part.cpu() for part in layers.read()))
    if len(now.classes.names) != layers.n_classes:
        now = Classifier(now.network, now.preprocessing, numbered_classes(layers.n_classes))
    now = replace(now, head=head, head_layers=layers.names)

    if state and last and len(state.begun.memory.added) == layers.n_classes:
        old_rows = layers.n_classes - len(state.begun.rows_to("add", "replace", "extend"))
        is_unchanged = last.head is not None and all(map(torch.equal, last.head, head))
        if n_base in (None, old_rows) and (is_unchanged or state.photos):  # `novel_learner` knows its base for good
            model = replace(
                state.begun.model, network=now.network, preprocessing=now.preprocessing, head_layers=layers.names
            )
            return replace(state, begun=replace(state.begun, model=model), raw=state.raw if is_unchanged else None)
        if n_base is None:  # the user's own Learner has been given other weights
            now, n_base = replace(now, history=state.begun.model.history), old_rows
    if n_base is None:
        raise MVCNError(
            "on a Learner whose head you grew yourself, say how many rows are old: `MVCNCallback(n_base=...)`"
        )
    return LearnerRound(Round.on_grown_head(now, n_base))
