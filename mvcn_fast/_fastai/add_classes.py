"""Add classes in one call, on the recipe's own schedule."""

import inspect
from functools import partial
from typing import Any

from fastai.callback.core import Callback, CancelValidException
from fastai.callback.training import GradientAccumulation
from fastai.learner import Learner
from fastai.optimizer import SGD
from fastai.torch_core import no_random

from mvcn_fast._fastai.callback import MVCNCallback
from mvcn_fast._fastai.feature_cache import FeatureCache
from mvcn_fast._fastai.learner_adapter import AnyModel
from mvcn_fast._fastai.learner_fit import conclude, fit_of
from mvcn_fast._fastai.monitoring import ShowProgress
from mvcn_fast._fastai.novel_learner import novel_learner
from mvcn_fast._fastai.view import find_callback
from mvcn_fast._head.fit import get_recipe
from mvcn_fast._head.recipe import Recipe


def add_classes(
    base: AnyModel,
    data: Any = None,
    recipe: str | Recipe = "auto",
    *,
    base_data: Any = None,
    keep_statistics: bool | None = None,
    **options: Any,
) -> Learner:
    """`novel_learner` and a fit on the recipe's own schedule, in one call. `learn.report` says how it went.

    `options` are those of `novel_learner` and of the recipe, such as `second_backbone`, `unlabelled`, `revise_old`,
    `balance` or `max_forgetting`. `base_data` is as in `novel_learner`, and `keep_statistics` as in `MVCNCallback`.
    """
    for_learner = {*inspect.signature(novel_learner).parameters, "metrics", "path", "model_dir"}
    recipe = get_recipe(recipe, **{name: value for name, value in options.items() if name not in for_learner})
    given = {name: value for name, value in options.items() if name in for_learner}
    learn = novel_learner(base, data, base_data=base_data, **given)
    _fit(learn, recipe, keep_statistics)
    return learn


def _fit(learn: Learner, recipe: Recipe, keep_statistics: bool | None) -> None:
    """Fit a Learner from `novel_learner` with the recipe's own optimiser."""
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
        with learn.no_logging(), learn.no_bar(), no_random(fit.round.options.seed):
            learn.fit(steps, lr, weight_decay, cbs=callbacks, reset_opt=True)
    finally:
        learn.opt_func, learn.wd_bn_bias, learn.opt = *usual, None


class _SkipValidation(Callback):
    def before_validate(self) -> None:
        raise CancelValidException
