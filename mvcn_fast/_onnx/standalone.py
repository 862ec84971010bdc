"""Wrap an exported graph in its preprocessing and a softmax, so that its caller needs onnxruntime alone."""

import math
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from mvcn_fast._onnx.check import NotStandalone
from mvcn_fast._photos.pixels import LONGEST
from mvcn_fast._photos.steps import Inputs, resampling

# Pillow's filters. Its others are nearest to the bicubic one, and the export's check decides whether that will do.
_BICUBIC: dict[str, Any] = {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1}
_FILTERS: dict[str, dict[str, Any]] = {
    "bilinear": {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    "nearest": {"mode": "nearest", "nearest_mode": "round_prefer_ceil"},
}


def make_standalone(model: ModelProto, steps: Sequence[Mapping[str, Any]]) -> None:
    """Change `model` to take `photo`, uint8 of shape (height, width, 3), and to give that photo's `probabilities`."""
    graph, before, after = model.graph, _Preprocessing(), _Nodes("after")
    before.run(steps)
    before.add("Identity", before.image, output="images")

    further = [each.name for each in graph.output[1:]]
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [f"batch_{name}" if name in further else name for name in names]
    after.add("Squeeze", after.add("Softmax", "logits", axis=1), [0], output="probabilities")
    outputs = [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [_width(graph.output[0])])]
    for each in graph.output[1:]:
        after.add("Squeeze", f"batch_{each.name}", [0], output=each.name)
        outputs.append(helper.make_tensor_value_info(each.name, each.type.tensor_type.elem_type, []))

    photo = helper.make_tensor_value_info("photo", TensorProto.UINT8, ["height", "width", 3])
    shapes = [graph.input[0], *(each for each in graph.value_info if each.name not in further)]
    nodes = [*before.nodes, *graph.node, *after.nodes]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, [photo], outputs, graph.initializer, value_info=shapes))


def _width(value: Any) -> int:
    return value.type.tensor_type.shape.dim[-1].dim_value


class _Nodes:
    def __init__(self, prefix: str) -> None:
        self.nodes: list[Any] = []
        self._names = (f"{prefix}_{number}" for number in count())

    def add(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Append a node, and return its output's name. An input that is not a name becomes a constant."""
        names = [
            each if isinstance(each, str) else self.add("Constant", value=numpy_helper.from_array(np.asarray(each)))
            for each in inputs
        ]
        self.nodes.append(helper.make_node(kind, names, [output := output or next(self._names)], **attributes))
        return output


class _Preprocessing(_Nodes):
    """A method for each kind of step in `onnx_inputs`. Sizes are (height, width), in doubles as Python's are."""

    def __init__(self) -> None:
        super().__init__("before")
        self.image = self.add("Unsqueeze", self.add("Transpose", "photo", perm=[2, 0, 1]), [0])
        self._fixed_size: Sequence[int] | None = None
        self._is_grey = False

    def run(self, steps: Sequence[Mapping[str, Any]]) -> None:
        for step in steps:
            getattr(self, step["step"])(**{key: each for key, each in step.items() if key != "step"})

    def both(self, first: Sequence[Mapping[str, Any]], second: Sequence[Mapping[str, Any]]) -> None:
        photo = self.image
        self.run(second)
        large, self.image, self._fixed_size = self.image, photo, None
        self.run(first)
        spare = self.add("Sub", *(self.add("Shape", each, start=2) for each in (large, self.image)))
        self._apply("Pad", self.add("Concat", [0] * 6, spare, axis=0))
        self.image = self.add("Concat", large, self.image, axis=1)

    def timm(self, **config: Any) -> None:
        given = Inputs(**config)
        channels, *size = given.input_size
        if channels == 1 and not self._is_grey:
            self.grey()
        target: Any = np.array([math.floor(side / given.crop_pct) for side in size], float)
        if given.crop_mode == "center":  # resizing a strip by its shorter side would take gigabytes
            longest = self.add("Mul", self._extreme("Min", self._size()), float(LONGEST))
            self._centre(self.add("Min", self._size(), longest), "constant", "down")
        if given.crop_mode == "center" and target[0] == target[1]:
            target = self.add("Div", self.add("Mul", self._size(), target), self._extreme("Min", self._size()))
        elif given.crop_mode != "squash":
            ratio = self._extreme(
                "Max" if given.crop_mode == "border" else "Min", self.add("Div", self._size(), target)
            )
            target = self.add("Max", self.add("Round", self.add("Div", self._size(), ratio)), 1.0)
        self._scale(target, given.interpolation)
        self.tensor(255)
        border = _levels([round(255 * level) / 255 * (given.crop_mode == "border") for level in given.mean])
        self._apply("Sub", border)
        self._centre(np.array(size, float), "constant", "inwards" if given.round_down else "even")
        self._apply("Add", border)
        self.normalize(given.mean, given.std)

    def grey(self) -> None:
        self.tensor(1)
        self._apply("Mul", _levels([0.299, 0.587, 0.114]))
        self._apply("ReduceSum", [1])
        self._apply("Round")
        self._apply("Cast", to=TensorProto.UINT8)
        self._is_grey = True

    def crop(self, size: Sequence[int], padding: str) -> None:
        self._centre(np.array(size, float), padding, "down")
        self._fixed_size = size

    def resize(self, size: Sequence[int], method: str, padding: str, interpolation: str) -> None:
        target = np.array(size, float)
        if method != "squish":
            scale = self._extreme("Min" if method == "crop" else "Max", self.add("Div", self._size(), target))
            self._centre(self.add("Mul", scale, target), padding, "inwards")
        self._scale(target, interpolation)
        self._fixed_size = size

    def tensor(self, divisor: float) -> None:
        self._apply("Cast", to=TensorProto.FLOAT)
        self._apply("Div", np.float32(divisor))

    def resample(self, **step: Any) -> None:
        if self._fixed_size is None:
            raise NotStandalone("a standalone file cannot resize whole batches, as this model does: export a plain one")
        left, right = resampling(self._fixed_size, **step)
        self.image, self._fixed_size = self.add("MatMul", self.add("MatMul", left, self.image), right), step["size"]

    def normalize(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self._apply("Sub", _levels(mean))
        self._apply("Div", _levels(std))

    def _scale(self, size: Any, interpolation: str) -> None:
        sizes = self.add("Concat", self.add("Shape", self.image, end=2), self._whole(size), axis=0)
        self._apply("Resize", "", "", sizes, **_FILTERS.get(interpolation, _BICUBIC))

    def _centre(self, size: Any, padding: str, rounding: str) -> None:
        """Crop or pad to `size`. `rounding` places a centre that lies between two pixels."""
        spare = self.add("Sub", self._size(), self.add("Cast", self._whole(size), to=TensorProto.DOUBLE))
        half = self.add("Cast", self.add("Div", spare, 2.0), to=TensorProto.FLOAT)
        if rounding == "even":
            half = self.add("Where", self.add("Less", spare, 0.0), half, self.add("Round", half))
        start = self._whole(self.add("Floor", half) if rounding == "down" else half)
        end = self.add("Sub", start, self._whole(spare))
        pads = self.add("Concat", [0, 0], self.add("Neg", start), [0, 0], end, axis=0)
        self._apply("Pad", pads, mode=padding)  # a negative one crops

    def _apply(self, kind: str, *inputs: Any, **attributes: Any) -> None:
        self.image = self.add(kind, self.image, *inputs, **attributes)

    def _size(self) -> str:
        return self.add("Cast", self.add("Shape", self.image, start=2), to=TensorProto.DOUBLE)

    def _whole(self, values: Any) -> str:
        return self.add("Cast", values, to=TensorProto.INT64)

    def _extreme(self, which: str, values: str) -> str:
        return self.add(f"Reduce{which}", values)


def _levels(values: Sequence[float]) -> np.ndarray:
    return np.array(values, np.float32)[:, None, None]
