"""Run a Learner's frozen backbone over its data."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.utils.data
from fastai.data.load import DataLoader
from fastai.learner import Learner
from fastai.torch_core import no_random, to_device
from torch import Tensor, nn

from mvcn_fast._errors import MVCNError
from mvcn_fast._models.head import LinearHead, find_head
from mvcn_fast._progress import progress

DEFAULT_VIEWS = 4
CPU_BATCH = 16  # larger batches take more memory, and on a CPU no less time


class Features(NamedTuple):
    views: Tensor
    """(views, images, width), with the plain view first."""
    labels: Tensor


def head_of(learn: Learner) -> LinearHead:
    dl = learn.dls.train
    if isinstance(dl, DataLoader):
        batch = dl.after_batch(to_device(dl.do_batch([dl.do_item(None)]), dl.device))
    else:
        batch = next(iter(dl))
    return find_head(learn.model, as_input(batch[0], learn.model))


def extract_features(model: nn.Module, head: LinearHead, dl: Any, views: int = 1, seed: int = 0) -> Features:
    """The features of every item of `dl`, in order. Each image is decoded once, however many views it gets."""
    parts, labels = [], []
    with no_random(seed):
        for batches in _view_batches(dl, views):
            parts.append(torch.stack([head.features(model, as_input(batch[0], model)) for batch in batches]))
            labels.append(batches[0][-1].as_subclass(Tensor))
    features = torch.cat(parts, 1)
    if broken := (~features.sum((0, 2)).isfinite()).nonzero().flatten().tolist():
        first = getattr(dl.dataset, "items", range(features.shape[1]))[broken[0]]
        raise MVCNError(
            f"the model gives non-finite features (NaN or infinity) for {len(broken)} images, "
            f"such as {getattr(first, 'image', first)}: its weights or its transform may be wrong"
        )
    return Features(features, torch.cat(labels).to(features.device))


def _view_batches(dl: Any, views: int) -> Iterator[list[Any]]:
    if not isinstance(dl, DataLoader):  # a PyTorch loader has no switch for augmentation
        yield from ([batch] for batch in dl)
        return
    on_cpu = dl.device is None or dl.device.type == "cpu"
    loader = torch.utils.data.DataLoader(
        _Views(dl, views),
        batch_size=min(dl.bs, CPU_BATCH) if on_cpu else dl.bs,
        num_workers=dl.fake_l.num_workers if len(dl.dataset) > dl.bs else 0,
        collate_fn=list,
    )
    for items in progress(loader, "Reading images"):
        batches = [to_device(dl.do_batch(list(view)), dl.device) for view in zip(*items, strict=True)]
        yield [_apply(dl.after_batch, batch, view) for view, batch in enumerate(batches)]


class _Views(torch.utils.data.Dataset):
    def __init__(self, dl: DataLoader, views: int) -> None:
        self.dataset, self.after_item, self.views = dl.dataset, dl.after_item, views

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> list[Any]:
        item = self.dataset[index]
        return [_apply(self.after_item, item, view) for view in range(self.views)]


def _apply(pipeline: Any, value: Any, view: int) -> Any:
    """View 0 gets the validation transforms, the others the training ones. Iterating a loader sets this anew."""
    if hasattr(pipeline, "split_idx"):
        pipeline.split_idx = 0 if view else 1
    return pipeline(value)


def as_input(images: Tensor, model: nn.Module) -> Tensor:
    weight = next(model.parameters())
    return images.as_subclass(Tensor).to(weight.device, weight.dtype if images.is_floating_point() else None)
