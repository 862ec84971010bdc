"""`mvcn info`."""

from dataclasses import asdict
from importlib.metadata import version

from mvcn_fast._cli import options
from mvcn_fast._cli.output import print_json


def info(json: options.Json = False) -> None:
    """Say which build of the op is in use, why, and how to mend it."""
    import torch

    from mvcn_fast._tensors.native import describe

    versions = {package: version(package) for package in ("mvcn_fast", "torch", "timm", "fastai")}
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    backends = describe()
    if json:
        print_json({"versions": versions, "gpus": gpus, "ops": [asdict(backend) for backend in backends]})
        return
    print(", ".join(f"{package} {number}" for package, number in versions.items()))
    print(f"GPU: {', '.join(gpus) or 'none'}")
    for backend in backends:
        print(f"{backend.device} op: {'compiled' if backend.compiled else 'PyTorch ops'} ({backend.reason})")
        if backend.remedy:
            print(f"  To mend it: {backend.remedy}")
