"""An exported ONNX file as a classifier, on onnxruntime and Pillow alone."""

import base64
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mvcn_fast._data.answers import Answer, decide
from mvcn_fast._data.images import ahead, open_image
from mvcn_fast._data.listing import Unreadable, sparing
from mvcn_fast._data.pixels import side_for
from mvcn_fast._errors import MVCNError, briefly
from mvcn_fast._progress import progress


@dataclass(frozen=True)
class Inputs:
    """The fields are the keys of an ONNX file's `preprocessing`."""

    input_size: Sequence[int]
    mean: Sequence[float]
    std: Sequence[float]
    interpolation: str = "bilinear"
    crop_pct: float = 0.875
    crop_mode: str = "center"

    def __call__(self, photo: Any) -> np.ndarray:
        channels, height, width = self.input_size
        min_side = None if self.interpolation == "nearest" else side_for((height, width))
        image = open_image(photo, min_side, centre=self.crop_mode == "center")
        image = image.convert("L") if channels == 1 else image
        image = image.resize(self._resized(*image.size), Image.Resampling[self.interpolation.upper()])
        border = tuple(round(255 * level) if self.crop_mode == "border" else 0 for level in self.mean)
        cropped = Image.new(image.mode, (width, height), border[:channels])
        cropped.paste(image, (_offset(image.width, width), _offset(image.height, height)))
        pixels = np.atleast_3d(np.asarray(cropped)).transpose(2, 0, 1).astype(np.float32, order="C")
        mean, std = (np.array(each, np.float32)[:, None, None] for each in (self.mean, self.std))
        return (pixels / 255 - mean) / std

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        rows, columns = (math.floor(side / self.crop_pct) for side in self.input_size[1:])
        if self.crop_mode == "squash":
            return columns, rows
        if self.crop_mode != "border" and rows == columns:  # torchvision rounds down, and timm to the nearest
            return int(rows * width / min(width, height)), int(rows * height / min(width, height))
        ratio = (max if self.crop_mode == "border" else min)(width / columns, height / rows)
        return max(1, round(width / ratio)), max(1, round(height / ratio))


def _offset(side: int, wanted: int) -> int:
    return (wanted - side) // 2 if side < wanted else -round((side - wanted) / 2)


FAMILIARITY_GRAPH = "familiarity_graph"
"""The metadata key of the nodes that a file with the one output `logits` keeps aside."""
_BATCH = 8  # onnxruntime is no quicker on more


def is_onnx(model: str) -> bool:
    path = Path(model).expanduser()
    return path.suffix.lower() == ".onnx" and not path.is_dir()


class OnnxModel:
    def __init__(self, path: Path, device: str | None = None) -> None:
        self._path, self._providers = path, _providers(device)
        if not path.is_file():
            raise MVCNError(f"{path} does not exist")
        try:
            metadata = self._open(str(path), optimised=False).get_modelmeta().custom_metadata_map
        except Exception as error:  # onnxruntime's errors have no common base
            raise MVCNError(f"{path} is not an ONNX model, or is damaged ({briefly(error)})") from error
        if not {"labels", "preprocessing"} <= metadata.keys():
            raise MVCNError(f"{path} names no labels and no preprocessing: write it with `mvcn export`")
        self.names: list[str] = json.loads(metadata["labels"])
        if (preprocessing := json.loads(metadata["preprocessing"])).get("custom"):
            raise MVCNError(f"{path} cannot describe its model's own transforms: predict with the model it came from")
        self._inputs = Inputs(**preprocessing)
        self._session = self._with_familiarity(metadata.get(FAMILIARITY_GRAPH))
        self._outputs = [output.name for output in self._session.get_outputs() if output.name != "unknown"]
        if "familiarity" not in self._outputs:
            warnings.warn(f"{path} gives no familiarity, so no photo is flagged unknown: export it again", stacklevel=2)

    def predict(
        self, files: Sequence[Path], count: int, unknown_rate: float, unreadable: Unreadable
    ) -> Iterator[Answer]:
        """As `predicting.predict`."""
        prepare = sparing(self._inputs, unreadable, np.zeros(self._inputs.input_size, np.float32))
        inputs = iter(progress(ahead(prepare, files), "Predicting", len(files)))
        while batch := list(islice(inputs, _BATCH)):
            logits, *further = self._session.run(self._outputs, {"images": np.stack(batch)})
            if not np.isfinite(logits).all():
                raise MVCNError(f"{self._path} gives non-finite values (NaN or infinity): export it again")
            for scores, familiarity in zip(
                logits, further[0].tolist() if further else [None] * len(batch), strict=True
            ):
                yield decide(scores, familiarity, self.names, count, unknown_rate)

    def _with_familiarity(self, kept_aside: str | None) -> Any:
        """Protocol buffers that follow one another are read as one, so joining the graphs needs no `onnx`."""
        if kept_aside is not None:
            with suppress(Exception):  # a tool that rewrote the graph has renamed what those nodes read
                return self._open(self._path.read_bytes() + base64.b64decode(json.loads(kept_aside)))
        return self._open(str(self._path))

    def _open(self, model: str | bytes, optimised: bool = True) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors are raised as well
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the cores decode photos meanwhile
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(model, options, self._providers if optimised else self._providers[-1:])


def _providers(device: str | None) -> list[Any]:
    try:
        import onnxruntime
    except ImportError as error:
        raise MVCNError("an ONNX file needs onnxruntime: install the extra, with `pip install '.[onnx]'`") from error
    has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    kind, _, index = (device or ("cuda" if has_cuda else "cpu")).partition(":")
    if kind == "cpu":
        return ["CPUExecutionProvider"]
    if kind != "cuda" or not has_cuda:
        raise MVCNError(f"the device {device!r} is unknown or not available to onnxruntime here: try 'cpu'")
    return [("CUDAExecutionProvider", {"device_id": index or "0"}), "CPUExecutionProvider"]
