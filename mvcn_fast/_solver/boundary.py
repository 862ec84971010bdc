"""The boundary between the added and the original classes, measured on left-out scores."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._recipes.task import class_shares
from mvcn_fast._solver.constants import Constants
from mvcn_fast._solver.memory import Memory


def boundary_shift(memory: Memory, margins: Tensor, c: Constants) -> Tensor:
    """Return what to add to every added class's score, so that they get the room that their photos need and no more.

    A regression that sees no old photo claims more with every new one. The new photos' left-out margins show how much.
    `margins` holds for each photo the best added class's left-out score less the best original one's.
    """
    is_new = F.pad(memory.added & (memory.counts > 1), (0, 1))[memory.labels]  # a lone photo leaves no class behind
    if memory.added.all() or not is_new.any():
        return torch.zeros(())
    new, old = margins[is_new], margins[F.pad(~memory.added, (0, 1))[memory.labels]]
    shares = class_shares(memory.labels[is_new])
    photos, mean = 1 / shares.square().sum(), shares @ new  # as many as would say as much, in classes of one size
    deviation = (shares @ (new - mean).square() * photos / (photos - 1)).clamp_min(1e-12).sqrt()

    # With one backbone MVCN has set it from both sides already, and it gives way only to photos that lack a deviation.
    room = c.room if memory.second_width else (mean / deviation).clamp_min(1)
    if len(old) > 1:  # then the boundary can lie equally many deviations from both sides
        even = (mean - old.mean()) / (deviation + old.std())
        room = room + coverage(memory.counts[~memory.added], c) * (even - room)
    return c.measured * photos / (photos + c.half_measured) * (room * deviation - mean)


def coverage(counts: Tensor, c: Constants) -> Tensor:
    """Return from 0 to 1 how well these numbers of photos show their classes. No classes count as fully shown."""
    return (counts / (counts + c.half_known)).mean() if len(counts) else torch.ones(())
