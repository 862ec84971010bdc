"""A Learner as a view of one model, which it holds as a whole network."""

import warnings
from copy import deepcopy
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from fastai.callback.core import Callback
from fastai.data.core import DataLoaders
from fastai.learner import Learner, cloudpickle
from fastai.losses import CrossEntropyLossFlat
from fastai.torch_core import rank_distrib
from fastai.vision import all as _registers_callbacks_and_plots  # noqa: F401

from mvcn_fast._backbones.adapters import with_native_network
from mvcn_fast._backbones.classes import Classes, named_classes
from mvcn_fast._backbones.logits import giving_logits
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.wrappers import unwrapped
from mvcn_fast._common.atomic import replacing_file
from mvcn_fast._common.devices import Device
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.learner_transforms import preprocessing_of, transforms_for
from mvcn_fast._fastai.loaders import empty_dls
from mvcn_fast._recipes.task import Head
from mvcn_fast._storage import old_exports
from mvcn_fast._storage.migration import with_statistics
from mvcn_fast.exports import writing_kinds


class Interruptible(Callback):
    """Gets `after_interrupt` when a fit ends in an exception, for which fastai has no event."""

    def after_interrupt(self) -> None:
        """Give back what the unfinished fit holds. It may be sent where there is no such fit."""

    @property
    def learn(self) -> Any:
        return vars(self).get("learn")

    @learn.setter
    def learn(self, learn: Learner | None) -> None:
        if learn is None:  # however a fit ends, any Learner then removes that fit's callbacks
            self.after_interrupt()
        else:
            _lend_export(learn)
        self.__dict__["learn"] = learn


class _InMemory(BytesIO):
    """In place of a file name, which fastai joins to the Learner's path."""

    def __rtruediv__(self, folder: Path) -> "_InMemory":
        return self


def export(
    learn: Learner, fname: str | Path = "export.pkl", pickle_module: Any = cloudpickle, pickle_protocol: int = 2
) -> None:
    """Export the Learner as fastai does, but atomically, and with our objects as plain state that names no photo."""
    if rank_distrib():  # of several processes, the first writes
        return
    if carried(learn) is None and not find_callback(learn, Interruptible):  # its file need not depend on us
        vars(learn).pop("export", None)
    usual, content = (learn.dls, learn.opt), _InMemory()
    try:
        learn.opt = None  # fastai would rebuild it, which fails for one of torch's
        Learner.export(learn, content, writing_kinds(pickle_module), pickle_protocol)
    finally:
        learn.dls, learn.opt = usual
    with replacing_file(learn.path / fname) as draft:
        draft.write_bytes(content.getbuffer())  # a full disk is an OSError here, and "unexpected pos" in torch


def _lend_export(learn: Learner) -> None:
    """The user's own Learner is about to hold objects of ours, which fastai's `export` would pickle whole."""
    if type(learn).export is Learner.export:
        vars(learn).setdefault("export", partial(export, learn))


class ClassifierLearner(Learner):
    """An ordinary Learner, except that an interrupted fit or export loses nothing."""

    dls: DataLoaders
    opt: Any

    export = export

    def unfreeze(self) -> None:
        """`fine_tune` calls this too."""
        if (state := vars(self).get("_mvcn_round")) and state.is_ours and not vars(self).get("_mvcn_has_said"):
            self._mvcn_has_said = True
            warnings.warn(
                "Only the head of a `novel_learner` learns, even after `unfreeze` or in `fine_tune`. "
                "To train the whole network without forgetting, use `retrain(learn, photos)`.",
                stacklevel=2,
            )
        super().unfreeze()

    def fit(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().fit(*args, **kwargs)
        except BaseException:
            for callback in self.cbs:
                if isinstance(callback, Interruptible):
                    callback.after_interrupt()
            raise


def learner_for(whole: LabelledNetwork, dls: DataLoaders, **options: Any) -> ClassifierLearner:
    options.setdefault("loss_func", CrossEntropyLossFlat())
    # A copy, since a Learner trains and moves its model. Outside a fit gradients reach the backbone, as Grad-CAM needs.
    network = deepcopy(with_native_network(whole).network).to(dls.device).requires_grad_(True)
    learn = ClassifierLearner(dls, network, **options)
    carry(learn, whole)
    learn.report = None
    return learn


def predicting_learner(whole: LabelledNetwork, device: Device) -> Learner:
    return learner_for(whole, empty_dls(whole.classes, transforms_for(whole.preprocessing), device))


def carry(learn: Learner, whole: LabelledNetwork) -> None:
    """`learn.model` holds its weights already."""
    _lend_export(learn)
    learn._mvcn_classifier = replace(whole, network=unwrapped(learn.model))
    knows_photos = (whole.memory or whole.typical) and whole.head_layers
    learn._mvcn_backbone = learn._mvcn_classifier.fingerprint() if knows_photos else []


def carried(learn: Learner) -> LabelledNetwork | None:
    """As we last left it, or None on a Learner that we have not changed."""
    state = vars(learn)  # `getattr` would go on to the model
    if earlier := old_exports.earlier_state(state):
        carry(
            learn, with_statistics(LabelledNetwork(learn.model, preprocessing_of(learn.dls), **earlier[0]), earlier[1])
        )
    return state.get("_mvcn_classifier")


def network_of(learn: Learner) -> LabelledNetwork:
    """What any Learner is now. Its model and its data have the last word, since users load and swap them."""
    known, vocab = carried(learn), getattr(learn.dls, "vocab", None)
    network, preprocessing = unwrapped(learn.model), preprocessing_of(learn.dls, not (known and known.photo_size))
    listed = Classes([]) if vocab is None else named_classes(vocab)
    if known is None or (vocab is not None and list(known.classes.names) != listed.names[: len(known.classes.names)]):
        return LabelledNetwork(network, preprocessing, listed, photo_size=known.photo_size if known else None)
    classes = replace(known.classes, names=listed.names or known.classes.names)
    now = replace(known, network=network, preprocessing=preprocessing, classes=classes)
    return replace(_with_past_that_holds(now, vars(learn).get("_mvcn_backbone", [])), head=None, head_layers=())


def _with_past_that_holds(now: LabelledNetwork, backbone: list[float]) -> LabelledNetwork:
    """Keep what it knows of photos as far as that is true of its weights, which the user may have trained or loaded."""
    if not (now.memory or now.typical) or now.head is None:
        return now
    is_same_kind = {*now.head_layers} <= {name for name, _ in now.network.named_modules()}
    found = torch.tensor(now.fingerprint() if is_same_kind else [])
    if len(found) != len(backbone) or not torch.allclose(found, torch.tensor(backbone), rtol=1e-2, atol=1e-1):
        warnings.warn("The backbone has changed, so the model no longer remembers its earlier photos.", stacklevel=2)
        return replace(now, memory=None, typical=None)
    head = Head(*(part.cpu()[: len(now.head.bias)] for part in now.layers().read()))
    is_same = all(torch.allclose(*pair, rtol=1e-2, atol=1e-4) for pair in zip(head, now.head, strict=True))
    return now if is_same else replace(now, memory=now.memory and now.memory.settled(head))


def named_network_of(learn: Learner) -> LabelledNetwork:
    if not isinstance(learn, Learner):
        raise MVCNError(
            f"this needs a Learner, not a {type(learn).__name__}: open a saved model with `load_classifier`"
        )
    if not (whole := network_of(learn)).classes.names:
        raise MVCNError("this Learner has no class names: its DataLoaders need a `vocab`")
    return giving_logits(whole)


def find_callback(learn: Learner, kind: type[Callback]) -> Any:
    return next((callback for callback in learn.cbs if isinstance(callback, kind)), None)
