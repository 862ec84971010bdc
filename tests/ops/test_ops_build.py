"""The build and the loader when a compiler is missing, mismatched or failing."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from mvcn_fast._ops import native

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in compilers are shell scripts")
needs_cuda_torch = pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of torch")


@pytest.fixture(scope="module")
def extensions():
    return runpy.run_path(str(ROOT / "csrc" / "extensions.py"))


@pytest.fixture
def checkout(tmp_path):
    """A copy of the sources with nothing built."""
    copy = tmp_path / "checkout"
    for folder in ("csrc", "mvcn_fast"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("_lib", "__pycache__"))
    for file in ("setup.py", "settings.ini", "pyproject.toml"):
        shutil.copy(ROOT / file, copy)
    return copy


def fake_toolkit(folder, release):
    """A toolkit whose nvcc answers questions and fails to compile."""
    nvcc = folder / "bin" / "nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text(f"""#!/bin/sh
case $1 in
  --version) echo "Cuda compilation tools, release {release}, V{release}.1" ;;
  --list-gpu-code) echo sm_75 sm_80 sm_86 sm_90 ;;
  --dryrun) echo '#$ _HERE_={nvcc.parent}' >&2 ;;
  *) exit 1 ;;
esac
""")
    nvcc.chmod(0o755)
    return str(folder)


def python(folder, *arguments, **variables):
    env = {**os.environ, "MVCN_REQUIRE_CUDA": "", "PYTHONPATH": str(folder), **variables}
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True)


def test_without_a_compiler_the_wheel_builds_and_runs_on_pytorch(checkout, tmp_path):
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    result = python(checkout, "-c", build, CXX="no-such-compiler")
    assert result.returncode == 0, result.stderr
    with zipfile.ZipFile(next(checkout.glob("dist/*.whl"))) as wheel:
        assert "mvcn_fast/py.typed" in wheel.namelist()
        wheel.extractall(tmp_path / "site")

    script = """
import torch
from mvcn_fast import ops
from mvcn_fast._ops import native
weight = torch.tensor([[4.0, 0.0], [3.0, 1.0]])
print(ops.backend(weight), ops.normalize_(weight, 1).tolist(), native.describe())
"""
    output = python(tmp_path / "site", "-c", script).stdout
    assert output.startswith("torch [[2.0, 0.0], [1.0, -1.0]]")
    assert "no C++ compiler (no-such-compiler)" in output


@needs_cuda_torch
@pytest.mark.usefixtures("compiled_cpu")
def test_a_failing_nvcc_costs_only_the_cuda_op(checkout, tmp_path):
    libraries = checkout / "mvcn_fast" / "_lib"
    libraries.mkdir()
    (libraries / "cuda.abi3.so").write_text("from an earlier build")
    (checkout / "csrc" / "cpu.cpp").write_text("int quick_to_compile;")
    toolkit = fake_toolkit(tmp_path / "cuda", torch.version.cuda)
    result = python(checkout, "setup.py", "build_ext", "--inplace", CUDA_HOME=toolkit)
    assert result.returncode == 0, result.stderr
    assert sorted(file.name for file in libraries.iterdir()) == ["build.json", "cpu.abi3.so"]
    assert "compiling failed" in native.load("cuda", libraries).reason


@needs_cuda_torch
@pytest.mark.usefixtures("compiled_cpu")
def test_a_mismatched_nvcc_is_an_error_only_on_request(checkout, tmp_path):
    (checkout / "csrc" / "cpu.cpp").write_text("int quick_to_compile;")
    toolkit = fake_toolkit(tmp_path / "cuda", "9.2")
    assert python(checkout, "setup.py", "build_ext", "--inplace", CUDA_HOME=toolkit).returncode == 0
    status = native.load("cuda", checkout / "mvcn_fast" / "_lib")
    assert not status.compiled
    assert "nvcc is release 9.2" in status.reason
    assert "CUDA_HOME" in status.remedy

    result = python(checkout, "setup.py", "build_ext", "--inplace", CUDA_HOME=toolkit, MVCN_REQUIRE_CUDA="1")
    assert result.returncode != 0
    assert "MVCN_REQUIRE_CUDA=1, but nvcc is release 9.2" in result.stderr


@pytest.mark.parametrize(("torch_cuda", "message"), [(None, "has no CUDA"), ("12.8", "no nvcc was found")])
def test_no_cuda_to_build_with(extensions, monkeypatch, tmp_path, torch_cuda, message):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(extensions["Unbuildable"], match=message):
        extensions["find_nvcc"](torch_cuda)


def test_a_wrapper_script_leads_to_its_toolkit_and_architectures(extensions, monkeypatch, tmp_path):
    toolkit = fake_toolkit(tmp_path / "cuda", "12.4")
    wrapper = tmp_path / "nvcc"
    wrapper.write_text(f'#!/bin/sh\nexec "{toolkit}/bin/nvcc" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(variable, raising=False)
    nvcc = extensions["find_nvcc"]("12.8")
    assert extensions["toolkit_of"](nvcc) == Path(toolkit)
    assert extensions["architectures_of"](nvcc) == "7.5;8.0;9.0+PTX"


@pytest.mark.parametrize(
    ("device", "report", "reason"),
    [
        ("cpu", None, "has not been built"),
        ("cpu", {"file": "damaged.so"}, "does not load"),
        ("cuda", {"file": "damaged.so", "cuda": "9.2"}, "built for CUDA 9.2"),
    ],
)
def test_an_unusable_library_is_explained(tmp_path, device, report, reason):
    (tmp_path / "damaged.so").write_text("not a library")
    if report:
        (tmp_path / "build.json").write_text(json.dumps({device: report}))
    status = native.load(device, tmp_path)
    assert not status.compiled
    assert reason in status.reason
    assert status.remedy


@pytest.mark.usefixtures("compiled_cpu", "compiled_cuda")
def test_this_install_has_both_libraries():
    assert [(status.device, status.remedy) for status in native.describe()] == [("cpu", ""), ("cuda", "")]
    for key in ("CPU", "CUDA"):
        assert torch._C._dispatch_has_kernel_for_dispatch_key("mvcn_fast::normalize_", key)
