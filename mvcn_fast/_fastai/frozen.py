"""Hold the backbone still while an epoch trains."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from fastai.callback.schedule import LRFinder
from torch import nn

from mvcn_fast._backbones.layers import LinearHead
from mvcn_fast._backbones.wrappers import unwrapped
from mvcn_fast._fastai.view import Interruptible, carried, find_callback


@dataclass
class HeadParameters:
    """A splitter that gives the optimiser the head alone."""

    layers: Sequence[str]

    def __call__(self, model: nn.Module) -> list[nn.Parameter]:
        return list(LinearHead(unwrapped(model), self.layers).parameters())


class Freezing(Interruptible):
    _frozen: Sequence[nn.Parameter] = ()

    def _freeze(self, head: nn.Module) -> None:
        """Everything else, BatchNorm statistics and dropout included."""
        self.model.eval()
        trained = set(head.parameters())
        self._frozen = [*self._frozen, *(p for p in self.model.parameters() if p.requires_grad and p not in trained)]
        for parameter in self._frozen:
            parameter.requires_grad, parameter.grad = False, None  # weight decay acts wherever there is a gradient

    def _thaw(self) -> None:
        for parameter in self._frozen:
            parameter.requires_grad = True
        self._frozen = ()


class FrozenBackbone(Freezing):
    """For any fit of a `novel_learner`. It warns of one that will forget."""

    def before_train(self) -> None:
        classifier = carried(self.learn)
        assert classifier is not None
        self._freeze(classifier.layers() if classifier.head_layers else self.model)  # format 1 froze it for good
        guarded = any(isinstance(callback, Freezing) and callback is not self for callback in self.cbs)
        if self.epoch == 0 and not guarded and not find_callback(self.learn, LRFinder):
            warnings.warn("without `cbs=MVCNCallback()`, this fit will forget the old classes", stacklevel=1)

    def after_train(self) -> None:
        self._thaw()

    after_fit = after_interrupt = after_train
