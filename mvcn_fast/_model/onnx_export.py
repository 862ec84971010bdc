"""One ONNX file with a model, its labels and its preprocessing."""

import base64
import json
import warnings
from copy import deepcopy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mvcn_fast._data.answers import UNKNOWN_RATE, check_unknown_rate
from mvcn_fast._data.atomic import check_output_file, replacing_file
from mvcn_fast._data.onnx_model import FAMILIARITY_GRAPH
from mvcn_fast._errors import MVCNError
from mvcn_fast._model.adapters import with_native_network
from mvcn_fast._model.classifier import Classifier
from mvcn_fast._model.describing import timm_config
from mvcn_fast._model.predicting import ready_to_answer
from mvcn_fast._model.preprocessing import resizes

TOLERANCE = 1e-3  # of the largest logit


def write_onnx(classifier: Classifier, path: Path, overwrite: bool, unknown_rate: float | None = None) -> float:
    """Write the file, and return the largest difference between onnxruntime's logits and PyTorch's.

    With an `unknown_rate`, it has the outputs "familiarity" and "unknown" too. Without one it keeps their nodes in its
    metadata, where only `mvcn predict` looks.
    """
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise MVCNError(f"ONNX export needs {', '.join(missing)}: install the extra, with `pip install '.[onnx]'`")
    check_output_file(path, overwrite, is_same_kind=lambda file: file.suffix.lower() == ".onnx")
    if classifier.photo_size is None and not resizes(classifier.preprocessing):
        raise MVCNError(
            "this model does not resize its photos, and its export does not say what size they had: "
            "give `export_onnx` the Learner with its data, or add classes to it first"
        )
    network = deepcopy(with_native_network(classifier).network).cpu().float().eval()
    rate = UNKNOWN_RATE if unknown_rate is None else unknown_rate
    model = _WithFamiliarity(replace(classifier, network=network), rate).eval()
    image = classifier.example()[0].float()
    program = _trace(model, torch.stack([image, image]))
    program.model.metadata_props["labels"] = json.dumps(list(classifier.classes.names))
    program.model.metadata_props["preprocessing"] = json.dumps(_described(classifier, image))
    graph = program.model_proto
    aside = _set_familiarity_aside(graph) if unknown_rate is None else b""
    # Another batch size than the traced one, which shows that the size is free.
    images = torch.stack([image, image.flip(-1), image.flip(-2)])
    difference = _checked_difference((content := graph.SerializeToString()) + aside, model, images)
    with replacing_file(path) as draft:
        draft.write_bytes(content)
    return difference


class _WithFamiliarity(nn.Module):
    def __init__(self, classifier: Classifier, unknown_rate: float) -> None:
        super().__init__()
        check_unknown_rate(unknown_rate)
        classifier, _, self.familiarity = ready_to_answer(classifier)
        self.network, self.unknown_rate = classifier.network, unknown_rate
        self.head = classifier.layers() if classifier.head_layers else None

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.head is not None:
            outputs: list[Tensor] = []
            with self.network.register_forward_hook(lambda _, __, output: outputs.append(output)):
                features = self.head.features(self.network, images)
            (logits,) = outputs
        else:
            logits = features = self.network(images)
        familiarity = self.familiarity(features)
        return logits, familiarity, familiarity < self.unknown_rate


def _trace(model: nn.Module, example: Tensor) -> Any:
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > 1500 * 2**20:
        raise MVCNError("this model is too large for one ONNX file: use `torch.onnx.export`, with external data")
    try:
        program: Any = torch.onnx.export(
            model,
            (example,),
            input_names=["images"],
            output_names=["logits", "familiarity", "unknown"],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        raise MVCNError(f"PyTorch cannot export this model to ONNX: {str(error.__cause__ or error)[:200]}") from error
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with paths on this machine
    return program


def _set_familiarity_aside(model: Any) -> bytes:
    """Move all that the logits do not need into the metadata. Appending the result to the file brings it back."""
    graph, aside = model.graph, type(model)()
    needed = {"logits"}
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(_read_by(node), node.output)
    for field in ("node", "initializer", "value_info", "output"):
        entries = getattr(graph, field)
        names = [entry.output if field == "node" else [entry.name] for entry in entries]
        spare = [
            at for at, own in enumerate(names) if (own != ["logits"] if field == "output" else needed.isdisjoint(own))
        ]
        getattr(aside.graph, field).extend(entries[at] for at in spare)
        for at in reversed(spare):
            del entries[at]
    model.metadata_props.add(
        key=FAMILIARITY_GRAPH, value=json.dumps(base64.b64encode(content := aside.SerializeToString()).decode())
    )
    return content


def _read_by(node: Any) -> list[str]:
    """With what its branches read, if it has any."""
    return [*node.input, *(name for each in node.attribute for inner in each.g.node for name in _read_by(inner))]


def _described(classifier: Classifier, image: Tensor) -> dict[str, Any]:
    if config := timm_config(classifier.preprocessing, classifier.photo_size):
        return config
    warnings.warn("the ONNX file cannot describe these transforms: apply them yourself before the model", stacklevel=4)
    return {"input_size": list(image.shape), "custom": True}


def _checked_difference(content: bytes, model: nn.Module, images: Tensor) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        expected, expected_familiarity, _ = model(images)
    logits, familiarity, _ = map(torch.from_numpy, session.run(None, {"images": images.numpy()}))
    difference = float((logits - expected).abs().max())
    if not difference <= TOLERANCE * max(1.0, float(expected.abs().max())):
        raise MVCNError(f"onnxruntime's logits differ from PyTorch's by {difference:.2g}, so nothing was written")
    if not torch.allclose(familiarity, expected_familiarity, atol=10 * TOLERANCE):
        raise MVCNError("onnxruntime's familiarity differs from PyTorch's, so nothing was written")
    return difference
