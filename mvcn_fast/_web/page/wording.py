"""The report and the steps in plain words, for someone who has no command line."""

from collections.abc import Sequence

from mvcn_fast._photos.samples import abridge
from mvcn_fast._solver.familiarity import COVERING_PHOTOS
from mvcn_fast._teaching import report as advice
from mvcn_fast._teaching.report import Report
from mvcn_fast._web.page.outcome import Outcome
from mvcn_fast._web.page.workspace import Entry

_GOOD_ACCURACY = 80
_SWITCH_ON = "switch on “Help from a general model” under Teach"
_ADVICE = {
    advice.TRY_SECOND_BACKBONE: (f"For better answers, {_SWITCH_ON}.", "teach"),
    advice.TRY_CHECKING: ("Add two photos of each old class, or drop a hundred unsorted ones under Sort.", "teach"),
    advice.TRY_OLD_PHOTOS: ("Add two photos of each old class, so that the model can tell old from new.", "teach"),
    advice.TRY_UNLABELLED: (
        "Drop a few hundred unsorted photos. The model learns from them even before you label any.",
        "sort",
    ),
}
_PLACED = {
    "teach": "Teach {}",
    "test": "Add {} for testing",
    "unsorted": "Add {} for sorting",
    "discard": "Remove {}",
    "confirm": "Confirm the class of {}",
}


def headline(outcome: Outcome) -> str | None:
    """What the page says before all else. Test photos of old classes check those too."""
    return advice.NOT_CHECKED if outcome.report and outcome.report.is_unchecked and not _is_tested(outcome) else None


def _is_tested(outcome: Outcome) -> bool:
    return outcome.accuracy is not None and outcome.accuracy.before is not None


def next_step(outcome: Outcome) -> tuple[str, str]:
    """What to do, and the part of the page in which to do it."""
    report = outcome.report
    assert report is not None
    is_tried = report.next_step == advice.TRY_SECOND_BACKBONE and outcome.lesson.second_backbone
    is_met = report.next_step == advice.TRY_OLD_PHOTOS and _is_tested(outcome)
    if report.next_step in _ADVICE and not (is_tried or is_met):
        return _ADVICE[report.next_step]
    if outcome.accuracy is not None:  # a measurement outranks an estimate
        weak = [row["label"] for row in outcome.accuracy.classes if row["accuracy"] < _GOOD_ACCURACY]
    else:
        estimates = report.estimated_accuracy if report.next_step else {}
        weak = sorted(estimates, key=lambda name: estimates[name] or 0)
    if weak:
        return f"Add more photos, above all of “{weak[0]}”.", "teach"
    if outcome.accuracy is None:
        return "Check the model: drop some test photos below. It does not learn from those.", "see"
    return "Try the model on your unsorted photos, and correct what it gets wrong.", "sort"


def notes(report: Report) -> list[str]:
    """What the names of the classes did, and what became of the classes that the model had already."""
    return [*report.name_lines(), *(f"{change}." for change in report.changes)]


def cautions(report: Report) -> list[str]:
    lines = [f"{line}." for line in report.cautions()]
    if again := [f"{count} of “{name}”" for name, count in report.photos_needed_again.items()]:
        lines.insert(
            0,
            "The general model has not seen the photos that you taught earlier, so their classes may get worse. "
            f"Drop those photos on their classes again: {abridge(again, 50)}.",
        )
    return lines


def for_unknown_photos(outcome: Outcome) -> str:
    """Say what would let the model flag photos of no class."""
    model = outcome.classifier
    has_old = bool(model.classes.names) and not model.remembered().added.all()
    classes = "every class, old ones too" if has_old else "two classes or more"
    has_features = model.second_width or outcome.lesson.second_backbone or model.tapped[0].middle
    needs = [_SWITCH_ON] * (has_old and not has_features)
    needs.append(f"teach three photos or more of {classes}, or add {COVERING_PHOTOS} unsorted ones")
    return f"This model cannot yet tell when a photo belongs to none of its classes. For that, {', and '.join(needs)}."


def refusal_to_retrain(message: str) -> str:
    """Without the names of arguments and methods."""
    return message.replace("`unlabelled` ones (--unlabelled)", "unsorted ones").partition(", or use `add`")[0]


def title(entries: Sequence[Entry]) -> str:
    """Of a step."""
    first, photos = entries[0], sum(len(entry.photos) for entry in entries)
    if first.action in _PLACED:
        counted = f"{photos:,} photo{'s' * (photos != 1)}"
        if any(entry.action != first.action for entry in entries):
            return f"Add {counted}, for teaching and for testing"
        names = _quoted([entry.name for entry in entries if entry.action == "teach"])
        return _PLACED[first.action].format(counted) + (f" as {names}" if names else "")
    return {
        "name": f"Add the class “{first.name}”",
        "rename": f"Rename {_quoted(first.classes)} to “{first.name}”",
        "merge": f"Merge {_quoted(first.classes)} into “{first.name}”",
        "remove": f"Remove {_quoted(first.classes)}",
        "second_backbone": f"Switch help from a general model {'on' if first.name else 'off'}",
    }[first.action]


def _quoted(names: Sequence[str]) -> str:
    return abridge([f"“{name}”" for name in dict.fromkeys(names)], 3)
