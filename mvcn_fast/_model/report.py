"""What a fit has probably done, in the user's class names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mvcn_fast._data.samples import abridge
from mvcn_fast._head.estimates import Estimates
from mvcn_fast._head.recipe import Recipe
from mvcn_fast._head.task import Task
from mvcn_fast._model.advice import next_step


@dataclass(frozen=True)
class Report:
    """Accuracies are in percent and losses in points. `learn.report` holds the one of the last fit."""

    images: dict[str, int]
    estimated_accuracy: dict[str, float | None]
    """Per new class, among all classes; None where its images do not allow an estimate."""
    estimated_base_loss: float | None
    """None for a round of corrections alone."""
    measured_base_loss: float | None
    """On `base_data`, where there is some."""
    at_risk: dict[str, float]
    """The old classes that may lose most, with the estimated share of their images."""
    confusable: list[tuple[str, str]]
    # The report in an export of format 1 has only the fields above.
    accuracy_range: tuple[float, float] | None = None
    """Of the mean over the new classes."""
    base_loss_range: tuple[float, float] | None = None
    base_photos_needed: int | None = None
    """Where the old photos cannot vouch for `max_forgetting`, how many would."""
    base_photos_flatter: bool = False
    """Whether the model seems to have been trained on the old photos."""
    duplicates: Sequence[Sequence[str]] = ()
    """Groups of copies of one photo, each of which counted once."""
    conflicts: Sequence[Sequence[str]] = ()
    """Groups of copies of one photo under different labels."""
    next_step: str | None = None
    changes: Sequence[str] = ()
    """What became of the classes that the model had already."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "duplicates": (), "conflicts": ()}  # an exported Learner names none of the user's files

    def __str__(self) -> str:
        lines = [*self.changes, *(self._estimates() if self.images else ())]
        if self.measured_base_loss is not None:
            lines.append(f"Measured loss on your old photos: {self.measured_base_loss:.1f} points")
        if self.at_risk:
            lines.append(f"Old classes most at risk: {', '.join(self.at_risk)}")
        lines += [f"Warning: {warning}" for warning in self._warnings()]
        return "\n".join([*lines, f"Next step: {self.next_step}"] if self.next_step else lines)

    def _estimates(self) -> Iterator[str]:
        width = max(len("New class"), *map(len, self.images))
        yield f"{'New class':{width}}  Photos  Estimated accuracy"
        for name, accuracy in self.estimated_accuracy.items():
            shown = "unknown" if accuracy is None else f"{accuracy:.0f}%"
            yield f"{name:{width}}  {self.images[name]:6}  {shown:>18}"
        if self.accuracy_range:
            yield "Estimated accuracy on the new classes together: {:.0f} to {:.0f}%".format(*self.accuracy_range)
        if self.base_loss_range != (0, 0):  # or there are no old classes
            span = "{:.1f} to {:.1f} points, most likely ".format(*self.base_loss_range) if self.base_loss_range else ""
            yield f"Estimated loss on old classes: {span}{self.estimated_base_loss:.1f}"

    def _warnings(self) -> list[str]:
        warnings = [f"{a} and {b} are hard to tell apart; more photos of both will help" for a, b in self.confusable]
        if self.duplicates:
            warnings.append(f"these are copies of one photo, and count once: {_listed(self.duplicates)}")
        if self.conflicts:
            warnings.append(f"one photo is under two labels: {_listed(self.conflicts)}")
        if self.base_photos_flatter:
            warnings.append("the model seems to have been trained on your old photos, so it loses more on others")
        if self.base_photos_needed:
            warnings.append(
                "your old photos are too few to vouch for max_forgetting: "
                f"{self.base_photos_needed} that the model was not trained on would do"
            )
        return warnings


def make_report(found: Estimates, task: Task, recipe: Recipe, names: Sequence[str]) -> Report:
    """`names` are in the order of the head's rows."""
    novel = names[task.n_base :]
    accuracies = dict(zip(novel, found.novel_accuracy, strict=True))
    return Report(
        images=dict(zip(novel, task.labels.bincount().tolist(), strict=True)),
        estimated_accuracy=accuracies,
        estimated_base_loss=found.base_loss,
        measured_base_loss=found.measured_base_loss,
        at_risk={names[row]: share for row, share in found.at_risk},
        confusable=[(novel[first], novel[second]) for first, second in found.confusable],
        accuracy_range=found.accuracy_range,
        base_loss_range=found.base_loss_range,
        base_photos_needed=found.base_photos_needed,
        base_photos_flatter=found.base_photos_flatter,
        next_step=next_step(found, task, recipe, min(novel, key=lambda name: accuracies[name] or 0)),
    )


def _listed(groups: Sequence[Sequence[str]]) -> str:
    return abridge([" = ".join(group[:5]) + (" = ..." if group[5:] else "") for group in groups], 20)
