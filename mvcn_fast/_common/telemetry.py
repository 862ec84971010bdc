"""Switch off what the libraries that we use report to their makers. Processes that we start inherit the variables."""

import os
import sys

_HUB_VARIABLES = ("HF_HUB_DISABLE_TELEMETRY", "DISABLE_TELEMETRY", "DO_NOT_TRACK")


def switch_off_telemetry() -> None:
    """A variable that the user has set stays. Each library reads its own at import, which may have happened already."""
    if "ORT_DISABLE_TELEMETRY" not in os.environ:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        if onnxruntime := sys.modules.get("onnxruntime"):
            onnxruntime.disable_telemetry_events()
    if not any(name in os.environ for name in _HUB_VARIABLES):  # timm, transformers and hf_xet all follow the hub's
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        if constants := sys.modules.get("huggingface_hub.constants"):
            vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = True
