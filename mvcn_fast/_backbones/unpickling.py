"""Load a trusted pickle that was written elsewhere: on another system, or beside code that is not here."""

import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from mvcn_fast._common.errors import MVCNError, briefly

TRUST = "if you trust it, pass `trust_pickle=True` or `--trust-pickle`"


class MissingCode(MVCNError):
    """A pickle needs a class or a function that cannot be imported."""


def unpickled(path: Path, load: Callable[..., Any]) -> Any:
    """What `load(path, pickle_module=...)` gives. A missing function, such as a labeller, fails only if used."""
    missing: list[str] = []

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module.startswith("pathlib") and name in ("PosixPath", "WindowsPath"):
                return Path
            try:
                return super().find_class(module, name)
            except (ImportError, AttributeError):
                missing.append(f"{module}.{name}")
                return partial(_refuse, missing[-1])

    module = SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)
    try:
        return load(path, pickle_module=module)
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # unpickling runs the file's own code, which may raise anything
        if any(name.startswith(("fastcore.transform.", "fastcore.dispatch.")) for name in missing):
            raise MVCNError(
                f"{path} was exported by a fastai before 2.8, whose transforms later ones cannot read: where it still "
                'opens, run `torch.save(learn.model, "model.pt")`, and pass that file with --labels and --size'
            ) from error
        if isinstance(error, MVCNError) and not missing:  # such as a newer format
            raise
        if missing:
            _refuse(", ".join(dict.fromkeys(missing)))
        raise MVCNError(f"{path} is damaged, or of another library's version ({briefly(error)})") from error


def _refuse(names: str, *_: Any, **__: Any) -> NoReturn:
    raise MissingCode(
        f"this model needs code that is not here ({names}): install its package, put its folder on PYTHONPATH, "
        "or load the model in Python once that code is defined"
    )
