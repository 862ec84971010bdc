"""All that follows from a lesson: the model, its report, its test and its answers for the unsorted photos."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from mvcn_fast._data.answers import UNKNOWN_RATE, Answer, decide
from mvcn_fast._data.duplicates import without_duplicates
from mvcn_fast._data.samples import Sample
from mvcn_fast._model.classes import later_name
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.evaluation import Accuracy, evaluate
from mvcn_fast._model.report import Report
from mvcn_fast._ui.lesson import Lesson
from mvcn_fast._ui.plan import Plan, plan_for, taught
from mvcn_fast._ui.stored_features import StoredFeatures
from mvcn_fast._ui.unsorted import Pile
from mvcn_fast._ui.workspace import Photos


@dataclass(frozen=True, eq=False)
class Outcome:
    lesson: Lesson
    start: Classifier
    """The lesson's base, with the second backbone if there is one."""
    plan: Plan
    classifier: Classifier
    """It has no classes while a backbone has photos of fewer than two."""
    report: Report | None
    accuracy: Accuracy | None
    pile: Pile
    is_whole: bool
    """Whether the model has learnt from every photo that it is going to."""


def outcome_of(
    lesson: Lesson,
    start: Classifier,
    original: Classifier,
    photos: Photos,
    features: StoredFeatures,
    earlier: Outcome | None,
) -> Outcome:
    """From those of the lesson's photos that have features. `earlier` saves a fit where the plan is the same."""
    missing = set(features.missing(start, lesson.places))
    labels, tests, unsorted = (
        {photo: label for photo, label in lesson.photos(role).items() if photo not in missing}
        for role in ("teach", "test", "unsorted")
    )
    samples = sorted((label, photo) for photo, label in labels.items())
    plan, copies = Plan(), {}
    if labels and (start.classes.names or len({*labels.values()}) > 1):
        kept, found = without_duplicates([Sample(photos[photo].miniature, label) for label, photo in samples])
        plan = plan_for(start, {samples[at][1]: samples[at][0] for at in kept}, list(unsorted), features.of)
        names = {f"{label}/image {at}": f"{label}/{photos[photo].name}" for at, (label, photo) in enumerate(samples, 1)}
        copies = {kind: [[*map(names.get, each, each)] for each in groups] for kind, groups in found._asdict().items()}

    if not plan.photos:
        classifier, report = lesson.base, None
    elif earlier and earlier.start is start and earlier.plan == plan:
        classifier, report = earlier.classifier, earlier.report
    else:
        classifier, report = taught(start, plan, features.of)
    waiting = {lesson.places[photo].role for photo in missing - features.failed.keys()}
    return Outcome(
        lesson,
        start,
        plan,
        classifier,
        report and replace(report, **copies),  # type: ignore[arg-type]
        _tested(classifier, original, tests, features),
        Pile.of(classifier, list(unsorted), features.of(classifier, list(unsorted))),
        is_whole="teach" not in waiting and not ("unsorted" in waiting and plan.revise_old),
    )


def _tested(
    classifier: Classifier, original: Classifier, tests: Mapping[str, str], features: StoredFeatures
) -> Accuracy | None:
    """A sample's image is a photo's id, so that is what the "file" of a wrong one holds."""

    def predict(model: Classifier, photos: Sequence[str]) -> Iterator[Answer]:
        assert model.head is not None
        for logits in model.head.logits(features.of(model, photos)).numpy():
            yield decide(logits, None, model.classes.names, 1, UNKNOWN_RATE)

    names = set(classifier.classes.names)
    if not (samples := [Sample(photo, label) for photo, label in tests.items() if label in names]):
        return None
    since = classifier.history[len(original.history) :]
    old_names = {later_name(name, since) for name in original.classes.names}
    is_comparable = any(sample.label in old_names for sample in samples)
    if is_comparable and original.second_width > classifier.second_width:  # an edit has dropped that backbone
        features.compute(original, features.missing(original, tests))
    return evaluate(classifier, samples, original if is_comparable else None, predict)
