"""The compiled libraries: which ones are in use, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BackendStatus:
    """Whether a kind of device runs the compiled op, why, and what would mend it."""

    device: str
    compiled: bool
    reason: str
    remedy: str


def describe() -> list[BackendStatus]:
    """The status of the CPU op and of the CUDA op."""
    return [BackendStatus(device, False, "not built", "reinstall the package") for device in ("cpu", "cuda")]
