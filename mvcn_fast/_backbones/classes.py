"""A model's classes, and the changes that they have been through."""

import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property

from timm.data import ImageNetInfo

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.samples import Sample, abridge, quoted


@dataclass(frozen=True, eq=False, repr=False)
class Classes(tuple[str, ...]):
    """The names in the order of the head's rows. It equals any list or tuple of the same names."""

    names: Sequence[str]
    aliases: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Other names of rows: WordNet ids, and names such as "crane" that several rows share."""
    added: Sequence[int] = ()
    """The rows that any round added or replaced."""
    descriptions: Mapping[int, str] = field(default_factory=dict)
    """By row, the words that stand for a class in place of its name."""

    def __new__(cls, names: Sequence[str] = (), *_: object, **__: object) -> "Classes":
        return super().__new__(cls, names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def rows(self, label: str) -> Sequence[int]:
        """The rows that a label may mean. Case and underscores count only where they tell rows apart."""
        return self._exact.get(label) or self._loose.get(_loosely(label), [])

    def row_of(self, labels: Iterable[str]) -> dict[str, int]:
        """The row of each label, which must have exactly one."""
        found = {label: self.rows(label) for label in labels}
        if unknown := [label for label, rows in found.items() if not rows]:
            loose = {_loosely(name): name for name in self.names}
            near = dict.fromkeys(
                loose[each] for label in unknown[:10] for each in get_close_matches(_loosely(label), loose)
            )
            hint = f"did you mean {_listed(near)}?" if near else "`mvcn info MODEL` lists its classes"
            raise MVCNError(f"the model has no class {_listed(unknown)}: {hint}")
        for label, rows in found.items():
            if len(rows) > 1:
                raise MVCNError(
                    f"{quoted(label)} could mean {_listed(self.names[row] for row in rows)}: use one of those"
                )
        return {label: rows[0] for label, rows in found.items()}

    def respelt(self, samples: Sequence[Sample]) -> list[Sample]:
        """`samples` labelled as the model spells it, where a folder has a WordNet id, say."""
        rows = self.row_of(dict.fromkeys(sample.label for sample in samples))
        return [Sample(sample.image, self.names[rows[sample.label]]) for sample in samples]

    def with_novel(self, labels: Collection[str], replacing: bool | Collection[str]) -> tuple["Classes", list[int]]:
        """The classes once `labels` are added, and the rows to train. A replaced class keeps its row."""
        taken = sorted(label for label in labels if self.rows(label))
        if isinstance(replacing, bool):
            allowed = taken if replacing else []
        else:
            allowed = [label for label in taken if _loosely(label) in map(_loosely, replacing)]
            if stray := [label for label in replacing if _loosely(label) not in map(_loosely, taken)]:
                raise MVCNError(f"cannot replace {_listed(stray)}: both the model and the new images must have it")
        if refused := [label for label in taken if label not in allowed]:
            raise MVCNError(
                f"the model already has {_listed(self.names[row] for label in refused for row in self.rows(label))}: "
                "add these photos to it with `extend=True` or `--extend`, start it again with `replace=True` or "
                "`--replace`, or rename the new class"
            )
        new = sorted(set(labels) - set(taken))
        self._warn_of_look_alikes(new)
        replaced = sorted(set(self.row_of(taken).values()))
        if not self.names and len(new) < 2:
            raise MVCNError("this model has no classes yet, so it needs photos of two classes or more to tell apart")
        novel = [*replaced, *range(len(self.names), len(self.names) + len(new))]
        return replace(self, names=[*self.names, *new], added=sorted({*self.added, *novel})), novel

    def only(self, rows: Sequence[int]) -> "Classes":
        places = {row: place for place, row in enumerate(rows)}
        aliases = {alias: [places[row] for row in meant if row in places] for alias, meant in self.aliases.items()}
        added = [places[row] for row in self.added if row in places]
        described = {places[row]: text for row, text in self.descriptions.items() if row in places}
        aliases = {alias: meant for alias, meant in aliases.items() if meant}
        return Classes([self.names[row] for row in rows], aliases, added, described)

    def aliased(self, rows: Collection[int], target: int) -> "Classes":
        """The other names of `rows` now mean `target`."""
        moved = {
            alias: sorted({target if row in rows else row for row in meant}) for alias, meant in self.aliases.items()
        }
        return replace(self, aliases=moved)

    def renamed(self, new: Mapping[int, str]) -> "Classes":
        """WordNet ids stay. A name that could mean another class is refused."""
        others = self.only([row for row in range(len(self.names)) if row not in new])
        changed = [name for row, name in new.items() if name != self.names[row]]
        repeated = [name for name, count in Counter(map(_loosely, new.values())).items() if count > 1]
        if taken := [name for name in changed if others.rows(name) or _loosely(name) in repeated]:
            raise MVCNError(f"two classes would be called {_listed(taken)}: to make them one, merge them")
        others._warn_of_look_alikes(changed)
        freed = {_loosely(self.names[row]) for row, name in new.items() if name in changed}
        aliases = {alias: rows for alias, rows in self.aliases.items() if _loosely(alias) not in freed}
        return replace(self, names=[new.get(row, name) for row, name in enumerate(self.names)], aliases=aliases)

    def look_alikes(self, labels: Iterable[str]) -> list[str]:
        """Name the labels that differ from a class only in spaces, accents or punctuation."""
        known = {_letters(name): name for name in self.names if _letters(name)}
        return [f"{quoted(each)} beside {quoted(known[_letters(each)])}" for each in labels if _letters(each) in known]

    def _warn_of_look_alikes(self, labels: Iterable[str]) -> None:
        if alike := self.look_alikes(labels):
            warnings.warn(
                f"These names look alike, but are separate classes: {abridge(alike)}. If they are one, merge them.",
                stacklevel=2,
            )

    @cached_property
    def _exact(self) -> dict[str, Sequence[int]]:
        return {**self.aliases, **{name: [row] for row, name in enumerate(self.names)}}

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        found: dict[str, set[int]] = defaultdict(set)
        for name, rows in self._exact.items():
            found[_loosely(name)].update(rows)
        return {name: sorted(rows) for name, rows in found.items()}


def named_classes(labels: Iterable[object], ids: Sequence[str] | None = None) -> Classes:
    """Classes with distinct names. A repeated label is told apart by its id, or else by its row."""
    names = [str(label) for label in labels]
    counts = Counter(names)
    aliases: dict[str, list[int]] = {wordnet_id: [row] for row, wordnet_id in enumerate(ids or ())}
    for row, name in enumerate(names):
        if counts[name] > 1:
            aliases.setdefault(name, []).append(row)
            names[row] = f"{name} ({ids[row] if ids else row})"
    return Classes(names, aliases)


def numbered_classes(count: int) -> Classes:
    return Classes([f"class {row}" for row in range(count)])


def imagenet_classes(subset: str = "imagenet-1k") -> Classes:
    """Named by their first synonyms."""
    info = ImageNetInfo(subset)
    ids = info.label_names()
    return named_classes([info.label_name_to_description(id_).split(",")[0] for id_ in ids], ids)


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("_", " ")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def _listed(names: Iterable[str]) -> str:
    return abridge([quoted(name) for name in names])


@dataclass(frozen=True)
class Change:
    action: str
    """add, replace, extend, retrain, remove, rename or merge."""
    photos: Mapping[str, int]
    """The classes that it concerned, as they were named then, each with the number of photos that it learnt from."""
    into: str | None = None
    """The name that a rename or a merge gave."""

    def __str__(self) -> str:
        classes = [
            f"{name} ({count} photo{'s' * (count != 1)})" if count else name for name, count in self.photos.items()
        ]
        return f"{self.action} {', '.join(classes)}" + (f" -> {self.into}" if self.into else "")


def photo_counts(history: Iterable[Change]) -> dict[str, int]:
    """By today's names, the photos that each class has learnt from."""
    counts: dict[str, int] = {}
    for change in history:
        earlier = {name: counts.pop(name, 0) for name in change.photos}
        if change.into is not None:
            counts[change.into] = sum(earlier.values())
        elif change.action != "remove":
            counts |= {
                name: count + earlier[name] * (change.action == "extend") for name, count in change.photos.items()
            }
    return counts


def later_name(name: str, history: Iterable[Change]) -> str:
    """What a class is called after these changes."""
    for change in history:
        if change.into is not None and name in change.photos:
            name = change.into
    return name
