"""How a classifier does on labelled photos, by itself and against an earlier one."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mvcn_fast._data.answers import Answer
from mvcn_fast._data.samples import Sample
from mvcn_fast._errors import MVCNError
from mvcn_fast._model.classes import later_name
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.predicting import predict

_STANDARD_ERRORS = 1.96  # for a 95% interval

Rows = list[dict[str, Any]]
"""As `pandas.DataFrame` and JSON take them."""
Predict = Callable[[Classifier, Sequence[Any]], Iterable[Answer]]


class Figures(NamedTuple):
    novel: float | None
    base: float | None
    mean: float | None


class Accuracy(Figures):
    """`novel`, `base` and `mean` in percent, each among all classes. A group without photos has None, as then has the
    mean. It unpacks to those three, and has the details as further attributes.
    """

    intervals: dict[str, tuple[float, float] | None]
    """Where each of the three lies, 19 times in 20."""
    classes: Rows
    """The weakest first."""
    confusions: Rows
    """The commonest first."""
    wrong: Rows
    """The surest mistake first."""
    before: dict[str, Any] | None = None

    def details(self) -> dict[str, Any]:
        return {**self._asdict(), **vars(self)}


def evaluate(
    classifier: Classifier, samples: Sequence[Sample], before: Classifier | None = None, predict: Predict = predict
) -> Accuracy:
    """The samples' labels are spelt as the classifier's. Another `predict` may answer from stored features."""
    shared = None if before is None else _shared_classes(before, classifier, samples)
    answers = list(predict(classifier, [sample.image for sample in samples]))
    added = {classifier.classes.names[row] for row in classifier.classes.added}
    photos = Counter(sample.label for sample in samples)
    right = Counter(
        sample.label for sample, answer in zip(samples, answers, strict=True) if answer.label == sample.label
    )

    groups = {"novel": photos.keys() & added, "base": photos.keys() - added}
    counts = {
        name: (sum(right[each] for each in group), sum(photos[each] for each in group))
        for name, group in groups.items()
    }
    novel, base = (100 * hits / total if total else None for hits, total in counts.values())
    result = Accuracy(novel, base, None if novel is None or base is None else (novel + base) / 2)
    result.intervals = {name: _interval(*count) if count[1] else None for name, count in counts.items()}
    result.intervals["mean"] = _of_the_mean(result)

    classes = [
        {
            "label": label,
            "added": label in added,
            "photos": total,
            "right": right[label],
            "accuracy": 100 * right[label] / total,
            "interval": _interval(right[label], total),
        }
        for label, total in sorted(photos.items())
    ]
    result.classes = sorted(classes, key=lambda row: row["accuracy"])
    wrong = [
        {
            "file": _file(sample),
            "index": at,
            "label": sample.label,
            "predicted": answer.label,
            "probability": answer.predictions[0].probability,
        }
        for at, (sample, answer) in enumerate(zip(samples, answers, strict=True))
        if answer.label != sample.label
    ]
    result.wrong = sorted(wrong, key=lambda row: -row["probability"])
    pairs = Counter((row["label"], row["predicted"]) for row in wrong)
    result.confusions = [{"label": a, "predicted": b, "photos": count} for (a, b), count in pairs.most_common()]
    if before is not None and shared is not None:
        result.before = _compared(before, shared, samples, answers, predict)
    return result


def _shared_classes(before: Classifier, after: Classifier, samples: Sequence[Sample]) -> dict[str, str]:
    """From the earlier model's names to today's, through the renames and merges since."""
    is_ancestor = list(after.history[: len(before.history)]) == list(before.history)
    since = after.history[len(before.history) :] if is_ancestor else ()
    names = {name: later_name(name, since) for name in before.classes.names}
    names = {
        old: after.classes.names[rows[0]] for old, new in names.items() if len(rows := after.classes.rows(new)) == 1
    }
    if not {sample.label for sample in samples} & set(names.values()):
        raise MVCNError("none of these photos is of a class that the earlier model has, so there is nothing to compare")
    return names


def _compared(
    before: Classifier, names: dict[str, str], samples: Sequence[Sample], answers: Sequence[Answer], predict: Predict
) -> dict[str, Any]:
    known = set(names.values())
    pairs = [(sample, answer.label) for sample, answer in zip(samples, answers, strict=True) if sample.label in known]
    earlier = predict(before, [sample.image for sample, _ in pairs])
    outcomes: dict[str, list[tuple[bool, str]]] = {}
    for (sample, now), then in zip(pairs, earlier, strict=True):
        outcomes.setdefault(sample.label, []).append((names.get(then.label) == sample.label, now))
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
    now_right = sum(now == sample.label for sample, now in pairs)
    return {
        "photos": len(pairs),
        "before": 100 * then_right / len(pairs),
        "after": 100 * now_right / len(pairs),
        "forgetting": 100 * (then_right - now_right) / len(pairs),
        "classes": sorted(classes, key=lambda row: row["after"] - row["before"]),
    }


def _interval(right: int, photos: int) -> tuple[float, float]:
    """Wilson's, which holds for few photos and near 100%."""
    prior = _STANDARD_ERRORS**2
    reach = _STANDARD_ERRORS * (right * (photos - right) / photos + prior / 4) ** 0.5
    low, high = (100 * (right + prior / 2 + sign * reach) / (photos + prior) for sign in (-1, 1))
    return max(0.0, min(low, 100 * right / photos)), min(100.0, max(high, 100 * right / photos))


def _of_the_mean(result: Accuracy) -> tuple[float, float] | None:
    novel, base = result.intervals["novel"], result.intervals["base"]
    if novel is None or base is None or result.novel is None or result.base is None or result.mean is None:
        return None
    below, above = (
        abs(complex(result.novel - new, result.base - old)) / 2 for new, old in zip(novel, base, strict=True)
    )
    return result.mean - below, result.mean + above


def _file(sample: Sample) -> str | None:
    return os.fspath(sample.image) if isinstance(sample.image, str | os.PathLike) else None
