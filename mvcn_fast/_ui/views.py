"""What each part of the page shows, as JSON."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from mvcn_fast._ui import wording
from mvcn_fast._ui.session import Session
from mvcn_fast._ui.unsorted import Pile
from mvcn_fast._ui.uploads import MOST_MEGABYTES, MOST_PHOTOS

Json = dict[str, Any]


def overview(session: Session) -> Json:
    with session.turn:
        lesson, journal = session.lesson, session.workspace.journal
        steps, undone = journal.steps(), list(journal.undone)
    last = next((step for step in reversed(steps) if step not in undone), None)
    later = list(steps)[list(steps).index(last) + 1 :] if last else list(steps)
    failed = dict(session.worker.features.failed)
    return {
        "model": session.given.title,
        "names": list(lesson.classes.names),
        "old": len(lesson.base.classes.names),
        "photos": Counter(place.role for place in lesson.places.values()),
        "steps": [{"id": step, "title": wording.title(each), "undone": step in undone} for step, each in steps.items()],
        "undo": last,
        "redo": next((step for step in reversed(undone) if step in later), None),
        "failed": [reason for photo, reason in failed.items() if photo in lesson.places],
        "limits": {"megabytes": MOST_MEGABYTES, "photos": MOST_PHOTOS},
    }


def teach(session: Session) -> Json:
    lesson, outcome = session.lesson, session.worker.outcome
    photos: dict[str, list[str]] = {name: [] for name in lesson.new_names}
    for photo, label in lesson.photos("teach").items():
        photos.setdefault(label, []).append(photo)
    estimates = outcome.report.estimated_accuracy if outcome and outcome.report else {}
    return {
        "classes": [
            {
                "name": name,
                "new": name in lesson.new_names,
                "estimate": estimates.get(name),
                "photos": _named(session, each),
            }
            for name, each in photos.items()
        ],
        "second": {
            "name": lesson.second_backbone or session.second_backbone,
            "on": bool(lesson.second_backbone or lesson.base.second_width),
            "fixed": bool(lesson.base.second_width or not lesson.base.classes.names),
        },
    }


def see(session: Session) -> Json:
    outcome, tests = session.worker.outcome, session.lesson.photos("test")
    report, accuracy = (outcome.report, outcome.accuracy) if outcome else (None, None)
    names = set(session.lesson.classes.names)
    shown: Json = {"report": None, "test": None, "testPhotos": list(tests), "strays": sorted({*tests.values()} - names)}
    if report:
        shown["report"] = {
            "classes": [
                {"name": name, "photos": report.images[name], "estimate": estimate}
                for name, estimate in report.estimated_accuracy.items()
            ],
            "accuracy": report.accuracy_range,
            "loss": report.base_loss_range,
            "likelyLoss": report.estimated_base_loss,
            "atRisk": list(report.at_risk.items()),
            "corrections": list(report.changes),
            "cautions": wording.cautions(report),
            "next": wording.next_step(report, is_tested=accuracy is not None),
        }
    if accuracy:
        before = {row["label"]: row["before"] for row in accuracy.before["classes"]} if accuracy.before else {}
        new = [row for row in accuracy.classes if row["label"] not in before]  # not those added before this workspace
        shown["test"] = {
            "new": 100 * sum(row["right"] for row in new) / sum(row["photos"] for row in new) if new else None,
            "compared": accuracy.before and {key: accuracy.before[key] for key in ("photos", "before", "after")},
            "classes": [{**row, "before": before.get(row["label"])} for row in accuracy.classes],
            "wrong": [{**row, **_named(session, [row["file"]])[0]} for row in accuracy.wrong],
        }
    return shown


def sort(session: Session, unknown_rate: float) -> Json:
    """The photos are in the order of labelling. Those that were labelled since the last outcome are left out."""
    outcome, unsorted = session.worker.outcome, session.lesson.photos("unsorted")
    if outcome is None:
        return {"photos": [], "alike": []}
    pile = outcome.pile
    alike, unknown = _alike(pile, unknown_rate), set(pile.unknown(unknown_rate))
    return {
        "photos": [
            {
                "id": photo,
                "name": session.workspace.photos[photo].name,
                "label": label,
                "probability": round(chance, 3),
                "isUnknown": photo in unknown,
            }
            for photo, label, chance in zip(pile.photos, pile.labels, pile.probabilities, strict=True)
            if photo in unsorted
        ],
        "alike": [left for group in alike if (left := [photo for photo in group if photo in unsorted])],
    }


_alike = lru_cache(maxsize=2)(Pile.alike)  # the page asks after a step, and again when that is learnt


def _named(session: Session, photos: Iterable[str]) -> list[Json]:
    return [{"id": photo, "name": session.workspace.photos[photo].name} for photo in photos]
