"""A `Fit` on a Learner's model and data, for the callback and for `add_classes`."""

from dataclasses import replace
from operator import add
from typing import Any

import torch
from fastai.learner import Learner

from mvcn_fast._data.duplicates import Copies, without_duplicates
from mvcn_fast._data.samples import Sample
from mvcn_fast._errors import MVCNError
from mvcn_fast._fastai.batches import example_of, features_of
from mvcn_fast._fastai.feature_cache import FeatureCache
from mvcn_fast._fastai.frozen import FrozenBackbone
from mvcn_fast._fastai.further_photos import FurtherPhotos, counted_once, old_features, read_old_photos
from mvcn_fast._fastai.learner_adapter import refuse_multi_label
from mvcn_fast._fastai.learner_transforms import NoPhotos
from mvcn_fast._fastai.loaders import sources_of
from mvcn_fast._fastai.view import carried, carry, classifier_of, find_callback
from mvcn_fast._head.recipe import Recipe
from mvcn_fast._head.task import Head
from mvcn_fast._model.classes import numbered_classes
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.features import DEFAULT_VIEWS, Features
from mvcn_fast._model.fit import Fit
from mvcn_fast._model.layers import find_head
from mvcn_fast._model.rounds import with_novel_rows


@torch.random.fork_rng(devices=[])  # the example is augmented
def fit_of(learn: Learner, recipe: Recipe, n_base: int | None = None, base_data: Any = None, **reading: Any) -> Fit:
    refuse_multi_label(learn)
    if not len(learn.dls.train.dataset):
        raise MVCNError("this Learner has no training images: pass it to `novel_learner` as the base, with some")
    classifier = _in_a_round(learn, n_base)
    assert classifier.addition is not None
    further = find_callback(learn, FurtherPhotos)
    old, unlabelled = further.features(classifier) if further else (None, None)
    copies = further.copies if further else Copies([], [])
    if base_data is not None:
        _, samples, among_old = counted_once([], read_old_photos(classifier, base_data, **reading))
        old, copies = old_features(classifier, samples), Copies(*map(add, copies, among_old))
    if cache := find_callback(learn, FeatureCache):
        new = cache.support(classifier)
    else:
        new = features_of(classifier, learn.dls.train, DEFAULT_VIEWS, classifier.addition.seed)
    # `novel_learner` has left its copies out already.
    sources = [] if further or isinstance(classifier.preprocessing, NoPhotos) else sources_of(learn.dls)
    if new.labels.shape == (len(sources),):
        names = dict(enumerate(classifier.classes.names))
        kept, among_new = without_duplicates(
            [Sample(each, names.get(row, "")) for each, row in zip(sources, new.labels.tolist(), strict=True)]
        )
        new, copies = Features(new.views[:, kept], new.labels[kept]), Copies(*map(add, copies, among_new))
    return replace(Fit.of(classifier, recipe, new, old, unlabelled), copies=copies)


def conclude(learn: Learner, fit: Fit, raw: Head, finished: Head, keep_statistics: bool) -> None:
    """`learn.model` holds the finished head already."""
    classifier, learn.report = fit.conclude(raw, finished, keep_statistics)
    carry(learn, classifier)


def _in_a_round(learn: Learner, n_base: int | None) -> Classifier:
    """The Learner's classifier with its round, or with a new one on a head that the user grew."""
    now, last = classifier_of(learn), carried(learn)
    layers = find_head(now.network, example_of(learn))
    head = Head(*(part.cpu() for part in layers.read()))
    if len(now.classes.names) != layers.n_classes:
        now = Classifier(now.network, now.preprocessing, numbered_classes(layers.n_classes))
    now = replace(now, head=head, head_layers=layers.names)

    known = last and last.addition
    if last and known and len(known.order) == layers.n_classes and n_base in (None, len(known.base_rows)):
        now = replace(now, classes=replace(now.classes, added=last.classes.added))
        if last.head is not None and all(map(torch.equal, last.head, head)):
            return replace(now, addition=known)
        if find_callback(learn, FrozenBackbone):  # `novel_learner` knows its base for good
            return replace(now, addition=replace(known, raw=None))
        now = replace(now, history=known.history)
        n_base = len(known.base_rows)  # the user's own Learner has been given other weights
    if n_base is None:
        raise MVCNError(
            "on a Learner whose head you grew yourself, say how many rows are old: `MVCNCallback(n_base=...)`"
        )
    return with_novel_rows(now, n_base)
