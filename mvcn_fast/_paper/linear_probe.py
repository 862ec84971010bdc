"""Train a base head from features alone, for data sets that come without images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.progress import progress
from mvcn_fast._recipes.task import Head
from mvcn_fast._training.presets import Pretraining


@torch.enable_grad()
def train_linear_head(features: Tensor, labels: Tensor, settings: Pretraining, seed: int = 0) -> Head:
    """Mini-batch SGD on `features` (images, width) and `labels` from 0, on their device."""
    if features.ndim != 2 or labels.shape != features.shape[:1] or len(labels) == 0:
        raise MVCNError(f"features need one row per label, not shapes {tuple(features.shape)}, {tuple(labels.shape)}")
    features, labels = features.detach().float(), labels.to(features.device, torch.long)
    generator = torch.Generator().manual_seed(seed)
    width = features.shape[1]
    rows = (2 * torch.rand(int(labels.max()) + 1, width + 1, generator=generator) - 1) / width**0.5  # as nn.Linear
    head = Head(*(part.contiguous().to(features.device).requires_grad_() for part in (rows[:, :-1], rows[:, -1])))
    optimizer = torch.optim.SGD(list(head), settings.lr, settings.momentum, weight_decay=settings.weight_decay)
    for epoch in progress(range(settings.epochs), "Training the base head"):
        optimizer.param_groups[0]["lr"] = settings.rate(epoch)
        for batch in torch.randperm(len(labels), generator=generator).to(labels.device).split(settings.batch_size):
            optimizer.zero_grad()
            F.cross_entropy(head.logits(features[batch]), labels[batch]).backward()
            optimizer.step()
    if not head.weight.isfinite().all():
        raise MVCNError("training the base head diverged: the features are not finite, or the rate is too high")
    return head.clone()
