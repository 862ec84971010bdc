"""One round of teaching: the classes that it concerns, and then its photos' way into the memory and the head."""

import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic

import torch
from torch import Tensor

from mvcn_fast._data.duplicates import Copies, without_duplicates
from mvcn_fast._data.samples import Sample, abridge, clean_label
from mvcn_fast._errors import MVCNError
from mvcn_fast._head.batched import train
from mvcn_fast._head.estimates import within_limit
from mvcn_fast._head.fit import with_settings
from mvcn_fast._head.memory import UNLABELLED, Memory, check_photo_count
from mvcn_fast._head.mvcn import Auto
from mvcn_fast._head.recipe import Recipe
from mvcn_fast._head.solve import Solution, Solver, solve
from mvcn_fast._head.task import Head, Task
from mvcn_fast._model.class_texts import reads_names, with_names
from mvcn_fast._model.classes import Change, photo_counts
from mvcn_fast._model.features import Features, FeaturesOf
from mvcn_fast._model.network import AnyNetwork
from mvcn_fast._model.report import Lesson, Report, make_report, photos_wanted_again


@dataclass(frozen=True, kw_only=True)
class Options:
    """As `novel_learner` documents them. None keeps the model's earlier choice."""

    extend: bool = False
    replace: bool | Collection[str] = False
    descriptions: Mapping[str, str] | None = None
    revise_old: bool | None = None
    use_names: bool | None = None
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Photos:
    """What a round is given, each photo once."""

    new: Sequence[Sample] = ()
    old: Sequence[Sample] = ()
    unlabelled: Sequence[Any] = ()
    copies: Copies = field(default_factory=lambda: Copies([], []))

    @classmethod
    def of(cls, new: Sequence[Sample], old: Sequence[Sample], unlabelled: Sequence[Any]) -> "Photos":
        """The labels are spelt as the model's."""
        check_photo_count(len(new) + len(old) + len(unlabelled))
        kept, copies = without_duplicates([*new, *old])
        return cls(
            [new[at] for at in kept if at < len(new)],
            [old[at - len(new)] for at in kept if at >= len(new)],
            unlabelled,
            copies,
        )


@dataclass(frozen=True, eq=False)
class Round(Generic[AnyNetwork]):
    model: AnyNetwork
    """With a row for each new class. Until a `Fit` concludes, that is the mean row, which never wins."""
    memory: Memory
    """With room for those classes, and without the round's photos."""
    rows: Mapping[str, Sequence[int]]
    """The rows that get photos or a description, by what that does to them: add, replace, extend or correct."""
    options: Options

    @classmethod
    def of(cls, base: AnyNetwork, labels: Collection[str], options: Options) -> "Round[AnyNetwork]":
        """Begin a round on photos with these labels. A description of an unknown label adds a class without photos."""
        replacing = [options.replace] if isinstance(options.replace, str) else options.replace
        if options.extend and replacing is True:
            raise MVCNError(
                "a class is either extended or replaced: choose one of `extend` and `replace` (--extend, --replace)"
            )
        base, descriptions = base.with_head_found(), _checked(options.descriptions or {})
        assert base.head is not None
        listed = {row for name in ([] if isinstance(replacing, bool) else replacing) for row in base.classes.rows(name)}
        known = base.classes.row_of(label for label in labels if options.extend and base.classes.rows(label))
        known = {label: row for label, row in known.items() if row not in listed}
        fresh = set(labels) - set(known)
        classes, taught = base.classes.with_novel(fresh | _unknown(base, fresh, descriptions, options), replacing)
        count, memory = len(base.classes.names), base.remembered()
        replaced = [row for row in taught if row < count]
        if replaced and len(replaced) == count:
            raise MVCNError("that would replace every class of the model: train a new head with `mvcn pretrain`")
        if replaced:
            warnings.warn(
                f"{_dropped(base, replaced)}. To keep that, extend instead (--extend, extend=True).", stacklevel=4
            )

        described = {row: descriptions[label] for label, row in classes.row_of(descriptions).items()}
        changed = [row for row, text in described.items() if classes.descriptions.get(row) != text]
        memory = memory.only_photos(~torch.isin(memory.labels, torch.tensor(replaced, dtype=torch.long)))
        memory = memory.with_classes(len(classes.names), taught).without_names(changed)
        rows = {
            "add": [row for row in taught if row >= count],
            "replace": replaced,
            "extend": sorted({row for row in known.values() if memory.added[row]}),
            "correct": sorted({row for row in known.values() if not memory.added[row]}),
        }
        head = base.head.extended(base.head.mean_row().rows([0] * len(rows["add"])))
        classes = replace(classes, descriptions={**classes.descriptions, **described})
        return cls(replace(base, classes=classes, head=head, memory=base.memory and memory), memory, rows, options)

    @classmethod
    def on_grown_head(cls, model: AnyNetwork, n_base: int) -> "Round[AnyNetwork]":
        """Begin a round on a head that the user grew past `n_base` rows."""
        assert model.head is not None
        if not 0 < n_base < (count := len(model.head.bias)):
            raise MVCNError(f"n_base is {n_base}, but the head's {count} rows must hold old and new classes")
        rows, memory = list(range(n_base, count)), model.memory
        if memory is None or len(memory.added) not in (n_base, count):
            memory = Memory.of(model.head.rows(slice(n_base)), model.second_width)
        classes = replace(model.classes, added=sorted({*model.classes.added, *rows}))
        return cls(
            replace(model, classes=classes, memory=None), memory.with_classes(count, rows), {"add": rows}, Options()
        )

    def rows_to(self, *actions: str) -> list[int]:
        return sorted(row for action in actions for row in self.rows.get(action, ()))

    def among_old(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return those of `base_data`'s photos whose classes the round does not make anew."""
        new = {self.model.classes.names[row] for row in self.rows_to("add", "replace")}
        if samples and not (samples := [sample for sample in samples if sample.label not in new]):
            raise MVCNError("`base_data` holds no image of an old class")
        return list(samples)

    def features(self, samples: Sequence[Sample], features_of: FeaturesOf) -> Features:
        """Return the plain view of the photos, labelled by row."""
        rows = self.model.classes.row_of({sample.label for sample in samples})
        labels = torch.tensor([rows[sample.label] for sample in samples], dtype=torch.long)
        return Features(features_of(self.model, [sample.image for sample in samples])[None], labels)


class Fit(Generic[AnyNetwork]):
    """A recipe on a round's features. A training loop takes `start`, and gives its raw head to `finish`.

    Those heads have their rows in `order`: first the `n_base` that stay, and then those that train. `Auto` trains
    MVCN's rows for the solver. Any other recipe makes the whole head, which then counts as the original.
    """

    def __init__(
        self, begun: Round[AnyNetwork], recipe: Recipe, photos: Photos, new: Features, old: Features, unlabelled: Tensor
    ) -> None:
        self.round, self.photos, model = begun, photos, begun.model
        self._new = new = Features(new.views.cpu(), new.labels.cpu())
        assert model.head is not None
        _check_labels(begun, new.labels)
        self._fresh = Counter(new.labels[begun.memory.labels_of(new.views[0]) != new.labels].tolist())
        memory = begun.memory.with_photos(unlabelled, torch.full((len(unlabelled),), UNLABELLED))
        memory = memory.with_photos(old.views[0], old.labels).with_photos(new.views[0], new.labels, corrects=True)
        choices = {name: getattr(begun.options, name) for name in ("revise_old", "use_names", "seed")}
        self._memory = with_names(model, with_settings(memory, recipe, **choices))

        trained = [row for row in begun.rows_to("add", "replace", "extend") if memory.counts[row]]
        is_headless = bool(memory.added.all())
        self.recipe = recipe if trained and not is_headless else Auto()  # the others place new rows against old ones
        self._solver = Solver(self._memory) if type(self.recipe) is Auto else None
        trained = [] if is_headless else trained
        self.order = [*sorted(set(range(len(model.head.bias))) - set(trained)), *trained]
        self.n_base, self.before = len(self.order) - len(trained), model.head.rows(self.order)
        self.task = self._solver.task if self._solver else self._task_of_whole_head(old)
        if self.task is not None:
            self.task.check()

    def start(self) -> Head:
        """Return the raw head before any training."""
        if self.task is None:
            return self.before.clone()
        raw = self.recipe.prepare(self.task)
        self.recipe.constrain(raw.weight, self.task.n_base)
        return self._in_order(raw)

    def train(self) -> Head:
        """Return the raw head after the recipe's own schedule."""
        return self.before.clone() if self.task is None else self._in_order(train(self.recipe, [self.task]).rows(0))

    def finish(self, raw: Head) -> Head:
        return self._solution(raw).head.rows(self.order)

    def conclude(
        self, raw: Head, keep_statistics: bool | None = None, shown: Head | None = None
    ) -> tuple[AnyNetwork, Report]:
        """Return the taught model, and what to expect of it. A finished head that is `shown` is kept as it is."""
        model, memory, solution = self.round.model, self._memory, self._solution(raw)
        if shown is not None:
            solution = solution._replace(
                head=Head(*(part.cpu() for part in shown)).rows(torch.tensor(self.order).argsort())
            )
        counts = {
            action: {model.classes.names[row]: self._fresh[row] for row in self.round.rows_to(*actions)}
            for action, actions in {"add": ["add"], "replace": ["replace"], "extend": ["extend", "correct"]}.items()
        }
        if wanted := photos_wanted_again(memory, model.classes.names):
            warnings.warn(wanted, stacklevel=4)
        is_solved, keeps = self._solver is not None, model.keeps_memory if keep_statistics is None else keep_statistics
        lesson = Lesson(
            self.round.rows_to("add", "replace", "extend"),
            self._changes(solution.head),
            self._files(),
            self.photos.copies,
            is_solved,
        )
        taught = replace(
            model,
            head=solution.head,
            memory=(memory if is_solved else memory.settled(solution.head)) if keeps else None,
            keeps_memory=keeps,
            history=(*model.history, *(Change(action, photos) for action, photos in counts.items() if photos)),
        )
        return taught, make_report(model, memory, solution, lesson)

    @property
    def _solvers_rows(self) -> Tensor:
        """The positions, in `order`, of the rows of the solver's task."""
        assert self._solver is not None
        return torch.tensor(self.order).argsort()[
            torch.cat([(~self._memory.added).nonzero()[:, 0], self._solver.placed])
        ]

    def _in_order(self, raw: Head) -> Head:
        if self._solver is None:
            return raw
        head = Head(*map(torch.zeros_like, self.before))
        head.weight[self._solvers_rows, : self._memory.own_width], head.bias[self._solvers_rows] = raw
        return head

    def _solution(self, raw: Head) -> Solution:
        raw, memory = Head(raw.weight.cpu(), raw.bias.cpu()), self._memory
        if self._solver is not None:
            own = Head(raw.weight[:, : memory.own_width], raw.bias).rows(self._solvers_rows)
            return within_limit(memory, self._solver.solve(own))
        assert self.task is not None
        finished = self.recipe.finish(raw, self.task).rows(torch.tensor(self.order).argsort())
        is_correction = torch.isin(memory.labels, torch.tensor(self.round.rows_to("correct"), dtype=torch.long))
        return solve(replace(memory.settled(finished), corrects=memory.corrects & is_correction))

    def _task_of_whole_head(self, old: Features) -> Task:
        """An extended class trains on its remembered photos too."""
        places, earlier, (views, labels) = torch.tensor(self.order).argsort(), self.round.memory, self._new
        is_earlier = torch.isin(earlier.labels, torch.tensor(self.order[self.n_base :]))
        views = torch.cat([views, earlier.features[is_earlier].to(views).expand(len(views), -1, -1)], 1)
        labels = places[torch.cat([labels, earlier.labels[is_earlier]])] - self.n_base
        is_base = places[old.labels] < self.n_base
        base_data = (old.views[0].cpu()[is_base], places[old.labels][is_base]) if is_base.any() else (None, None)
        return Task(
            self.before.rows(slice(self.n_base)),
            views[:, labels >= 0],
            labels[labels >= 0],
            self.round.options.seed,
            *base_data,
        )

    def _changes(self, head: Head) -> list[str]:
        """Say what became of the classes that the model had already."""
        names, (views, labels) = self.round.model.classes.names, self._new
        given, right = Counter(labels.tolist()), Counter(labels[head.logits(views[0]).argmax(1) == labels].tolist())
        replaced = self.round.rows_to("replace")
        return [
            *([_dropped(self.round.model, replaced)] if replaced else []),
            *(f"{names[row]} has {_photos(self._fresh[row], 'more ')}" for row in self.round.rows_to("extend")),
            *(
                f"{names[row]} was given {_photos(given[row])}, and is now the answer for {right[row]}"
                for row in self.round.rows_to("correct")
            ),
        ]

    def _files(self) -> dict[int, str]:
        """Return the files of the round's own photos, by their positions in the memory, which ends with them."""
        samples = [*self.photos.old, *self.photos.new] if len(self.photos.new) == len(self._new.labels) else []
        first = len(self._memory.labels) - len(samples)
        return {at: str(each.image) for at, each in enumerate(samples, first) if hasattr(each.image, "__fspath__")}


def _checked(descriptions: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(descriptions, Mapping) or not all(isinstance(text, str) for text in descriptions.values()):
        raise MVCNError('`descriptions` maps labels to text, as in {"SKU-1182": "a carton of oat milk"}')
    cleaned = {clean_label(str(label)): clean_label(text) for label, text in descriptions.items()}
    if blank := [repr(label) for label, text in cleaned.items() if not (label and text)]:
        raise MVCNError(f"a description needs both a label and some words, unlike that of {abridge(blank)}")
    return cleaned


def _unknown(base: AnyNetwork, labels: Collection[str], descriptions: Mapping[str, str], options: Options) -> set[str]:
    """Return the described labels that neither the model nor the photos have."""
    given = replace(base.classes, names=[*base.classes.names, *labels])
    unknown = {label for label in descriptions if not given.rows(label)}
    uses_names = base.remembered().settings.use_names if options.use_names is None else options.use_names
    if descriptions and not reads_names(base):
        raise MVCNError(
            'descriptions need a model of images and text: add second_backbone="siglip" (--second-backbone siglip)'
        )
    if unknown and not uses_names:
        raise MVCNError(f"there is no photo of {abridge(sorted(unknown))}, and names are switched off (--no-names)")
    return unknown


def _check_labels(begun: Round, labels: Tensor) -> None:
    count, rows = len(begun.memory.added), begun.rows_to("add", "replace", "extend", "correct")
    if labels.ndim != 1 or labels.is_floating_point() or (labels >= count).any():
        raise MVCNError("each training image needs one label, the index of its class in the grown head")
    if not {*rows} - {*begun.model.classes.descriptions} <= {*labels.tolist()} <= {*rows}:
        raise MVCNError(
            f"the training set must hold every new class and no old one: labels {count - len(rows)} to {count - 1}; "
            "pass images of old classes as `base_data`"
        )


def _dropped(base: AnyNetwork, rows: Collection[int]) -> str:
    counts, names = photo_counts(base.history), [base.classes.names[row] for row in rows]
    taught = [
        f"{name} learnt from {_photos(counts[name], 'earlier ')}" if counts.get(name) else f"{name} learnt before"
        for name in names
    ]
    return f"Replacing drops all that {abridge(taught)}"


def _photos(count: int, kind: str = "") -> str:
    return f"{count} {kind}photo{'s' * (count != 1)}"
