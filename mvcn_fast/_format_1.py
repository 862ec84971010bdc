"""Opens what `learn.export` wrote in format 1. A pickle names the classes that it holds, and these have moved since."""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

# By the old module, and then by the name in it: the module that has it now, with any new name after a colon.
MOVED = {
    "_models.preprocessing": {"crop_and_flip": "_model.preprocessing"},
    "_training.addition": {"Addition": "_format_1:Attributes"},
    "_training.augmentation": {"PreprocessCrop": "_fastai.pretrain_learner"},
    "_training.cache": {"FeatureCache": "_fastai.feature_cache"},
    "_training.callback": {"MVCNCallback": "_fastai.callback"},
    "_training.learner": {
        "FrozenBackbone": "_fastai.frozen",
        "NovelLearner": "_fastai.view:ClassifierLearner",
        "RowAccuracy": "_fastai.metrics",
    },
    "_training.pretrain": {"_share_equal": "_fastai.pretrain_learner"},
    "_training.pretrain_fit": dict.fromkeys(["PretrainLearner", "StillBackbone"], "_fastai.pretrain_loop"),
    "_training.report": {"Report": "_model.report"},
    "_training.transforms": dict.fromkeys(
        ["Augment", "OpenAsBase", "OpenImage", "Preprocess", "label_of"], "_fastai.transforms"
    ),
}


FORMAT_2 = """
_files.samples Sample _data.samples
_models.adapters.transformers_models Processed _model.adapters.transformers_models
_models.adapters.transformers_models TransformersNetwork _model.adapters.transformers_models
_models.addition Addition _model.addition
_models.classes Classes _model.classes
_models.history Change _model.classes
_models.two_backbones SecondBackbone _model.two_backbones
_models.two_backbones TwoBackboneNetwork _model.two_backbones
_tensors.second.recipe TwoBackbones _head.second.recipe
_models.fit Unchanged _model.fit
_training.adding.further_photos FurtherPhotos _fastai.further_photos
_models.classifier Classifier _model.classifier
_models.inputs.augmentation crop_and_flip _model.preprocessing
_models.inputs.preprocessing Transformed _model.preprocessing
_models.inputs.steps Steps _model.preprocessing
_models.report Report _model.report
_models.saving.blueprint ConcatPool _model.blueprint
_models.saving.blueprint TimmBody _model.blueprint
_tensors.auto Auto _head.auto
_tensors.first_head FirstHead _head.first_head
_tensors.paper Paper _head.paper
_tensors.recipe Recipe _head.recipe
_tensors.task Head _head.task
_training.adding.callback MVCNCallback _fastai.callback
_training.adding.feature_cache FeatureCache _fastai.feature_cache
_training.adding.frozen FrozenBackbone _fastai.frozen
_training.adding.frozen HeadParameters _fastai.frozen
_training.adding.metrics RowAccuracy _fastai.metrics
_training.data.columns Columns _fastai.columns
_training.data.learner_transforms LearnerPreprocessing _fastai.learner_transforms
_training.data.learner_transforms NoPhotos _fastai.learner_transforms
_training.data.transforms Augment _fastai.transforms
_training.data.transforms OpenAsBase _fastai.transforms
_training.data.transforms OpenImage _fastai.transforms
_training.data.transforms Preprocess _fastai.transforms
_training.data.transforms ReadLabel _fastai.transforms
_training.data.transforms Transforms _fastai.transforms
_training.data.transforms label_of _fastai.transforms
_training.pretraining.loop PretrainLearner _fastai.pretrain_loop
_training.pretraining.loop StillBackbone _fastai.pretrain_loop
_training.pretraining.pretrain_learner _share_equal _fastai.pretrain_learner
_training.pretraining.transforms PreprocessCrop _fastai.pretrain_learner
_training.view ClassifierLearner _fastai.view
"""
for _old, _name, _new in map(str.split, FORMAT_2.strip().splitlines()):
    MOVED.setdefault(_old, {})[_name] = _new


class Attributes(SimpleNamespace):
    """What an object of a class that is gone held."""


def register_old_modules() -> None:
    """Each imports its names' new homes only when a pickle asks for one."""
    for old, names in MOVED.items():
        module = sys.modules[f"mvcn_fast.{old}"] = ModuleType(f"mvcn_fast.{old}")
        vars(module)["__getattr__"] = partial(_moved, names)


def classifier_fields(learner: dict[str, Any]) -> dict[str, Any] | None:
    """Takes format 1's state out of a Learner's attributes, and returns it as fields of a `Classifier`."""
    from mvcn_fast._model.addition import Addition
    from mvcn_fast._model.classes import Classes

    if (classes := learner.pop("_mvcn_classes", None)) is None:
        return None
    fields = {"classes": Classes(classes.names, classes.aliases, classes.added), "statistics": classes.memory}
    if (old := learner.pop("_mvcn_addition", None)) is not None:
        rows = sorted(range(len(order := old.base_rows + old.novel_rows)), key=order.__getitem__)
        fields["head"] = old.finished and type(old.finished)(*(part[rows] for part in old.finished))
        found = old.base, old.classes.memory, old.seed, old.recipe, old.raw
        fields["addition"] = Addition(old.base_rows, old.novel_rows, *found)
    return fields


def _moved(names: dict[str, str], name: str) -> Any:
    if name not in names:
        raise AttributeError(name)
    return resolve_name(f"mvcn_fast.{names[name]}" + ("" if ":" in names[name] else f":{name}"))
