"""Train the whole network on labelled photos. It is distilling with labels, from the model after it has added them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._backbones.classes import Change
from mvcn_fast._backbones.features import AFRESH, Backbones, Extractor
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.intervals import wilson_interval
from mvcn_fast._photos.dataset_formats import hold_out
from mvcn_fast._photos.given import TeachingPhotos
from mvcn_fast._photos.samples import Sample, abridge
from mvcn_fast._solver.familiarity import COVERING_PHOTOS, MOST_UNSHOWN
from mvcn_fast._solver.memory import UNLABELLED, Memory
from mvcn_fast._solver.mvcn import Auto
from mvcn_fast._solver.solve import solve
from mvcn_fast._solver.typical import typical_of
from mvcn_fast._teaching.edits import solved
from mvcn_fast._teaching.fit import teach
from mvcn_fast._teaching.model import AnyModel, Model
from mvcn_fast._teaching.round import Options, Photos, Round, for_one_size
from mvcn_fast._training.student import RARE, UNTRAINED_RATE, Course, Schedule, Student
from mvcn_fast.classifier import open_predictor

_FEWEST_PHOTOS, _FEWEST_COMPARED, _HELD_OUT = 16, 10, 0.1
_VIEWS, _RATE = 30_000, 5e-3  # benchmarks/retrain.py measures these
_FEW_FOR_A_BATCH = 320  # photos, below which batches are of 16, for more steps
_MOST_SLIPS = 10  # unlabelled photos that the teacher may give a class which is not among them
_CLEARLY = 1.645  # standard errors


@dataclass(frozen=True)
class HeldOutAccuracy:
    """In percent, or None where no held-out photo is of such a class."""

    new: float | None
    """On the classes that any round added."""
    old: float | None
    overall: float


@dataclass(frozen=True)
class RetrainReport:
    """How the model did before and after, on labelled photos that the new network was not trained on."""

    before: HeldOutAccuracy
    after: HeldOutAccuracy
    accuracy_range: tuple[float, float]
    """The 95% interval of `after.overall`, for photos like these."""
    is_worse: bool
    """Whether it lost clearly more of those photos than it won. It then does not replace that model."""
    trained_on: int
    held_out: int
    epochs: int
    unshown: list[str]
    """The few classes that no photo showed."""
    before_is_flattered: bool
    """Whether the photos of old classes look like the training data of the model from before."""

    def __str__(self) -> str:
        groups = {"New classes": (self.before.new, self.after.new), "Old classes": (self.before.old, self.after.old)}
        lines = [f"Trained on {self.trained_on} photos, and tested on {self.held_out} others."]
        lines += [
            f"{name}: {then:.0f}% right before, and {now:.0f}% now."
            for name, (then, now) in groups.items()
            if then is not None and now is not None
        ]
        lines.append(
            "On photos like those it is probably right {:.0f} to {:.0f}% of the time.".format(*self.accuracy_range)
        )
        if self.after.old is None:
            lines.append("No labelled photo of an old class was held out, so those were not tested.")
        elif self.before_is_flattered:
            lines.append("The model from before seems to have been trained on your old photos, which flatters it.")
        if self.unshown:
            lines.append(f"No photo shows {abridge(self.unshown)}.")
        if self.is_worse:
            lines.append("Warning: this is clearly worse than the model from before.")
        return "\n".join(lines)


def retrain(model: AnyModel, given: TeachingPhotos, course: Course, extractor: Extractor = AFRESH) -> AnyModel:
    """`Classifier.retrain`, on the model's device. `extractor` is asked for the teacher's features alone."""
    model, seen = for_one_size(model, [*given.new.train, *given.new.valid]), _Recalling(model, extractor)
    begun = Round.begin(model, given, Options(extend=True, seed=course.seed), extractor=seen)
    classes, taught = begun.model.classes, begun.photos.new
    train, held_out, unlabelled = _divided(begun, classes.respelt(given.new.valid), seen, course.seed)
    rows = classes.row_of({sample.label for sample in (*train, *held_out)})
    photos, tested = [*(each.image for each in train), *unlabelled], [each.image for each in held_out]
    labels = torch.tensor([*(rows[each.label] for each in train), *[UNLABELLED] * len(unlabelled)])
    truth = torch.tensor([rows[each.label] for each in held_out])
    if len(unlabelled) < COVERING_PHOTOS:  # before any network runs
        _check_shown(classes.names, labels[labels >= 0].bincount(minlength=len(classes)) == 0, course)

    epochs = course.epochs or min(max(math.ceil(_VIEWS / len(photos)), 6), 16)
    data = zip(seen.digests([*photos, *tested]), [*labels.tolist(), *truth.tolist()], strict=True)
    student = Student(begun.model, course, epochs, list(data))
    if not (lesson := student.run.saved):
        begun = replace(begun, photos=Photos(train, (), unlabelled))
        teacher, before = _teacher_without(tested, model, begun, seen)
        answers = teacher.head.logits(features := seen.features(model.backbones, photos))
        _check_shown(classes.names, unshown := _unshown(teacher, labels, answers), course)
        answers = student.start_from(teacher, photos, features, answers, _counts(labels, answers) < RARE)
        flattered = torch.tensor([teacher.report.base_photos_flatter])
        lesson = {"answers": answers, "unshown": unshown, "before": before, "flattered": flattered}
    student.run.extras = {name: lesson[name] for name in ("answers", "unshown", "before", "flattered")}

    batch, rate = 16 if len(photos) < _FEW_FOR_A_BATCH else 32, _RATE if course.has_weights else UNTRAINED_RATE
    schedule = Schedule(epochs=epochs, rate=rate, batch=batch)
    # A network learns which classes are common, and the rare ones would fade.
    prior = (_counts(labels, lesson["answers"]) + 1).log()
    trained = student.train(type(model), schedule, photos, lesson["answers"], labels, prior)

    after = trained.head.logits(AFRESH.features(trained.backbones, tested)).argmax(1) == truth
    before, is_new = lesson["before"] == truth, torch.isin(truth, torch.tensor(classes.added, dtype=torch.long))
    trained.stamps.loses_to = partial(_loses_to, held_out, after, is_worse := _is_worse(after, before), model.device)
    low, high = wilson_interval(float(after.double().mean()), len(after))
    report = RetrainReport(
        before=_accuracy(before, is_new),
        after=_accuracy(after, is_new),
        accuracy_range=(100 * low, 100 * high),
        is_worse=is_worse,
        trained_on=len(photos),
        held_out=len(tested),
        epochs=epochs,
        unshown=[classes.names[row] for row in lesson["unshown"].nonzero()[:, 0].tolist()],
        before_is_flattered=bool(lesson["flattered"]),
    )
    counts = Counter(sample.label for sample in taught)
    added = {name: counts[name] for name in classes.names[len(model.classes) :]}
    history = (*model.history, *[Change("add", added)] * bool(added), Change("retrain", dict(counts)))
    return replace(_remembering(trained, taught, unlabelled, seen), history=history, report=report)


class _Recalling(Extractor):
    """Looks at each photo once, and not at all where the model remembers it. It gives no middle stage."""

    def __init__(self, model: Model, extractor: Extractor) -> None:
        self._extractor, self._digests, memory = extractor, dict[int, int](), model.remembered()
        known = memory.only_photos(memory.is_whole & (memory.digests != 0))
        self._features = dict(zip(known.digests.tolist(), known.features, strict=True))

    def digests(self, photos: Sequence[Any]) -> list[int]:
        if unknown := [photo for photo in photos if id(photo) not in self._digests]:
            self._digests |= zip(map(id, unknown), self._extractor.digests(unknown), strict=True)
        return [self._digests[id(photo)] for photo in photos]

    def remembers(self, photo: Any) -> bool:
        return self.digests([photo])[0] in self._features

    def stream(self, backbones: Backbones, photos: Sequence[Any]) -> Iterator[Tensor]:
        unseen = [photo for photo in photos if not self.remembers(photo)]
        found = self._extractor.features(backbones, unseen)[:, -sum(each.width for each in backbones) :]
        self._features |= zip(self.digests(unseen), found, strict=True)
        if photos:
            yield torch.stack([self._features[digest].float() for digest in self.digests(photos)])

    def features(self, backbones: Backbones, photos: Sequence[Any]) -> Tensor:
        return next(self.stream(backbones, photos), torch.empty(0, sum(each.width for each in backbones)))


def _divided(
    begun: Round, valid: Sequence[Sample], seen: _Recalling, seed: int
) -> tuple[list[Sample], list[Sample], list[Any]]:
    """Return the labelled photos to train on, those to hold out, and the unlabelled ones, which share no photo."""
    labelled = list(begun.photos.new)
    given = set(seen.digests([sample.image for sample in labelled]))
    held_out = [
        each
        for each, digest in zip(valid, seen.digests([each.image for each in valid]), strict=True)
        if digest not in given
    ]
    # The model may have been trained on photos that it remembers, which would flatter it.
    unknown = [sample for sample in labelled if not seen.remembers(sample.image)]
    drawn = [hold_out(each, _HELD_OUT, seed).valid for each in (unknown, labelled)]
    for label, count in Counter(each.label for each in drawn[1]).items():
        if not any(each.label == label for each in held_out):
            candidates = {id(each): each for some in drawn for each in some if each.label == label}
            held_out += [*candidates.values()][:count]
    out = set(seen.digests([sample.image for sample in held_out]))
    train = [sample for sample in labelled if seen.digests([sample.image])[0] not in out]
    with_label = given | out
    unlabelled = [photo for photo in begun.photos.unlabelled if seen.digests([photo])[0] not in with_label]
    if len(train) + len(unlabelled) < _FEWEST_PHOTOS or not held_out:
        raise MVCNError(
            f"{len(labelled)} labelled photos are too few to train a network and to test it: "
            "give about 20 of each class, or use `add`, which needs only a few"
        )
    return train, held_out, unlabelled


def _teacher_without(held_out: Sequence[Any], model: Model, begun: Round, seen: _Recalling) -> tuple[Model, Tensor]:
    """Forget the held-out photos, and add the round's. Return that model, and their answers in between."""
    features, digests = seen.features(model.backbones, held_out), torch.tensor(seen.digests(held_out))
    if model.memory and (places := model.memory.find(features, digests)).max() >= 0:
        others = ~torch.isin(torch.arange(len(model.memory.labels)), places)
        model = solved(model, model.memory.only_photos(others))
        begun = replace(begun, memory=begun.memory.only_photos(others))
    before = model.head.logits(features).argmax(1) if model.classes else torch.full((len(features),), UNLABELLED)
    return teach(begun, Auto(), True, seen), before


def _unshown(teacher: Model, labels: Tensor, answers: Tensor) -> Tensor:
    """Return for each class whether it has no labelled photo, and no more unlabelled ones than slips would give it."""
    unshown, guesses = labels[labels >= 0].bincount(minlength=answers.shape[1]) == 0, answers[labels < 0].argmax(1)
    if not unshown.any() or len(guesses) < COVERING_PHOTOS or not _show_old_classes(teacher.remembered()):
        return unshown
    return unshown & (guesses.bincount(minlength=len(unshown)) <= min(len(guesses) / len(unshown) / 5, _MOST_SLIPS))


def _show_old_classes(memory: Memory) -> bool:
    """Return whether clearly more unlabelled photos get an original class than new photos do by mistake."""
    gets_old = (~memory.added[solve(memory).left_out.argmax(1)]).double()
    unlabelled, new = gets_old[memory.labels < 0], gets_old[F.pad(memory.added, (0, 1))[memory.labels]]
    if not len(new):
        return True
    error = torch.cat([unlabelled, new]).std() * math.sqrt(1 / len(unlabelled) + 1 / len(new))
    return bool(unlabelled.mean() - new.mean() > _CLEARLY * error)


def _counts(labels: Tensor, answers: Tensor) -> Tensor:
    """Return each class's number of photos, where an unlabelled one counts for the teacher's answer."""
    return torch.where(labels >= 0, labels, answers.argmax(1)).bincount(minlength=answers.shape[1])


def _check_shown(names: Sequence[str], unshown: Tensor, course: Course) -> None:
    """The model's own network keeps a few such classes, by the prior. Another architecture never knew them."""
    if int(unshown.sum()) > MOST_UNSHOWN * len(names) * (course.arch is None):
        listed = abridge([names[row] for row in unshown.nonzero()[:, 0].tolist()], 20)
        raise MVCNError(
            f"no photo clearly shows {listed}, which retraining "
            f"would forget: give photos of each, with labels or among {COVERING_PHOTOS} or more `unlabelled` ones "
            "(--unlabelled), or remove those classes first"
        )


def _remembering(model: AnyModel, labelled: Sequence[Sample], unlabelled: Sequence[Any], seen: Extractor) -> AnyModel:
    """The trained head is the original one from now on. A model that keeps no memory keeps only a summary."""
    rows = model.classes.row_of({sample.label for sample in labelled})
    photos = [*(sample.image for sample in labelled), *unlabelled]
    labels = torch.tensor([*(rows[sample.label] for sample in labelled), *[UNLABELLED] * len(unlabelled)])
    middles, features = model.parted(AFRESH.features(model.tapped, photos))
    if not model.keeps_memory:
        return replace(model, typical=typical_of(middles, labels) if middles.numel() else None)
    memory = model.remembered().with_photos(features, labels, torch.tensor(seen.digests(photos)), middles=middles)
    return replace(model, memory=memory)


def _loses_to(
    held_out: Sequence[Sample], right: Tensor, is_worse: bool, device: torch.device, path: Path, is_earlier: bool
) -> bool:
    """Compare with a saved model, if possible on photos that it does not remember. An export is not unpickled."""
    if is_earlier or path.is_file():
        return is_worse
    other, photos = open_predictor(path, device), [sample.image for sample in held_out]
    theirs = torch.tensor([a.label == b.label for a, b in zip(other.answers(photos), held_out, strict=True)])
    memory = getattr(other, "memory", None)
    is_fair = ~torch.isin(torch.tensor(AFRESH.digests(photos)), memory.digests if memory else 0)
    return _is_worse(right[is_fair], theirs[is_fair]) if is_fair.sum() >= _FEWEST_COMPARED else _is_worse(right, theirs)


def _is_worse(now: Tensor, then: Tensor) -> bool:
    """McNemar's test, on whether each photo is right."""
    lost, won = int((then & ~now).sum()), int((now & ~then).sum())
    return lost - won > _CLEARLY * math.sqrt(lost + won)


def _accuracy(right: Tensor, is_new: Tensor) -> HeldOutAccuracy:
    new, old = (100 * float(each.double().mean()) if len(each) else None for each in (right[is_new], right[~is_new]))
    return HeldOutAccuracy(new, old, 100 * float(right.double().mean()))
