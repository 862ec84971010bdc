"""Quantise an exported graph to 8 bits with onnxruntime's quantiser."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

from mvcn_fast._common.errors import MVCNError, briefly

_LEVELS = 64  # on each side of zero, with `reduce_range`
_WEIGHTED = ("Conv", "Gemm", "MatMul")
_BETWEEN_CONVOLUTIONS = ("Add", "Relu", "Clip", "MaxPool")


def quantised(model: onnx.ModelProto, inputs: Iterable[np.ndarray]) -> onnx.ModelProto:
    """`model` in 8 bits, with the ranges that its layers reach on `inputs`."""
    batches = ({"images": each[None]} for each in inputs)
    chosen, model = _chosen(model.graph), deepcopy(model)
    kernels = {node.input[1] for node in model.graph.node if node.op_type == "Conv" and node.name in chosen}
    for tensor in model.graph.initializer:
        if tensor.name in kernels:
            tensor.CopyFrom(numpy_helper.from_array(_rounded(numpy_helper.to_array(tensor)), tensor.name))
    with TemporaryDirectory() as scratch, _quiet():
        onnx.save(model, full := Path(scratch, "full.onnx"))
        try:
            quantization.quantize_static(
                full,
                small := Path(scratch, "int8.onnx"),
                SimpleNamespace(get_next=lambda: next(batches, None)),
                nodes_to_quantize=chosen,
                per_channel=True,
                reduce_range=True,  # weights of 7 bits: with 8, sums overflow on an x86 CPU without VNNI
                activation_type=quantization.QuantType.QUInt8,
            )
        except MVCNError:
            raise
        except Exception as error:  # onnxruntime's errors have no common base
            raise MVCNError(f"onnxruntime cannot quantise this model ({briefly(error)})") from error
        return onnx.load(small)


def _rounded(weight: np.ndarray) -> np.ndarray:
    """A convolution's weights on the quantiser's own grid, rounded so that each kernel keeps its sum.

    Neighbouring pixels are alike, so errors of one sign add up. This more than halves the error of a ResNet's logits.
    """
    kernels = weight.reshape(len(weight), weight.shape[1] if weight[0, 0].size > 1 else 1, -1).astype(np.float64)
    step = abs(kernels).max((1, 2), keepdims=True).clip(1e-30) / _LEVELS
    nearest = np.round(kernels / step)
    errors = kernels / step - nearest
    missing = np.round(errors.sum(2, keepdims=True))
    ranks = (-errors * np.sign(missing)).argsort(2).argsort(2)  # the closest calls go the other way
    return ((nearest + np.sign(missing) * (ranks < abs(missing))) * step).reshape(weight.shape).astype(weight.dtype)


def _chosen(graph: Any) -> list[str]:
    """The backbone's layers with weights, and what joins its convolutions. The head's close margins need floats."""
    weights = {each.name for each in graph.initializer}

    def has_weights(node: Any) -> bool:
        return node.op_type in _WEIGHTED and node.input[1] in weights

    head = _feeding(graph, {"logits"}, has_weights)
    backbone = _feeding(graph, {node.input[0] for node in head if has_weights(node)}, lambda _: False)
    chosen = []
    convolved: set[str] = set()
    for node in reversed(backbone):
        is_joint = node.op_type in _BETWEEN_CONVOLUTIONS and {*node.input} - weights <= convolved
        if is_joint or node.op_type == "Conv":
            convolved.update(node.output)
        if is_joint or has_weights(node):
            chosen.append(node.name)
    if not chosen:
        raise MVCNError("this model has no layer before its head that 8 bits would speed up: export it without int8")
    return chosen


def _feeding(graph: Any, values: set[str], stops: Callable[[Any], bool]) -> list[Any]:
    """The nodes that `values` come from, the last first, as far back as those at which it `stops`."""
    nodes = []
    for node in reversed(graph.node):
        if values.intersection(node.output):
            nodes.append(node)
            values = values if stops(node) else values | {*node.input}
    return nodes


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantiser prints, and logs advice on steps that PyTorch's exporter has taken already."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        logging.disable(earlier)
