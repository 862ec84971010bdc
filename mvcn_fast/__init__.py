"""Add classes to a trained image classifier from a few photos, without its old data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mvcn_fast._errors import MVCNError

if TYPE_CHECKING:
    from mvcn_fast import benchmark, ops, plots, recipes
    from mvcn_fast._tensors.fit import fit_head
    from mvcn_fast._training.add import add_classes
    from mvcn_fast._training.callback import MVCNCallback
    from mvcn_fast._training.inference import evaluate
    from mvcn_fast._training.novel import novel_learner
    from mvcn_fast._training.pretrain import pretrain_learner
    from mvcn_fast._training.saving import export_onnx, load_classifier, save_classifier

# Names load on first use: `mvcn --help` needs no torch, and `fit_head` needs neither timm nor fastai.
_HOMES = {
    "MVCNCallback": "_training.callback",
    "add_classes": "_training.add",
    "evaluate": "_training.inference",
    "export_onnx": "_training.saving",
    "fit_head": "_tensors.fit",
    "load_classifier": "_training.saving",
    "novel_learner": "_training.novel",
    "pretrain_learner": "_training.pretrain",
    "save_classifier": "_training.saving",
}
_MODULES = ("benchmark", "ops", "plots", "recipes")

__all__ = [
    "MVCNCallback",
    "MVCNError",
    "add_classes",
    "benchmark",
    "evaluate",
    "export_onnx",
    "fit_head",
    "load_classifier",
    "novel_learner",
    "ops",
    "plots",
    "pretrain_learner",
    "recipes",
    "save_classifier",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
