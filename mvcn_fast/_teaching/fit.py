"""The second half of `Classifier.add`: the way of a round's photos into the memory and the head."""

import os
import warnings
from collections import Counter
from dataclasses import asdict, replace
from typing import Generic

import torch
from torch import Tensor

from mvcn_fast._backbones.classes import Change
from mvcn_fast._backbones.features import AFRESH, Extractor
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.batched import train
from mvcn_fast._recipes.recipe import Recipe
from mvcn_fast._recipes.task import Head, Task
from mvcn_fast._solver.estimates import within_limit
from mvcn_fast._solver.fit_head import with_settings
from mvcn_fast._solver.mvcn import Auto
from mvcn_fast._solver.solve import Solution, Solver, solve
from mvcn_fast._teaching.class_texts import with_names
from mvcn_fast._teaching.model import AnyModel
from mvcn_fast._teaching.report import Lesson, make_report, photos_wanted_again
from mvcn_fast._teaching.round import Examples, Round, count_of_photos, dropped_by_replacing


def teach(
    begun: Round[AnyModel], recipe: Auto, keep_statistics: bool | None = None, extractor: Extractor = AFRESH
) -> AnyModel:
    """Look at the round's photos, remember them, and solve the head."""
    new, old = (begun.examples(samples, extractor) for samples in (begun.photos.new, begun.photos.old))
    fit = Fit(begun, recipe, new, old, begun.unlabelled_examples(begun.photos.unlabelled, extractor))
    return fit.conclude(fit.train(), keep_statistics)


class Fit(Generic[AnyModel]):
    """A recipe on a round's features. A training loop takes `start`, and gives its raw head to `finish`.

    Those heads have their rows in `order`: first the `n_base` that stay, and then those that train. `Auto` trains
    MVCN's rows for the solver. Any other recipe makes the whole head, which then counts as the original.
    """

    def __init__(
        self, begun: Round[AnyModel], recipe: Recipe, new: Examples, old: Examples, unlabelled: Examples
    ) -> None:
        self.round, self._new, self._old, model, memory = begun, new, old, begun.model, begun.memory
        _check_labels(begun, new.labels)
        self._fresh = Counter(new.labels[memory.labels_of(new.views[0], new.digests) != new.labels].tolist())
        for each in (unlabelled, old, new):
            memory = memory.with_photos(each.views[0], each.labels, each.digests, each is new, each.middles)
        choices = {name: getattr(begun.options, name) for name in ("revise_old", "use_names", "seed")}
        self._memory = with_names(model, with_settings(memory, recipe, **choices))

        trained = [row for row in begun.rows_to("add", "replace", "extend") if memory.counts[row]]
        is_headless = bool(memory.added.all())
        self.recipe = recipe if trained and not is_headless else Auto()  # the others place new rows against old ones
        self._solver = Solver(self._memory) if isinstance(self.recipe, Auto) else None
        trained = [] if is_headless else trained
        self.order = [*sorted(set(range(len(model.head.bias))) - set(trained)), *trained]
        self.n_base, self.before = len(self.order) - len(trained), model.head.rows(self.order)
        self.task = self._solver.placement.task if self._solver else self._task_of_whole_head(old)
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

    def conclude(self, raw: Head, keep_statistics: bool | None = None, shown: Head | None = None) -> AnyModel:
        """Return the taught model, with its report. A finished head that is `shown` is kept as it is."""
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
            self.round.photos.copies,
            is_solved,
        )
        report, limit = make_report(model, memory, solution, lesson), getattr(self.recipe, "max_forgetting", None)
        if is_solved and limit is not None and round(loss := report.measured_base_loss or 0, 3) > limit:
            raise MVCNError(
                f"the photos of old classes lose {loss:.0f} points to each other's corrections, so max_forgetting "
                f"cannot hold them to {limit:g}: raise it, or add more photos of those classes with --extend"
            )
        return replace(
            model,
            head=solution.head,
            memory=(memory if is_solved else memory.settled(solution.head)) if keeps else None,
            typical=model.typical if keeps else None,
            keeps_memory=keeps,
            settings=asdict(memory.settings),
            history=(*model.history, *(Change(action, photos) for action, photos in counts.items() if photos)),
            report=report,
        )

    @property
    def _solvers_rows(self) -> Tensor:
        """The positions, in `order`, of the rows of the solver's task."""
        assert self._solver is not None
        return torch.tensor(self.order).argsort()[
            torch.cat([(~self._memory.added).nonzero()[:, 0], self._solver.placement.classes])
        ]

    def _in_order(self, raw: Head) -> Head:
        if self._solver is None:
            return raw
        head = Head(*map(torch.zeros_like, self.before))
        head.weight[self._solvers_rows, : self._memory.own_width], head.bias[self._solvers_rows] = raw
        return head

    def _solution(self, raw: Head) -> Solution:
        raw, memory = Head(raw.weight.cpu(), raw.bias.cpu()), self._memory
        if self._solver is not None and isinstance(self.recipe, Auto):
            own = Head(raw.weight[:, : memory.own_width], raw.bias).rows(self._solvers_rows)
            placed = None if self.task is None else self._solver.placement.finish(own, self.recipe)
            return within_limit(memory, self._solver.solve(placed))
        assert self.task is not None
        finished = self.recipe.finish(raw, self.task).rows(torch.tensor(self.order).argsort())
        is_correction = torch.isin(memory.labels, torch.tensor(self.round.rows_to("correct"), dtype=torch.long))
        return solve(replace(memory.settled(finished), corrects=memory.corrects & is_correction))

    def _task_of_whole_head(self, old: Examples) -> Task:
        """An extended class trains on its remembered photos too."""
        places, earlier, (views, labels, *_) = torch.tensor(self.order).argsort(), self.round.memory, self._new
        is_earlier = torch.isin(earlier.labels, torch.tensor(self.order[self.n_base :]))
        views = torch.cat([views, earlier.features[is_earlier].to(views).expand(len(views), -1, -1)], 1)
        labels = places[torch.cat([labels, earlier.labels[is_earlier]])] - self.n_base
        is_base = places[old.labels] < self.n_base
        base_data = (old.views[0][is_base], places[old.labels][is_base]) if is_base.any() else (None, None)
        return Task(
            self.before.rows(slice(self.n_base)),
            views[:, labels >= 0],
            labels[labels >= 0],
            self.round.seed,
            *base_data,
        )

    def _changes(self, head: Head) -> list[str]:
        """Say what became of the classes that the model had already."""
        names, (views, labels, *_) = self.round.model.classes.names, self._new
        answers = torch.cat([head.logits(part).argmax(1) for part in views[0].split(2048)])
        given, right = Counter(labels.tolist()), Counter(labels[answers == labels].tolist())
        replaced = self.round.rows_to("replace")
        return [
            *([dropped_by_replacing(self.round.model, replaced)] if replaced else []),
            *(f"{names[row]} has {count_of_photos(self._fresh[row], 'more ')}" for row in self.round.rows_to("extend")),
            *(
                f"{names[row]}: {right[row]} of its {count_of_photos(given[row])} "
                f"{'is' if right[row] == 1 else 'are'} now right"
                for row in self.round.rows_to("correct")
            ),
        ]

    def _files(self) -> dict[int, str]:
        """Return the files of the round's own photos, by their positions in the memory."""
        return {
            at: str(sample.image)
            for samples, found in [(self.round.photos.old, self._old), (self.round.photos.new, self._new)]
            if len(samples) == len(found.labels)  # a user's own loader may not tell its files
            for at, sample in zip(self._memory.find(found.views[0], found.digests).tolist(), samples, strict=True)
            if isinstance(sample.image, os.PathLike)
        }


def _check_labels(begun: Round, labels: Tensor) -> None:
    count, rows = len(begun.memory.added), begun.rows_to("add", "replace", "extend", "correct")
    if labels.ndim != 1 or labels.is_floating_point() or (labels >= count).any():
        raise MVCNError("each training image needs one label, the index of its class in the grown head")
    if not {*rows} - {*begun.model.classes.descriptions} <= {*labels.tolist()} <= {*rows}:
        raise MVCNError(
            f"the training set must hold every new class and no old one: labels {count - len(rows)} to {count - 1}; "
            "pass images of old classes as `base_data`"
        )
