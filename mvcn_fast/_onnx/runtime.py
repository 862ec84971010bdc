"""An exported ONNX file as a classifier, on onnxruntime and Pillow alone."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._common.progress import progress
from mvcn_fast._photos.answers import UNKNOWN_RATE, Answer, Predictor, check_unknown_rate, decide
from mvcn_fast._photos.images import ahead, open_image
from mvcn_fast._photos.listing import Unreadable, sparing
from mvcn_fast._photos.pixels import checked_bits, side_for
from mvcn_fast._photos.steps import ExactInputs, Inputs

# Tools add others, not in JSON. Only earlier releases wrote a history.
_KEYS = ("labels", "preprocessing", "exact_inputs", "pixel_bits", "added", "aliases", "history")
_BATCH = 8  # onnxruntime is no quicker on more
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def is_onnx(model: object) -> bool:
    """Whether `model` names an ONNX file, or the .ort file that onnxruntime makes of one."""
    if not isinstance(model, str | Path):
        return False
    path = Path(model).expanduser()
    return path.suffix.lower() in (".onnx", ".ort") and not path.is_dir()


class OnnxModel(Predictor):
    """A file from `mvcn export`, as it was written or as onnxruntime's tools left it."""

    def __init__(
        self, path: str | Path, device: str | None = None, threads: int | None = None, pixel_bits: int | None = None
    ) -> None:
        self.path = path = Path(path).expanduser()
        self._stated_bits = checked_bits(pixel_bits)
        providers = _providers(device)
        if not path.is_file():
            raise MVCNError(f"{path} does not exist")
        try:
            self._session = open_session(str(path), providers, threads)
            stored = self._session.get_modelmeta().custom_metadata_map
            self.metadata: dict[str, Any] = {key: json.loads(stored[key]) for key in _KEYS if key in stored}
        except Exception as error:  # onnxruntime's errors have no common base
            raise MVCNError(f"{path} is not an ONNX model, or is damaged ({briefly(error)})") from error
        if providers != [_CPU] and _CUDA not in self._session.get_providers():  # it would go on with the CPU
            raise MVCNError(
                "onnxruntime could not load its CUDA provider: check the GPU's number, its driver, and that CUDA and "
                "cuDNN are the versions that onnxruntime-gpu needs, or choose the CPU with `--device cpu`"
            )
        if not {"labels", "preprocessing"} <= self.metadata.keys():
            raise MVCNError(f"{path} names no labels and no preprocessing: write it with `mvcn export`")
        if "familiarity_graph" in stored:
            warnings.warn(f"{path} holds features of its training photos: export it again to share it", stacklevel=2)
        self._input = self._session.get_inputs()[0]
        self._is_standalone = self._input.type == "tensor(uint8)"
        self._outputs = [each.name for each in self._session.get_outputs() if each.name != "unknown"]
        self.gives_familiarity = "familiarity" in self._outputs
        self.prepare = self._preparation()
        """From a photo to its input. It is safe in threads."""

    @property
    def why_no_familiarity(self) -> str | None:
        return None if self.gives_familiarity else super().why_no_familiarity

    @property
    def pixel_bits(self) -> int | None:
        return self._stated_bits or self.metadata.get("pixel_bits")

    @property
    def names(self) -> Sequence[str]:
        return self.metadata["labels"]

    def answers(
        self,
        photos: Sequence[Any],
        count: int = 1,
        unknown_rate: float = UNKNOWN_RATE,
        unreadable: Unreadable | None = None,
    ) -> Iterator[Answer]:
        check_unknown_rate(unknown_rate)
        prepare, (_, height, width) = self.prepare, self.metadata["preprocessing"]["input_size"]
        if unreadable is not None:
            prepare = sparing(prepare, unreadable, prepare(np.zeros((height, width, 3), np.uint8)))
        inputs = iter(progress(ahead(prepare, photos), "Predicting", len(photos)))
        while batch := list(islice(inputs, _BATCH)):
            for logits, familiarity in self.scores(batch):
                yield decide(logits, familiarity, self.names, count, unknown_rate)

    def scores(self, inputs: Sequence[np.ndarray]) -> list[tuple[np.ndarray, float | None]]:
        """The logits and the familiarity of each input."""
        if self._is_standalone:
            rows = [self._run(each) for each in inputs]
            rows = [[np.log(first.astype(np.float64).clip(1e-300)), *rest] for first, *rest in rows]
        else:
            # Tools for phones fix the size of the batch, and those for GPUs halve the precision.
            size = self._input.shape[0] if isinstance(self._input.shape[0], int) else len(inputs)
            kind = np.float16 if self._input.type == "tensor(float16)" else np.float32
            filled = np.stack([*inputs, *[inputs[-1]] * (-len(inputs) % size)], dtype=kind)
            batches = np.split(filled, len(filled) // size)
            rows = [list(row) for batch in batches for row in zip(*self._run(batch), strict=True)][: len(inputs)]
        return [(logits, float(rest[0]) if self.gives_familiarity else None) for logits, *rest in rows]

    def _run(self, given: np.ndarray) -> list[np.ndarray]:
        try:
            outputs = self._session.run(self._outputs, {self._input.name: given})
        except Exception as error:
            raise MVCNError(f"onnxruntime cannot run {self.path} ({briefly(error)})") from error
        if outputs[0].shape[-1] != len(self.names):
            raise MVCNError(f"{self.path} has {len(self.names)} labels, but gives {outputs[0].shape[-1]} scores")
        if not np.isfinite(outputs[0]).all():
            raise MVCNError(f"{self.path} gives non-finite values (NaN or infinity): export it again")
        return outputs

    def _preparation(self) -> Callable[[Any], np.ndarray]:
        described, exact = self.metadata["preprocessing"], self.metadata.get("exact_inputs")
        if self._is_standalone:
            side = exact["min_side"] if exact else side_for(described["input_size"][1:])
            centre = exact["centre"] if exact else described["crop_mode"] == "center"
            return lambda photo: np.asarray(open_image(photo, side, centre, self.pixel_bits))
        if not exact and described.get("custom"):
            raise MVCNError(
                f"{self.path} cannot describe its model's own transforms: predict with the model it came from"
            )
        return partial(ExactInputs(**exact) if exact else Inputs(**described), bits=self.pixel_bits)


def open_session(model: str | bytes, providers: Sequence[Any] = (_CPU,), threads: int | None = None) -> Any:
    """An `InferenceSession` that leaves standard output alone."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised as well
    options.intra_op_num_threads = threads or 0  # 0 takes every core, whatever OMP_NUM_THREADS says
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the cores decode photos meanwhile
    with redirect_stdout(sys.stderr):  # it prints when a provider fails
        session = onnxruntime.InferenceSession(model, options, providers)
    session.disable_fallback()  # as it would when a run fails
    return session


def _providers(device: str | None) -> list[Any]:
    try:
        import onnxruntime
    except ImportError as error:
        raise MVCNError("an ONNX file needs onnxruntime: install the extra, with `pip install '.[onnx]'`") from error
    has_cuda = _CUDA in onnxruntime.get_available_providers()
    kind, _, index = (device or ("cuda" if has_cuda else "cpu")).partition(":")
    if kind == "cpu":
        return [_CPU]
    if kind != "cuda" or not has_cuda:
        raise MVCNError(f"the device {device!r} is unknown or not available to onnxruntime here: try 'cpu'")
    return [(_CUDA, {"device_id": index or "0"}), _CPU]
