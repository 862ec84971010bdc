"""A Learner's data as the batches that the extractor takes."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.utils.data
from fastai.data.load import DataLoader
from fastai.learner import Learner
from fastai.torch_core import no_random, to_device
from fastcore.foundation import L
from torch import Tensor

from mvcn_fast._backbones.features import Batch, Features, photos_at_once, stream_outputs
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.two_backbones import TwoBackboneNetwork
from mvcn_fast._common.devices import without_tf32
from mvcn_fast._common.progress import progress
from mvcn_fast._fastai.transforms import OpenImage
from mvcn_fast._photos.images import ahead
from mvcn_fast._teaching.joining import backbones_of


def example_of(learn: Learner) -> Tensor:
    """A batch of inputs, of one where the loader allows."""
    dl = learn.dls.train
    if isinstance(dl, DataLoader):
        return dl.after_batch(to_device(dl.do_batch([dl.do_item(None)]), dl.device))[0]
    return next(iter(dl))[0]


def features_of(whole: LabelledNetwork, dl: Any, views: int = 1, seed: int = 0) -> Features:
    """The features of every item of `dl`, in order."""
    labels = []

    def inputs() -> Iterator[Batch]:
        for batches in _view_batches(dl, views):
            labels.append(batches[0][-1].as_subclass(Tensor))
            images, network = [batch[0].as_subclass(Tensor) for batch in batches], whole.network
            # Nothing is gained from a second backbone's view of the augmented photos, and it takes most of the time.
            is_pair = isinstance(network, TwoBackboneNetwork)
            yield [list(map(network.first_input, images)), images[:1]] if is_pair else [images]  # type: ignore[arg-type]

    items = getattr(dl.dataset, "items", None)
    first, *others = backbones_of(whole)
    with no_random(seed), without_tf32():
        stream = stream_outputs([first.tapped, *others], inputs(), items if isinstance(items, list | L) else ())
        outputs, start = torch.cat(list(stream), 1), first.tapped.output_width - first.width
    return Features(outputs[..., start:], torch.cat(labels).to(outputs.device), outputs[0, :, :start])


def _view_batches(dl: Any, views: int) -> Iterator[list[Any]]:
    """Each image is decoded once, however many views it gets."""
    if not isinstance(dl, DataLoader):  # a PyTorch loader has no switch for augmentation
        yield from ([batch] for batch in dl)
        return
    loader = torch.utils.data.DataLoader(
        _Views(dl, views),
        batch_size=min(dl.bs, photos_at_once(views)),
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

    def __getitems__(self, indices: list[int]) -> list[list[Any]]:
        """Our opener is safe in threads. A user's may not be, and augmentation must draw its numbers in order."""
        opening = self.dataset.tls[0].tfms.fs if hasattr(self.dataset, "tls") else []
        is_ours = [type(step) for step in opening] == [OpenImage]
        items = (ahead if is_ours else map)(self.dataset.__getitem__, indices)
        return [[_apply(self.after_item, item, view) for view in range(self.views)] for item in items]


def _apply(pipeline: Any, value: Any, view: int) -> Any:
    """View 0 gets the validation transforms, the others the training ones. Iterating a loader sets this anew."""
    if hasattr(pipeline, "split_idx"):
        pipeline.split_idx = 0 if view else 1
    return pipeline(value)
