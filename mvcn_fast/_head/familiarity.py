"""How much a photo looks like any class of the model."""

from torch import nn

from mvcn_fast._head.memory import Memory
from mvcn_fast._head.task import Head


def familiarity_of(head: Head, memory: Memory) -> nn.Module | None:
    """Return a module from features to familiarity, or None where the model cannot tell."""
    return None
