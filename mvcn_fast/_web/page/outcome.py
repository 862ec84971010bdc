"""All that follows from a lesson: the model, its report, its test and its answers for the unsorted photos."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mvcn_fast._backbones.classes import later_name
from mvcn_fast._evaluation.accuracy import Accuracy, AllRemembered, evaluate
from mvcn_fast._photos.given import TeachingPhotos
from mvcn_fast._photos.samples import Sample, Split
from mvcn_fast._solver.mvcn import Auto
from mvcn_fast._teaching.fit import teach
from mvcn_fast._teaching.report import Report
from mvcn_fast._teaching.round import Options, Round
from mvcn_fast._web.page.lesson import Lesson
from mvcn_fast._web.page.stored_features import StoredFeatures
from mvcn_fast._web.page.unlabelled_photos import UnlabelledPhotos
from mvcn_fast._web.page.workspace import Photos
from mvcn_fast.classifier import Classifier

MOST_UNLABELLED = 1000  # that teach. With 1,000 classes, each thousand adds a second to every correction
_FROM_LEAVING_OUT = (
    "estimated_accuracy",
    "earlier_accuracy",
    "accuracy_range",
    "confusable",
    "suspect_labels",
    "names_gain",
    "next_step",
)


@dataclass(frozen=True)
class Plan:
    """The arguments of one `mvcn add --extend`."""

    photos: Sequence[tuple[str, str]] = ()
    """Labels and photos, in the order in which the command line reads them."""
    unlabelled: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Outcome:
    lesson: Lesson
    start: Classifier
    """The lesson's base, with the second backbone if there is one."""
    plan: Plan
    classifier: Classifier
    """It has no classes while a backbone has photos of fewer than two."""
    report: Report | None
    judged: Classifier
    """The one that the estimates are of: `classifier`, or where there are bursts one that has a frame of each."""
    accuracy: Accuracy | None
    unlabelled: UnlabelledPhotos
    is_whole: bool
    """Whether the model has learnt from every photo that it is going to."""

    @property
    def suggests_retraining(self) -> bool:
        """A burst counts as one photo here too."""
        return self.report is not None and self.judged.report.suggests_retraining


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
    plan = Plan()
    if labels and (start.classes.names or len({*labels.values()}) > 1):
        unlabelled = sorted(unsorted.keys() - lesson.withheld)[:MOST_UNLABELLED]  # ids are hashes, so this is a sample
        plan = Plan(sorted((label, photo) for photo, label in labels.items()), unlabelled)
    if not plan.photos:
        classifier, report, judged = lesson.base, None, lesson.base
    elif earlier and earlier.start is start and earlier.plan == plan:
        classifier, report, judged = earlier.classifier, earlier.report, earlier.judged
    else:
        classifier, report = _taught(start, plan, photos, features)
        judged = classifier
        if (thinned := one_frame_a_burst(plan, photos)) != plan:
            judged, honest = _taught(start, thinned, photos, features)
            report = replace(report, **{name: getattr(honest, name) for name in _FROM_LEAVING_OUT})
    waiting = {lesson.places[photo].role for photo in missing - features.failed.keys()}
    return Outcome(
        lesson,
        start,
        plan,
        classifier,
        report,
        judged,
        _tested(classifier, original, tests, features),
        UnlabelledPhotos.of(classifier, list(unsorted), features.of(classifier, list(unsorted))),
        is_whole="teach" not in waiting and not ("unsorted" in waiting and bool(plan.photos)),
    )


def one_frame_a_burst(plan: Plan, photos: Photos) -> Plan:
    """A frame that is left out would be recognised by its near copies, so an estimate must do without those."""
    frames = {(label, photos[photo].burst): (label, photo) for label, photo in plan.photos}
    bursts = {burst for _, burst in frames}
    return Plan(sorted(frames.values()), [photo for photo in plan.unlabelled if photos[photo].burst not in bursts])


def _taught(start: Classifier, plan: Plan, photos: Photos, features: StoredFeatures) -> tuple[Classifier, Report]:
    """The report names copies as the user knows them, and a suspect label's `file` is the photo's id."""

    def named(groups: Sequence[Sequence[str]]) -> list[list[str]]:
        return [[f"{each.rpartition('/')[0]}/{photos[Path(each).stem].name}" for each in group] for group in groups]

    samples = [Sample(photos[photo].path, label) for label, photo in plan.photos]
    unlabelled = [photos[photo].path for photo in plan.unlabelled]
    given = TeachingPhotos(Split(samples, []), unlabelled=unlabelled)
    begun = Round.begin(start, given, Options(extend=True), extractor=features.store)
    report = (classifier := teach(begun, Auto(), extractor=features.store)).report
    suspects = [{**each, "file": Path(each["file"]).stem} for each in report.suspect_labels if each["file"]]
    return classifier, replace(
        report, duplicates=named(report.duplicates), conflicts=named(report.conflicts), suspect_labels=suspects
    )


def _tested(
    classifier: Classifier, original: Classifier, tests: Mapping[str, str], features: StoredFeatures
) -> Accuracy | None:
    """The "file" of a wrong photo is its id."""
    tests = {photo: label for photo, label in tests.items() if label in classifier.classes}
    if not (samples := list(map(Sample, features.paths(tests), tests.values()))):
        return None
    since = classifier.history[len(original.history) :]
    old_names = {later_name(name, since) for name in original.classes.names}
    before = original if any(sample.label in old_names for sample in samples) else None
    for earlier in (before, None):  # the earlier model may have learnt from every photo that both could be tested on
        with suppress(AllRemembered):
            accuracy = evaluate(classifier, samples, earlier, features.store)
            accuracy.wrong = [{**row, "file": Path(row["file"]).stem} for row in accuracy.wrong]
            return accuracy
    return None
