"""Defines the ops in `torch.ops.mvcn_fast`, and loads the compiled kernels that the build left in `_lib/`."""

import ctypes
import json
from dataclasses import dataclass
from pathlib import Path

import torch

from mvcn_fast._ops import fallback

LIBRARIES = Path(__file__).parents[1] / "_lib"
REBUILD = "reinstall mvcn_fast with pip's --no-build-isolation, which builds it for your torch"


@dataclass(frozen=True)
class BackendStatus:
    """Whether a kind of device has the compiled op, why, and what would mend it (empty if nothing is amiss)."""

    device: str
    compiled: bool
    reason: str
    remedy: str


def define_ops() -> torch.library.Library:
    """PyTorch ops serve every device; a compiled library takes over its own device when it is loaded."""
    library = torch.library.Library("mvcn_fast", "DEF")
    rescaling = "(Tensor(a!) weight, int n_base, Tensor(b!)? bias, bool rescale_novel) -> ()"
    for name, signature, kernel in (
        ("center_novel_", "(Tensor(a!) weight, int n_base) -> ()", fallback.center_novel_),
        ("balance_", rescaling, fallback.balance_),
        ("normalize_", rescaling, fallback.normalize_),
    ):
        library.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
        library.impl(name, kernel, "CompositeExplicitAutograd")
        library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # never recorded, as with torch.nn.init
        torch.library.register_fake(f"mvcn_fast::{name}", lambda *arguments: None, lib=library)
    return library


def load(device: str, folder: Path = LIBRARIES) -> BackendStatus:
    """Load the library for "cpu" or "cuda", if the build's report lists one that suits this torch."""
    try:
        built = json.loads((folder / "build.json").read_text(encoding="utf-8"))[device]
    except FileNotFoundError:
        return BackendStatus(device, False, "this copy has not been built", "run `pip install -e .` in the checkout")
    if "file" not in built:
        return BackendStatus(device, False, f"not built, because {built['reason']}", built["remedy"])
    if device == "cuda" and built["cuda"].split(".")[0] != str(torch.version.cuda).split(".")[0]:
        reason = f"built for CUDA {built['cuda']}, which torch {torch.__version__} does not use"
        return BackendStatus(device, False, reason, f"with a CUDA build of torch and its nvcc, {REBUILD}")

    path = str(folder / built["file"])
    try:
        torch.ops.load_library(path)
    except OSError as error:
        return BackendStatus(device, False, f"built, but does not load ({error.__cause__ or error})", REBUILD)
    if device == "cuda":
        return BackendStatus(device, True, f"built with CUDA {built['cuda']} for {built['architectures']}", "")
    instruction_set = ctypes.CDLL(path).mvcn_instruction_set
    instruction_set.restype = ctypes.c_char_p
    return BackendStatus(device, True, f"built, and uses {instruction_set().decode()} instructions", "")


_library = define_ops()  # the registrations last as long as this object
STATUS = {device: load(device) for device in ("cpu", "cuda")}


def describe() -> list[BackendStatus]:
    """The status of the CPU op and of the CUDA op."""
    return list(STATUS.values())
