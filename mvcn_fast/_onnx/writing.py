"""One ONNX file with a model, its labels and its preprocessing. It holds no history, and no photo's features."""

import json
import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mvcn_fast._backbones.adapters import with_native_network
from mvcn_fast._backbones.describing import timm_config
from mvcn_fast._backbones.middle import averaging
from mvcn_fast._backbones.network import LabelledNetwork
from mvcn_fast._backbones.preprocessing import resizes
from mvcn_fast._common.atomic import check_output_file, replacing_file, reserved
from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._common.progress import progress
from mvcn_fast._onnx.agreement import shown_agreement, split_photos
from mvcn_fast._onnx.check import Check, NotStandalone
from mvcn_fast._photos.answers import check_unknown_rate
from mvcn_fast._photos.given import readable_photos
from mvcn_fast._photos.steps import ExactInputs, Inputs
from mvcn_fast._solver.memory import UNLABELLED
from mvcn_fast._teaching.joining import predictor_of
from mvcn_fast._teaching.model import Model


class Written(NamedTuple):
    largest_logit_difference: float
    """Between onnxruntime and PyTorch, before any quantising."""
    int8_agreement: float | None = None
    """The percentage of held-out photos that get the full model's class."""
    int8_photos: int | None = None

    def int8_summary(self) -> str:
        return (
            f"In 8 bits it gives the full model's class to {self.int8_agreement:.0f}% of {self.int8_photos} photos "
            "that it was not calibrated on."
        )


def write_onnx(
    classifier: LabelledNetwork,
    path: str | Path,
    overwrite: bool,
    unknown_rate: float | None = None,
    *,
    photos: Sequence[Any] = (),
    int8: Any = None,
    standalone: bool = False,
    opset: int | None = None,
) -> Written:
    """Write the file, if it answers as the classifier does on sample photos and on `photos`.

    With an `unknown_rate`, it has the outputs "familiarity" and "unknown" too. The rest is as in `to_onnx`.
    """
    path, int8 = Path(path).expanduser(), None if int8 is None else list(readable_photos(int8).values())
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise MVCNError(f"ONNX export needs {', '.join(missing)}: install the extra, with `pip install '.[onnx]'`")
    if classifier.photo_size is None and not resizes(classifier.preprocessing):
        raise MVCNError(
            "this model does not resize its photos, and its export does not say what size they had: "
            "give `export_onnx` the Learner with its data, or add classes to it first"
        )
    if standalone and opset is not None and opset < 18:
        raise MVCNError("a standalone file resizes photos as Pillow does, which needs opset 18 or later")
    if int8 is not None and opset is not None and opset < 13:
        raise MVCNError("int8 needs opset 13 or later")
    memory = classifier.memory
    taught = set(memory.digests[memory.labels != UNLABELLED].tolist() if memory else ())
    calibrating, compared = ([], []) if int8 is None else split_photos(int8, taught)
    with reserved(path):  # from the check of `overwrite` to the write
        check_output_file(path, overwrite, is_same_kind=lambda file: file.suffix.lower() == ".onnx")
        network = deepcopy(with_native_network(classifier).network).cpu().float().eval()
        module = _Exported(replace(classifier, network=network), unknown_rate).eval()
        check = Check(classifier, module, photos)
        described = _described(classifier, check, standalone)
        model = _traced(module, check.inputs[:2], opset)
        written = Written(check.same_outputs(model))
        if standalone:  # tried before quantising, whose own error would hide that of the resizing
            check.same_answers(_standalone(deepcopy(model), described))
        if int8 is not None:
            model, agreement = _in_8_bits(model, calibrating, compared, check)
            written = Written(written.largest_logit_difference, agreement, len(compared))
        model = _standalone(model, described) if standalone else model
        classes = classifier.without_past().classes
        facts = {"labels": list(classes.names), "added": list(classes.added), "aliases": dict(classes.aliases)}
        depth = {"pixel_bits": check.bits} if check.bits else {}
        for key, value in {**facts, **described, **depth}.items():
            model.metadata_props.add(key=key, value=json.dumps(value))
        with replacing_file(path) as draft:
            draft.write_bytes(model.SerializeToString())
    return written


class _Exported(nn.Module):
    """From inputs to logits and, with an unknown rate, to familiarity and the flag."""

    def __init__(self, classifier: LabelledNetwork, unknown_rate: float | None) -> None:
        super().__init__()
        self.network, self.unknown_rate, self.outputs = classifier.network, unknown_rate, ["logits"]
        if unknown_rate is not None:
            check_unknown_rate(unknown_rate)
            model = predictor_of(classifier)
            if not isinstance(model, Model) or model.familiarity is None:
                raise MVCNError(model.why_no_familiarity)
            self.familiarity, self.head = model.familiarity, classifier.with_head_found().layers()
            prefix = "first." * bool(model.second_width)
            self.middle = {prefix + name: channels for name, channels in model.tapped[0].middle.items()}
            self.outputs += ["familiarity", "unknown"]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.unknown_rate is None:
            return (self.network(images),)
        outputs: list[Tensor] = []
        with (
            self.network.register_forward_hook(lambda _, __, output: outputs.append(output)),
            averaging(self.network, self.middle) as middles,
        ):
            features = self.head.features(self.network, images)
        (logits,) = outputs
        familiarity = self.familiarity(torch.cat([middles[name] for name in self.middle] or [features], 1), features)
        return logits, familiarity, familiarity < self.unknown_rate


def _traced(module: _Exported, example: Tensor, opset: int | None) -> Any:
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > 1500 * 2**20:
        raise MVCNError("this model is too large for one ONNX file: use `torch.onnx.export`, with external data")
    try:
        program: Any = torch.onnx.export(
            module,
            (example,),
            input_names=["images"],
            output_names=module.outputs,
            dynamic_shapes=({0: "batch"},),
            opset_version=opset and max(opset, 18),  # its lowest
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        raise MVCNError(f"PyTorch cannot export this model to ONNX: {str(error.__cause__ or error)[:200]}") from error
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with paths on this machine
    model = program.model_proto
    del model.graph.value_info[:]  # onnxruntime's quantiser transposes weights, and then trips over their noted shapes
    return model if opset is None or opset == program.model.opset_imports[""] else _converted(model, opset)


def _converted(model: Any, opset: int) -> Any:
    from onnx import helper, version_converter

    for node in model.graph.node:
        for attribute in list(node.attribute):
            if attribute.name in ("allowzero", "noop_with_empty_axes"):  # for empty tensors. Earlier opsets lack them
                node.attribute.remove(attribute)
    try:
        model = version_converter.convert_version(model, opset)
        model.ir_version = helper.find_min_ir_version_for(model.opset_import)  # an older runtime checks this too
    except (RuntimeError, ValueError, version_converter.ConvertError) as error:
        raise MVCNError(f"this model cannot be written in opset {opset}: try 18 ({briefly(error)})") from error
    return model


def _described(classifier: LabelledNetwork, check: Check, standalone: bool) -> dict[str, Any]:
    """The metadata `preprocessing`, and `exact_inputs` where timm's transform would give other answers."""
    config = timm_config(classifier.preprocessing, classifier.photo_size)
    if config and check.is_matched_by(Inputs(**config)):
        return {"preprocessing": config}
    custom = {"input_size": list(check.inputs.shape[1:]), "custom": True}
    for steps in (classifier.preprocessing.steps(), config and [{"step": "timm", **config, "round_down": True}]):
        if steps and check.is_matched_by(exact := ExactInputs(steps, *check.detail)):  # type: ignore[arg-type]
            if not standalone:
                advice = "mvcn repeats them exactly, but for a program of your own export a standalone file"
                warnings.warn(f"timm's transform cannot match this model's transforms: {advice}", stacklevel=4)
            return {"preprocessing": config or custom, "exact_inputs": asdict(exact)}
    if standalone:
        raise NotStandalone("a standalone file cannot repeat this model's own transforms: export a plain one")
    warnings.warn("the ONNX file cannot describe these transforms: apply them yourself before the model", stacklevel=4)
    return {"preprocessing": custom}


def _standalone(model: Any, described: dict[str, Any]) -> Any:
    from mvcn_fast._onnx.standalone import make_standalone

    exact = described.get("exact_inputs")
    make_standalone(model, exact["steps"] if exact else [{"step": "timm", **described["preprocessing"]}])
    return model


def _in_8_bits(model: Any, calibrating: Sequence[Any], compared: Sequence[Any], check: Check) -> tuple[Any, float]:
    """The quantised model, and how often in percent it agrees with `model`."""
    from mvcn_fast._onnx.int8 import quantised

    small = quantised(model, (check.prepare(each).numpy() for each in progress(calibrating, "Calibrating")))
    return small, shown_agreement(*check.classes_from([model, small], compared))
