"""Builds the CPU and CUDA libraries for setup.py. Either may be left out; a report beside them says why."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from setuptools import Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError
from torch.utils import cpp_extension

PACKAGE = "mvcn_fast._lib"
STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"  # torch 2.10
CXX_FLAGS = ["/O2"] if sys.platform == "win32" else ["-O3", "-g0", "-fno-math-errno", "-fvisibility=hidden"]
# Code for x.0 runs on every x.y, and the PTX on any later card.
ARCHITECTURES = ["6.0", "7.0", "7.5", "8.0", "9.0+PTX", "10.0", "12.0"]
REINSTALL = "reinstall mvcn_fast"


class Unbuildable(Exception):
    """Why a library cannot be built here, and what would mend that."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(f"{reason}; {remedy}")
        self.reason = reason
        self.remedy = remedy


def output_of(*command: str) -> str:
    try:
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Unbuildable(f"{command[0]} does not run ({error})", f"mend the CUDA toolkit and {REINSTALL}") from error


def find_nvcc(torch_cuda: str | None) -> str:
    """An nvcc of the same major version as torch's CUDA."""
    if torch_cuda is None:
        raise Unbuildable(
            f"the build's torch {torch.__version__} has no CUDA",
            f"install a CUDA build of torch, and {REINSTALL} with --no-build-isolation",
        )
    major = torch_cuda.split(".")[0]
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    folders = [f"{home}/bin"] if home else [*os.get_exec_path(), "/usr/local/cuda/bin"]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(folders))
    if nvcc is None:
        raise Unbuildable(
            f"no nvcc was found in {folders[0] if home else 'the PATH'}",
            f"install CUDA toolkit {major}, point CUDA_HOME at it and {REINSTALL}",
        )
    release = re.search(r"release (\d+)\.\d+", output_of(nvcc, "--version"))
    if release is None or release[1] != major:
        raise Unbuildable(
            f"nvcc is {release[0] if release else 'of no known release'} but the build's torch has CUDA {torch_cuda}",
            f"point CUDA_HOME at a toolkit that matches your torch, and {REINSTALL} with --no-build-isolation",
        )
    return nvcc


def toolkit_of(nvcc: str) -> Path:
    """The toolkit's root. Only nvcc itself knows it where the one on the PATH is a wrapper script."""
    here = re.search(r"_HERE_=(.+)", output_of(nvcc, "--dryrun", "-c", "csrc/cuda_launch.cu"))
    return Path(here[1].strip()).parent if here else Path(nvcc).parents[1]


def architectures_of(nvcc: str) -> str:
    known = output_of(nvcc, "--list-gpu-code").split()
    return ";".join(name for name in ARCHITECTURES if "sm_" + re.sub(r"\D", "", name) in known)


def cpu_extension() -> tuple[Extension, dict[str, str]]:
    """The extension, and what the report says about it."""
    extension = cpp_extension.CppExtension(
        f"{PACKAGE}.cpu", ["csrc/cpu.cpp"], extra_compile_args=[*CXX_FLAGS, STABLE_ABI], py_limited_api=True
    )
    return extension, {}


def cuda_extension() -> tuple[Extension, dict[str, str]]:
    """The extension, and what the report says about it."""
    nvcc = find_nvcc(torch.version.cuda)
    cpp_extension.CUDA_HOME = str(toolkit_of(nvcc))
    architectures = os.environ.get("TORCH_CUDA_ARCH_LIST") or architectures_of(nvcc)
    os.environ["TORCH_CUDA_ARCH_LIST"] = architectures
    extension = cpp_extension.CUDAExtension(
        f"{PACKAGE}.cuda",
        ["csrc/cuda.cpp", "csrc/cuda_launch.cu"],
        extra_compile_args={"cxx": [*CXX_FLAGS, STABLE_ABI, "-DUSE_CUDA"], "nvcc": ["-O3"]},
        py_limited_api=True,
    )
    return extension, {"cuda": str(torch.version.cuda), "architectures": architectures}


class BuildOps(build_ext):
    """Builds each library by itself, so that a failure costs only that one."""

    def run(self) -> None:
        folder = Path(self.get_ext_fullpath(f"{PACKAGE}.cpu")).parent
        folder.mkdir(parents=True, exist_ok=True)
        built, report = [], {}
        for device in ("cpu", "cuda"):
            try:
                extension, facts = self.build_for(device)
            except Unbuildable as error:
                if device == "cuda" and os.environ.get("MVCN_REQUIRE_CUDA") == "1":
                    raise CompileError(f"MVCN_REQUIRE_CUDA=1, but {error}") from error
                self.warn(f"leaving out the {device} op: {error}")
                report[device] = {"reason": error.reason, "remedy": error.remedy}
                for stale in folder.glob(f"{device}.*"):
                    stale.unlink()
            else:
                built.append(extension)
                report[device] = {"file": Path(self.get_ext_fullpath(extension.name)).name, **facts}
        self.extensions = built
        (folder / "build.json").write_text(json.dumps(report, indent=2), encoding="utf-8")

    def build_for(self, device: str) -> tuple[Extension, dict[str, str]]:
        compiler = cpp_extension.get_cxx_compiler()
        if not (shutil.which(compiler) or shutil.which(compiler.split(" ")[0])):  # or a command like "ccache g++"
            raise Unbuildable(f"no C++ compiler ({compiler}) was found", f"install one, or set CXX, and {REINSTALL}")
        extension, facts = cpu_extension() if device == "cpu" else cuda_extension()
        self.distribution.ext_modules = [extension]
        command = BuildOne(self.distribution)
        for option in ("build_lib", "build_temp", "inplace"):
            setattr(command, option, getattr(self, option))
        command.force = True  # ninja decides: it also knows about headers and flags
        try:
            command.ensure_finalized()
            command.run()
        except Exception as error:  # torch, ninja and setuptools each raise their own
            summary = str(error).strip().split("\n")[0]
            raise Unbuildable(
                f"compiling failed ({summary})", f"{REINSTALL} with pip's -v to see the compiler's messages"
            ) from error
        return extension, facts


class BuildOne(cpp_extension.BuildExtension):
    """Builds a library for `torch.ops.load_library`, which unlike a Python module has no PyInit to export."""

    def get_export_symbols(self, ext: Extension) -> list[str]:
        return []
