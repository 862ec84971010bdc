"""What each part of the page shows, as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from mvcn_fast._web.page import wording
from mvcn_fast._web.page.general_model import has_one
from mvcn_fast._web.page.outcome import Outcome
from mvcn_fast._web.page.session import Session
from mvcn_fast._web.page.unlabelled_photos import UnlabelledPhotos
from mvcn_fast._web.page.uploads import MOST_MEGABYTES, MOST_PHOTOS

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
    measured = {row["label"]: row for row in outcome.accuracy.classes} if outcome and outcome.accuracy else {}
    return {
        "classes": [
            {
                "name": name,
                "new": name in lesson.new_names,
                "estimate": estimates.get(name),
                "measured": measured.get(name),
                "photos": _named(session, each),
            }
            for name, each in photos.items()
        ],
        "second": {"on": bool(lesson.second_backbone) or has_one(lesson.base), "fixed": has_one(lesson.base)},
    }


def download(session: Session) -> Json | None:
    """The second backbone's, where that has yet to begin."""
    lesson = session.lesson
    name = lesson.second_backbone or session.second_backbone
    size = 0 if has_one(lesson.base) else session.worker.general_model(name).bytes_waiting
    return {"bytes": size, "on": bool(lesson.second_backbone)} if size else None


def see(session: Session) -> Json:
    outcome, tests = session.worker.outcome, session.lesson.photos("test")
    report, accuracy = (outcome.report, outcome.accuracy) if outcome else (None, None)
    names = set(session.lesson.classes.names)
    shown: Json = {"report": None, "test": None, "testPhotos": list(tests), "strays": sorted({*tests.values()} - names)}
    if outcome and report:
        shown["report"] = {
            "headline": wording.headline(outcome),
            "classes": [
                {"name": name, "photos": report.images[name], "estimate": estimate}
                for name, estimate in report.estimated_accuracy.items()
            ],
            "earlier": [{"name": name, "estimate": estimate} for name, estimate in report.earlier_accuracy.items()],
            "accuracy": report.accuracy_range,
            "hasBursts": outcome.judged is not outcome.classifier,
            "loss": list(report.loss_lines()),
            "notes": wording.notes(report),
            "cautions": wording.cautions(report),
            "suspects": _suspects(session, outcome),
            "next": wording.next_step(outcome),
            "suggestsRetraining": outcome.suggests_retraining,
        }
    if outcome and outcome.lesson is session.lesson and not session.worker.unread:
        tested = sum(row["photos"] for row in accuracy.classes) if accuracy else 0
        shown["remembered"] = sum(label in outcome.classifier.classes.names for label in tests.values()) - tested
    if accuracy:
        before = {row["label"]: row["before"] for row in accuracy.before["classes"]} if accuracy.before else {}
        new = [row for row in accuracy.classes if row["label"] not in before]  # not those added before this workspace
        shown["test"] = {
            "new": {key: sum(row[key] for row in new) for key in ("right", "photos")} if new else None,
            "compared": accuracy.before and {key: accuracy.before[key] for key in ("photos", "before", "after")},
            "classes": [{**row, "before": before.get(row["label"])} for row in accuracy.classes],
            "wrong": [{**row, **_named(session, [row["file"]])[0]} for row in accuracy.wrong],
        }
    return shown


def _suspects(session: Session, outcome: Outcome) -> list[Json]:
    """Those that the user has not settled yet, each with the `photos` of its burst."""
    assert outcome.report is not None
    photos, lesson, bursts = session.workspace.photos, session.lesson, defaultdict(list)
    for photo, label in lesson.photos("teach").items():
        bursts[label, photos[photo].burst].append(photo)
    return [
        {**each, **_named(session, [each["file"]])[0], "photos": frames}
        for each in outcome.report.suspect_labels
        if each["file"] in (frames := bursts[each["label"], photos[each["file"]].burst])
        and (each["file"], each["label"]) not in lesson.confirmed
    ]


def sort(session: Session, unknown_rate: float) -> Json:
    """The photos are in the order of labelling. Those that were labelled since the last outcome are left out."""
    outcome, unsorted = session.worker.outcome, session.lesson.photos("unsorted")
    if outcome is None:
        return {"photos": [], "alike": [], "cannotTell": ""}
    unlabelled = outcome.unlabelled
    alike, unknown = _alike(unlabelled, unknown_rate), set(unlabelled.unknown(unknown_rate))
    return {
        "photos": [
            {
                "id": photo,
                "name": session.workspace.photos[photo].name,
                "label": label,
                "probability": round(chance, 3),
                "isUnknown": photo in unknown,
            }
            for photo, label, chance in zip(unlabelled.photos, unlabelled.labels, unlabelled.probabilities, strict=True)
            if photo in unsorted
        ],
        "alike": [left for group in alike if (left := [photo for photo in group if photo in unsorted])],
        "cannotTell": wording.for_unknown_photos(outcome) if unlabelled.familiarities is None else "",
    }


_alike = lru_cache(maxsize=2)(UnlabelledPhotos.alike)  # the page asks after a step, and again when that is learnt


def _named(session: Session, photos: Iterable[str]) -> list[Json]:
    return [{"id": photo, "name": session.workspace.photos[photo].name} for photo in photos]
