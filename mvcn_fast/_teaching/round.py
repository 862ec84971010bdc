"""The first half of `Classifier.add`: the classes and the photos that a round of teaching concerns."""

import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple

import torch
from torch import Tensor

from mvcn_fast._backbones.classes import photo_counts
from mvcn_fast._backbones.features import AFRESH, Extractor
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import Preprocessing, resizes
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.digests import Copies, without_duplicates
from mvcn_fast._photos.given import TeachingPhotos
from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.pixels import ANY_BITS
from mvcn_fast._photos.samples import Sample, abridge, clean_label
from mvcn_fast._solver.memory import UNLABELLED, Memory, check_photo_count
from mvcn_fast._solver.solve import check_fits
from mvcn_fast._teaching.class_texts import reads_names
from mvcn_fast._teaching.model import AnyModel, Model
from mvcn_fast._teaching.second_backbone import with_second_backbone


@dataclass(frozen=True, kw_only=True)
class Options:
    """As `Classifier.add` documents them. None keeps the model's earlier choice."""

    extend: bool = False
    replace: bool | Collection[str] = False
    descriptions: Mapping[str, str] | None = None
    revise_old: bool | None = None
    use_names: bool | None = None
    seed: int | None = None


@dataclass(frozen=True, eq=False)
class Photos:
    """What a round is given, each photo once and with its label as the model spells it."""

    new: Sequence[Sample] = ()
    old: Sequence[Sample] = ()
    unlabelled: Sequence[Any] = ()
    copies: Copies = field(default_factory=lambda: Copies([], []))


class Examples(NamedTuple):
    """Photos as the memory takes them."""

    views: Tensor
    """Their features, shape (views, photos, width), with the plain view first."""
    labels: Tensor
    digests: Tensor
    middles: Tensor


@dataclass(frozen=True, eq=False)
class Round(Generic[AnyModel]):
    model: AnyModel
    """With a row for each new class. Until a `Fit` concludes, that is the mean row, which never wins."""
    memory: Memory
    """With room for those classes, and without the round's photos."""
    rows: Mapping[str, Sequence[int]]
    """The rows that get photos or a description, by what that does to them: add, replace, extend or correct."""
    options: Options
    photos: Photos = field(default_factory=Photos)

    @classmethod
    def begin(
        cls,
        base: AnyModel,
        given: TeachingPhotos,
        options: Options,
        second: LabelledNetwork | None = None,
        extractor: Extractor = AFRESH,
    ) -> "Round[AnyModel]":
        """Every way of teaching starts here: `Classifier.add`, `novel_learner` and the page."""
        if not (given.new.train or options.descriptions):
            raise MVCNError("there are no photos to learn from")
        if extractor is AFRESH:  # kept features have passed through the preprocessing already
            base = for_one_size(base, [*given.new.train, *given.new.valid])
        base = base.changed() if second is None else with_second_backbone(base.changed(), second)
        begun = cls._with_classes(base, {sample.label for sample in given.new.train}, options)
        return begun.with_photos(given.new.train, given.old, given.unlabelled, extractor)

    @classmethod
    def _with_classes(cls, base: AnyModel, labels: Collection[str], options: Options) -> "Round[AnyModel]":
        """Make room for photos with these labels. A description of an unknown label adds a class without photos."""
        replacing = [options.replace] if isinstance(options.replace, str) else options.replace
        if options.extend and replacing is True:
            raise MVCNError(
                "a class is either extended or replaced: choose one of `extend` and `replace` (--extend, --replace)"
            )
        descriptions = _checked(options.descriptions or {})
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
                f"{dropped_by_replacing(base, replaced)}. To keep that, extend instead (--extend, extend=True).",
                stacklevel=4,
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
    def on_grown_head(cls, model: AnyModel, n_base: int) -> "Round[AnyModel]":
        """Begin a round on a head that the user grew past `n_base` rows."""
        if not 0 < n_base < (count := len(model.head.bias)):
            raise MVCNError(f"n_base is {n_base}, but the head's {count} rows must hold old and new classes")
        rows, memory = list(range(n_base, count)), model.memory
        if memory is None or len(memory.added) not in (n_base, count):
            memory = replace(model, head=model.head.rows(slice(n_base)), memory=None).remembered()
        classes = replace(model.classes, added=sorted({*model.classes.added, *rows}))
        return cls(
            model.changed(classes=classes, memory=None), memory.with_classes(count, rows), {"add": rows}, Options()
        )

    @property
    def seed(self) -> int:
        return self.memory.settings.seed if self.options.seed is None else self.options.seed

    def rows_to(self, *actions: str) -> list[int]:
        return sorted(row for action in actions for row in self.rows.get(action, ()))

    def with_photos(
        self, new: Sequence[Sample], old: Sequence[Sample], unlabelled: Sequence[Any], extractor: Extractor = AFRESH
    ) -> "Round[AnyModel]":
        """Take each photo once, and none of `base_data` whose class the round makes anew."""
        classes = self.model.classes
        new, made = classes.respelt(new), {classes.names[row] for row in self.rows_to("add", "replace")}
        if old and not (old := [sample for sample in classes.respelt(old) if sample.label not in made]):
            raise MVCNError("`base_data` holds no image of an old class")
        # Before any is decoded. The memory may have the photos of known classes already.
        unseen = sum(sample.label in made for sample in new)
        memory, shown = self.memory, {sample.label for sample in (*new, *old)}
        check_photo_count(count := unseen + max(len(memory.labels), len(new) - unseen + len(old) + len(unlabelled)))
        concerns_all = unlabelled or memory.revises_old or (memory.labels < 0).any()
        active = len(classes) if concerns_all else max(len(shown), int(memory.counts.count_nonzero()))
        check_fits(count, memory.features.shape[1], len(classes), active)
        kept, copies = without_duplicates([*new, *old], extractor.digests([each.image for each in (*new, *old)]))
        new, old = [new[at] for at in kept if at < len(new)], [old[at - len(new)] for at in kept if at >= len(new)]
        distinct = {digest or str(at): at for at, digest in enumerate(extractor.digests(unlabelled))}
        return replace(self, photos=Photos(new, old, [unlabelled[at] for at in distinct.values()], copies))

    def examples(self, samples: Sequence[Sample], extractor: Extractor = AFRESH) -> Examples:
        """Return the plain view of the photos, labelled by row."""
        rows = self.model.classes.row_of({sample.label for sample in samples})
        found = self.unlabelled_examples([sample.image for sample in samples], extractor)
        return found._replace(labels=torch.tensor([rows[sample.label] for sample in samples], dtype=torch.long))

    def unlabelled_examples(self, photos: Sequence[Any], extractor: Extractor = AFRESH) -> Examples:
        middles, features = self.model.parted(extractor.features(self.model.tapped, photos))
        digests = torch.tensor(extractor.digests(photos), dtype=torch.long)
        return Examples(features[None], torch.full((len(photos),), UNLABELLED), digests, middles)


def for_one_size(model: AnyModel, samples: Sequence[Sample]) -> AnyModel:
    """A model that does not resize is made for the size of these photos, which must all have it to share a batch."""
    first = model.backbones[0]
    return (
        model.with_photo_size(first.photo_size or size) if (size := one_size(first.preprocessing, samples)) else model
    )


def one_size(preprocessing: Preprocessing, samples: Sequence[Sample]) -> tuple[int, int] | None:
    """Return the photos' width and height where the preprocessing does not resize them."""
    if not samples or resizes(preprocessing):
        return None
    sizes = [open_image(sample.image, bits=ANY_BITS).size for sample in samples]
    ((width, height), _), *others = Counter(sizes).most_common()
    if others:
        odd = [
            f"{sample.image if isinstance(sample.image, Path) else sample.label} ({size[0]} x {size[1]})"
            for sample, size in zip(samples, sizes, strict=True)
            if size != (width, height)
        ]
        raise MVCNError(
            f"this model does not resize its photos, so all need one size. Most are {width} x {height}, but not "
            f"{abridge(odd)}: resize them to the size that it was trained on"
        )
    return width, height


def _checked(descriptions: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(descriptions, Mapping) or not all(isinstance(text, str) for text in descriptions.values()):
        raise MVCNError('`descriptions` maps labels to text, as in {"SKU-1182": "a carton of oat milk"}')
    cleaned = {clean_label(str(label)): clean_label(text) for label, text in descriptions.items()}
    if blank := [repr(label) for label, text in cleaned.items() if not (label and text)]:
        raise MVCNError(f"a description needs both a label and some words, unlike that of {abridge(blank)}")
    return cleaned


def _unknown(base: Model, labels: Collection[str], descriptions: Mapping[str, str], options: Options) -> set[str]:
    """Return the described labels that neither the model nor the photos have."""
    given = replace(base.classes, names=[*base.classes.names, *labels])
    unknown = {label for label in descriptions if not given.rows(label)}
    uses_names = base.remembered().settings.use_names if options.use_names is None else options.use_names
    if descriptions and not reads_names(base):
        raise MVCNError(
            'descriptions need a model of images and text: add second_backbone="siglip" (--second-backbone siglip)'
        )
    if alike := given.look_alikes(sorted(unknown)):
        raise MVCNError(
            f"a description would add a class named almost like another: {abridge(alike)}. Spell them alike"
        )
    if unknown and not uses_names:
        raise MVCNError(f"there is no photo of {abridge(sorted(unknown))}, and names are switched off (--no-names)")
    return unknown


def dropped_by_replacing(base: Model, rows: Collection[int]) -> str:
    counts, names = photo_counts(base.history), [base.classes.names[row] for row in rows]
    taught = [
        f"{name} learnt from {count_of_photos(counts[name], 'earlier ')}"
        if counts.get(name)
        else f"{name} learnt before"
        for name in names
    ]
    return f"Replacing drops all that {abridge(taught)}"


def count_of_photos(count: int, kind: str = "") -> str:
    return f"{count} {kind}photo{'s' * (count != 1)}"
