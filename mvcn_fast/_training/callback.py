"""MVCN in fastai's training loop."""

from typing import Any

from fastai.callback.core import Callback
from fastai.callback.tracker import SaveModelCallback
from torch import nn

from mvcn_fast._errors import MVCNError
from mvcn_fast._tensors.fit import get_recipe
from mvcn_fast._tensors.recipe import Recipe, overrides
from mvcn_fast._tensors.task import Head
from mvcn_fast._training.addition import Fitting


class MVCNCallback(Callback):
    """Centre the novel rows after each step, then balance and calibrate them, so that old classes are not forgotten.

    The model holds the raw head only while an epoch trains. Validation, checkpoints and the user see the finished one.

    - `recipe`: `"auto"`, `"paper"` or a `Recipe`. The optimiser and the schedule are the fit's own.
    - `n_base`: The number of old rows, on a Learner whose head you grew yourself.
    - `base_data`: Labelled images of old classes, on which `max_forgetting` is held and the loss is measured.
    - `keep_statistics`: Whether the model keeps feature statistics of the new classes, which help later rounds.
    - `options`: For the recipe, such as `balance`, `max_forgetting` or `linear_optimization`.
    """

    order = SaveModelCallback.order + 10  # the report describes the model that `SaveModelCallback` brings back

    def __init__(
        self,
        recipe: str | Recipe = "auto",
        *,
        n_base: int | None = None,
        base_data: Any = None,
        keep_statistics: bool = True,
        **options: Any,
    ) -> None:
        self._recipe = get_recipe(recipe, **options)
        if overrides(self._recipe, "loss") or overrides(self._recipe, "training_set"):
            raise MVCNError("this recipe brings its own loss or data, so it runs through `add_classes` or `fit_head`")
        self._n_base, self._base_data, self._keep_statistics = n_base, base_data, keep_statistics
        self._run: _Run | None = None

    def __getstate__(self) -> dict[str, Any]:
        # An exported Learner holds nothing of the user's images.
        return {**vars(self), "_base_data": None, "_run": None}

    def __setattr__(self, name: str, value: Any) -> None:
        # fastai sends no event when a fit is interrupted, but it does take the fit's callbacks off the Learner.
        if name == "learn" and value is None:
            self._undo()
        super().__setattr__(name, value)

    def before_train(self) -> None:
        # Not in `before_fit`, which predictions send too.
        if self._run is None:
            fitting = Fitting(self.learn, self._recipe, self._n_base, self._base_data)
            self._run = _Run(fitting, trial="lr_finder" in vars(self.learn))
        self.model.eval()
        self._run.resume()

    def after_step(self) -> None:
        if self._run is not None:
            self._run.constrain()

    def after_train(self) -> None:
        if self._run is not None and not self._run.finish():
            self._undo()
            raise MVCNError("training diverged, so the model is as it was before this fit: lower the learning rate")

    after_cancel_epoch = after_cancel_fit = after_train

    def after_fit(self) -> None:
        if self._run is None:
            return
        if self._run.trial or self._run.training:
            self._undo()
        elif "gather_preds" not in vars(self.learn):  # or this is a prediction that another callback makes
            run, self._run = self._run, None
            run.release()
            run.fitting.conclude(run.raw, self._keep_statistics)
            self.logger(self.learn.report)

    before_fit = after_fit  # closes an interrupted fit, where the callback stays on the Learner

    def _undo(self) -> None:
        """Give the model the head that it had before the unfinished fit, if there is one."""
        if (run := self._run) is not None:
            self._run = None
            run.fitting.head.write(run.fitting.before)
            run.release()


class _Run:
    """Moves the raw head in and out of the model, and holds the backbone still meanwhile."""

    def __init__(self, fitting: Fitting, trial: bool) -> None:
        learn, head = fitting.learn, fitting.head
        optimised = {parameter for group in learn.opt.param_lists for parameter in group}
        if not all(layer.weight in optimised for layer in head.layers):
            raise MVCNError("the optimiser does not know the grown head: call `learn.create_opt()` after growing it")
        if not len(learn.dls.train):
            raise MVCNError("the training loader has no batch, as it drops an incomplete one: pass `drop_last=False`")
        self.fitting, self.trial, self.training = fitting, trial, False
        self.raw = fitting.start()
        self.fixed = None if fitting.recipe.train_base else Head(*(p[: fitting.task.n_base].clone() for p in self.raw))
        if not trial:
            head.grow(0)  # the finished head needs a bias
        trained = set(head.parameters())
        self.frozen: list[nn.Parameter] = [p for p in learn.model.parameters() if p.requires_grad and p not in trained]
        for parameter in self.frozen:
            parameter.requires_grad, parameter.grad = False, None  # weight decay acts wherever there is a gradient

    def resume(self) -> None:
        self.fitting.head.write(self.raw)
        self.training = True

    def constrain(self) -> None:
        n_base = self.fitting.task.n_base
        with self.fitting.head.editing() as raw:
            if self.fixed is not None:
                raw.weight[:n_base], raw.bias[:n_base] = self.fixed
            self.fitting.recipe.constrain(raw.weight, n_base)

    def finish(self) -> bool:
        """Put the finished head into the model. False where training has diverged."""
        if self.training:
            fitting = self.fitting
            self.raw, self.training = fitting.head.read(), False
            if not self.trial:
                if not all(part.isfinite().all() for part in self.raw):
                    return False
                fitting.head.write(fitting.recipe.finish(self.raw, fitting.task))
        return True

    def release(self) -> None:
        for parameter in self.frozen:
            parameter.requires_grad = True
