"""What a round of teaching has done, in the user's class names."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mvcn_fast._photos.digests import Copies
from mvcn_fast._photos.samples import abridge
from mvcn_fast._solver import estimates
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.names import names_fit
from mvcn_fast._solver.solve import Solution, solve
from mvcn_fast._teaching.class_texts import reads_names
from mvcn_fast._teaching.model import Model

TRY_SECOND_BACKBONE = (
    'let a general model look at the photos too: --second-backbone siglip (in Python, second_backbone="siglip")'
)
TRY_OLD_PHOTOS = 'show it two photos of each old class: --base-data FOLDER (in Python, base_data="FOLDER")'
TRY_CHECKING = (
    "show it two photos of each old class (--base-data FOLDER) or a hundred unsorted ones (--unlabelled FOLDER); "
    "in Python, base_data= or unlabelled="
)
TRY_UNLABELLED = 'give it a few hundred unsorted photos: --unlabelled FOLDER (in Python, unlabelled="FOLDER")'
TRY_REVISING = "let the old classes learn from those photos too: --revise-old (in Python, revise_old=True)"
TRY_RETRAINING = (
    "every class has enough photos to train the whole network on: mvcn retrain MODEL PHOTOS -o NEW "
    '(in Python, model.retrain("PHOTOS"))'
)
TRY_DEFAULT_RECIPE = 'use the default recipe: --recipe auto (in Python, recipe="auto")'

NOT_CHECKED = "The old classes were not checked, since no photo shows them, and they may have lost accuracy."

_GOOD_ACCURACY, _SMALL_LOSS = 80, 3
_WORTH_RETRAINING = 20  # photos of every class, from which benchmarks/retrain.py finds that it wins
_RECIPES_LOSS = "This recipe can cost the old classes most of their accuracy."


@dataclass(frozen=True)
class Report:
    """Accuracies are in percent and losses in points. None stands for what the photos cannot tell."""

    images: dict[str, int]
    """The number of photos of each class that this round added, replaced or extended."""
    estimated_accuracy: dict[str, float | None]
    """Of each of those classes, among all classes."""
    estimated_base_loss: float | None
    """The likeliest value in `base_loss_range`."""
    measured_base_loss: float | None
    """On the labelled photos of original classes, each scored by a head that did not learn from it."""
    at_risk: dict[str, float]
    """The original classes that lose the most of those photos, with the percentage lost."""
    confusable: list[tuple[str, str]]
    accuracy_range: tuple[float, float] | None = None
    """Interval for the mean of `estimated_accuracy` on unseen photos."""
    base_loss_range: tuple[float, float] | None = None
    """Interval for the original classes' loss of accuracy since before any teaching, if at most 20 points wide."""
    base_photos_needed: int | None = None
    """Where the old photos are too few to promise `max_forgetting`, how many would do."""
    base_photos_flatter: bool = False
    """Whether the old photos look like the model's training data."""
    duplicates: Sequence[Sequence[str]] = ()
    """Groups of copies of one photo, each of which counted once."""
    conflicts: Sequence[Sequence[str]] = ()
    """Groups of copies of one photo under different labels."""
    next_step: str | None = None
    changes: Sequence[str] = ()
    """What became of the classes that the model had already."""
    earlier_accuracy: dict[str, float | None] = field(default_factory=dict)
    """The estimated accuracy, now, of each class that an earlier round added."""
    typical_base_loss: str | None = None
    """Where a recipe other than the default made the head and there is no `base_loss_range`, what it can cost."""
    changed_answers: float | None = None
    """The percentage of the unlabelled photos whose answer differs from the original head's."""
    untested: Sequence[str] = ()
    """The added classes that have a name or a description, and no photo."""
    names_trust: float | None = None
    """From 0 to 1, how well the names fit the labelled photos, and so how far they count. None without names."""
    names_gain: float | None = None
    """The points of accuracy that the names add on the labelled photos, each left out in turn."""
    suspect_labels: Sequence[Mapping[str, Any]] = ()
    """The likeliest first: `file` (None for an earlier round's), `label`, `looks_like` and its `probability`."""
    photos_needed_again: dict[str, int] = field(default_factory=dict)
    """By class, the remembered photos that the second backbone has not seen."""
    unchecked_base_classes: int = 0
    """The number of original classes that no photo shows."""
    suggests_retraining: bool = False
    """Whether every class has enough photos for `retrain` to beat a new last layer on the model's own network."""

    def __str__(self) -> str:
        lines = [NOT_CHECKED] * self.is_unchecked
        lines += [*self.changes, *self._accuracy_lines(), *self.loss_lines(), *self.name_lines()]
        lines += [f"Warning: {warning}" for warning in (*self._suspect_lines(), *self.cautions())]
        return "\n".join([*lines, f"Next step: {self.next_step}"] if self.next_step else lines)

    @property
    def is_unchecked(self) -> bool:
        """Whether there are original classes, and no photo shows any of them."""
        return self.unchecked_base_classes > 0 and self.measured_base_loss is None

    def loss_lines(self) -> Iterator[str]:
        if self.base_loss_range:
            low, high = (round(each) for each in self.base_loss_range)
            if low >= 0:
                yield f"The old classes probably lose {f'{low} to' if low else 'at most'} {max(high, 1)} points."
            elif high <= 0:
                yield f"The old classes probably gain {f'{-high} to' if high else 'up to'} {-low} points of accuracy."
            else:
                yield f"The old classes' accuracy may fall by up to {high} points, or rise by up to {-low}."
        elif self.typical_base_loss:
            yield self.typical_base_loss
        if self.measured_base_loss is not None:
            points = round(self.measured_base_loss)
            change = f"{'falls' if points > 0 else 'rises'} by {abs(points)} points" if points else "stays the same"
            yield f"On your photos of old classes, accuracy {change}."
            if count := self.unchecked_base_classes:
                yield f"No photo shows {count} of the old classes, which {'were' if count > 1 else 'was'} not checked."
            if not self.base_loss_range:
                yield "To tell what other photos lose takes about 100 that the model was not trained on."
        if self.changed_answers is not None:
            yield f"{self.changed_answers:.0f}% of the unsorted photos get another answer than before any teaching."
        if self.at_risk:
            yield f"The old classes that lose the most: {', '.join(self.at_risk)}."

    def name_lines(self) -> Iterator[str]:
        if self.names_trust is not None and round(self.names_trust, 1) == 0:
            yield "The class names say nothing about these photos, so they are not used."
        elif round(self.names_gain or 0):
            yield f"The class names change the accuracy on your photos by {self.names_gain:+.0f} points."

    def _accuracy_lines(self) -> Iterator[str]:
        def shown(name: str, accuracy: float | None) -> str:
            return (
                "untested"
                if name in self.untested
                else "unknown"
                if accuracy is None
                else f"about {5 * round(accuracy / 5)}%"
            )

        if self.images:
            width = max(len("New class"), *map(len, self.images))
            yield f"{'New class':{width}}  Photos  Estimated accuracy"
            for name, accuracy in self.estimated_accuracy.items():
                yield f"{name:{width}}  {self.images[name]:6}  {shown(name, accuracy):>18}"
        if self.accuracy_range:
            yield "Estimated accuracy on the new classes together: {:.0f} to {:.0f}%".format(*self.accuracy_range)
        if self.earlier_accuracy:
            weakest_first = sorted(self.earlier_accuracy.items(), key=lambda each: (each[1] is None, each[1]))
            yield "Classes added earlier: " + abridge([f"{name} {shown(name, each)}" for name, each in weakest_first])

    def _suspect_lines(self) -> Iterator[str]:
        if findable := [each for each in self.suspect_labels if each["file"]]:  # the memory keeps no file names
            named = [f"{each['file']} (under {each['label']}, like {each['looks_like']})" for each in findable]
            yield f"These photos may be in the wrong class: {abridge(named, 5)}"

    def cautions(self) -> Iterator[str]:
        for first, second in self.confusable:
            yield f"{first} and {second} are hard to tell apart; more photos of both will help"
        if self.duplicates:
            yield f"These are copies of one photo, and count once: {_listed(self.duplicates)}"
        if self.conflicts:
            yield f"One photo is under two labels: {_listed(self.conflicts)}"
        if self.base_photos_flatter:
            yield "The model seems to have been trained on your old photos, so they say little about other photos"
        if self.base_photos_needed:
            yield (
                "Your old photos are too few to promise that limit on other photos: "
                f"{self.base_photos_needed} that the model was not trained on would do"
            )


class Lesson(NamedTuple):
    """What the report needs to know of the round itself."""

    rows: list[int]
    changes: list[str]
    files: Mapping[int, str]
    copies: Copies
    is_solved: bool
    """False where another recipe made the head. No photo was then left out."""


def make_report(model: Model, memory: Memory, solution: Solution, lesson: Lesson) -> Report:
    names, counts, left_out = model.classes.names, memory.counts.tolist(), solution.left_out
    loss, added = estimates.loss_of(memory, left_out), memory.added.nonzero()[:, 0].tolist()
    accuracies = estimates.class_accuracies(memory, left_out) if lesson.is_solved else {}
    trust = None if memory.names is None or not lesson.is_solved else names_fit(memory)
    unchecked = 0 if loss.range and loss.measured is None else estimates.unchecked_classes(memory, left_out)
    report = Report(
        images={names[row]: counts[row] for row in lesson.rows},
        estimated_accuracy={names[row]: accuracies.get(row) for row in lesson.rows},
        earlier_accuracy={names[row]: accuracies.get(row) for row in model.classes.added if row not in lesson.rows},
        estimated_base_loss=loss.likely,
        base_loss_range=loss.range,
        measured_base_loss=loss.measured,
        typical_base_loss=None if lesson.is_solved or loss.range else _RECIPES_LOSS,
        unchecked_base_classes=unchecked,
        changed_answers=loss.changed,
        at_risk={names[row]: share for row, share in estimates.at_risk(memory, left_out).items()},
        confusable=[],
        base_photos_needed=estimates.photos_needed(memory, loss),
        base_photos_flatter=loss.looks_trained,
        untested=[names[row] for row in added if not counts[row]],
        photos_needed_again=_unseen_by_second(memory, names),
        changes=lesson.changes,
        next_step=TRY_DEFAULT_RECIPE,
        **lesson.copies._asdict(),
    )
    if not lesson.is_solved:
        return report
    report = replace(
        report,
        accuracy_range=estimates.accuracy_range(memory, left_out, lesson.rows),
        confusable=[(names[first], names[second]) for first, second in estimates.confusable(memory, left_out)],
        suspect_labels=[
            {
                "file": lesson.files.get(at),
                "label": names[int(memory.labels[at])],
                "looks_like": names[row],
                "probability": probability,
            }
            for at, row, probability in estimates.suspects(memory, left_out)
        ],
        names_trust=trust,
        names_gain=None
        if trust is None
        else estimates.gain(memory, solve(replace(memory, names=None)).left_out, left_out),
    )
    is_retrained = any(change.action == "retrain" for change in model.history) and not added
    if min(counts) >= _WORTH_RETRAINING and not is_retrained:
        return replace(report, next_step=TRY_RETRAINING, suggests_retraining=True)
    return replace(report, next_step=_next_step(report, memory, reads_names(model)))


def photos_wanted_again(memory: Memory, names: Sequence[str]) -> str | None:
    """Return a warning where a second backbone came after some of the photos."""
    wanted = [f"{count} of {name}" for name, count in _unseen_by_second(memory, names).items()]
    if unlabelled := int((~memory.is_whole & (memory.labels < 0)).sum()):
        wanted.append(f"{unlabelled} unlabelled")
    return (
        f"The second backbone has not seen these earlier photos, "
        f"and needs them again: {abridge(wanted, 50)}. "
        "Give them with --extend (extend=True), or as the --base-data or --unlabelled that they were."
        if wanted
        else None
    )


def _unseen_by_second(memory: Memory, names: Sequence[str]) -> dict[str, int]:
    return dict(Counter(names[row] for row in sorted(memory.labels[~memory.is_whole].tolist()) if row >= 0))


def _next_step(report: Report, memory: Memory, has_text_half: bool) -> str | None:
    """Return None for a good result, and else the first untried step, in the order of their worth."""
    if report.is_unchecked:
        return TRY_CHECKING
    accuracies = {name: accuracy or 0 for name, accuracy in report.estimated_accuracy.items()}
    is_headless = bool(memory.added.all())
    is_safe = is_headless if report.estimated_base_loss is None else report.estimated_base_loss <= _SMALL_LOSS
    if not accuracies or (is_safe and sum(accuracies.values()) / len(accuracies) >= _GOOD_ACCURACY):
        return None
    steps = {
        TRY_SECOND_BACKBONE: not (memory.second_width or has_text_half),
        TRY_OLD_PHOTOS: not memory.counts[~memory.added].any() or report.unchecked_base_classes > 0,
        TRY_UNLABELLED: not (memory.labels < 0).any(),
        TRY_REVISING: not is_safe and not memory.revises_old,
    }
    weakest = min(accuracies, key=accuracies.__getitem__)
    more_photos = f"add more photos, above all of {weakest}: --extend (in Python, extend=True)"
    return next((step for step, is_untried in steps.items() if is_untried and not is_headless), more_photos)


def _listed(groups: Sequence[Sequence[str]]) -> str:
    return abridge([" = ".join(group[:5]) + (" = ..." if group[5:] else "") for group in groups], 20)
