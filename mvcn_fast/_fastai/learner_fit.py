"""A `Fit` on a Learner's model and data, for the callback and for `add_classes`."""

from dataclasses import dataclass, replace
from operator import add
from typing import Any

import torch
from fastai.learner import Learner

from mvcn_fast._backbones.classes import numbered_classes
from mvcn_fast._backbones.features import DEFAULT_VIEWS
from mvcn_fast._backbones.layers import LinearHead, find_head
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.batches import example_of, features_of
from mvcn_fast._fastai.feature_cache import FeatureCache
from mvcn_fast._fastai.learner_adapter import refuse_multi_label
from mvcn_fast._fastai.learner_transforms import NoPhotos
from mvcn_fast._fastai.loaders import read_data, sources_of
from mvcn_fast._fastai.view import carried, carry, find_callback, network_of
from mvcn_fast._photos.digests import Copies, digests_of, without_duplicates
from mvcn_fast._photos.given import read_old_photos
from mvcn_fast._photos.samples import Sample
from mvcn_fast._recipes.recipe import Recipe
from mvcn_fast._recipes.task import Head
from mvcn_fast._solver.mvcn import Auto
from mvcn_fast._teaching.fit import Fit
from mvcn_fast._teaching.joining import backbones_of, joined, model_of
from mvcn_fast._teaching.model import Model
from mvcn_fast._teaching.round import Examples, Round


@dataclass(eq=False)
class LearnerRound:
    """What a Learner keeps between the fits of one round, as `_mvcn_round`. None of it is exported."""

    begun: Round
    whole: LabelledNetwork
    """The Learner's own model, whose modules the round's backbones are."""
    is_ours: bool = False
    """Whether `novel_learner` began the round. The user's own Learner has only its data."""
    recipe: Recipe | None = None
    """Of the last fit, like the next two."""
    raw: Head | None = None
    taught: Model | None = None
    further: tuple[list[float], Examples, Examples] | None = None
    """The backbone's fingerprint, and the old and the unlabelled photos as it saw them."""


@torch.random.fork_rng(devices=[])  # the example is augmented
def fit_of(learn: Learner, recipe: Recipe, n_base: int | None = None, base_data: Any = None, **reading: Any) -> Fit:
    refuse_multi_label(learn)
    state = vars(learn).get("_mvcn_round")
    if not len(learn.dls.train.dataset) and not (state and state.begun.options.descriptions):
        raise MVCNError("this Learner has no training images: pass it to `novel_learner` as the base, with some")
    state = learn._mvcn_round = _round_of(learn, n_base)
    begun, photos, fingerprint = state.begun, state.begun.photos, state.whole.fingerprint()
    if state.further is None or state.further[0] != fingerprint:
        state.further = fingerprint, begun.examples(photos.old), begun.unlabelled_examples(photos.unlabelled)
    _, old, unlabelled = state.further
    if base_data is not None:
        given = begun.with_photos([], read_old_photos(base_data, read_data, **reading), []).photos
        photos = replace(photos, old=given.old, copies=Copies(*map(add, photos.copies, given.copies)))
        old = begun.examples(photos.old)

    new, sources = _training_set(learn, state, 1 if isinstance(recipe, Auto) else None)
    if sources and not state.is_ours:  # `novel_learner` has left its copies out already
        names = dict(enumerate(begun.model.classes.names))
        samples = [Sample(each, names.get(row, "")) for each, row in zip(sources, new.labels.tolist(), strict=True)]
        kept, copies = without_duplicates(samples, new.digests.tolist())
        new = Examples(new.views[:, kept], new.labels[kept], new.digests[kept], new.middles[kept])
        photos = replace(photos, new=[samples[at] for at in kept], copies=Copies(*map(add, photos.copies, copies)))
    return Fit(replace(begun, photos=photos), recipe, new, old, unlabelled)


def _training_set(learn: Learner, state: LearnerRound, views: int | None) -> tuple[Examples, list[Any]]:
    """Return it with its photos, where the loader tells those. `views` of None leaves their number to the Learner."""
    if not len(learn.dls.train.dataset):
        return state.begun.examples([]), []
    if cache := find_callback(learn, FeatureCache):
        found = cache.support(state.whole, views)
    else:
        found = features_of(state.whole, learn.dls.train, views or DEFAULT_VIEWS, state.begun.seed)
    features, labels, middles = (part.cpu() for part in found)
    sources = [] if isinstance(state.whole.preprocessing, NoPhotos) else sources_of(learn.dls)
    sources = sources if labels.shape == (len(sources),) else []
    digests = torch.tensor(digests_of(sources) or [0] * len(labels))
    return Examples(features, labels, digests, middles), sources


def layers_of(learn: Learner, fit: Fit) -> LinearHead:
    """Return the network's last layers, with their rows in the fit's order."""
    layers = learn._mvcn_round.whole.layers()
    layers.order = None if fit.order == sorted(fit.order) else fit.order
    return layers


def start_of(learn: Learner, fit: Fit) -> Head:
    """Return the raw head where the last fit of this recipe stopped, or else a new one."""
    state = learn._mvcn_round
    return state.raw.clone() if state.raw is not None and state.recipe == fit.recipe else fit.start()


def conclude(learn: Learner, fit: Fit, raw: Head, keep_statistics: bool | None, shown: Head | None = None) -> None:
    """`shown` is the finished head that `learn.model` holds already, which a callback may have chosen."""
    state, taught = learn._mvcn_round, fit.conclude(raw, keep_statistics, shown)
    if shown is None:
        state.whole.layers().write(taught.head)
    state.recipe, state.raw, state.taught, learn.report = fit.recipe, raw, taught, taught.report
    carry(learn, joined(taught))


def _round_of(learn: Learner, n_base: int | None) -> LearnerRound:
    """Return the Learner's round on its model as it is now, or a new one on a head that the user grew."""
    now, last, state = network_of(learn), carried(learn), vars(learn).get("_mvcn_round")
    layers = find_head(now.network, example_of(learn) if len(learn.dls.train.dataset) else now.example())
    head = Head(*(part.cpu() for part in layers.read()))
    if len(now.classes.names) != layers.n_classes:
        now = LabelledNetwork(now.network, now.preprocessing, numbered_classes(layers.n_classes))
    now = replace(now, head=head, head_layers=layers.names)

    if state and last and len(state.begun.memory.added) == layers.n_classes:
        old_rows = layers.n_classes - len(state.begun.rows_to("add", "replace", "extend"))
        is_unchanged = last.head is not None and all(map(torch.equal, last.head, head))
        if n_base in (None, old_rows) and (is_unchanged or state.is_ours):  # `novel_learner` knows its base for good
            return replace(
                state, begun=on_network(state.begun, now), whole=now, raw=state.raw if is_unchanged else None
            )
        if n_base is None:  # the user's own Learner has been given other weights
            now, n_base = replace(now, history=state.begun.model.history), old_rows
    if n_base is None:
        raise MVCNError(
            "on a Learner whose head you grew yourself, say how many rows are old: `MVCNCallback(n_base=...)`"
        )
    return LearnerRound(Round.on_grown_head(model_of(now, Model), n_base), now)


def on_network(begun: Round, whole: LabelledNetwork) -> Round:
    return replace(begun, model=replace(begun.model, backbones=backbones_of(whole)))
