"""Train the head on features that the frozen backbone gave once."""

from collections.abc import Iterator
from operator import is_
from typing import Any

import torch
from fastai.callback.mixup import CutMix
from torch import Tensor, nn

from mvcn_fast._backbones.features import Features
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.batches import example_of, features_of
from mvcn_fast._fastai.view import Interruptible, find_callback, network_of


class FeatureCache(Interruptible):
    """During a fit, feeds cached features straight to the head. Epoch e trains on view e, modulo their number."""

    order = 5  # before the progress bar measures the loader
    _fitted: LabelledNetwork | None = None
    """During a fit."""

    def __init__(self, views: int, seed: int) -> None:
        self._views, self._seed = views, seed
        self._stored: dict[int, tuple[Any, Features]] = {}
        self._fingerprint: list[float] = []
        self._set_aside: nn.Module | None = None

    def support(self, whole: LabelledNetwork, views: int | None = None) -> Features:
        """Return at least so many views of the training set, computed anew only for other data or another backbone."""
        if (found := whole.fingerprint()) != self._fingerprint:
            self._stored, self._fingerprint = {}, found
        return self._features(whole, 0, views or self._views)

    def before_train(self) -> None:
        if self._fitted is None:
            if find_callback(self.learn, CutMix):
                raise MVCNError("CutMix needs images, not cached features: pass `views=None` to `novel_learner`")
            self._fitted = network_of(self.learn).with_head_found(example_of(self.learn))
            self.support(self._fitted)
        views, labels, _ = self._features(self._fitted, 0, self._views)
        shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(self._seed + self.epoch))
        self.learn.dl = _Batches(views[self.epoch % len(views)][shuffled], labels[shuffled], self.dls.train.bs)

    def before_validate(self) -> None:
        if self._fitted is None or self.dl is not self.dls.valid or not len(self.dl):
            return
        train, valid = self.dls.train_ds.items, self.dls.valid_ds.items
        same_images = len(train) == len(valid) and all(map(is_, train, valid))
        views, labels, _ = (
            self._features(self._fitted, 0, self._views) if same_images else self._features(self._fitted, 1, 1)
        )
        self.learn.dl = _Batches(views[0], labels, self.dls.valid.bs)

    def before_batch(self) -> None:
        if self._fitted is not None and isinstance(self.dl, _Batches):
            # Only for the forward pass: everything else, such as a checkpoint, sees the whole model.
            self._set_aside, self.learn.model = self.learn.model, self._fitted.layers()

    def after_pred(self) -> None:
        if self._set_aside is not None:
            self.learn.model, self._set_aside = self._set_aside, None

    after_cancel_batch = after_pred

    def after_fit(self) -> None:
        self.after_pred()
        self._fitted = None

    after_interrupt = after_fit

    def _features(self, whole: LabelledNetwork, split: int, views: int) -> Features:
        dl = self.dls[split]
        if split not in self._stored or self._stored[split][0] is not dl or len(self._stored[split][1].views) < views:
            self._stored[split] = dl, features_of(whole, dl, views, self._seed)
        return Features(*(part.to(whole.device) for part in self._stored[split][1]))


class _Batches:
    def __init__(self, features: Tensor, labels: Tensor, bs: int) -> None:
        self.batches = list(zip(features.split(bs), labels.split(bs), strict=True))

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return iter(self.batches)
