"""Take off what training wrapped round a model: `DataParallel`, `torch.compile`, and peft's adapters such as LoRA."""

from copy import deepcopy
from typing import Any

from torch import nn

from mvcn_fast._common.errors import MVCNError, briefly

_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def unwrapped(module: nn.Module) -> nn.Module:
    """Without the wrappers of `torch.compile` and `DataParallel`, which compute nothing of their own."""
    if isinstance(module, _WRAPPERS):
        return unwrapped(module.module)
    return unwrapped(module._modules["_orig_mod"]) if "_orig_mod" in module._modules else module  # type: ignore[arg-type]


def private_copy(module: nn.Module) -> nn.Module:
    """With its parts unwrapped too, and any LoRA adapter merged."""
    module = merged(deepcopy(unwrapped(module)))
    for parent in module.modules():
        for name, part in parent.named_children():
            if (plain := unwrapped(part)) is not part:
                setattr(parent, name, plain)
    return module


def merged(model: Any) -> nn.Module:
    """The plain model that gives the scores of `model`, which is changed on the way."""
    if not any(type(part).__module__.startswith("peft.") for part in model.modules()):
        return model
    if type(model).__module__.startswith("peft."):
        model = model.get_base_model()
    try:
        _merge_parts(model)
    except (NotImplementedError, ValueError, AttributeError) as error:
        raise MVCNError(f"this model's peft adapter cannot be merged into its weights ({briefly(error)})") from error
    if vars(model).pop("_hf_peft_config_loaded", False):  # or transformers would save it under the adapter's keys
        vars(model).pop("_weight_conversions", None)
    vars(model).pop("peft_config", None)
    return model


def _merge_parts(parent: Any) -> None:
    for name, part in list(parent.named_children()):
        if hasattr(part, "unload_and_optionally_merge_module") and not part.disable_adapters:  # such as a trained head
            part = part.unload_and_optionally_merge_module(merge=True, safe_merge=False, adapter_names=None)
        elif hasattr(part, "original_module"):
            part = part.original_module
        elif type(part).__module__.startswith("peft."):
            if not part.disable_adapters:
                part.merge()
            part = part.get_base_layer()
        setattr(parent, name, part)
        _merge_parts(part)
