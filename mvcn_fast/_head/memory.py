"""What one round of additions keeps for the next."""

import torch
from torch import Tensor

from mvcn_fast._head.discriminant import centered, class_means
from mvcn_fast._head.task import Task


def remember(task: Task) -> dict[str, Tensor]:
    """Statistics of the classes that `task` adds, after those in `task.memory`. Each tensor has a row per class."""
    norms = torch.stack([centered(view).norm(dim=1) for view in task.features]).mean(0)
    added = {
        "classes": task.n_base + torch.arange(task.n_novel),
        "means": class_means(task.features.mean(0), task.labels).cpu(),
        "norms": class_means(norms[:, None], task.labels)[:, 0].cpu(),
    }
    if not task.memory:
        return added
    return {name: torch.cat([task.memory[name].to(tensor), tensor]) for name, tensor in added.items()}
