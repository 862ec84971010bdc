"""Remove, rename and merge classes. Each changes the memory, and the head is solved again."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace

import torch

from mvcn_fast._backbones.classes import Change, Classes
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.samples import abridge, clean_label, is_garbled
from mvcn_fast._solver.estimates import within_limit
from mvcn_fast._solver.memory import Memory
from mvcn_fast._solver.merging import merged
from mvcn_fast._solver.solve import solve
from mvcn_fast._teaching.class_texts import with_names
from mvcn_fast._teaching.model import AnyModel, Model
from mvcn_fast._teaching.second_backbone import without_second_backbone

Names = str | Iterable[str]
_TO_MERGE, _MOST_LOST = 5, 0.05  # the photos of each original class, and the share of them that a merge may lose


def remove(base: AnyModel, names: Names) -> AnyModel:
    return _without(base, _rows(base.classes, names))


def keep(base: AnyModel, names: Names = (), added: bool = False) -> AnyModel:
    """With `added`, the added classes too."""
    if added and not base.classes.added:
        raise MVCNError("this model has no added classes to keep")
    kept = {*base.classes.added, *base.classes.row_of(_listed(names)).values()} if added else _rows(base.classes, names)
    return _without(base, sorted(set(range(len(base.classes.names))) - set(kept)))


def rename(base: AnyModel, renamed: Mapping[str, str]) -> AnyModel:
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
    result = replace(base.changed(), classes=classes, history=(*base.history, *changes))
    reworded = [row for row in new if row not in classes.descriptions]
    if result.memory is None or result.memory.names is None or not reworded:
        return result
    return solved(result, result.memory.without_names(reworded))


def merge(base: AnyModel, names: Names, into: str, is_checked: bool = True) -> AnyModel:
    """The merged class takes the row of `into`, if the model has that, and else that of the first of them.

    Without `is_checked` it may lose photos of original classes. That is for replaying a merge that a workspace stores.
    """
    base, into = base.changed(), _checked_name(into)
    known = _rows(base.classes, [into]) if base.classes.rows(into) else []
    rows = list(dict.fromkeys([*known, *_rows(base.classes, names)]))
    if len(rows) < 2:
        raise MVCNError("a merge needs two classes or more: to give one another name, rename it")
    target, others, is_added = rows[0], rows[1:], {*rows} <= {*base.classes.added}
    name, kept = (
        base.classes.names[target] if known else into,
        [row for row in range(len(base.classes.names)) if row not in others],
    )
    classes = replace(base.classes, added=[row for row in base.classes.added if row != target or is_added])
    if not known:  # the words for one part do not describe the whole
        classes = replace(
            classes, descriptions={row: text for row, text in classes.descriptions.items() if row != target}
        )
    classes = classes.aliased(others, target).only(kept).renamed({kept.index(target): name})
    originals = [row for row in rows if not base.remembered().added[row]] if is_checked and len(kept) > 1 else []
    _check_photos_of(base, originals)
    memory = _with_one_class(base.remembered(), rows).without_names([] if known else [target]).only_classes(kept)
    change = Change("merge", {base.classes.names[row]: 0 for row in rows}, name)
    result = solved(replace(base, classes=classes, history=(*base.history, change)), memory)
    if originals and result.memory is not None:
        _check_kept(base.remembered(), rows, result.memory, kept.index(target), name)
    return result


def _check_photos_of(base: Model, originals: Sequence[int]) -> None:
    """One row cannot be the higher of two original ones. Only photos can fit it, and show that it holds."""
    counts = base.remembered().counts
    if originals[1:] and (lacking := [base.classes.names[row] for row in originals if counts[row] < _TO_MERGE]):
        raise MVCNError(
            f"a merge of original classes can lose their photos, so it needs {_TO_MERGE} or more of each: first add "
            f"photos of {abridge(lacking)} with `extend=True` or `--extend`"
            + ", and with `keep_statistics=True` or `--statistics`, so that it remembers them"
            * (not base.keeps_memory)
        )


def _check_kept(before: Memory, rows: Sequence[int], after: Memory, row: int, name: str) -> None:
    """Compare the merged classes' photos, each scored by a head that did not learn from it."""
    parts = torch.tensor(rows)
    then = torch.isin(solve(before).left_out.argmax(1)[torch.isin(before.labels, parts)], parts).double()
    now = (solve(after).left_out.argmax(1)[after.labels == row] == row).double()
    if then.sum() - now.sum() > max(_MOST_LOST * len(then), 1):
        raise MVCNError(
            f"as one class, {name} would get {now.mean():.0%} of its photos, where its parts get {then.mean():.0%}: "
            "add more photos of them first, or keep them apart"
        )


def with_names_setting(base: AnyModel, use_names: bool | None) -> AnyModel:
    """Switch the class names on or off. None leaves them as they are."""
    if use_names is None:
        return base
    memory = base.remembered()
    memory = replace(memory, settings=replace(memory.settings, use_names=use_names))
    model = replace(base, settings=asdict(memory.settings))
    return model if base.memory is None else solved(model, with_names(model, memory))


def _with_one_class(memory: Memory, rows: Sequence[int]) -> Memory:
    """Give the first of `rows` the photos of them all. Unless all are added, one row replaces theirs."""
    target, members = rows[0], torch.tensor(rows)
    labels = torch.where(torch.isin(memory.labels, members), target, memory.labels)
    if memory.added[members].all():
        return replace(memory, labels=labels)
    head, added = memory.original.clone(), memory.added.clone()
    if len(joining := members[added[members]]):
        head.weight[joining], head.bias[joining] = solve(memory).head.rows(joining)
    used = (~added).index_fill(0, members, True).nonzero()[:, 0]
    row = merged(head.rows(used), torch.searchsorted(used, members))
    head.weight[target], head.bias[target], added[target] = row.weight[0], row.bias[0], False
    return replace(memory, original=head, added=added, labels=labels, corrects=memory.corrects | (labels == target))


def _without(base: AnyModel, rows: Sequence[int]) -> AnyModel:
    base, names = base.changed(), base.classes.names
    if len(rows) == len(names):
        raise MVCNError("that would leave the model with no class")
    kept, memory = sorted(set(range(len(names))) - set(rows)), base.remembered()
    # Unlabelled photos that were given to these classes may be theirs.
    is_theirs = torch.isin(base.head.logits(memory.features.float()).argmax(1), torch.tensor(rows, dtype=torch.long))
    memory = memory.only_photos((memory.labels >= 0) | ~is_theirs).only_classes(kept)
    changes = [Change("remove", {names[row]: 0 for row in rows})] if rows else []
    result = solved(replace(base, classes=base.classes.only(kept), history=(*base.history, *changes)), memory)
    is_unused = result.second_width and not result.head.weight[:, -result.second_width :].any()
    return without_second_backbone(result) if is_unused and not result.classes.added else result


def solved(model: AnyModel, memory: Memory) -> AnyModel:
    """Return `model` with the head for `memory`, whose classes it has already."""
    if not (len(memory.labels) or memory.added.any()):
        return replace(model, head=memory.original, memory=None)
    memory = memory if memory.names is None else with_names(model, memory)
    return replace(model, head=within_limit(memory, solve(memory)).head, memory=memory)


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
