"""The report and the steps in plain words, for someone who has no command line."""

from collections.abc import Sequence

from mvcn_fast._data.samples import abridge
from mvcn_fast._model import report as advice
from mvcn_fast._model.report import Report
from mvcn_fast._ui.workspace import Entry

_ADVICE = {
    advice.TRY_SECOND_BACKBONE: (
        "Switch on the second backbone, so that a general model looks at the photos too.",
        "teach",
    ),
    advice.TRY_OLD_PHOTOS: ("Add two photos of each old class, so that it learns what sets them apart.", "teach"),
    advice.TRY_UNLABELLED: (
        "Drop a few hundred unsorted photos. It learns from them even before you label any.",
        "sort",
    ),
}
_PLACED = {
    "teach": "Teach {}",
    "test": "Add {} to the test",
    "unsorted": "Add {} to the unsorted",
    "discard": "Remove {}",
}


def next_step(report: Report, is_tested: bool) -> tuple[str, str]:
    """What to do, and the part of the page in which to do it."""
    if report.next_step in _ADVICE:
        return _ADVICE[report.next_step]
    if report.next_step:
        weakest = min(report.estimated_accuracy, key=lambda name: report.estimated_accuracy[name] or 0)
        return f"Add more photos, above all of “{weakest}”.", "teach"
    if not is_tested:
        return "Check it: drop some test photos below, which the model does not learn from.", "see"
    return "Try it on your unsorted photos, and correct what it gets wrong.", "sort"


def cautions(report: Report) -> list[str]:
    return [
        *(f"“{a}” and “{b}” are hard to tell apart. More photos of both will help." for a, b in report.confusable),
        *(f"One photo is in two classes: {abridge(list(group), 3)}." for group in report.conflicts[:5]),
        *(
            f"These are copies of one photo, and count once: {abridge(list(each), 3)}."
            for each in report.duplicates[:5]
        ),
        *["The model seems to have been trained on your photos of old classes, so it loses more on others."]
        * report.base_photos_flatter,
    ]


def title(entries: Sequence[Entry]) -> str:
    """Of a step."""
    first, photos = entries[0], sum(len(entry.photos) for entry in entries)
    if first.action in _PLACED:
        counted = f"{photos:,} photo{'s' * (photos != 1)}"
        if any(entry.action != first.action for entry in entries):
            return f"Add {counted}, to teach and to test"
        names = _quoted([entry.name for entry in entries if entry.action == "teach"])
        return _PLACED[first.action].format(counted) + (f" as {names}" if names else "")
    return {
        "name": f"Name the class “{first.name}”",
        "rename": f"Rename {_quoted(first.classes)} to “{first.name}”",
        "merge": f"Merge {_quoted(first.classes)} into “{first.name}”",
        "remove": f"Remove {_quoted(first.classes)}",
        "second_backbone": f"Switch the second backbone {'on' if first.name else 'off'}",
    }[first.action]


def _quoted(names: Sequence[str]) -> str:
    return abridge([f"“{name}”" for name in dict.fromkeys(names)], 3)
