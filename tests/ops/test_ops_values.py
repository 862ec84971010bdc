"""Every backend against the float64 reference."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ops_cases import CONTENTS, DTYPES, LAYOUTS, OPS, Case, check_cases, random_cases

from mvcn_fast import ops

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def test_a_head_small_enough_to_work_out(device):
    weight = torch.tensor([[1.0, -1.0], [8.0, 0.0], [3.0, 1.0], [7.0, 1.0]], device=device)  # spreads 1, 4, 1, 3
    bias = torch.ones(4, device=device)
    ops.normalize_(weight, 2, bias)
    assert weight.tolist() == [[2, -2], [4, 0], [1, -1], [3, -3]]
    assert bias.tolist() == [2, 0.5, 1, 1]


@each_dtype
def test_random_cases(device, dtype):
    check_cases(ops, random_cases(dtype, 200), device)


@each_dtype
def test_widths_around_every_vector_and_block_size(device, dtype):
    widths = [*range(1, 20), *(2**power + step for power in range(5, 14) for step in (-1, 0, 1)), 40_001]
    layouts = ["dense", "unaligned", "transposed"]
    cases = (Case(dtype=dtype, width=w, layout=layout, seed=w) for w in widths for layout in layouts)
    check_cases(ops, cases, device)


@each_dtype
@pytest.mark.parametrize("content", CONTENTS)
def test_awkward_rows(device, dtype, content):
    grid = itertools.product(OPS, ["base", "novel"], [333, 8192])
    cases = (Case(op, dtype, width=width, rescale=rescale, content=content) for op, rescale, width in grid)
    check_cases(ops, cases, device)


@pytest.mark.parametrize("op", ["center_novel_", "normalize_"])
def test_an_outlier_costs_the_rest_of_its_row_no_digits(device, op):
    case = Case(op, width=8192, content="outlier first", rescale="novel")
    weight, bias = case.views(*case.memory())
    expected = case.reference(weight, bias)[0]
    weight = case.call(ops, weight.to(device), bias.to(device))
    torch.testing.assert_close(weight[:, 1:].cpu().double(), expected[:, 1:], rtol=0, atol=1e-5)


@pytest.mark.parametrize(("n_base", "n_novel"), [(0, 4), (4, 0), (2500, 3), (3, 2500), (2100, 2100)])
def test_row_counts(device, n_base, n_novel):
    grid = itertools.product(OPS, ["base", "novel"])
    check_cases(ops, (Case(op, n_base=n_base, n_novel=n_novel, rescale=rescale) for op, rescale in grid), device)


@pytest.mark.parametrize("shape", [(0, 5), (4, 0), (0, 0)])
def test_an_empty_head_is_left_alone(device, shape):
    bias = torch.ones(shape[0], device=device)
    assert ops.normalize_(torch.empty(shape, device=device), shape[0] // 2, bias).shape == shape
    assert bias.eq(1).all()


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize(("bad_row", "unscaled"), [(1, [1]), (4, [0, 1, 2])])
def test_a_non_finite_value_does_not_spread_to_other_rows(device, bad, bad_row, unscaled):
    before = Case().memory()[0].view(5, -1).to(device)
    before[bad_row, 7] = bad
    weight, bias = before.clone(), torch.ones(5, device=device)
    ops.balance_(weight, 3, bias)
    torch.testing.assert_close(weight[unscaled], before[unscaled], rtol=0, atol=0, equal_nan=True)
    assert bias[:3].eq(1).nonzero().flatten().tolist() == unscaled
    assert torch.equal(weight.isfinite(), before.isfinite())


def test_a_bias_stored_as_the_last_column(device):
    case = Case()
    weight, bias = case.views(*case.memory())
    joined = torch.cat([weight, bias[:, None]], 1).to(device)
    ops.normalize_(joined[:, :-1], case.n_base, joined[:, -1])
    case.check(joined[:, :-1].flatten().cpu(), joined[:, -1].contiguous().cpu())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("op", "rescale"), [("center_novel_", ""), ("normalize_", "base"), ("normalize_", "novel")])
def test_results_are_the_same_bits_on_every_run_and_thread_count(compiled_device, layout, op, rescale):
    case = Case(op, n_base=2200, n_novel=600, width=250, layout=layout, rescale=rescale)
    original, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            memory = [buffer.to(compiled_device) for buffer in case.memory()]
            case.call(ops, *case.views(*memory))
            results.append(memory)
    finally:
        torch.set_num_threads(original)
    case.check(*(buffer.cpu() for buffer in results[0]))
    assert all(torch.equal(torch.cat(result), torch.cat(results[0])) for result in results)


@pytest.mark.parametrize("column_major", [False, True])
def test_offsets_beyond_32_bits(compiled_device, column_major):
    case = Case(dtype=torch.bfloat16, n_base=2, n_novel=1, width=3)
    weight_memory, bias = case.memory()
    far = 2**30 + 1
    memory = torch.empty(2 * far + 3, dtype=case.dtype, device=compiled_device)  # untouched pages cost nothing
    weight = memory.as_strided((3, 3), (1, far) if column_major else (far, 1)).copy_(weight_memory.view(3, 3))
    bias = bias.to(compiled_device)
    case.call(ops, weight, bias)
    case.check(weight.flatten().cpu(), bias.cpu())


@pytest.mark.usefixtures("compiled_cpu")
@pytest.mark.parametrize("instruction_set", ["default", "avx2"])
def test_lesser_instruction_sets(instruction_set):
    if instruction_set == "avx2" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("needs a processor with AVX2")
    script = """
from ops_cases import DTYPES, check_cases, random_cases
from mvcn_fast import ops
from mvcn_fast._ops import native
for dtype in DTYPES:
    check_cases(ops, random_cases(dtype, 100))
print(native.STATUS["cpu"].reason)
"""
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    env = {**os.environ, "ATEN_CPU_CAPABILITY": instruction_set, "PYTHONPATH": path}
    assert f"uses {instruction_set} " in subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
