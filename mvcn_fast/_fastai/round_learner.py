"""A Learner on a round of teaching, and its fit on a recipe's own schedule."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fastai.callback.core import Callback, CancelValidException
from fastai.callback.training import GradientAccumulation
from fastai.learner import Learner
from fastai.optimizer import SGD
from fastai.torch_core import no_random

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.callback import MVCNCallback
from mvcn_fast._fastai.feature_cache import FeatureCache
from mvcn_fast._fastai.frozen import FrozenBackbone, HeadParameters
from mvcn_fast._fastai.learner_fit import LearnerRound, conclude, fit_of, on_network
from mvcn_fast._fastai.learner_transforms import transforms_for
from mvcn_fast._fastai.loaders import empty_dls, make_dls
from mvcn_fast._fastai.metrics import metrics_for
from mvcn_fast._fastai.monitoring import ShowProgress
from mvcn_fast._fastai.transforms import Transforms
from mvcn_fast._fastai.view import carried, find_callback, learner_for
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._recipes.recipe import Recipe
from mvcn_fast._teaching.joining import joined
from mvcn_fast._teaching.model import AnyModel
from mvcn_fast._teaching.round import Round


def teach_augmented(
    begun: Round[AnyModel], recipe: Recipe, views: int | None, keep_statistics: bool | None
) -> AnyModel:
    """`teach`, for a recipe that trains on augmented photos."""
    learn = learner_for_round(begun, transforms_for(joined(begun.model).preprocessing), views)
    fit_on_own_schedule(learn, recipe, keep_statistics)
    return replace(learn._mvcn_round.taught, backbones=begun.model.backbones)


def learner_for_round(
    begun: Round,
    transforms: Transforms,
    views: int | None,
    valid: Sequence[Sample] = (),
    bs: int = 64,
    num_workers: int | None = None,
    **options: Any,
) -> Learner:
    """Without `valid` photos it validates on the plain training ones. `options` are those of `Learner`."""
    if views is not None and views < 1:
        raise MVCNError(f"views must be at least 1, or None for fresh augmentation, not {views}")
    grown, train = joined(begun.model), list(begun.photos.new)
    held_out = grown.classes.respelt(valid)
    if train:
        dls = make_dls(Split(train, held_out or train), grown.classes, transforms, grown.device, bs, num_workers)
    else:
        dls = empty_dls(grown.classes, transforms, grown.device)
    defaults = {
        "metrics": metrics_for(grown.classes, {sample.label for sample in held_out}),
        "splitter": HeadParameters(grown.head_layers),  # so `unfreeze` finds only the head
        "train_bn": False,
    }
    learn = learner_for(grown, dls, **{**defaults, **options})
    whole = carried(learn)
    assert whole is not None
    learn._mvcn_round = LearnerRound(on_network(begun, whole), whole, is_ours=True)
    return learn.add_cbs([FrozenBackbone(), *([] if views is None else [FeatureCache(views, begun.seed)])])


def fit_on_own_schedule(learn: Learner, recipe: Recipe, keep_statistics: bool | None) -> None:
    """Fit a Learner from `learner_for_round` with the recipe's own optimiser."""
    fit = fit_of(learn, recipe)
    if fit.task is None or find_callback(learn, FeatureCache) or not (schedule := fit.recipe.schedule(fit.task)).steps:
        return conclude(learn, fit, fit.train(), keep_statistics)
    steps, lr, momentum, weight_decay = schedule

    # Fresh augmentation needs the images at each step, so fastai's loop runs the same full-batch SGD.
    callback = MVCNCallback(recipe, keep_statistics=keep_statistics)
    callbacks = [callback, GradientAccumulation(len(learn.dls.train_ds)), ShowProgress(), _SkipValidation()]
    usual = learn.opt_func, learn.wd_bn_bias
    learn.opt_func, learn.wd_bn_bias = partial(SGD, mom=momentum, decouple_wd=False), True
    try:
        with learn.no_logging(), learn.no_bar(), no_random(fit.round.seed):
            learn.fit(steps, lr, weight_decay, cbs=callbacks, reset_opt=True)
    finally:
        learn.opt_func, learn.wd_bn_bias, learn.opt = *usual, None


class _SkipValidation(Callback):
    def before_validate(self) -> None:
        raise CancelValidException
