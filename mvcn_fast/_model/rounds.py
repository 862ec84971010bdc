"""How a round of additions begins, and how it enters the history."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace

from mvcn_fast._data.samples import abridge
from mvcn_fast._errors import MVCNError
from mvcn_fast._head.task import Head
from mvcn_fast._model.addition import Addition
from mvcn_fast._model.classes import Change, photo_counts
from mvcn_fast._model.classifier import Classifier


def with_new_classes(
    base: Classifier,
    labels: Collection[str],
    replacing: bool | Collection[str] = False,
    extend: bool = False,
    seed: int = 0,
    revise_old: bool = False,
) -> Classifier:
    """`base` with a row for each label, ready for a `Fit`. Until then each is the mean row, which never wins."""
    if extend and replacing is True:
        raise MVCNError(
            "a class is either extended or replaced: choose one of `extend` and `replace` (--extend, --replace)"
        )
    base = base.with_head_found()
    assert base.head is not None
    known = base.classes.row_of(label for label in labels if extend and base.classes.rows(label))
    listed = {row for name in ([] if isinstance(replacing, bool) else replacing) for row in base.classes.rows(name)}
    known = {label: row for label, row in known.items() if row not in listed}
    classes, trained = base.classes.with_novel(set(labels) - set(known), replacing)

    remembered = set(base.statistics["classes"].tolist()) if "classes" in base.statistics else set()
    extended, corrected = sorted({*known.values()} & remembered), sorted({*known.values()} - remembered)
    replaced = [row for row in trained if row < len(base.classes.names)]
    if replaced and len(replaced) == len(base.classes.names):
        raise MVCNError("that would replace every class of the model: train a new head with `mvcn pretrain`")
    if replaced:
        warnings.warn(
            f"{_dropped(base, replaced)}. To keep that, extend instead (--extend, extend=True).", stacklevel=4
        )

    count = len(classes.names) - len(base.classes.names)
    head = base.head.extended(Head(*(part.mean(0).nan_to_num().expand(count, *part.shape[1:]) for part in base.head)))
    addition = Addition.to(head, base.statistics, sorted([*trained, *extended]), seed)
    rows = {"replaced_rows": replaced, "extended_rows": extended, "corrected_rows": corrected}
    addition = replace(addition, revise_old=revise_old, history=base.history, **rows)  # type: ignore[arg-type]
    return replace(base, classes=classes, head=head, addition=addition)


def with_novel_rows(grown: Classifier, n_base: int) -> Classifier:
    """A classifier whose head the user grew past `n_base` rows, ready for a `Fit`."""
    assert grown.head is not None
    count = len(grown.head.weight)
    if not 0 < n_base < count:
        raise MVCNError(f"n_base is {n_base}, but the head's {count} rows must hold old and new classes")
    classes = replace(grown.classes, added=sorted({*grown.classes.added, *range(n_base, count)}))
    addition = replace(Addition.to(grown.head, grown.statistics, range(n_base, count)), history=grown.history)
    return replace(grown, classes=classes, addition=addition)


def history_after(classifier: Classifier, photos: Mapping[int, int]) -> tuple[Change, ...]:
    """`photos` are by row those that the round has learnt from. Another fit of the round takes the last one's place."""
    addition, names = classifier.addition, classifier.classes.names
    assert addition is not None
    known = {"replace": addition.replaced_rows, "extend": [*addition.extended_rows, *addition.corrected_rows]}
    rows = {"add": sorted(set(addition.novel_rows).difference(*known.values())), **known}
    changes = [Change(action, {names[row]: photos[row] for row in each}) for action, each in rows.items() if each]
    return (*addition.history, *changes)


def notes_on_known_classes(classifier: Classifier, photos: Mapping[int, int], right: Mapping[int, int]) -> list[str]:
    """For the report. `right` counts the photos of each corrected class that it now gets right."""
    addition, names = classifier.addition, classifier.classes.names
    assert addition is not None
    return [
        *(
            [_dropped(replace(classifier, history=addition.history), addition.replaced_rows)]
            if addition.replaced_rows
            else []
        ),
        *(f"Extended {names[row]}: {photos[row]} of its photos are new" for row in addition.extended_rows),
        *(
            f"Corrected {names[row]}: it gets {right[row]} of these {photos[row]} photos right"
            for row in addition.corrected_rows
        ),
    ]


def _dropped(base: Classifier, rows: Collection[int]) -> str:
    counts, names = photo_counts(base.history), [base.classes.names[row] for row in rows]
    taught = [
        f"{name} learnt from {counts[name]} earlier photos" if counts.get(name) else f"{name} learnt before"
        for name in names
    ]
    return f"Replacing drops all that {abridge(taught)}"
