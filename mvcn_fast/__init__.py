"""Add classes to a trained image classifier from a few photos, without its old data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mvcn_fast._errors import MVCNError
from mvcn_fast._old_exports import register_old_modules as _register_old_modules

if TYPE_CHECKING:
    from mvcn_fast import benchmark, ops, plots, recipes
    from mvcn_fast._fastai.add_classes import add_classes
    from mvcn_fast._fastai.callback import MVCNCallback
    from mvcn_fast._fastai.distillation import distil
    from mvcn_fast._fastai.edits import keep_classes, merge_classes, remove_classes, rename_classes
    from mvcn_fast._fastai.evaluation import classify, evaluate
    from mvcn_fast._fastai.explaining import explain, learning_curve
    from mvcn_fast._fastai.novel_learner import novel_learner
    from mvcn_fast._fastai.pretrain_learner import pretrain_learner
    from mvcn_fast._fastai.saving import export_onnx, load_classifier, save_classifier
    from mvcn_fast._head.fit import fit_head

# Names load on first use: `mvcn --help` needs no torch, and `fit_head` needs neither timm nor fastai.
_HOMES = {
    "MVCNCallback": "_fastai.callback",
    "add_classes": "_fastai.add_classes",
    "classify": "_fastai.evaluation",
    "distil": "_fastai.distillation",
    "evaluate": "_fastai.evaluation",
    "explain": "_fastai.explaining",
    "export_onnx": "_fastai.saving",
    "fit_head": "_head.fit",
    "keep_classes": "_fastai.edits",
    "learning_curve": "_fastai.explaining",
    "load_classifier": "_fastai.saving",
    "merge_classes": "_fastai.edits",
    "novel_learner": "_fastai.novel_learner",
    "pretrain_learner": "_fastai.pretrain_learner",
    "remove_classes": "_fastai.edits",
    "rename_classes": "_fastai.edits",
    "save_classifier": "_fastai.saving",
}
_MODULES = ("benchmark", "ops", "plots", "recipes")

__all__ = [
    "MVCNCallback",
    "MVCNError",
    "add_classes",
    "benchmark",
    "classify",
    "distil",
    "evaluate",
    "explain",
    "export_onnx",
    "fit_head",
    "keep_classes",
    "learning_curve",
    "load_classifier",
    "merge_classes",
    "novel_learner",
    "ops",
    "plots",
    "pretrain_learner",
    "recipes",
    "remove_classes",
    "rename_classes",
    "save_classifier",
]

_register_old_modules()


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
