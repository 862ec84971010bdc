"""Add classes to a trained image classifier from a few photos, without its old data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.telemetry import switch_off_telemetry as _switch_off_telemetry
from mvcn_fast._storage.old_exports import register_old_modules as _register_old_modules

if TYPE_CHECKING:
    from mvcn_fast import benchmark, ops, plots, recipes
    from mvcn_fast._fastai.callback import MVCNCallback
    from mvcn_fast._fastai.functions import (
        classify,
        distil,
        evaluate,
        explain,
        export_onnx,
        keep_classes,
        learning_curve,
        load_classifier,
        merge_classes,
        remove_classes,
        rename_classes,
        retrain,
        save_classifier,
    )
    from mvcn_fast._fastai.novel_learner import add_classes, novel_learner
    from mvcn_fast._solver.fit_head import fit_head
    from mvcn_fast._training.pretrain_learner import pretrain_learner
    from mvcn_fast.classifier import Classifier

# Names load on first use: `mvcn --help` needs no torch, and `fit_head` needs neither timm nor fastai.
_HOMES = {
    "Classifier": "classifier",
    "MVCNCallback": "_fastai.callback",
    "add_classes": "_fastai.novel_learner",
    "classify": "_fastai.functions",
    "distil": "_fastai.functions",
    "evaluate": "_fastai.functions",
    "explain": "_fastai.functions",
    "export_onnx": "_fastai.functions",
    "fit_head": "_solver.fit_head",
    "keep_classes": "_fastai.functions",
    "learning_curve": "_fastai.functions",
    "load_classifier": "_fastai.functions",
    "merge_classes": "_fastai.functions",
    "novel_learner": "_fastai.novel_learner",
    "pretrain_learner": "_training.pretrain_learner",
    "remove_classes": "_fastai.functions",
    "rename_classes": "_fastai.functions",
    "retrain": "_fastai.functions",
    "save_classifier": "_fastai.functions",
}
_MODULES = ("benchmark", "ops", "plots", "recipes")

__all__ = [
    "Classifier",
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
    "retrain",
    "save_classifier",
]

_switch_off_telemetry()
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
