"""The words that stand for each class, and their embeddings in the memory."""

import re
from collections import Counter
from dataclasses import replace

from mvcn_fast._backbones.classes import Classes
from mvcn_fast._solver.memory import Memory
from mvcn_fast._teaching.model import Model


def with_names(model: Model, memory: Memory) -> Memory:
    """Return `memory` with an embedding for every class. The text half is loaded only for those that lack one."""
    if not memory.settings.use_names or (encoder := model.backbones[-1].text_encoder) is None:
        return replace(memory, names=None)
    texts = _texts(model.classes, memory)
    if memory.names is None:
        return replace(memory, names=encoder(texts))
    if not len(missing := (~memory.names.any(1)).nonzero()[:, 0]):
        return memory
    return replace(memory, names=memory.names.index_copy(0, missing, encoder([texts[row] for row in missing.tolist()])))


def reads_names(model: Model) -> bool:
    """Whether the last backbone, which the solver compares the names with, is a model of images and text."""
    return model.backbones[-1].text_encoder is not None


def _texts(classes: Classes, memory: Memory) -> list[str]:
    """Original classes that are only numbered, as `class_03` is, all get one text, so that no name fits by chance."""
    texts = [classes.descriptions.get(row, name) for row, name in enumerate(classes.names)]
    stems = {row: re.sub(r"\d+", "", texts[row]) for row in (~memory.added).nonzero()[:, 0].tolist()}
    usual = {stem for stem, count in Counter(stems.values()).items() if count > max(len(stems) / 2, 1)}
    return [stems[row] if stems.get(row) in usual else text for row, text in enumerate(texts)]
