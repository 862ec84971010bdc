"""From a model and a data set to the tensors that episodes run on."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mvcn_fast._backbones.classes import Classes, named_classes
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._paper.base_model import open_base_model
from mvcn_fast._paper.episodes import Episodes, draw_episodes, positions_by_label
from mvcn_fast._paper.linear_probe import train_linear_head
from mvcn_fast._paper.settings import Settings
from mvcn_fast._paper.stored_views import stored_views
from mvcn_fast._photos.datasets import Dataset, read_dataset
from mvcn_fast._photos.listing import read_split
from mvcn_fast._photos.samples import Sample, Split, abridge
from mvcn_fast._recipes.task import Head
from mvcn_fast._training.presets import get_preset

_BASE_POOL = 50  # training images a base class, which balanced fine-tuning draws from
_MANY_IMAGES = 20_000  # past this, only the novel images that episodes draw are extracted


class Labelled(NamedTuple):
    features: Tensor
    labels: Tensor


class Features(NamedTuple):
    head: Head
    novel: Tensor
    """(views, images, width), on the CPU like the rest."""
    base_test: Labelled
    base_train: Labelled | None = None
    """Sorted by label."""


def read_data(
    data: Any, base: Any, novel: Any, split_file: Any, features: bool, skip_unreadable: bool, **reading: Any
) -> Dataset:
    """A whole data set, or the two sides apart. Base images without a validation set are all for scoring."""
    if data is not None and base is None and novel is None:
        if any(reading.values()):
            raise MVCNError("--encoding and --class-depth describe --base and --novel: give those in place of --data")
        return read_dataset(data, split_file, features=features, skip_unreadable=skip_unreadable)
    if data is not None or base is None or novel is None or split_file is not None:
        raise MVCNError("give either a data set (--data, with any --split-file), or both --base and --novel")
    if features:
        raise MVCNError("--base and --novel need a model: give a saved folder, a name or a file of weights")
    reading |= {"skip_unreadable": skip_unreadable, "allow_conflicts": True}
    old, new = (read_split(side, **reading) for side in (base, novel))
    return Dataset(old if old.valid else Split([], old.train), new if new.train else Split(new.valid, []))


def load_features(
    model: Any,
    hints: Mapping[str, Any],
    data: Dataset,
    settings: Settings,
    base_data: bool,
    device: torch.device,
    cache: Path,
) -> tuple[Features, Episodes]:
    """Whatever can be checked is checked before an image is run. Without a model, `data` holds features."""
    episodes = draw_episodes(data.novel, settings)
    novel = data.novel.train + data.novel.valid
    if len(novel) > _MANY_IMAGES:
        used, episodes = episodes.compact()
        novel = [novel[position] for position in used]

    backbones = None
    if model is None:
        head, classes = _head_from_features(data.base.train, settings, device)
    elif data.is_features:
        raise MVCNError("this data set has features but no images: leave out the model, and a head is trained on them")
    else:
        classifier = open_base_model(model, hints, data, device)
        head, classes, backbones = classifier.head, classifier.classes, classifier.backbones
    if known := sorted(repr(label) for label in {sample.label for sample in novel} if classes.rows(label)):
        raise MVCNError(f"the model already has {abridge(known)}, so they are not novel: remove or rename them")

    scored = min(len(head.weight), (settings.paper and settings.paper.scored_base_classes) or len(head.weight))
    rows = classes.row_of(dict.fromkeys(sample.label for sample in data.base.valid + data.base.train))
    test, train = ([s for s in side if rows[s.label] < scored] for side in (data.base.valid, data.base.train))
    if not test:
        raise MVCNError(f"none of the base images is of the model's first {scored} classes, which the preset scores")

    def extract(samples: Sequence[Sample], views: int = 1) -> Tensor:
        if backbones is None:
            return _vectors(samples)[None]
        return stored_views(backbones, cache, [sample.image for sample in samples], views, settings.augmentation)

    def labelled(samples: Sequence[Sample]) -> Labelled:
        return Labelled(extract(samples)[0], torch.tensor([rows[sample.label] for sample in samples]))

    pool = sorted(_pool(train, max(_BASE_POOL, *settings.shots)), key=lambda sample: rows[sample.label])
    head = Head(head.weight[:scored], head.bias[:scored])
    return Features(
        head, extract(novel, settings.views), labelled(test), labelled(pool) if base_data else None
    ), episodes


def _head_from_features(train: Sequence[Sample], settings: Settings, device: torch.device) -> tuple[Head, Classes]:
    """The base stage as the paper has it for AWA1, the one data set that it knows without images."""
    classes = named_classes(sorted({sample.label for sample in train}))
    rows = classes.row_of(classes.names)
    labels = torch.tensor([rows[sample.label] for sample in train])
    head = train_linear_head(_vectors(train).to(device), labels, get_preset("awa1").pretraining, settings.seed)
    return Head(*(part.cpu() for part in head)), classes


def _vectors(samples: Sequence[Sample]) -> Tensor:
    vectors = torch.from_numpy(np.stack([sample.image for sample in samples]))
    if not vectors.isfinite().all():
        raise MVCNError("the data set's features hold non-finite values (NaN or infinity): its file may be damaged")
    return vectors


def _pool(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Up to `count` of each class: always the same ones, so that their features stay cached."""
    draw = random.Random(0)
    shuffled = (sorted(members, key=lambda _: draw.random()) for members in positions_by_label(samples).values())
    return [samples[position] for members in shuffled for position in sorted(members[:count])]
