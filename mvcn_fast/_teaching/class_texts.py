"""The words that stand for each class, and their embeddings in the memory."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from mvcn_fast._backbones.classes import Classes
from mvcn_fast._solver.memory import Memory
from mvcn_fast._teaching.model import Model

# Before the words: a folder of initials, a WordNet id, or a number with a dot or a leading zero.
_CODE = re.compile(r"(?i)(?:/?(\w)/(?=\1)|(?:n\d{8}|0\d+)[\W_]+|\d+[.):]\s*)(?=[^\W\d_]{2})")
_NUMBER = re.compile(r"(\d+)[\W_]+(?=[^\W\d_]{2})")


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
    texts = [classes.descriptions.get(row, name) for row, name in enumerate(_without_codes(classes.names))]
    stems = {row: re.sub(r"\d+", "", texts[row]) for row in (~memory.added).nonzero()[:, 0].tolist()}
    usual = {stem for stem, count in Counter(stems.values()).items() if count > max(len(stems) / 2, 1)}
    return [stems[row] if stems.get(row) in usual else text for row, text in enumerate(texts)]


def _without_codes(names: Sequence[str]) -> list[str]:
    """`001.Bluebell` and `/b/bluebell` are bluebells. A code stays where only it tells two classes apart."""
    numbers = sorted(int(number[1]) for name in names if (number := _NUMBER.match(name)))
    is_counted = len(numbers) > 2 and all(later == earlier + 1 for earlier, later in pairwise(numbers))
    codes = [_CODE.match(name) or (is_counted and _NUMBER.match(name)) for name in names]
    bare = [name[code.end() :] if code else name for name, code in zip(names, codes, strict=True)]
    counts = Counter(bare)
    return [words if counts[words] == 1 else name for name, words in zip(names, bare, strict=True)]
