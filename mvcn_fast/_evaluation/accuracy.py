"""How a classifier does on labelled photos, by itself and against an earlier one."""

import warnings
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch

from mvcn_fast._backbones.classes import Change, Classes, later_name
from mvcn_fast._backbones.features import AFRESH, Extractor
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.intervals import wilson_interval
from mvcn_fast._onnx.runtime import OnnxModel
from mvcn_fast._photos.answers import Answer
from mvcn_fast._photos.given import file_of
from mvcn_fast._photos.samples import Sample
from mvcn_fast._teaching.model import FixedModel, Model

NO_FEATURES = (
    "an ONNX file gives neither features nor a memory, nor does a network whose last layer is not linear: "
    "use the model that it came from"
)


class AllRemembered(MVCNError):
    """No photo is left to test on."""


class Exported(OnnxModel):
    """An ONNX file, with what a `Classifier` knows of its classes."""

    @cached_property
    def classes(self) -> Classes:
        return Classes(self.names, self.metadata.get("aliases", {}), self.metadata.get("added", ()))

    @cached_property
    def history(self) -> list[Change]:
        return [Change(**change) for change in self.metadata.get("history", ())]


Evaluated = FixedModel | Exported
Rows = list[dict[str, Any]]
"""As `pandas.DataFrame` and JSON take them."""


class Figures(NamedTuple):
    novel: float | None
    base: float | None
    mean: float | None


class Accuracy(Figures):
    """What `evaluate` returns. It unpacks to the accuracies `novel` (new classes), `base` (old ones) and `mean`, in
    percent among all classes. A group without photos has None, and then so has the mean.
    """

    intervals: dict[str, tuple[float, float] | None]
    """Where each of the three lies, 19 times in 20."""
    classes: Rows
    """Rows of `label`, `added`, `photos`, `right`, `accuracy` and `interval`, the weakest class first."""
    confusions: Rows
    """Rows of `label`, `predicted` and `photos`, the commonest confusion first."""
    wrong: Rows
    """Rows of `file`, `index`, `label`, `predicted` and `probability`, the surest mistake first."""
    remembered: int
    """How many photos were left out, since the model or the earlier one learnt from them."""
    before: dict[str, Any] | None = None
    """With an earlier model: on the `photos` of classes that both have, the accuracy `before` and `after`, and the
    `forgetting` in points. Its `classes` have those accuracies for each class, and what it `lost_to`."""

    def details(self) -> dict[str, Any]:
        return {**self._asdict(), **vars(self)}


def evaluate(
    classifier: Evaluated, samples: Sequence[Sample], before: Evaluated | None = None, extractor: Extractor = AFRESH
) -> Accuracy:
    """The samples' labels are spelt as the classifier's."""
    if isinstance(classifier, Exported) and "added" not in classifier.metadata:
        warnings.warn(f"{classifier.path} does not say which classes are new, so all count as old", stacklevel=3)
    shared = {} if before is None else _shared_classes(before, classifier, samples)
    known = set(shared.values())
    compared = [at for at, sample in enumerate(samples) if sample.label in known]
    tested = _unseen_answers(classifier, samples, range(len(samples)), extractor)
    then = {} if before is None else _unseen_answers(before, samples, compared, extractor)
    remembered = (set(range(len(samples))) - tested.keys()) | (set(compared) - then.keys())
    if not (now := {at: answer for at, answer in tested.items() if at not in remembered}):
        raise AllRemembered(
            f"the model learnt from all {len(samples)} of these photos: test it on photos that are new to it"
        )

    added = {classifier.classes.names[row] for row in classifier.classes.added}
    photos = Counter(samples[at].label for at in now)
    right = Counter(answer.label for at, answer in now.items() if answer.label == samples[at].label)

    groups = {"novel": photos.keys() & added, "base": photos.keys() - added}
    counts = {
        name: (sum(right[each] for each in group), sum(photos[each] for each in group))
        for name, group in groups.items()
    }
    novel, base = (100 * hits / total if total else None for hits, total in counts.values())
    result = Accuracy(novel, base, None if novel is None or base is None else (novel + base) / 2)
    result.intervals = {name: _percent_interval(*count) if count[1] else None for name, count in counts.items()}
    result.intervals["mean"] = _of_the_mean(result)

    classes = [
        {
            "label": label,
            "added": label in added,
            "photos": total,
            "right": right[label],
            "accuracy": 100 * right[label] / total,
            "interval": _percent_interval(right[label], total),
        }
        for label, total in sorted(photos.items())
    ]
    result.classes = sorted(classes, key=lambda row: row["accuracy"])
    wrong = [
        {
            "file": file_of(samples[at].image),
            "index": at,
            "label": samples[at].label,
            "predicted": answer.label,
            "probability": answer.predictions[0].probability,
        }
        for at, answer in now.items()
        if answer.label != samples[at].label
    ]
    result.wrong = sorted(wrong, key=lambda row: -row["probability"])
    pairs = Counter((row["label"], row["predicted"]) for row in wrong)
    result.confusions = [{"label": a, "predicted": b, "photos": count} for (a, b), count in pairs.most_common()]
    result.remembered = len(remembered)
    if shared:
        result.before = _compared(
            [(samples[at].label, shared.get(then[at].label), now[at].label) for at in then if at in now]
        )
    return result


def _unseen_answers(
    model: Evaluated, samples: Sequence[Sample], positions: Sequence[int], extractor: Extractor
) -> dict[int, Answer]:
    """Return the answers by position, but for the photos that the model remembers, with a label or without."""
    photos = [samples[at].image for at in positions]
    if isinstance(model, Exported):
        return dict(zip(positions, model.answers(photos), strict=True))
    memory = model.memory if isinstance(model, Model) else None
    digests = torch.tensor(extractor.digests(photos) if memory else [0] * len(photos))
    answers: list[Answer | None] = []
    for outputs in extractor.stream(model.tapped, photos):
        own = digests[len(answers) : len(answers) + len(outputs)]
        places = memory.find(outputs[:, -memory.features.shape[1] :], own).tolist() if memory else [-1] * len(own)
        answers += [each if at < 0 else None for each, at in zip(model.answers_from(outputs), places, strict=True)]
    return {at: answer for at, answer in zip(positions, answers, strict=True) if answer}


def _shared_classes(before: Evaluated, after: Evaluated, samples: Sequence[Sample]) -> dict[str, str]:
    """From the earlier model's names to today's, through the renames and merges since."""
    is_ancestor = list(after.history[: len(before.history)]) == list(before.history)
    # An export has no history, though its names may be from after the renames.
    is_as_named = not before.history and list(after.names[: len(before.names)]) == list(before.names)
    since = after.history[len(before.history) :] if is_ancestor and not is_as_named else ()
    names = {name: later_name(name, since) for name in before.classes.names}
    names = {
        old: after.classes.names[rows[0]] for old, new in names.items() if len(rows := after.classes.rows(new)) == 1
    }
    if not {sample.label for sample in samples} & set(names.values()):
        raise MVCNError("none of these photos is of a class that the earlier model has, so there is nothing to compare")
    return names


def _compared(pairs: Sequence[tuple[str, str | None, str]]) -> dict[str, Any]:
    """From each photo's class, the earlier model's answer and today's."""
    if not pairs:
        raise AllRemembered(
            "the models learnt from every photo of the classes that both have, so there is nothing to compare"
        )
    outcomes: dict[str, list[tuple[bool, str]]] = {}
    for label, then, now in pairs:
        outcomes.setdefault(label, []).append((then == label, now))
    classes: Rows = [
        {
            "label": label,
            "photos": len(each),
            "before": 100 * sum(was_right for was_right, _ in each) / len(each),
            "after": 100 * sum(now == label for _, now in each) / len(each),
            "lost_to": dict(Counter(now for was_right, now in each if was_right and now != label).most_common()),
        }
        for label, each in sorted(outcomes.items())
    ]
    then_right = sum(was_right for each in outcomes.values() for was_right, _ in each)
    now_right = sum(now == label for label, _, now in pairs)
    return {
        "photos": len(pairs),
        "before": 100 * then_right / len(pairs),
        "after": 100 * now_right / len(pairs),
        "forgetting": 100 * (then_right - now_right) / len(pairs),
        "classes": sorted(classes, key=lambda row: row["after"] - row["before"]),
    }


def _percent_interval(right: int, photos: int) -> tuple[float, float]:
    low, high = wilson_interval(right / photos, photos)
    return 100 * low, 100 * high


def _of_the_mean(result: Accuracy) -> tuple[float, float] | None:
    novel, base = result.intervals["novel"], result.intervals["base"]
    if novel is None or base is None or result.novel is None or result.base is None or result.mean is None:
        return None
    below, above = (
        abs(complex(result.novel - new, result.base - old)) / 2 for new, old in zip(novel, base, strict=True)
    )
    return result.mean - below, result.mean + above
