"""Hides every GPU from the code that chooses a default device, while `ON_CPU` is set in the environment.

`CUDA_VISIBLE_DEVICES` would miss Apple's GPUs, and CUDA reads it only once, so no later test could have the GPU back.
"""

import os
import sys
from functools import wraps
from importlib.machinery import PathFinder

ON_CPU = "MVCN_TESTS_ON_CPU"


def _hide(owner, name, answer):
    real = getattr(owner, name)
    setattr(owner, name, wraps(real)(lambda *args, **kwargs: answer if ON_CPU in os.environ else real(*args, **kwargs)))


def _prepare_torch(torch):
    if "SIMULATED_GPU_LIBRARY" in os.environ:
        import simulated_gpu  # noqa: F401
    _hide(torch.accelerator, "current_accelerator", None)
    _hide(torch.cuda, "is_available", False)
    _hide(torch.backends.mps, "is_available", False)
    _hide(torch.backends.mps, "is_built", False)  # which is enough for fastai


def _prepare_onnxruntime(onnxruntime):
    _hide(onnxruntime, "get_available_providers", ["CPUExecutionProvider"])


_PREPARE = {"torch": _prepare_torch, "onnxruntime": _prepare_onnxruntime}


class _AfterImport:
    """Waits for each library, since some tests check that a command never imports it."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in _PREPARE or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), _PREPARE[name](module))
        return spec


def install():
    if _AfterImport not in sys.meta_path:
        sys.meta_path.insert(0, _AfterImport)
        for name in _PREPARE.keys() & sys.modules.keys():
            _PREPARE[name](sys.modules[name])
