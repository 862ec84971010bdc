"""Why a photo gets its answer: the taught photos that it is most like, of that class and of the runner-up."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F

from mvcn_fast._backbones.features import AFRESH, Extractor
from mvcn_fast._photos.given import file_of
from mvcn_fast._photos.samples import Sample
from mvcn_fast._teaching.model import Model

_SHOWN = 3  # photos of each class


def explain(
    model: Model, photos: Sequence[Any], taught: Sequence[Sample], extractor: Extractor = AFRESH
) -> list[list[dict[str, Any]]]:
    """Return for each photo its two likeliest classes: `label`, `probability`, and `alike`, the most alike first.

    The labels of `taught` are spelt as the model's. Likeness is the cosine between features: a second backbone's
    where there is one, since a model's own features blur what it was never trained on.
    """
    features, last = extractor.features(model.tapped, photos), model.tapped[-1]
    found = [
        [{**each._asdict(), "alike": []} for each in answer.predictions] for answer in model.answers_from(features, 2)
    ]
    points, named = F.normalize(features[:, -last.width :]), {each["label"] for reasons in found for each in reasons}
    for name in named:
        members = [sample.image for sample in taught if sample.label == name]
        known = F.normalize(extractor.features([last], members)[:, -last.width :])
        for cosines, reasons in zip(points @ known.T, found, strict=True):
            for reason in (each for each in reasons if each["label"] == name):
                nearest = cosines.argsort(descending=True, stable=True)[:_SHOWN].tolist()
                reason["alike"] = [file_of(members[at]) or members[at] for at in nearest]
    return found
