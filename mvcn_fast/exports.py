"""The format of `learn.export`: a pickle whose only name of ours is `rebuild`. docs/formats.md describes it."""

import copyreg
from dataclasses import asdict, fields, is_dataclass
from pkgutil import resolve_name
from types import FunctionType, SimpleNamespace
from typing import Any

from mvcn_fast._common.errors import MVCNError

__all__ = ["rebuild"]

FORMAT_VERSION = 5

# Stored files hold the kinds and the keys of their state, so neither may change. The code on the right may move.
_BY_ARGUMENTS = {
    "distil_report": "_training.distillation:DistilReport",
    "retrain_report": "_training.retraining:RetrainReport",
    "held_out_accuracy": "_training.retraining:HeldOutAccuracy",
    "classifier": "_backbones.network:LabelledNetwork",
    "classes": "_backbones.classes:Classes",
    "change": "_backbones.classes:Change",
    "head": "_recipes.task:Head",
    "memory": "_solver.memory:Memory",
    "typical": "_solver.typical:Typical",
    "report": "_teaching.report:Report",
    "steps": "_backbones.preprocessing:Steps",
    "transformed": "_backbones.preprocessing:Transformed",
    "both_inputs": "_backbones.both_inputs:BothInputs",
    "processed": "_backbones.adapters.from_transformers:Processed",
    "learner_preprocessing": "_fastai.learner_transforms:LearnerPreprocessing",
    "no_photos": "_fastai.learner_transforms:NoPhotos",
    "transforms": "_fastai.transforms:Transforms",
    "open_image": "_fastai.transforms:OpenImage",
    "open_as_base": "_fastai.transforms:OpenAsBase",
    "augment": "_fastai.transforms:Augment",
    "preprocess": "_fastai.transforms:Preprocess",
    "read_label": "_fastai.transforms:ReadLabel",
    "columns": "_fastai.columns:Columns",
    "mvcn_callback": "_fastai.callback:MVCNCallback",
    "feature_cache": "_fastai.feature_cache:FeatureCache",
    "frozen_backbone": "_fastai.frozen:FrozenBackbone",
    "still_backbone": "_training.pretrain_loop:StillBackbone",
    "head_parameters": "_fastai.frozen:HeadParameters",
    "row_accuracy": "_fastai.metrics:RowAccuracy",
    "plain_recipe": "_recipes.recipe:Recipe",
    "auto_recipe": "_solver.mvcn:Auto",
    "paper_recipe": "_recipes.paper:Paper",
    "pretraining": "_training.presets:Pretraining",
}
# Functions, and the classes whose objects keep the attributes that torch or fastai would write.
_BY_ATTRIBUTES = {
    "learner": "_fastai.view:ClassifierLearner",
    "pretraining_learner": "_training.pretrain_loop:PretrainLearner",
    "two_backbones": "_backbones.two_backbones:TwoBackboneNetwork",
    "second_backbone": "_backbones.two_backbones:SecondBackbone",
    "transformers_network": "_backbones.adapters.from_transformers:TransformersNetwork",
    "image_half": "_backbones.adapters.from_image_text:ImageHalf",
    "image_encoder": "_backbones.adapters.from_encoders:ImageEncoder",
    "log": "_backbones.logits:Log",
    "concat_pool": "_backbones.blueprint:ConcatPool",
    "timm_body": "_backbones.blueprint:TimmBody",
    "resnet12": "resnet12:ResNet12",
    "resnet12_block": "resnet12:_Block",
    "preprocess_crop": "_training.pretrain_learner:PreprocessCrop",
    "sample": "_photos.samples:Sample",
    "crop_and_flip": "_backbones.preprocessing:crop_and_flip",
    "label_of": "_fastai.transforms:label_of",
    "share_equal": "_training.pretrain_learner:_share_equal",
    "export": "_fastai.view:export",
}
_HOMES = {kind: f"mvcn_fast.{home}" for kind, home in (_BY_ARGUMENTS | _BY_ATTRIBUTES).items()}
_KINDS = {home: kind for kind, home in _HOMES.items()}

# Of the kinds that are neither dataclasses nor named tuples: by argument, the attribute that holds it.
_ARGUMENTS = {
    "steps": {"steps": "_steps"},
    "learner_preprocessing": {"transforms": "transforms"},
    "open_image": {"grey": "grey"},
    "open_as_base": {"steps": "steps"},
    "augment": {"augmentation": "augmentation"},
    "preprocess": {"function": "preprocessing"},
    "read_label": {"columns": "columns", "classes": "classes"},
    "mvcn_callback": {"recipe": "_recipe", "n_base": "_n_base", "keep_statistics": "_keep_statistics"},
    "feature_cache": {"views": "_views", "seed": "_seed"},
}
# On a callback, a transform or a preprocessing.
_SET_AFTERWARDS = ("learn", "split_idx", "order", "columns", "min_side", "centre", "pixel_bits")
_NAMING_FILES = ("stamps", "text_encoder", "affixes", "duplicates", "conflicts", "suspect_labels")
_OF_ONE_FIT = ("_fit", "_layers", "_raw", "_before", "_is_raw", "_is_trial", "_frozen")


def rebuild(version: int, kind: str, state: dict[str, Any] | None = None) -> Any:
    """Return a part of an exported Learner: the object with this state or, without one, its class or function."""
    if version > FORMAT_VERSION or kind not in _HOMES:
        raise MVCNError(
            f"this model was exported by a later release, in format version {version}, and this one reads up to "
            f"{FORMAT_VERSION}: upgrade mvcn_fast"
        )
    code = resolve_name(_HOMES[kind])
    if state is None:
        return code
    if kind in ("head", "typical"):  # `load_learner(cpu=False)` moves every tensor
        return code(**_on_cpu(state))
    if kind == "memory":
        settings = resolve_name("mvcn_fast._solver.memory:Settings")(**state["settings"])
        return code.from_tensors(_on_cpu(state["tensors"]), state["second_width"], settings)
    return code(**state)


def writing_kinds(pickle_module: Any) -> Any:
    """Return a pickle module that writes our objects by kind, and all others as `pickle_module` does."""

    class Pickler(pickle_module.Pickler):
        def reducer_override(self, value: Any) -> Any:
            usual = getattr(super(), "reducer_override", lambda _: NotImplemented)
            return _reduced(value) or usual(value)

    return SimpleNamespace(__name__=__name__, Pickler=Pickler)


def _reduced(value: Any) -> tuple[Any, ...] | None:
    """Return how pickle is to make `value` again, or None for its usual way."""
    if isinstance(value, type | FunctionType):
        return (rebuild, (FORMAT_VERSION, kind)) if (kind := _KINDS.get(_home(value))) else None
    homes = [_home(each) for each in type(value).__mro__]
    if (kind := _KINDS.get(homes[0])) in _BY_ARGUMENTS:
        state, attributes = _state(kind, value), getattr(value, "__dict__", {})
        later = {name: attributes[name] for name in _SET_AFTERWARDS if name in attributes and name not in state}
        return rebuild, (FORMAT_VERSION, kind, state), later or None
    if homes[0] == "mvcn_fast._fastai.learner_fit:LearnerRound":  # it holds the photos
        return type(None), ()
    if _HOMES["mvcn_callback"] in homes:  # the user's subclass
        kept = {name: each for name, each in vars(value).items() if name not in _OF_ONE_FIT}
        return vars(copyreg)["__newobj__"], (type(value),), kept | {"_base_data": None}
    if homes[0].startswith("mvcn_fast.") and "fastai.callback.core:Callback" in homes:  # of a fit that is under way
        return resolve_name("fastai.callback.core:Callback"), (), {"learn": value.learn}
    return None


def _state(kind: str, value: Any) -> dict[str, Any]:
    if kind == "memory":
        return {"tensors": value.tensors(), "second_width": value.second_width, "settings": asdict(value.settings)}
    if kind == "row_accuracy":
        return {"name": value.name, "rows": value._rows.tolist()}
    if hasattr(type(value), "_asdict"):
        return value._asdict()
    if is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in fields(value) if each.name not in _NAMING_FILES}
    return {argument: getattr(value, attribute) for argument, attribute in _ARGUMENTS.get(kind, {}).items()}


def _home(code: Any) -> str:
    return f"{code.__module__}:{code.__qualname__}"


def _on_cpu(tensors: dict[str, Any]) -> dict[str, Any]:
    return {name: tensor.cpu() for name, tensor in tensors.items()}
