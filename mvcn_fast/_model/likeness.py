"""Why a photo gets its answer: the taught photos that it is most like, of that class and of the runner-up."""

import os
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F

from mvcn_fast._data.samples import Sample
from mvcn_fast._model.features import FeaturesOf, plain_features
from mvcn_fast._model.network import LabelledNetwork

_SHOWN = 3  # photos of each class


def _file(photo: Any) -> Any:
    return str(photo) if isinstance(photo, os.PathLike) else photo


def explain(
    model: LabelledNetwork, photos: Sequence[Any], taught: Sequence[Sample], features_of: FeaturesOf = plain_features
) -> list[list[dict[str, Any]]]:
    """Return for each photo its two likeliest classes: `label`, `probability`, and `alike`, the most alike first.

    The labels of `taught` are spelt as the model's. Likeness is the cosine between features: a second backbone's
    where there is one, since a model's own features blur what it was never trained on.
    """
    model = model.with_head_found()
    assert model.head is not None
    features, names = features_of(model, photos), model.classes.names
    chances, rows = model.head.logits(features).softmax(1).topk(min(2, len(names)))
    points = F.normalize(features[:, -model.second_width :])
    found: list[list[dict[str, Any]]] = [
        [{"label": names[row], "probability": chance, "alike": []} for row, chance in zip(*top, strict=True)]
        for top in zip(rows.tolist(), chances.tolist(), strict=True)
    ]
    for row in rows.unique().tolist():
        members = [sample.image for sample in taught if sample.label == names[row]]
        cosines = points @ F.normalize(features_of(model, members)[:, -model.second_width :]).T
        for at, rank in (rows == row).nonzero().tolist():
            nearest = cosines[at].argsort(descending=True, stable=True)[:_SHOWN]
            found[at][rank]["alike"] = [_file(members[each]) for each in nearest.tolist()]
    return found
