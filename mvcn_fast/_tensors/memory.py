"""What one round of additions keeps for the next."""

import torch
from torch import Tensor

from mvcn_fast._tensors.task import Task


def remember(task: Task) -> dict[str, Tensor]:
    """Statistics of the classes that `task` adds, after those in `task.memory`. Each tensor has a row per class."""
    counts = task.labels.bincount()
    features = task.features.mean(0)
    sums = features.new_zeros(task.n_novel, features.shape[1]).index_add_(0, task.labels, features)
    added = {"classes": task.n_base + torch.arange(task.n_novel), "counts": counts, "means": sums / counts[:, None]}
    added = {name: tensor.cpu() for name, tensor in added.items()}
    if not task.memory:
        return added
    return {name: torch.cat([task.memory[name].to(tensor), tensor]) for name, tensor in added.items()}
