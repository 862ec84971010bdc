"""The CUDA source without a GPU: run on the CPU under sanitizers, and read as nvcc compiles it."""

import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ops_cases import DTYPES, Case, random_cases

CSRC = Path(__file__).parents[2] / "csrc"
TORCH_HEADERS = Path(torch.__file__).parent / "include"
CXX_TYPES = ["float", "mvcn::Half", "mvcn::BFloat16", "double"]  # in the order of DTYPES
ADDRESS, THREAD = "address,undefined", "thread"

# Two warps, edges on both sides of the packs, and a second round of sums.
PROBE = Case(n_base=2, n_novel=1, width=603, layout="unaligned", content="outlier first")


def build_emulator(folder, sanitizers, csrc=CSRC, types=CXX_TYPES):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs g++ on Linux")
    program = folder / "emulator"
    flags = ["-std=c++20", "-g1", "-pthread", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    source = Path(__file__).parent / "emulator" / "main.cpp"
    includes = [f"-I{csrc}", f"-I{TORCH_HEADERS}"]
    subprocess.run(["g++", *flags, *includes, f"-DDTYPES={','.join(types)}", source, "-o", program], check=True)
    return program


def encode(case):
    """A `Request` of emulator/main.cpp and its buffers."""
    memory = case.memory()
    rescale = 0 if case.op == "center_novel_" else {"base": 1, "novel": 2}[case.rescale]
    what = DTYPES.index(case.dtype), case.op != "balance_", rescale, case.has_bias, case.n_base, case.rows, case.width
    request = struct.pack("13q", *what, *case.geometry, *map(len, memory))
    return request + bytes(torch.cat(memory).view(torch.uint8).tolist())


def emulate_and_check(program, cases):
    env = {**os.environ, "TSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=0"}
    requests = b"".join(map(encode, cases))
    result = subprocess.run([program], input=requests, capture_output=True, env=env, timeout=600)
    assert result.returncode == 0, result.stderr.decode()
    output = torch.frombuffer(bytearray(result.stdout), dtype=torch.uint8)
    buffers = iter(output.split([buffer.nbytes for case in cases for buffer in case.memory()]))
    for case in cases:
        case.check(next(buffers).clone().view(case.dtype), next(buffers).clone().view(case.dtype))


def test_under_the_address_sanitizer(tmp_path):
    cases = [case for dtype in DTYPES for case in random_cases(dtype, 40, max_width=1500, max_rows=5)]
    cases += [Case(dtype=dtype, n_base=1, n_novel=1, width=8192, layout="unaligned") for dtype in DTYPES]
    cases += [
        Case("center_novel_", torch.float64, 0, 1, width=8300),
        Case(n_base=1, n_novel=1, width=8300, layout="transposed"),
    ]
    emulate_and_check(build_emulator(tmp_path, ADDRESS), [PROBE, *cases])


def test_under_the_thread_sanitizer(tmp_path):
    cases = [case for dtype in DTYPES for case in random_cases(dtype, 6, max_width=300, max_rows=4)]
    for dtype in DTYPES:  # several warps, and several rows for each block
        cases.append(Case(dtype=dtype, n_base=4, n_novel=3, width=1101, layout="unaligned", content="outlier first"))
        cases.append(Case(dtype=dtype, n_base=3, n_novel=1, width=300, layout="transposed", rescale="novel"))
    emulate_and_check(build_emulator(tmp_path, THREAD), [PROBE, *cases])


@pytest.mark.parametrize(
    ("sanitizers", "right", "wrong", "complaint"),
    [
        (ADDRESS, "edge < rows.width", "edge <= rows.width", "heap-buffer-overflow"),
        (ADDRESS, "to_aligned < rows.width ? to_aligned : rows.width", "0", "misaligned address"),
        (ADDRESS, "distance > 0", "distance > 1", "times the allowed error"),
        (THREAD, "__syncthreads();  // every warp has written", "", "data race"),
    ],
    ids=["overrun", "misaligned pack", "short reduction", "missing barrier"],
)
def test_a_planted_fault_is_caught(tmp_path, sanitizers, right, wrong, complaint):
    csrc = shutil.copytree(CSRC, tmp_path / "csrc")
    source = (csrc / "cuda_row.cuh").read_text()
    assert source.count(right) == 1
    (csrc / "cuda_row.cuh").write_text(source.replace(right, wrong))
    program = build_emulator(tmp_path, sanitizers, csrc, types=["float"])
    with pytest.raises(AssertionError, match=complaint):
        emulate_and_check(program, [PROBE])


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_gives_the_dense_kernels_wide_accesses_and_shuffles(tmp_path):
    ptx = tmp_path / "kernels.ptx"
    flags = ["-std=c++17", "--expt-relaxed-constexpr", "-arch=sm_80", f"-I{TORCH_HEADERS}"]
    subprocess.run(["nvcc", *flags, "--ptx", CSRC / "cuda_launch.cu", "-o", ptx], check=True)
    dense = [kernel for kernel in ptx.read_text().split(".entry ")[1:] if "Lb1E" in kernel.split("(")[0]]
    assert len(dense) == 2 * len(DTYPES)
    for kernel in dense:
        for access in ("ld", "st"):
            assert len(re.findall(rf"{access}\.global\.(v4\.[bfu]32|v2\.[bfu]64)", kernel)) >= 4
        assert "shfl.sync" in kernel
        assert not re.search(r"\.local|atom\.", kernel)
