"""Remove, rename and merge classes. None of it needs a photo, and the other classes keep their logits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import torch

from mvcn_fast._data.samples import clean_label, is_garbled
from mvcn_fast._errors import MVCNError
from mvcn_fast._head.merging import merged
from mvcn_fast._head.task import Head
from mvcn_fast._model.classes import Change, Classes
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.second_backbone import without_second_backbone
from mvcn_fast._model.statistics import merged_statistics, renumbered, without_likely

Names = str | Iterable[str]


def remove(base: Classifier, names: Names) -> Classifier:
    return _without(base, _rows(base.classes, names))


def keep(base: Classifier, names: Names = (), added: bool = False) -> Classifier:
    """With `added`, the added classes too."""
    if added and not base.classes.added:
        raise MVCNError("this model has no added classes to keep")
    kept = {*base.classes.added, *base.classes.row_of(_listed(names)).values()} if added else _rows(base.classes, names)
    return _without(base, sorted(set(range(len(base.classes.names))) - set(kept)))


def rename(base: Classifier, renamed: Mapping[str, str]) -> Classifier:
    """All at once, so two classes may swap their names."""
    rows = _rows(base.classes, renamed)
    if len(rows) < len(renamed):
        raise MVCNError("two of those names mean the same class: give it one new name")
    new = {base.classes.row_of([old])[old]: _checked_name(name) for old, name in renamed.items()}
    classes = base.classes.renamed(new)
    pairs = [(base.classes.names[row], name) for row, name in new.items()]
    if {old for old, _ in pairs} & {*new.values()}:  # the history is read in order, so it goes through spare names
        pairs = [
            *((old, f"{name} (renaming)") for old, name in pairs),
            *((f"{name} (renaming)", name) for _, name in pairs),
        ]
    changes = [Change("rename", {old: 0}, name) for old, name in pairs]
    return replace(base.with_head_found(), classes=classes, history=(*base.history, *changes), addition=None)


def merge(base: Classifier, names: Names, into: str) -> Classifier:
    """The merged class takes the row of `into`, if the model has that, and else that of the first of them."""
    base, into = base.with_head_found(), _checked_name(into)
    assert base.head is not None
    known = _rows(base.classes, [into]) if base.classes.rows(into) else []
    rows = list(dict.fromkeys([*known, *_rows(base.classes, names)]))
    if len(rows) < 2:
        raise MVCNError("a merge needs two classes or more: to give one another name, rename it")
    target, others = rows[0], rows[1:]
    row, head = merged(base.head, rows, base.statistics, base.second_width), base.head.clone()
    head.weight[target], head.bias[target] = row.weight[0], row.bias[0]
    is_added = {*rows} <= {*base.classes.added}
    classes = replace(base.classes, added=[each for each in base.classes.added if each != target or is_added])
    joined = replace(
        base,
        head=head,
        classes=classes.aliased(others, target),
        statistics=merged_statistics(base.statistics, rows, base.head.bias, float(row.bias[0])),
    )
    result = _with_rows(joined, [each for each in range(len(classes.names)) if each not in others])
    name = base.classes.names[target] if known else into
    change = Change("merge", {base.classes.names[each]: 0 for each in rows}, name)
    place = target - sum(other < target for other in others)
    return replace(result, classes=result.classes.renamed({place: name}), history=(*base.history, change))


def _without(base: Classifier, rows: Sequence[int]) -> Classifier:
    base, names = base.with_head_found(), base.classes.names
    assert base.head is not None
    if len(rows) == len(names):
        raise MVCNError("that would leave the model with no class")
    forgotten = replace(base, statistics=without_likely(base.statistics, base.head, rows))
    result = _with_rows(forgotten, sorted(set(range(len(names))) - set(rows)))
    changes = [Change("remove", {names[row]: 0 for row in rows})] if rows else []
    result = replace(result, history=(*base.history, *changes))
    return without_second_backbone(result) if result.second_width and not result.classes.added else result


def _with_rows(base: Classifier, rows: Sequence[int]) -> Classifier:
    assert base.head is not None
    return replace(
        base,
        head=Head(*(part[torch.tensor(rows)] for part in base.head)),
        classes=base.classes.only(rows),
        statistics=renumbered(base.statistics, {row: place for place, row in enumerate(rows)}, "cpu"),
        addition=None,
    )


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def _rows(classes: Classes, names: Names) -> list[int]:
    if not (listed := _listed(names)):
        raise MVCNError("name at least one class")
    return list(dict.fromkeys(classes.row_of(listed).values()))


def _checked_name(name: str) -> str:
    if not (cleaned := clean_label(str(name))) or is_garbled(cleaned):
        raise MVCNError(f"{name!r} is blank or garbled, so it cannot be the name of a class")
    return cleaned
