"""Train the head on features that the frozen backbone gave once."""

from collections.abc import Iterator
from operator import is_
from typing import Any

import torch
from fastai.callback.core import Callback
from torch import Tensor, nn

from mvcn_fast._errors import MVCNError
from mvcn_fast._models.head import LinearHead
from mvcn_fast._training.features import Features, extract_features, head_of


class FeatureCache(Callback):
    """During a fit, feeds cached features straight to the head. Epoch e trains on view e, modulo their number."""

    order = 5  # before the progress bar measures the loader

    def __init__(self, views: int, seed: int) -> None:
        self._views, self._seed = views, seed
        self._stored: dict[int, tuple[Any, Features]] = {}
        self._fingerprint: list[float] = []
        self._head: LinearHead | None = None
        self._set_aside: nn.Module | None = None

    def __getstate__(self) -> dict[str, Any]:
        # An exported Learner holds nothing of the user's images.
        return {**vars(self), "_stored": {}, "_head": None}

    def support(self, head: LinearHead) -> Features:
        """The features of the training set, computed anew only if the data or the backbone has changed."""
        if (fingerprint := _fingerprint(self.learn.model, head)) != self._fingerprint:
            self._stored, self._fingerprint = {}, fingerprint
        return self._features(head, 0, self._views)

    def before_train(self) -> None:
        if self._head is None:
            if "cut_mix" in vars(self.learn):
                raise MVCNError("CutMix needs images, not cached features: pass `views=None` to `novel_learner`")
            self._head = head_of(self.learn)
            self.support(self._head)
        views, labels = self._features(self._head, 0, self._views)
        shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(self._seed + self.epoch))
        self.learn.dl = _Batches(views[self.epoch % len(views)][shuffled], labels[shuffled], self.dls.train.bs)

    def before_validate(self) -> None:
        if self._head is None or self.dl is not self.dls.valid or not len(self.dl):
            return
        train, valid = self.dls.train_ds.items, self.dls.valid_ds.items
        same_images = len(train) == len(valid) and all(map(is_, train, valid))
        views, labels = self._features(self._head, 0, self._views) if same_images else self._features(self._head, 1, 1)
        self.learn.dl = _Batches(views[0], labels, self.dls.valid.bs)

    def before_batch(self) -> None:
        if isinstance(self.dl, _Batches):
            # Only for the forward pass: everything else, such as a checkpoint, sees the whole model.
            self._set_aside, self.learn.model = self.learn.model, self._head

    def after_pred(self) -> None:
        if self._set_aside is not None:
            self.learn.model, self._set_aside = self._set_aside, None

    after_cancel_batch = after_pred

    def after_fit(self) -> None:
        self.after_pred()
        self._head = None

    def _features(self, head: LinearHead, split: int, views: int) -> Features:
        dl = self.dls[split]
        if split not in self._stored or self._stored[split][0] is not dl:
            self._stored[split] = dl, extract_features(self.learn.model, head, dl, views, self._seed)
        device = head.layers[0].weight.device
        return Features(*(part.to(device) for part in self._stored[split][1]))


class _Batches:
    def __init__(self, features: Tensor, labels: Tensor, bs: int) -> None:
        self.batches = list(zip(features.split(bs), labels.split(bs), strict=True))

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return iter(self.batches)


def _fingerprint(model: nn.Module, head: LinearHead) -> list[float]:
    """Changes when `learn.load` brings another backbone."""
    trained = set(head.parameters())
    tensors = [tensor for tensor in model.state_dict(keep_vars=True).values() if tensor not in trained]
    return [tensor.detach().sum().item() for tensor in tensors]
