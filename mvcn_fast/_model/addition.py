"""One round of adding classes: what lasts between its fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from mvcn_fast._head.recipe import Recipe
from mvcn_fast._head.task import Head
from mvcn_fast._model.classes import Change


@dataclass(frozen=True, eq=False)
class Addition:
    """Recipes see the base rows first, and then the novel ones."""

    base_rows: list[int]
    novel_rows: list[int]
    base: Head
    """As the round found it, like `statistics`."""
    statistics: Mapping[str, Tensor]
    seed: int = 0
    recipe: Recipe | None = None
    """Of the last fit, like `raw`."""
    raw: Head | None = None
    revise_old: bool = False
    replaced_rows: Sequence[int] = ()
    """Among the novel rows, like `extended_rows`, which also learn from what is remembered of their earlier photos."""
    extended_rows: Sequence[int] = ()
    corrected_rows: Sequence[int] = ()
    """Among the base rows."""
    history: Sequence[Change] = ()
    """Before the round."""

    @classmethod
    def to(cls, head: Head, statistics: Mapping[str, Tensor], novel_rows: Sequence[int], seed: int = 0) -> "Addition":
        """The round that trains `novel_rows` of a head that has them already."""
        base_rows = sorted(set(range(len(head.weight))) - set(novel_rows))
        return cls(base_rows, list(novel_rows), Head(*(part[base_rows] for part in head)), statistics, seed)

    @property
    def order(self) -> list[int]:
        return self.base_rows + self.novel_rows
