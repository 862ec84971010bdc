"""The one way in which classes are added, whichever loop trains the rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor

from mvcn_fast._data.duplicates import Copies
from mvcn_fast._errors import MVCNError
from mvcn_fast._head.auto import Auto
from mvcn_fast._head.correction import corrected
from mvcn_fast._head.estimates import Estimates, estimate
from mvcn_fast._head.first_head import FirstHead, estimate_first
from mvcn_fast._head.recipe import Recipe
from mvcn_fast._head.second.estimates import estimate as estimate_second
from mvcn_fast._head.second.memory import remember
from mvcn_fast._head.second.recipe import TwoBackbones
from mvcn_fast._head.solver import train
from mvcn_fast._head.task import Head, Task
from mvcn_fast._model.addition import Addition
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.extending import with_earlier_photos
from mvcn_fast._model.features import Features
from mvcn_fast._model.layers import LinearHead
from mvcn_fast._model.report import Report, make_report
from mvcn_fast._model.rounds import history_after, notes_on_known_classes
from mvcn_fast._model.statistics import renumbered


@dataclass(frozen=True, kw_only=True)
class Unchanged(Recipe):
    """For a round of corrections alone, which are in the task's base head."""

    steps: int = 0
    lr: float | None = 0.0

    def prepare(self, task: Task) -> Head:
        return task.base.clone()

    def finish(self, raw: Head, task: Task) -> Head:
        return task.base.clone()


@dataclass(frozen=True, eq=False)
class Fit:
    """A recipe on a classifier's latest round. Its heads have the base rows first, as recipes see them."""

    classifier: Classifier
    addition: Addition
    recipe: Recipe
    task: Task
    given: Features
    """The round's own photos, labelled by row."""
    counts: Mapping[int, int]
    """By row, how many of them the class had not learnt from."""
    copies: Copies = Copies([], [])  # noqa: RUF009
    """Those among the photos, for the report."""

    @classmethod
    def of(
        cls,
        classifier: Classifier,
        recipe: Recipe,
        new: Features,
        old: Features | None = None,
        unlabelled: Tensor | None = None,
    ) -> "Fit":
        """The labels of the `new` and the `old` classes' features are rows of the classifier's head."""
        addition = classifier.addition
        assert addition is not None
        n_base, device = len(addition.base_rows), new.views.device
        position = torch.tensor(addition.order, device=device).argsort()
        base_position = {row: at for at, row in enumerate(addition.base_rows)}
        if new.labels.ndim != 1 or new.labels.is_floating_point() or new.labels.max() >= len(position):
            raise MVCNError("each training image needs one label, the index of its class in the grown head")
        if set(new.labels.tolist()) != {*addition.novel_rows, *addition.corrected_rows}:
            raise MVCNError(
                f"the training set must hold every new class and no old one: labels {n_base} to {len(position) - 1}; "
                "pass images of old classes as `base_data`"
            )
        counts = Counter(new.labels.tolist())
        is_correction = torch.isin(new.labels, new.labels.new_tensor(addition.corrected_rows))
        own = Features(new.views[:, ~is_correction], new.labels[~is_correction]) if addition.corrected_rows else new
        own, fresh = with_earlier_photos(own, addition)
        memory = renumbered(addition.statistics, base_position, device)
        task = Task(
            base=Head(*(part.to(device) for part in addition.base)),
            features=own.views,
            labels=position[own.labels] - n_base,
            seed=addition.seed,
            memory=memory if "classes" in memory or classifier.second_width else {},
            added=[base_position[row] for row in classifier.classes.added if row in base_position],
            base_features=None if old is None else old.views[0],
            base_labels=None if old is None else position[old.labels],
            second_width=classifier.second_width,
            unlabelled=unlabelled,
        )
        if addition.corrected_rows:
            photos = new.views[:, is_correction], position[new.labels[is_correction]]
            vouching = task.base_features, task.base_labels
            task = replace(task, base=corrected(task.base, *photos, memory, task.second_width, *vouching))
        return cls(classifier, addition, _suited(recipe, task, addition.revise_old), task, new, {**counts, **fresh})

    @property
    def before(self) -> Head:
        """The head that the fit found."""
        assert self.classifier.head is not None
        return Head(*(part[self.addition.order] for part in self.classifier.head))

    def layers(self) -> LinearHead:
        """The network's last layers, with their rows in this fit's order, for a loop that trains them in place."""
        layers, order = self.classifier.layers(), self.addition.order
        layers.order = None if order == sorted(order) else order
        return layers

    def start(self) -> Head:
        """The raw head for another loop to train: where the last fit of this recipe stopped, or else a new one."""
        if self.addition.raw is not None and self.addition.recipe == self.recipe:
            return Head(*(part.to(self.task.features.device, copy=True) for part in self.addition.raw))
        raw = self.recipe.prepare(self.task)
        self.recipe.constrain(raw.weight, self.task.n_base)
        return raw

    def solve(self) -> Head:
        """The raw head after the recipe's own schedule."""
        return Head(*(part[0] for part in train(self.recipe, [self.task])))

    def finish(self, raw: Head) -> Head:
        return self.recipe.finish(raw, self.task)

    def conclude(self, raw: Head, finished: Head, keep_statistics: bool = True) -> tuple[Classifier, Report]:
        """The classifier with the finished head, and what to expect of it."""
        before, order = self.classifier, self.addition.order
        head = Head(*(part.cpu()[torch.tensor(order).argsort()] for part in finished))
        statistics = self.addition.statistics
        if self.addition.novel_rows:
            statistics = renumbered(remember(self.task, finished), dict(enumerate(order)), "cpu")
        addition = replace(self.addition, recipe=self.recipe, raw=Head(*(part.cpu() for part in raw)))
        after = replace(
            before,
            head=head,
            statistics=statistics if keep_statistics else {},
            history=history_after(before, self.counts),
            addition=addition if keep_statistics else replace(addition, statistics={}),
        )
        return after, self._report(finished, head)

    def _report(self, finished: Head, head: Head) -> Report:
        """`head` is `finished` in the classifier's order."""
        labels = self.given.labels.cpu()
        right = (
            Counter(labels[head.logits(self.given.views[0].cpu()).argmax(1) == labels].tolist())
            if self.addition.corrected_rows
            else {}
        )
        if self.addition.novel_rows:
            names = [self.classifier.classes.names[row] for row in self.addition.order]
            report = make_report(self._estimate(finished), self.task, self.recipe, names)
        else:
            report = Report({}, {}, None, None, {}, [])
        old, rows = self.task.base_features, self.task.base_labels
        if (
            self.addition.corrected_rows and old is not None and rows is not None
        ):  # the task's base is corrected already
            then, now = self.addition.base.logits(old.cpu()).argmax(1), finished.logits(old).argmax(1).cpu()
            lost = int((then == rows.cpu()).sum() - (now == rows.cpu()).sum())
            report = replace(report, measured_base_loss=100 * lost / len(old))
        return replace(
            report, changes=notes_on_known_classes(self.classifier, self.counts, right), **self.copies._asdict()
        )

    def _estimate(self, finished: Head) -> Estimates:
        if isinstance(self.recipe, FirstHead):
            return estimate_first(self.task)
        limit = getattr(self.recipe, "max_forgetting", None)
        return (estimate_second if isinstance(self.recipe, TwoBackbones) else estimate)(
            finished, self.task, max_forgetting=limit
        )


def _suited(recipe: Recipe, task: Task, revise_old: bool) -> Recipe:
    """`recipe`, unless the task is of a kind that it was not made for."""
    if not len(task.labels):
        return Unchanged()
    if not task.n_base:  # the other recipes place new classes against old ones
        return FirstHead()
    task.check()
    return (
        TwoBackbones(**asdict(recipe), revise_old=revise_old) if task.second_width and type(recipe) is Auto else recipe
    )
