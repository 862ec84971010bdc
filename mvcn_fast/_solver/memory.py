"""Everything that a model was taught, from which its head is solved after every change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._recipes.task import Head

UNLABELLED = -1
MOST_PHOTOS = 100_000
"""Labelled and unlabelled together."""

_SAME_PHOTO = 6e-4  # of a feature's length: three times what half precision moves it by
_OF_PHOTOS = ("features", "labels", "corrects", "digests", "middles")
_TENSORS = ("added", *_OF_PHOTOS)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The user's choices, which last until they choose again."""

    revise_old: bool | None = None
    """Whether every photo and name may move the original rows. None means: where there is a second backbone."""
    use_names: bool = True
    balance: float = 0.0
    max_forgetting: float | None = None
    seed: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Memory:
    """A value on the CPU. Classes are rows of the head, and the order of the photos means nothing."""

    original: Head
    """The head before any teaching, shape (classes, width). The rows of added classes are never read."""
    added: Tensor
    """Whether each class's row is made from photos and names alone, shape (classes,)."""
    features: Tensor
    """Of the photos, shape (photos, width), in half precision. A second backbone's are zero until it has seen one."""
    labels: Tensor
    """Each photo's row, or `UNLABELLED`."""
    corrects: Tensor
    """Whether each photo moves its class's row even where that is an original one and `revise_old` is off."""
    digests: Tensor
    """Of each photo's pixels. 0 for one that came as features alone, or from a file of format 3 or earlier."""
    middles: Tensor
    """The first backbone's middle stage for each photo, in half precision. Zero where that was not taken."""
    second_width: int = 0
    """How many of the features, the last ones, are a second backbone's. They have length 1 for each photo."""
    names: Tensor | None = None
    """Unit embeddings of the classes' names, shape (classes, k), to compare with the last k features."""
    settings: Settings = Settings()

    @classmethod
    def of(cls, head: Head, second_width: int = 0) -> "Memory":
        """Return the memory of a head that has been taught nothing."""
        return cls(
            original=head,
            added=torch.zeros(len(head.bias), dtype=torch.bool),
            features=head.weight[:0].half(),
            labels=torch.zeros(0, dtype=torch.long),
            corrects=torch.zeros(0, dtype=torch.bool),
            digests=torch.zeros(0, dtype=torch.long),
            middles=torch.zeros(0, 0).half(),
            second_width=second_width,
        )

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], second_width: int, settings: Settings) -> "Memory":
        original, names = Head(tensors["original.weight"], tensors["original.bias"]), tensors.get("names")
        tensors = {"digests": torch.zeros_like(tensors["labels"]), "middles": tensors["features"][:, :0], **tensors}
        found = {name: tensors[name] for name in _TENSORS}
        return cls(original=original, names=names, second_width=second_width, settings=settings, **found)

    def tensors(self) -> dict[str, Tensor]:
        """Return all but `second_width` and `settings`, under the names that a file gives them."""
        original = {"original.weight": self.original.weight, "original.bias": self.original.bias}
        names = {} if self.names is None else {"names": self.names}
        # Early releases of safetensors cannot read an empty tensor.
        kept = {name: getattr(self, name) for name in _TENSORS if name != "middles" or self.middles.numel()}
        return {**original, **kept, **names}

    @property
    def own_width(self) -> int:
        return self.features.shape[1] - self.second_width

    @property
    def counts(self) -> Tensor:
        """The number of labelled photos of each class."""
        return self.labels[self.labels >= 0].bincount(minlength=len(self.added))

    @property
    def is_whole(self) -> Tensor:
        """Whether every backbone has seen each photo. One that came later has not seen the earlier photos."""
        if not self.second_width:
            return torch.ones_like(self.corrects)
        return self.features[:, self.own_width :].any(1)

    @property
    def revises_old(self) -> bool:
        return self.second_width > 0 if self.settings.revise_old is None else self.settings.revise_old

    def labels_of(self, features: Tensor, digests: Tensor | None = None) -> Tensor:
        """Return the row that each photo is remembered under, or `UNLABELLED`."""
        return F.pad(self.labels, (0, 1), value=UNLABELLED)[self.find(features, digests)]

    def find(self, features: Tensor, digests: Tensor | None = None) -> Tensor:
        """Return the position of each photo in the memory, or -1.

        A photo is known by its digest. Only where it or a remembered one has none do the model's own features decide.
        """
        places = self.labels.new_full((len(features),), -1)
        if not len(self.labels):
            return places
        digests, (ordered, order) = torch.zeros_like(places) if digests is None else digests, self._sorted_digests
        at = torch.searchsorted(ordered, digests).clamp_max(len(order) - 1)
        places = torch.where((ordered[at] == digests) & (digests != 0), order[at], places)
        everyone, undigested = torch.ones_like(self.corrects), self.digests == 0
        for asked, among in ((digests == 0, everyone), ((digests != 0) & (places < 0), undigested)):
            if asked.any() and among.any():
                places[asked] = self._find_by_features(features.cpu()[asked], among.nonzero()[:, 0])
        return places

    def with_photos(
        self,
        features: Tensor,
        labels: Tensor,
        digests: Tensor | None = None,
        corrects: bool = False,
        middles: Tensor | None = None,
    ) -> "Memory":
        """Add photos. One that is here already takes its new label, but never loses a label to `UNLABELLED`."""
        digests = torch.zeros(len(labels), dtype=torch.long) if digests is None else digests
        features, labels, places = features.cpu().half(), labels.cpu(), self.find(features, digests)
        if not features.isfinite().all():
            raise MVCNError("the features are not finite in half precision: the model or its transform may be wrong")
        labels_before = F.pad(self.labels, (0, 1), value=UNLABELLED)[places]
        labels = torch.where(labels == UNLABELLED, labels_before, labels)
        moves = corrects | (F.pad(self.corrects, (0, 1))[places] & (labels == labels_before))
        is_again = torch.isin(torch.arange(len(self.labels)), places) | torch.isin(self.digests, digests[digests != 0])
        rest = self.only_photos(~is_again)
        check_photo_count(len(rest.labels) + len(labels))
        middles = features[:, :0] if middles is None else middles.cpu().half().nan_to_num()
        width = max(middles.shape[1], rest.middles.shape[1])
        middles, earlier = (F.pad(each, (0, width - each.shape[1])) for each in (middles, rest.middles))
        rest = replace(rest, middles=earlier)
        given = zip(_OF_PHOTOS, (features, labels, moves, digests, middles), strict=True)
        joined: dict[str, Any] = {name: torch.cat([getattr(rest, name), values]) for name, values in given}
        return replace(self, **joined)

    def only_photos(self, chosen: Tensor) -> "Memory":
        """Keep the photos that a mask or a list of positions selects."""
        return replace(self, **{name: getattr(self, name)[chosen] for name in _OF_PHOTOS})

    def with_classes(self, count: int, added: Sequence[int]) -> "Memory":
        """Grow to `count` classes, and mark the rows `added`. New names are zero until they are embedded."""
        more = count - len(self.added)
        is_added = F.pad(self.added, (0, more)).index_fill(0, torch.tensor(added, dtype=torch.long), True)
        weight, bias = F.pad(self.original.weight, (0, 0, 0, more)), F.pad(self.original.bias, (0, more))
        original = Head(weight.masked_fill(is_added[:, None], 0), bias.masked_fill(is_added, 0))
        names = None if self.names is None else F.pad(self.names, (0, 0, 0, more))
        return replace(self, original=original, added=is_added, names=names)

    def only_classes(self, rows: Sequence[int]) -> "Memory":
        """Keep these classes, numbered in this order, and forget the photos of the others."""
        kept = torch.tensor(rows, dtype=torch.long)
        places = torch.full((len(self.added) + 1,), UNLABELLED).index_copy(0, kept, torch.arange(len(kept)))
        rest = self.only_photos((self.labels == UNLABELLED) | torch.isin(self.labels, kept))
        original, names = self.original.rows(kept), None if self.names is None else self.names[kept]
        return replace(rest, original=original, added=self.added[kept], labels=places[rest.labels], names=names)

    def without_names(self, rows: Sequence[int]) -> "Memory":
        """Forget these classes' embeddings, since their words have changed."""
        stale = torch.tensor(rows, dtype=torch.long)
        return self if self.names is None else replace(self, names=self.names.index_fill(0, stale, 0))

    def with_second_width(self, width: int) -> "Memory":
        """Make room for a second backbone's features, or with 0 cut them off."""
        columns = (0, width - self.second_width)
        original = Head(F.pad(self.original.weight, columns), self.original.bias)
        return replace(self, original=original, features=F.pad(self.features, columns), second_width=width, names=None)

    def settled(self, head: Head) -> "Memory":
        """Take `head`, which something other than the solver made, as the original. The photos stay."""
        return replace(self, original=head, added=self.added & False, corrects=self.corrects & False)

    def in_fixed_order(self) -> tuple["Memory", Tensor]:
        """Sort the photos by their features and digests alone, labelled ones first. Return their earlier positions."""
        order = self._sorted_digests[1]
        order = order[self._sketches[1][order, 0].argsort(stable=True)]
        order = order[(self.labels[order] == UNLABELLED).int().argsort(stable=True)]
        return self.only_photos(order), order

    def _find_by_features(self, features: Tensor, among: Tensor) -> Tensor:
        asked, (sketch, sketches) = features[:, : self.own_width].float(), self._sketches
        parts, sketches = (asked @ sketch).double().split(256), sketches[among]
        nearest = among[torch.cat([torch.cdist(part, sketches).argmin(1) for part in parts])]
        is_same = (asked - self.features[nearest, : self.own_width]).norm(dim=1) <= _SAME_PHOTO * asked.norm(dim=1)
        return torch.where(is_same, nearest, -1)

    @cached_property
    def _sorted_digests(self) -> tuple[Tensor, Tensor]:
        return self.digests.sort(stable=True)

    @cached_property
    def _sketches(self) -> tuple[Tensor, Tensor]:
        """A fixed projection to a few numbers, which are quick to search, and the photos' own features under it."""
        sketch = torch.randn(self.own_width, 16, generator=torch.Generator().manual_seed(0))
        return sketch, (self.features[:, : self.own_width].float() @ sketch).double()


def check_photo_count(count: int) -> None:
    if count > MOST_PHOTOS:
        raise MVCNError(
            f"a model remembers up to {MOST_PHOTOS:,} photos, and these would make {count:,}: "
            "give fewer, or train a model on them all with `mvcn pretrain`"
        )
