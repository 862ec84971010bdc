"""Train one plain network, the student, to give a larger model's answers on unlabelled photos."""

import math
import random
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from mvcn_fast._backbones.features import AFRESH, Extractor
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.intervals import wilson_interval
from mvcn_fast._photos.digests import digests_of, without_duplicates
from mvcn_fast._photos.samples import Sample, Split, abridge
from mvcn_fast._solver.familiarity import COVERING_PHOTOS
from mvcn_fast._solver.memory import MOST_PHOTOS as MOST_REMEMBERED
from mvcn_fast._solver.memory import UNLABELLED
from mvcn_fast._solver.typical import typical_of
from mvcn_fast._teaching.edits import solved
from mvcn_fast._teaching.model import AnyModel, Model
from mvcn_fast._teaching.round import for_one_size
from mvcn_fast._training.student import RARE, UNTRAINED_RATE, Course, Schedule, Student

LEAST_PHOTOS, MOST_PHOTOS = COVERING_PHOTOS, 100_000
_MOST_LEARNT = 5000  # photos, by the teacher
_MOST_SUMMED_UP = 500  # photos, for familiarity
_VIEWS = 12_000  # of photos, in a run of the default length
_OWN_RATE, _OTHER_RATE = 1e-3, 2e-3  # frozen BatchNorm needs a lower learning rate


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


def distil(teacher: AnyModel, photos: Sequence[Any], course: Course, extractor: Extractor = AFRESH) -> AnyModel:
    """`Classifier.distil`, on the teacher's device. `extractor` is asked for the teacher's features alone."""
    if course.arch is None and not teacher.second_width:
        raise MVCNError(
            "this model is one plain network already: name a smaller one with `arch` (--arch), or use `retrain`"
        )
    split = _split(photos, course.seed)
    photos, count = [sample.image for sample in split.train + split.valid], len(split.train)
    digests, unlabelled = digests_of(photos), torch.full((len(photos),), UNLABELLED)
    epochs = course.epochs or min(max(math.ceil(_VIEWS / count), 4), 30)
    teacher = for_one_size(teacher.changed(), split.train + split.valid)
    student = Student(teacher, course, epochs, digests)
    if student.run.saved:
        answers = student.run.saved["answers"]
    else:
        features = extractor.features(teacher.backbones, photos)
        adapted = adapt_teacher(teacher, features[:count], digests[:count])
        if course.arch is not None:
            _check_shown(teacher.classes.names, _unshown(adapted), course.arch)
        adapted = student.start_from(teacher, photos[:count], features[:count], adapted, _unshown(adapted))
        answers = torch.cat([adapted, teacher.head.logits(features[count:])])
    student.run.extras["answers"], unshown = answers, _unshown(answers[:count])

    # The model's own weights and BatchNorm statistics serve every class, and the photos speak only for those shown.
    own_rate = _OWN_RATE * float((~unshown).float().mean())
    rate = own_rate if course.arch is None else _OTHER_RATE if course.has_weights else UNTRAINED_RATE
    schedule = Schedule(epochs=epochs, rate=rate, cropped=0.5, is_still=course.arch is None)
    no_prior = torch.zeros(len(unshown))
    trained = student.train(type(teacher), schedule, photos[:count], answers[:count], unlabelled[:count], no_prior)

    held_out = len(photos) - count
    middles, features = trained.parted(AFRESH.features(trained.tapped, photos[-max(held_out, _MOST_SUMMED_UP) :]))
    typical = typical_of(middles, unlabelled[: len(middles)]) if middles.numel() else None
    agreed = float((trained.head.logits(features[-held_out:]).argmax(1) == answers[count:].argmax(1)).double().mean())
    low, high = wilson_interval(agreed, held_out)
    names = [teacher.classes.names[row] for row in unshown.nonzero()[:, 0].tolist()]
    report = DistilReport(100 * agreed, (100 * low, 100 * high), count, held_out, epochs, names)
    return replace(trained, typical=typical, report=report)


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


def adapt_teacher(teacher: Model, features: Tensor, digests: Sequence[int]) -> Tensor:
    """Return the logits of a teacher that has first learnt from these unlabelled photos, which mends many of them."""
    if memory := teacher.memory:
        further = features[: min(_MOST_LEARNT, MOST_REMEMBERED - len(memory.labels))]
        labels, known_by = torch.full((len(further),), UNLABELLED), torch.tensor(digests[: len(further)]).long()
        teacher = solved(teacher, memory.with_photos(further, labels, known_by))
    return teacher.head.logits(features)


def _unshown(answers: Tensor) -> Tensor:
    return answers.argmax(1).bincount(minlength=answers.shape[1]) < RARE


def _check_shown(names: Sequence[str], unshown: Tensor, arch: str) -> None:
    listed = abridge([names[row] for row in unshown.nonzero()[:, 0].tolist()])
    problem = f"{arch} learns from the photos alone, and they hardly show {listed}"
    if unshown.float().mean() > 0.5:
        raise MVCNError(f"{problem}: add photos of those, remove those classes, or leave out `arch` (--arch)")
    if unshown.any():
        warnings.warn(f"{problem}. It will seldom give those answers.", stacklevel=4)
