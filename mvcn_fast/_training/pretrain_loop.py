"""The Learner of the base stage."""

import random
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from fastai.callback.core import Callback
from fastai.callback.fp16 import MixedPrecision
from fastai.callback.progress import ProgressCallback
from fastai.optimizer import OptimWrapper
from fastai.torch_core import no_random, num_distrib, rank_distrib, set_seed

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.checkpointer import Checkpointer
from mvcn_fast._fastai.view import ClassifierLearner
from mvcn_fast._training.presets import Pretraining


class PretrainLearner(ClassifierLearner):
    """An ordinary Learner, whose fits are seeded and are shared among the processes that a launcher started."""

    _mvcn_settings: Pretraining
    _mvcn_inputs: dict[str, Any]
    """Whatever else decides the result: the seed, the data and the augmentation."""
    _mvcn_mixed_precision = False
    _mvcn_epochs_begun = 0

    def fit(self, *args: Any, **kwargs: Any) -> None:
        callbacks: list[Callback] = [SeedEpoch()]
        users = {callback.name for callback in self.cbs}  # `to_fp16` and `distrib_ctx` have the first word
        if self._mvcn_mixed_precision and self.dls.device.type == "cuda" and "mixed_precision" not in users:
            has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
            callbacks.append(MixedPrecision("bf16" if has_bfloat16 else "fp16"))
        if num_distrib() > 1 and "distributed_trainer" not in users:
            from mvcn_fast._fastai.distributed import Distributed

            callbacks.append(Distributed(self.dls.device))
            if rank_distrib():
                self.remove_cb(ProgressCallback)
        with no_random(reproducible=False), self.added_cbs(callbacks):  # gives the caller's random state back
            super().fit(*args, **kwargs)

    def _do_one_batch(self) -> None:
        # fastai's `MixedPrecision` is for CUDA alone.
        if not (self._mvcn_mixed_precision and self.training and self.dls.device.type == "cpu"):
            return super()._do_one_batch()
        with torch.autocast("cpu", torch.bfloat16):
            super()._do_one_batch()

    def fit_sgd(
        self,
        epochs: int | None = None,
        lr: float | None = None,
        *,
        milestones: Sequence[int] | None = None,
        momentum: float | None = None,
        weight_decay: float | None = None,
        checkpoint: str | Path | None = None,
        cbs: Callback | Sequence[Callback] = (),
    ) -> list[dict[str, float]]:
        """Train as the paper does, and return each epoch's rate, losses and metrics. Defaults are the preset's.

        The rate falls tenfold after each of `milestones` epochs. `checkpoint` names a file that is replaced after
        every epoch. Where it exists, training goes on from there, provided that data and settings are the same.
        """
        settings = self._mvcn_settings.changed(
            epochs=epochs, lr=lr, milestones=milestones, momentum=momentum, weight_decay=weight_decay
        )
        if settings.epochs < 1 or not settings.lr > 0 or not 0 <= settings.momentum < 1 or settings.weight_decay < 0:
            raise MVCNError("epochs and lr must be above 0, weight decay at least 0, and momentum from 0 to below 1")
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        optimizer = torch.optim.SGD(trained, settings.lr, settings.momentum, weight_decay=settings.weight_decay)
        path = None if checkpoint is None else Path(checkpoint).expanduser()
        run = Checkpointer(path, {**asdict(settings), **self._mvcn_inputs}, "start again with a lower learning rate")
        self.opt, self._mvcn_epochs_begun = OptimWrapper(opt=optimizer), 0
        try:
            callbacks = [StepSchedule(settings), run, *([cbs] if isinstance(cbs, Callback) else cbs)]
            self.fit(settings.epochs, settings.lr, settings.weight_decay, callbacks, start_epoch=run.restore(self))
        finally:
            self.opt = None  # other fits use `opt_func`
        return run.history


class StepSchedule(Callback):
    """Sets each epoch's learning rate."""

    order = Checkpointer.order

    def __init__(self, settings: Pretraining) -> None:
        self.settings = settings

    def before_train(self) -> None:
        self.opt.set_hyper("lr", self.settings.rate(self.epoch))


class SeedEpoch(Callback):
    """An epoch's draws depend on its number alone, so a resumed run goes on as if it had never stopped."""

    def before_epoch(self) -> None:
        draws = random.Random(f"{self.learn._mvcn_inputs['seed']} {self.learn._mvcn_epochs_begun} {rank_distrib()}")
        self.learn._mvcn_epochs_begun += 1
        set_seed(draws.getrandbits(32))
        getattr(self.dls.train, "dl", self.dls.train).rng = draws  # a distributed loader wraps the one that shuffles


class StillBackbone(Callback):
    """Keeps a frozen backbone's BatchNorm statistics and dropout still."""

    def before_train(self) -> None:
        self.model.eval()
