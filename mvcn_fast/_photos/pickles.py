"""Read a data set's pickle without running code from it."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from mvcn_fast._common.errors import MVCNError


def load_plain(path: Path) -> Any:
    """Numbers, text, plain containers and arrays of numbers or text, from Python 2 or 3. Anything else is refused."""
    with path.open("rb") as file:
        try:
            return _PlainUnpickler(file, encoding="latin-1").load()
        except MVCNError as error:
            raise MVCNError(f"{path} holds {error}, which is not plain data and could run code: not loaded.") from None
        except MemoryError:
            raise
        except Exception as error:  # a damaged pickle raises nearly every type
            raise MVCNError(f"{path} is damaged or is not a pickle: download it again.") from error


class _Dtype:
    """The file never gets hold of a real dtype: one of objects would let it forge pointers."""

    def __init__(self, code: str, *_: bool) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufSU":
            raise MVCNError(f"an array of {self.dtype}")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: tuple) -> None:
        version, shape, kind, is_fortran, content = state
        super().__setstate__((version, shape, kind.dtype, is_fortran, content))


def _array(content: bytes, kind: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(content, kind.dtype).reshape(shape, order=order)


def _scalar(kind: _Dtype, content: bytes | str) -> Any:
    return np.frombuffer(content.encode("latin-1") if isinstance(content, str) else content, kind.dtype).item()


_ALLOWED = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,  # only ever an argument of `_reconstruct`
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(0),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # how Python 3 writes bytes in protocol 2
    "collections.OrderedDict": OrderedDict,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (known := f"{module}.{name}".replace("numpy._core.", "numpy.core.")) not in _ALLOWED:
            raise MVCNError(repr(f"{module}.{name}"))
        return _ALLOWED[known]
