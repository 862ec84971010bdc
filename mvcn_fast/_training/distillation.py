"""Train one plain network, the student, to give a larger model's answers on unlabelled photos."""

import hashlib
import math
import random
import warnings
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
from fastai.optimizer import Lamb
from fastai.torch_core import no_random
from torch import Tensor
from torchvision.transforms import RandomResizedCrop

from mvcn_fast._backbones.adapters import with_native_network
from mvcn_fast._backbones.describing import detail_used
from mvcn_fast._backbones.features import AFRESH, Extractor
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import Preprocessing, timm_steps
from mvcn_fast._common.devices import default_workers
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.intervals import wilson_interval
from mvcn_fast._fastai.checkpointer import Checkpointer
from mvcn_fast._fastai.monitoring import ShowProgress
from mvcn_fast._photos.digests import digests_of, without_duplicates
from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.samples import Sample, Split, abridge
from mvcn_fast._recipes.task import Head
from mvcn_fast._solver.memory import MOST_PHOTOS as MOST_REMEMBERED
from mvcn_fast._solver.memory import UNLABELLED
from mvcn_fast._solver.ridge import Ridge
from mvcn_fast._solver.solve import solve
from mvcn_fast._teaching.edits import solved
from mvcn_fast._teaching.joining import backbones_of, joined, model_of
from mvcn_fast._teaching.model import AnyModel, Model
from mvcn_fast._teaching.round import for_one_size
from mvcn_fast._teaching.second_backbone import without_second_backbone
from mvcn_fast._training.presets import FROM_WEIGHTS
from mvcn_fast._training.pretrain_learner import new_model
from mvcn_fast._training.pretrain_loop import PretrainLearner, StillBackbone

LEAST_PHOTOS, MOST_PHOTOS = 60, 100_000
_MOST_LEARNT = 5000  # photos, by the teacher
_SHOWN = 3  # photos, from which a class counts as shown: the teacher's slips give any class one or two
_VIEWS = 12_000  # of photos, in a run of the default length
_BATCH, _TEMPERATURE = 32, 4.0
# LAMB's rates are shares of each layer's own weights, so they suit any architecture.
# Frozen BatchNorm needs a lower learning rate.
_OWN_RATE, _OTHER_RATE, _UNTRAINED_RATE = 1e-3, 2e-3, 1e-2


@dataclass(frozen=True)
class DistilReport:
    """How close the student came to its teacher. Shares are in percent."""

    agreement: float
    """The share of the held-out photos that both give the same class. It is not an accuracy."""
    agreement_range: tuple[float, float]
    """Its 95% interval, for photos like these."""
    trained_on: int
    """The number of photos that the student learnt from."""
    held_out: int
    """The number of photos that the agreement is measured on."""
    epochs: int
    unshown: list[str]
    """The classes that the teacher found in fewer than three of the training photos."""

    def __str__(self) -> str:
        low, high = self.agreement_range
        lines = [
            f"Trained on {self.trained_on} photos. On {self.held_out} others it agrees with the large model "
            f"{self.agreement:.0f}% of the time (probably {low:.0f} to {high:.0f}%)."
        ]
        if self.unshown:
            lines.append(f"The photos hardly show {abridge(self.unshown)}, so that figure says nothing of those.")
        return "\n".join(lines)


def train_student(
    teacher: AnyModel,
    photos: Sequence[Any],
    arch: str | None = None,
    *,
    size: int | None = None,
    epochs: int | None = None,
    checkpoint: Path | None = None,
    seed: int = 0,
    extractor: Extractor = AFRESH,
) -> AnyModel:
    """`Classifier.distil`, on the teacher's device. `extractor` is asked for the teacher's features alone."""
    if epochs is not None and epochs < 1:
        raise MVCNError(f"epochs must be at least 1, not {epochs}")
    split = _split(photos, seed)
    photos, count = [sample.image for sample in split.train + split.valid], len(split.train)
    digests = digests_of(photos)
    epochs = epochs or min(max(math.ceil(_VIEWS / count), 4), 30)
    teacher = for_one_size(teacher.changed(), split.train + split.valid)
    with no_random(seed, reproducible=False):
        student = _own_student(teacher, size) if arch is None else _other_student(teacher, arch, size)
    sums = (
        sum(map(abs, joined(teacher).fingerprint())),
        teacher.head.weight.abs().sum(),
        teacher.head.bias.abs().sum(),
    )
    identity = {"model": " ".join(f"{each:.5g}" for each in sums), "data": _describe(digests, count)}
    identity |= {"arch": str(arch), "size": str(size), "epochs": str(epochs), "seed": str(seed)}

    run = Checkpointer(checkpoint, identity, "try another architecture")
    if run.saved:
        answers, unshown = run.saved["answers"], _unshown(run.saved["answers"][:count])
    else:
        features = extractor.features(teacher.backbones, photos)
        answers = torch.cat(
            [adapt_teacher(teacher, features[:count], digests[:count]), teacher.head.logits(features[count:])]
        )
        unshown = _unshown(answers[:count])
        if arch is None:
            first, own = _first_alone(teacher, features), features[:, : -teacher.second_width]
            answers = floor_rare_logits(answers, first.logits(own), unshown)
        else:
            _check_shown(teacher.classes.names, unshown, arch)
            assert student.head is not None
            first, own = (
                Head(*map(torch.zeros_like, student.head)),
                AFRESH.features(backbones_of(student), photos[:count]),
            )
        student.layers().write(_imitating(first, own[:count], answers[:count]))

    run.extras["answers"] = answers
    loaders = _loaders(student, photos, answers, count)
    learn = PretrainLearner(loaders, student.network, loss_func=_divergence, opt_func=Lamb)
    learn._mvcn_inputs, learn._mvcn_epochs_begun = {"seed": seed}, 0
    if has_weights := arch is None or _has_weights(arch):
        tensors = list(student.network.parameters())
        for tensor in tensors[: len(tensors) // 4]:  # the first layers are general, and take a third of the time
            tensor.requires_grad_(False)
    # The model's own weights and BatchNorm statistics serve every class, and the photos speak only for those shown.
    shown, other_rate = float((~unshown).float().mean()), _OTHER_RATE if has_weights else _UNTRAINED_RATE
    rate, still = (_OWN_RATE * shown, [StillBackbone()]) if arch is None else (other_rate, [])
    callbacks = [run, ShowProgress("loss {train_loss:.3f}"), *still]
    with learn.no_bar(), learn.no_logging():
        learn.fit_one_cycle(epochs, rate, wd=0.0, cbs=callbacks, start_epoch=run.restore(learn))

    trained = model_of(replace(student, network=student.network.eval(), head=None, head_layers=()), type(teacher))
    given = trained.scores(AFRESH.features(trained.backbones, photos[count:])).logits.argmax(1)
    agreed = int((given == answers[count:].argmax(1)).sum()) / len(given)
    low, high = wilson_interval(agreed, len(given))
    names = [teacher.classes.names[row] for row in unshown.nonzero()[:, 0].tolist()]
    report = DistilReport(100 * agreed, (100 * low, 100 * high), count, len(given), epochs, names)
    return replace(trained, report=report)


def _describe(digests: Sequence[int], count: int) -> str:
    """Tell one set of photos from another, of which the first `count` are trained on."""
    return f"{count} + {len(digests) - count} photos #{hashlib.sha256(repr(digests).encode()).hexdigest()[:12]}"


def _split(photos: Sequence[Any], seed: int) -> Split:
    """Each photo counts once, or a copy of a held-out one would be trained on."""
    if len(photos) > MOST_PHOTOS:
        raise MVCNError(f"distilling takes up to {MOST_PHOTOS:,} photos, not {len(photos):,}: give a sample of them")
    samples = [Sample(photo, "") for photo in photos]
    samples = [samples[at] for at in without_duplicates(samples, digests_of(photos))[0]]
    if len(samples) < LEAST_PHOTOS:
        raise MVCNError(
            f"distilling needs at least {LEAST_PHOTOS} different photos, and there are {len(samples)}: "
            "give about 1,000 from where the model works. They need no labels"
        )
    random.Random(seed).shuffle(samples)
    held_out = min(max(len(samples) // 10, 20), 1000)
    return Split(samples[held_out:], samples[:held_out])


def _own_student(teacher: Model, size: int | None) -> LabelledNetwork:
    if not teacher.second_width:
        raise MVCNError("this model is one plain network already: to make a smaller one, name it with `arch` (--arch)")
    if size is not None:
        raise MVCNError("the model's own architecture keeps its size: leave out `size` (--size), or name an `arch`")
    student = joined(without_second_backbone(replace(teacher, memory=None)))
    return with_native_network(replace(student, network=deepcopy(student.network).requires_grad_(True)))


def _other_student(teacher: Model, arch: str, size: int | None) -> LabelledNetwork:
    settings = replace(FROM_WEIGHTS, arch=arch, pretrained=_has_weights(arch), size=size)
    network = new_model(settings, teacher.classes.names)
    inputs = {"preprocessing": timm_steps(timm.data.resolve_input_data_config(network)), "photo_size": None}
    unfound: dict[str, Any] = {"head": None, "head_layers": (), "memory": None, "text_encoder": None, **inputs}
    student = replace(joined(teacher), network=network.to(teacher.device), **unfound)
    return with_native_network(student.with_head_found())


def _has_weights(arch: str) -> bool:
    return not timm.is_model(arch) or timm.is_model_pretrained(arch)


def adapt_teacher(teacher: Model, features: Tensor, digests: Sequence[int]) -> Tensor:
    """Return the logits of a teacher that has first learnt from these unlabelled photos, which mends many of them."""
    if memory := teacher.memory:
        further = features[: min(_MOST_LEARNT, MOST_REMEMBERED - len(memory.labels))]
        labels, known_by = torch.full((len(further),), UNLABELLED), torch.tensor(digests[: len(further)]).long()
        teacher = solved(teacher, memory.with_photos(further, labels, known_by))
    return teacher.head.logits(features)


def _unshown(answers: Tensor) -> Tensor:
    return answers.argmax(1).bincount(minlength=answers.shape[1]) < _SHOWN


def _check_shown(names: Sequence[str], unshown: Tensor, arch: str) -> None:
    listed = abridge([names[row] for row in unshown.nonzero()[:, 0].tolist()])
    problem = f"{arch} learns from the photos alone, and they hardly show {listed}"
    if unshown.float().mean() > 0.5:
        raise MVCNError(f"{problem}: add photos of those, remove those classes, or leave out `arch` (--arch)")
    if unshown.any():
        warnings.warn(f"{problem}. It will seldom give those answers.", stacklevel=4)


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


def floor_rare_logits(answers: Tensor, first: Tensor, unshown: Tensor) -> Tensor:
    """Return the teacher's logits, with no unshown class further behind the best one than it is in `first`.

    The second backbone lifts the right class. A student that saw only some classes lifted would lift one of those in
    every photo, and the others would fade. The teacher's best class stays the best.
    """
    floor = answers.amax(1, keepdim=True) + (first - first.amax(1, keepdim=True)).clamp(max=-1)
    return torch.where(unshown, answers.maximum(floor), answers)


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


def _divergence(logits: Tensor, answers: Tensor) -> Tensor:
    ours, theirs = ((each / _TEMPERATURE).log_softmax(1) for each in (logits, answers))
    return _TEMPERATURE**2 * F.kl_div(ours, theirs, reduction="batchmean", log_target=True)


def _loaders(student: LabelledNetwork, photos: Sequence[Any], answers: Tensor, count: int) -> DataLoaders:
    cropped = partial(_cropped, student.preprocessing, detail_used(student.preprocessing).min_side)
    train = DataLoader(
        list(zip(photos[:count], answers[:count], strict=True)),
        _BATCH,
        default_workers(student.device, count),
        shuffle=True,
        drop_last=True,  # BatchNorm cannot train on a last batch of one photo
        after_item=cropped,
        device=student.device,
    )
    return DataLoaders(train, DataLoader([], _BATCH), device=student.device)


def _cropped(preprocessing: Preprocessing, min_side: int | None, item: tuple[Any, Tensor]) -> tuple[Tensor, Tensor]:
    """Crop half the photos. An answer is for the photo as it is, so its colours stay, and its left and right."""
    image = open_image(item[0], min_side)
    shape = image.width / image.height
    crop = RandomResizedCrop((image.height, image.width), (0.5, 1), (shape * 3 / 4, shape * 4 / 3))
    return preprocessing(crop(image) if torch.rand(()) < 0.5 else image), item[1]
