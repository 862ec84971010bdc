"""The words that stand for each class, and their embeddings in the memory."""

import re
from collections import Counter
from dataclasses import replace

from mvcn_fast._head.memory import Memory
from mvcn_fast._model.classes import Classes
from mvcn_fast._model.network import LabelledNetwork
from mvcn_fast._model.text_half import embed_texts, text_source
from mvcn_fast._model.two_backbones import TwoBackboneNetwork


def with_names(model: LabelledNetwork, memory: Memory) -> Memory:
    """Return `memory` with an embedding for every class. The text half is loaded only for those that lack one."""
    if not memory.settings.use_names or not reads_names(model):
        return replace(memory, names=None)
    texts = _texts(model.classes, memory)
    if memory.names is None:
        return replace(memory, names=embed_texts(model.network, texts))
    if not len(missing := (~memory.names.any(1)).nonzero()[:, 0]):
        return memory
    embedded = embed_texts(model.network, [texts[row] for row in missing.tolist()])
    return replace(memory, names=memory.names.index_copy(0, missing, embedded))


def reads_names(model: LabelledNetwork) -> bool:
    """Whether the last backbone, which the solver compares the names with, is a model of images and text."""
    return (
        text_source(model.network.second if isinstance(model.network, TwoBackboneNetwork) else model.network)
        is not None
    )


def _texts(classes: Classes, memory: Memory) -> list[str]:
    """Original classes that are only numbered, as `class_03` is, all get one text, so that no name fits by chance."""
    texts = [classes.descriptions.get(row, name) for row, name in enumerate(classes.names)]
    stems = {row: re.sub(r"\d+", "", texts[row]) for row in (~memory.added).nonzero()[:, 0].tolist()}
    usual = {stem for stem, count in Counter(stems.values()).items() if count > max(len(stems) / 2, 1)}
    return [stems[row] if stems.get(row) in usual else text for row, text in enumerate(texts)]
