"""What a classifier remembers of photos, by class.

A tensor without a "/" in its name has an entry for each of "classes", and one named "group/…" for each of "group/rows".
Those two hold rows of the head, or -1 for no class.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from mvcn_fast._head.task import Head


def renumbered(
    statistics: Mapping[str, Tensor], rows: Mapping[int, int], device: torch.device | str
) -> dict[str, Tensor]:
    """`statistics` with their classes renumbered by `rows`, less those that `rows` lacks."""
    rows, result = {**rows, -1: -1}, {}
    for name, values in statistics.items():
        index = f"{name.partition('/')[0]}/rows" if "/" in name else "classes"
        classes = statistics[index].tolist()
        if kept := [entry for entry, row in enumerate(classes) if row in rows]:
            result[name] = (
                torch.tensor([rows[classes[entry]] for entry in kept]) if name == index else values[kept]
            ).to(device)
    return result


def earlier_photos(statistics: Mapping[str, Tensor], row: int, width: int) -> Tensor | None:
    """The features of the photos that a class has learnt from, where they were kept."""
    features = statistics.get("photos/features")
    if features is None or features.shape[1] != width or row not in statistics["photos/rows"]:
        return None
    return features[statistics["photos/rows"] == row].float()


def without_likely(statistics: Mapping[str, Tensor], head: Head, rows: Sequence[int]) -> dict[str, Tensor]:
    """Less the unlabelled photos that `head` gives to `rows`, since they may be photos of those classes."""
    features = statistics.get("photos/features")
    if features is None or features.shape[1] != head.weight.shape[1]:
        return dict(statistics)
    is_likely = torch.isin(head.logits(features.float()).argmax(1), torch.tensor(rows, dtype=torch.long))
    kept = ~(is_likely & (statistics["photos/rows"] < 0))
    return {name: values[kept] if name.startswith("photos/") else values for name, values in statistics.items()}


def merged_statistics(
    statistics: Mapping[str, Tensor], rows: Sequence[int], biases: Tensor, bias: float
) -> dict[str, Tensor]:
    """With the first of `rows` standing for them all. They had the `biases`, and it now has `bias`."""
    result, members = {name: values.clone() for name, values in statistics.items()}, torch.tensor(rows)
    if "photos/rows" in result:
        is_shown, is_member = (
            torch.isin(members, result["photos/rows"]).all(),
            torch.isin(result["photos/rows"], members),
        )
        result["photos/rows"][is_member] = rows[0]
        if not is_shown:  # photos of only a part of it would make the rest look unfamiliar
            result = {
                name: values[~is_member] if name.startswith("photos/") else values for name, values in result.items()
            }
    if "classes" in result:
        is_member = torch.isin(result["classes"], members)
        for name in [name for name in result if "/" not in name and name != "classes"]:
            result[name][is_member] = result[name][is_member].mean(0)
        if is_member.sum() < len(rows):  # nothing is known of a part of it, so it counts as an original class
            result = {name: values if "/" in name else values[~is_member] for name, values in result.items()}
    if "unrevised/rows" in result and (is_member := torch.isin(result["unrevised/rows"], members)).any():
        revision = (biases[result["unrevised/rows"]] - result["unrevised/bias"])[is_member].mean()
        result["unrevised/bias"][is_member] = bias - revision
        result["unrevised/rows"][is_member.nonzero()[0]] = rows[0]
        unique = ~is_member | (is_member.cumsum(0) == 1)
        result |= {name: result[name][unique] for name in ("unrevised/rows", "unrevised/bias")}
    return result
