"""The loop that distilling and retraining share: one plain network, the student, learns a teacher's answers."""

import hashlib
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from fastai.data.core import DataLoaders
from fastai.data.load import DataLoader
from fastai.optimizer import Lamb, Optimizer, lamb_step
from fastai.torch_core import no_random
from torch import Tensor
from torchvision.transforms import RandomResizedCrop

from mvcn_fast._backbones.adapters import with_native_network
from mvcn_fast._backbones.describing import detail_used
from mvcn_fast._backbones.features import AFRESH
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.pixel_depth import bits_of, with_bits
from mvcn_fast._backbones.preprocessing import Preprocessing, timm_steps
from mvcn_fast._common.devices import default_workers
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._fastai.checkpointer import Checkpointer
from mvcn_fast._fastai.monitoring import ShowProgress
from mvcn_fast._photos.images import open_image
from mvcn_fast._recipes.task import Head
from mvcn_fast._solver.ridge import Ridge
from mvcn_fast._solver.solve import solve
from mvcn_fast._teaching.joining import backbones_of, joined, model_of
from mvcn_fast._teaching.model import AnyModel, Model
from mvcn_fast._teaching.second_backbone import without_second_backbone
from mvcn_fast._training.presets import FROM_WEIGHTS
from mvcn_fast._training.pretrain_learner import new_model
from mvcn_fast._training.pretrain_loop import PretrainLearner, StillBackbone

# LAMB's rates are shares of each layer's own weights, so they suit any architecture.
UNTRAINED_RATE = 1e-2
RARE = 3
"""Photos, below which a class is hardly shown: the teacher's slips give any class one or two."""
_TEMPERATURE = 4.0


@dataclass(frozen=True, kw_only=True)
class Course:
    """The user's choices, as `Classifier.distil` documents them."""

    arch: str | None = None
    size: int | None = None
    epochs: int | None = None
    checkpoint: str | Path | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.epochs is not None and self.epochs < 1:
            raise MVCNError(f"epochs must be at least 1, not {self.epochs}")
        if self.size is not None and self.arch is None:
            raise MVCNError("the model's own architecture keeps its size: leave out `size` (--size), or name an `arch`")

    @property
    def has_weights(self) -> bool:
        return self.arch is None or not timm.is_model(self.arch) or timm.is_model_pretrained(self.arch)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    epochs: int
    rate: float
    batch: int = 32
    cropped: float = 1.0
    """The share of the views that are crops."""
    is_still: bool = False
    """Whether BatchNorm keeps its statistics."""


class Student:
    """A new network for the teacher's classes, and the checkpoint of its training on the photos that `data` sums up."""

    def __init__(self, teacher: Model, course: Course, epochs: int, data: Sequence[object]) -> None:
        self._course = course
        with no_random(course.seed, reproducible=False):
            self._whole = _own_network(teacher) if course.arch is None else _other_network(teacher, course)
        sums = sum(map(abs, joined(teacher).fingerprint())), *(part.abs().sum() for part in teacher.head)
        digest = hashlib.sha256(repr(list(data)).encode()).hexdigest()[:12]
        identity = {"model": " ".join(f"{each:.5g}" for each in sums), "data": f"{len(data)} photos #{digest}"}
        identity |= {
            "arch": str(course.arch),
            "size": str(course.size),
            "epochs": str(epochs),
            "seed": str(course.seed),
        }
        file = None if course.checkpoint is None else Path(course.checkpoint).expanduser()
        self.run = Checkpointer(file, identity, "try another architecture")

    def start_from(
        self, teacher: Model, photos: Sequence[Any], features: Tensor, answers: Tensor, rare: Tensor
    ) -> Tensor:
        """Give the student the head that comes nearest to the teacher's `answers`. Return the answers to train on."""
        if self._course.arch is not None:
            assert self._whole.head is not None
            head, own = (
                Head(*map(torch.zeros_like, self._whole.head)),
                AFRESH.features(backbones_of(self._whole), photos),
            )
        elif teacher.second_width:
            head, own = _first_alone(teacher, features), features[:, : -teacher.second_width]
            answers = floor_rare_logits(answers, head.logits(own), rare)
        else:
            head, own = teacher.head, features
        self._whole.layers().write(_imitating(head, own, answers))
        return answers

    def train(
        self,
        kind: type[AnyModel],
        schedule: Schedule,
        photos: Sequence[Any],
        answers: Tensor,
        labels: Tensor,
        prior: Tensor,
    ) -> AnyModel:
        """A negative label is none. `prior` is added to the logits while they train, so that the student lacks it."""
        whole = self._whole
        loaders = _loaders(whole, schedule, list(zip(photos, answers, labels, strict=True)))
        learn = PretrainLearner(
            loaders, whole.network, loss_func=partial(_loss, prior.to(whole.device)), opt_func=_lamb
        )
        learn._mvcn_inputs, learn._mvcn_epochs_begun = {"seed": self._course.seed}, 0
        tensors = list(whole.network.parameters()) if self._course.has_weights else []
        for tensor in tensors[: len(tensors) // 4]:  # the first layers are general, and take a third of the time
            tensor.requires_grad_(False)
        callbacks = [self.run, ShowProgress("loss {train_loss:.3f}"), *[StillBackbone()] * schedule.is_still]
        with learn.no_bar(), learn.no_logging():
            learn.fit_one_cycle(
                schedule.epochs, schedule.rate, wd=0.0, cbs=callbacks, start_epoch=self.run.restore(learn)
            )
        return model_of(replace(whole, network=whole.network.eval(), head=None, head_layers=()), kind)


def _own_network(teacher: Model) -> LabelledNetwork:
    teacher = replace(teacher, memory=None, typical=None)
    whole = joined(without_second_backbone(teacher) if teacher.second_width else teacher)
    return with_native_network(replace(whole, network=deepcopy(whole.network).requires_grad_(True)))


def _other_network(teacher: Model, course: Course) -> LabelledNetwork:
    settings = replace(FROM_WEIGHTS, arch=str(course.arch), pretrained=course.has_weights, size=course.size)
    network = new_model(settings, teacher.classes.names)
    inputs = with_bits(timm_steps(timm.data.resolve_input_data_config(network)), teacher.pixel_bits)
    unfound: dict[str, Any] = {"head": None, "head_layers": (), "memory": None, "typical": None, "text_encoder": None}
    whole = replace(
        joined(teacher), network=network.to(teacher.device), preprocessing=inputs, photo_size=None, **unfound
    )
    return with_native_network(whole.with_head_found())


def _first_alone(teacher: Model, features: Tensor) -> Head:
    """Return the head that the teacher would have without its second backbone, as sure of itself as the teacher.

    A less sure one would leave the student to raise the classes that the photos show, at the cost of the others.
    """
    memory = teacher.remembered()
    usual = memory.original.weight[:, memory.own_width :] @ features[:, memory.own_width :].mean(0)
    original = Head(memory.original.weight, memory.original.bias + usual)
    head = solve(replace(memory, original=original).with_second_width(0)).head
    scale = teacher.head.logits(features).std(1).mean() / head.logits(features[:, : memory.own_width]).std(1).mean()
    return Head(head.weight * scale, head.bias * scale)


def floor_rare_logits(answers: Tensor, first: Tensor, rare: Tensor) -> Tensor:
    """Return the teacher's logits, with no rare class further behind the best one than it is in `first`.

    The second backbone lifts the right class. A student that saw only some classes lifted would lift one of those in
    every photo, and the others would fade. The teacher's best class stays the best.
    """
    floor = answers.amax(1, keepdim=True) + (first - first.amax(1, keepdim=True)).clamp(max=-1)
    return torch.where(rare, answers.maximum(floor), answers)


def _imitating(head: Head, features: Tensor, answers: Tensor) -> Head:
    """Return `head` plus a ridge regression on what it lacks of `answers`, under the best penalty by leave-one-out."""
    lacking = (answers - head.logits(features)).double()
    lacking -= lacking.mean(1, keepdim=True)
    points, usual = (features - features.mean(0)).double(), lacking.mean(0)
    spread = float(points.square().sum(1).mean()) or 1.0
    ridges = (Ridge(points, spread * penalty) for penalty in (0.03, 0.1, 0.3, 1, 3, 10, 100))
    best = min(ridges, key=lambda ridge: float((ridge.left_out(lacking - usual) - lacking + usual).square().sum()))
    weight = best.fit(lacking - usual).T.float()
    return Head(head.weight + weight, head.bias + usual.float() - weight @ features.mean(0))


def _loss(prior: Tensor, logits: Tensor, answers: Tensor, labels: Tensor) -> Tensor:
    """The divergence from the teacher's softened answers, plus the cross-entropy of the photos that have a label."""
    logits = logits + prior
    ours, theirs = ((each / _TEMPERATURE).log_softmax(1) for each in (logits, answers))
    divergence = _TEMPERATURE**2 * F.kl_div(ours, theirs, reduction="batchmean", log_target=True)
    return divergence + F.cross_entropy(logits, labels, ignore_index=-1, reduction="sum") / len(labels)


def _lamb(parameters: Any, **hypers: Any) -> Optimizer:
    """fastai's LAMB, but for its step, which waits for a GPU three times in each layer."""
    optimizer = Lamb(parameters, **hypers)
    optimizer.cbs = optimizer.cbs.map(lambda each: _lamb_step if each is lamb_step else each)
    return optimizer


def _lamb_step(p: Tensor, lr: float, mom: float, sqr_mom: float, eps: float, step: int, **state: Any) -> None:
    update = (state["grad_avg"] / (1 - mom**step)) / ((state["sqr_avg"] / (1 - sqr_mom**step)).sqrt() + eps)
    size, length = p.data.norm(), update.norm()
    p.data.sub_(update * (lr * torch.where(size * length > 0, (size / length).clamp(max=10), 1)))


def _loaders(student: LabelledNetwork, schedule: Schedule, items: Sequence[tuple[Any, Tensor, Tensor]]) -> DataLoaders:
    train = DataLoader(
        items,
        schedule.batch,
        default_workers(student.device, len(items)),
        shuffle=True,
        drop_last=True,  # BatchNorm cannot train on a last batch of one photo
        after_item=partial(_view, student.preprocessing, detail_used(student.preprocessing).min_side, schedule),
        device=student.device,
    )
    loaders = DataLoaders(train, DataLoader([], schedule.batch), device=student.device)
    loaders.n_inp = 1
    return loaders


def _view(
    preprocessing: Preprocessing, min_side: int | None, schedule: Schedule, item: tuple[Any, Tensor, Tensor]
) -> tuple[Tensor, ...]:
    """An answer is for the photo as it is, so its colours stay, and its left and right."""
    image = open_image(item[0], min_side, bits=bits_of(preprocessing))
    shape = image.width / image.height
    if torch.rand(()) < schedule.cropped:
        image = RandomResizedCrop((image.height, image.width), (0.5, 1), (shape * 3 / 4, shape * 4 / 3))(image)
    return preprocessing(image), *item[1:]
