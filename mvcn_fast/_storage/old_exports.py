"""Open what `learn.export` wrote in formats 1 and 2. Those pickles name classes that have since moved or gone."""

import sys
from copy import deepcopy
from functools import partial
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

# By today's module, the modules that pickles name in its place.
_EARLIER_MODULES = {
    "_photos.samples": "_files.samples",
    "_solver.mvcn": "_tensors.auto",
    "_recipes.paper": "_tensors.paper",
    "_recipes.recipe": "_tensors.recipe",
    "_recipes.task": "_tensors.task",
    "_backbones.adapters.from_transformers": "_models.adapters.transformers_models",
    "_backbones.blueprint": "_models.saving.blueprint",
    "_backbones.classes": "_models.classes _models.history",
    "_backbones.preprocessing": "_models.preprocessing _models.inputs.augmentation "
    "_models.inputs.preprocessing _models.inputs.steps",
    "_backbones.two_backbones": "_models.two_backbones",
    "_fastai.callback": "_training.callback _training.adding.callback",
    "_fastai.columns": "_training.data.columns",
    "_fastai.feature_cache": "_training.cache _training.adding.feature_cache",
    "_fastai.frozen": "_training.adding.frozen",
    "_fastai.learner_transforms": "_training.data.learner_transforms",
    "_fastai.metrics": "_training.adding.metrics",
    "_training.pretrain_learner": "_training.augmentation _training.pretrain "
    "_training.pretraining.pretrain_learner _training.pretraining.transforms",
    "_training.presets": "_presets",
    "_training.pretrain_loop": "_training.pretrain_fit _training.pretraining.loop",
    "_fastai.transforms": "_training.transforms _training.data.transforms",
    "_fastai.view": "_training.view",
}
_GONE = "mvcn_fast._storage.old_exports:Attributes"
_EARLIER_NAMES = {
    "_models.addition:Addition": _GONE,
    "_models.classifier:Classifier": _GONE,
    "_models.fit:Unchanged": _GONE,
    "_models.report:Report": "mvcn_fast._teaching.report:Report",
    "_tensors.first_head:FirstHead": _GONE,
    "_tensors.second.recipe:TwoBackbones": _GONE,
    "_training.adding.further_photos:FurtherPhotos": "fastai.callback.core:Callback",
    "_training.addition:Addition": _GONE,
    "_training.learner:FrozenBackbone": "mvcn_fast._fastai.frozen:FrozenBackbone",
    "_training.learner:NovelLearner": "mvcn_fast._fastai.view:ClassifierLearner",
    "_training.learner:RowAccuracy": "mvcn_fast._fastai.metrics:RowAccuracy",
    "_training.report:Report": "mvcn_fast._teaching.report:Report",
}

# By class, the attributes that its objects have gained since.
_LATER_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "Classes": {"descriptions": {}},
    "MVCNCallback": {"_encoding": None, "_class_depth": None},
    "Report": {"earlier_accuracy": {}, "photos_needed_again": {}},
}


class Attributes(SimpleNamespace):
    """What an object of a class that is gone held."""


def register_old_modules() -> None:
    """Each imports its names' new homes only when a pickle asks for one."""
    homes = {old: new for new, olds in _EARLIER_MODULES.items() for old in olds.split()}
    for old in {*homes, *(name.partition(":")[0] for name in _EARLIER_NAMES)}:
        module = sys.modules[f"mvcn_fast.{old}"] = ModuleType(f"mvcn_fast.{old}")
        vars(module)["__getattr__"] = partial(_moved, old, homes.get(old))


def earlier_state(learner: dict[str, Any]) -> tuple[dict[str, Any], Any] | None:
    """Take an earlier format's state out of a Learner's attributes: fields of a `Classifier`, and its statistics."""
    from mvcn_fast._backbones.classes import Classes

    if (classes := learner.pop("_mvcn_classes", None)) is not None:
        learner.pop("_mvcn_addition", None)
        fields, statistics = {}, classes.memory
    elif isinstance(old := learner.get("_mvcn_classifier"), Attributes):
        fields = {name: getattr(old, name) for name in ("history", "photo_size") if hasattr(old, name)}
        classes, statistics = old.classes, old.statistics
    else:
        return None
    fields["keeps_memory"] = bool(statistics) or not classes.added
    return {**fields, "classes": Classes(classes.names, classes.aliases, classes.added)}, statistics


def _moved(old: str, home: str | None, name: str) -> Any:
    if name.startswith("__") or not (new := _EARLIER_NAMES.get(f"{old}:{name}", home and f"mvcn_fast.{home}:{name}")):
        raise AttributeError(name)
    found = resolve_name(new)
    return _with_later_attributes(found) if name in _LATER_ATTRIBUTES else found


def _with_later_attributes(kind: Any) -> type:
    """Return a class from which pickle gets an object of `kind`, with defaults for its stored state to update."""

    class Earlier(kind):
        def __new__(cls, *_: Any, **__: Any) -> Any:
            blank: Any = (tuple if issubclass(kind, tuple) else object).__new__(
                kind if cls is Earlier else cls
            )  # or the user's subclass
            blank.__dict__.update(deepcopy(_LATER_ATTRIBUTES[kind.__name__]))
            return blank

    return Earlier
