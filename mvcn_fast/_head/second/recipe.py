"""The recipe for a second backbone."""

from dataclasses import dataclass

from mvcn_fast._errors import MVCNError
from mvcn_fast._head.auto import Auto
from mvcn_fast._head.second.limit import affordable_shift, loss_among_old
from mvcn_fast._head.second.parts import logit_unit
from mvcn_fast._head.second.rounds import at_once, finished_heads
from mvcn_fast._head.sgd import Schedule
from mvcn_fast._head.task import Head, Task

_BALANCE = 1.5  # logit units for a balance of 1


@dataclass(frozen=True, kw_only=True)
class TwoBackbones(Auto):
    """`Auto`, plus what a second backbone sees in the new, old and unlabelled photos.

    The head has a closed form, so it does not depend on how the raw rows are trained. Without a second backbone old
    and unlabelled photos have nothing to teach, and this is `Auto`.
    """

    revise_old: bool = False
    """Whether the old classes' scores may change. They do where there are photos of most old classes."""

    def prepare(self, task: Task) -> Head:
        if not task.second_width:
            return super().prepare(task)
        if self.max_forgetting is not None and task.base_features is None:
            raise MVCNError("max_forgetting needs images of the old classes: pass base_data, or use balance")
        return task.derived(finished_heads).kept.clone()

    def schedule(self, task: Task) -> Schedule:
        schedule = super().schedule(task)
        return schedule._replace(steps=0) if task.second_width else schedule

    def finish(self, raw: Head, task: Task) -> Head:
        if not task.second_width:
            return super().finish(raw, task)
        kept, revised = task.derived(finished_heads)
        spread = _BALANCE * task.derived(at_once).task.derived(logit_unit)
        # No shift of the new classes wins back the photos that revised old classes take from each other.
        affordable = self.max_forgetting is None or loss_among_old(revised, task) <= 0
        head = (revised if self.revise_old and affordable else kept).clone()
        head.bias[task.n_base :] += self.balance * spread
        if self.max_forgetting is not None:
            head.bias[task.n_base :] += affordable_shift(head, task, self.max_forgetting, spread)
        return head
