"""What a model keeps for later rounds.

A tensor without a "/" in its name has an entry for each of "classes". One named "group/…" has an entry for each of
"group/rows". Both hold rows of the head, and -1 stands for no class.
"""

from dataclasses import replace

import torch
from torch import Tensor

from mvcn_fast._head import memory
from mvcn_fast._head.second.parts import evenly, own_task, ranks_in_class, second
from mvcn_fast._head.second.unlabelled import labelled_photos, related
from mvcn_fast._head.task import Head, Task

_BYTES = 4_000_000  # for the photos' features, at two bytes a number


@torch.no_grad()
def remember(task: Task, head: Head) -> dict[str, Tensor]:
    """The memory of the model whose finished head is `head`, on the CPU."""
    kept = memory.remember(own_task(task))
    if task.second_width:
        kept |= _photos(task) | _unrevised(task, head)
    else:  # the new photos alone, so that their classes can be extended
        kept |= _photos(replace(task, base_features=None, base_labels=None, unlabelled=None))
    return {name: values.cpu() for name, values in kept.items()}


def remembered_photos(task: Task) -> tuple[Tensor, Tensor]:
    """Features and rows. There are none from rounds without a second backbone."""
    features, plain = task.memory.get("photos/features"), task.features[0]
    if features is None or features.shape[1] != plain.shape[1]:
        return plain[:0], task.labels[:0]
    return features.to(plain), task.memory["photos/rows"].to(task.labels)


def remembered_biases(task: Task) -> tuple[Tensor, Tensor]:
    """The biases that revised rows had before, and those rows. A revision changes no weight on the own features."""
    if "unrevised/rows" not in task.memory:
        return task.base.bias[:0], task.labels[:0]
    return task.memory["unrevised/bias"].to(task.base.bias), task.memory["unrevised/rows"].to(task.labels)


def _photos(task: Task) -> dict[str, Tensor]:
    """Labelled photos from every class in turn. Unlabelled ones may claim half of the room, related ones first."""
    (earlier, earlier_rows), (photos, rows) = remembered_photos(task), labelled_photos(task)
    photos, rows = torch.cat([photos, earlier[earlier_rows >= 0]]), torch.cat([rows, earlier_rows[earlier_rows >= 0]])
    given, near = photos[:0] if task.unlabelled is None else task.unlabelled, task.derived(related)
    pools = [torch.cat([earlier[earlier_rows < 0], given[near]]), given[~near]]
    room = _BYTES // (2 * photos.shape[1])
    chosen = ranks_in_class(rows).argsort(stable=True)[: room - min(len(pools[0]), room // 2)].sort().values
    features = photos[chosen]
    for pool in pools:
        if len(features) < room:
            features = torch.cat([features, evenly(pool, room - len(features))])
    rows = torch.cat([rows[chosen], rows.new_full((len(features) - len(chosen),), -1)])
    largest = torch.finfo(torch.float16).max
    return {"photos/features": features.clamp(-largest, largest).half(), "photos/rows": rows}


def _unrevised(task: Task, head: Head) -> dict[str, Tensor]:
    biases, rows = remembered_biases(task)
    before, after = (second(weight[: task.n_base], task).any(1) for weight in (task.base.weight, head.weight))
    fresh = (after & ~before & ~torch.isin(torch.arange(task.n_base, device=rows.device), rows)).nonzero()[:, 0]
    return {"unrevised/bias": torch.cat([biases, task.base.bias[fresh]]), "unrevised/rows": torch.cat([rows, fresh])}
