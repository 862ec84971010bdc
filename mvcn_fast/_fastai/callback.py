"""MVCN in fastai's training loop."""

from typing import Any

from fastai.callback.core import GatherPredsCallback
from fastai.callback.schedule import LRFinder
from fastai.callback.tracker import SaveModelCallback

from mvcn_fast._backbones.layers import LinearHead
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.frozen import Freezing
from mvcn_fast._fastai.learner_fit import conclude, fit_of, layers_of, start_of
from mvcn_fast._fastai.view import find_callback
from mvcn_fast._recipes.recipe import Recipe, overrides
from mvcn_fast._recipes.task import Head
from mvcn_fast._solver.fit_head import get_recipe
from mvcn_fast._teaching.fit import Fit


class MVCNCallback(Freezing):
    """Centre the novel rows after each step, then balance and calibrate them, so that old classes are not forgotten.

    The model holds the raw head only while an epoch trains. Validation, checkpoints and the user see the finished one.

    - `recipe`: `"auto"`, `"paper"`, `"plain"` or a `Recipe`. The optimiser and the schedule are the fit's own.
    - `n_base`: The number of old rows, on a Learner whose head you grew yourself.
    - `base_data`: Labelled images of old classes, as in `novel_learner` and in place of any given there.
    - `encoding`: That of `base_data`, if it is a CSV file and not UTF-8.
    - `class_depth`: Which level of nested folders in `base_data` names the classes, from 1.
    - `keep_statistics`: Whether the model remembers its photos' features. It does until you switch that off.
    - `options`: For the recipe, such as `balance`, `max_forgetting` or `linear_optimization`.
    """

    order = SaveModelCallback.order + 10  # the report describes the model that `SaveModelCallback` brings back

    _fit: Fit | None = None
    _layers: LinearHead
    _raw: Head
    _before: Head
    _is_raw = _is_trial = False

    def __init__(
        self,
        recipe: str | Recipe = "auto",
        *,
        n_base: int | None = None,
        base_data: Any = None,
        encoding: str | None = None,
        class_depth: int | None = None,
        keep_statistics: bool | None = None,
        **options: Any,
    ) -> None:
        self._recipe = get_recipe(recipe, **options)
        if overrides(self._recipe, "loss") or overrides(self._recipe, "training_set"):
            raise MVCNError("this recipe brings its own loss or data, so it runs through `add_classes` or `fit_head`")
        self._n_base, self._base_data, self._keep_statistics = n_base, base_data, keep_statistics
        self._encoding, self._class_depth = encoding, class_depth

    def before_train(self) -> None:
        # Not in `before_fit`, which predictions send too.
        if self._fit is None:
            reading = {"encoding": self._encoding, "class_depth": self._class_depth}
            self._begin(fit_of(self.learn, self._recipe, self._n_base, self._base_data, **reading))
        self._freeze(self._layers)
        self._layers.write(self._raw)
        self._is_raw = True

    def after_step(self) -> None:
        if (fit := self._fit) is None:
            return
        n_base = fit.n_base
        with self._layers.editing() as raw:
            if not fit.recipe.train_base:
                raw.weight[:n_base], raw.bias[:n_base] = self._raw.weight[:n_base], self._raw.bias[:n_base]
            fit.recipe.constrain(raw.weight, n_base)

    def after_train(self) -> None:
        if self._fit is None or not self._is_raw:
            return
        self._thaw()
        self._raw, self._is_raw = self._layers.read(), False
        if self._is_trial:
            return
        if not all(part.isfinite().all() for part in self._raw):
            self.after_interrupt()
            raise MVCNError("training diverged, so the model is as it was before this fit: lower the learning rate")
        self._layers.write(self._fit.finish(self._raw))

    after_cancel_epoch = after_cancel_fit = after_train

    def after_fit(self) -> None:
        if self._is_trial or self._is_raw:
            self.after_interrupt()
        # With `GatherPredsCallback`, this is a prediction that another callback makes.
        elif self._fit is not None and not find_callback(self.learn, GatherPredsCallback):
            fit, self._fit = self._fit, None
            conclude(self.learn, fit, self._raw, self._keep_statistics, self._layers.read())
            self.logger(self.learn.report)

    before_fit = after_fit  # closes an interrupted fit, where the callback stays on the Learner

    def after_interrupt(self) -> None:
        """The classifier has not changed, so the model has only to show it again."""
        fit, self._fit, self._is_raw, self._is_trial = self._fit, None, False, False
        self._thaw()
        if fit is not None:
            self._layers.write(self._before)

    def _begin(self, fit: Fit) -> None:
        layers = layers_of(self.learn, fit)
        optimised = {parameter for group in self.opt.param_lists for parameter in group}
        if not all(layer.weight in optimised for layer in layers.layers):
            raise MVCNError("the optimiser does not know the grown head: call `learn.create_opt()` after growing it")
        if not len(self.dls.train):
            raise MVCNError("the training loader has no batch, as it drops an incomplete one: pass `drop_last=False`")
        self._raw, self._is_trial = start_of(self.learn, fit), find_callback(self.learn, LRFinder) is not None
        self._raw, self._before = Head(*(part.to(self.dls.device) for part in self._raw)), layers.read()
        if not self._is_trial:
            layers.resize(layers.n_classes)  # the finished head needs a bias
        self._fit, self._layers = fit, layers
