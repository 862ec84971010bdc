"""What the page asks of the latest model only when it is wanted: reasons, a learning curve, and a live answer."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._evaluation.learning_curve import learning_curve
from mvcn_fast._evaluation.likeness import explain
from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.samples import Sample
from mvcn_fast._web.page.outcome import Outcome
from mvcn_fast._web.page.session import Session
from mvcn_fast.classifier import Classifier


class Explaining:
    def __init__(self, session: Session) -> None:
        self._worker, self._photos = session.worker, session.workspace.photos
        self._one_curve, self._curve = threading.Lock(), lru_cache(maxsize=1)(learning_curve)

    def why(self, photo: str) -> list[dict[str, Any]]:
        """The photo's answer and the runner-up, each with the other taught photos that it is most like."""
        outcome, features = self._outcome(), self._worker.features
        taught = [Sample(self._photos[other].path, label) for label, other in outcome.plan.photos if other != photo]

        def reasons(classifier: Classifier = outcome.classifier) -> list[dict[str, Any]]:
            if features.missing(classifier, [photo]):
                raise MVCNError("the model has not looked at this photo yet")
            return explain(classifier, features.paths([photo]), taught, features.store)[0]

        return [
            {**reason, "alike": [self._named(Path(file).stem) for file in reason["alike"]]}
            for reason in self._worker.run(reasons)
        ]

    def curve(self) -> dict[str, Any]:
        """It runs no network, and so keeps no correction waiting."""
        with self._one_curve:
            return self._curve(self._outcome().judged)._asdict()

    def answer(self, content: bytes) -> dict[str, Any]:
        """For a frame of the camera, which is not kept."""
        classifier = self._outcome().classifier
        image = open_image(content, bits=classifier.pixel_bits)
        return self._worker.run(lambda: list(classifier.answers([image], 3)))[0].record()

    def _named(self, photo: str) -> dict[str, str]:
        return {"id": photo, "name": self._photos[photo].name}

    def _outcome(self) -> Outcome:
        if not (outcome := self._worker.outcome) or not outcome.classifier.classes.names:
            raise MVCNError("the model has no classes yet")
        return outcome
