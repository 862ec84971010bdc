"""What only a GPU can show: launches, streams and graphs."""

import pytest
import torch
from ops_cases import OPS, Case, check_cases

from mvcn_fast import ops
from mvcn_fast._common.errors import MVCNError

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("compiled_cuda")]


def on_gpu(case):
    return [buffer.cuda() for buffer in case.memory()]


@pytest.mark.parametrize(("op", "launches"), [("center_novel_", 1), ("balance_", 2), ("normalize_", 2)])
def test_number_of_launches(op, launches):
    case = Case(op)
    weight, bias = case.views(*on_gpu(case))
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        case.call(ops, weight, bias)
        torch.cuda.synchronize()
    work = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert len(work) == launches, work
    assert all("mvcn" in name for name in work), work


@pytest.mark.parametrize("op", OPS)
def test_queues_on_the_current_stream_without_waiting(op):
    case = Case(op)
    source, memory = on_gpu(case), on_gpu(case)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        case.call(ops, *case.views(*memory))  # the first launch of a kernel loads it, which may wait
        torch.cuda._sleep(500_000_000)
        for buffer, values in zip(memory, source, strict=True):
            buffer.copy_(values)  # would overwrite the result of a kernel on any other stream
        case.call(ops, *case.views(*memory))
        assert not stream.query()
    stream.synchronize()
    case.check(*(buffer.cpu() for buffer in memory))


@pytest.mark.parametrize("op", OPS)
def test_a_captured_graph_replays_on_new_values(op):
    memory = on_gpu(Case(op))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        Case(op).call(ops, *Case(op).views(*memory))
    for case in (Case(op, seed=1), Case(op, seed=2)):
        for buffer, values in zip(memory, case.memory(), strict=True):
            buffer.copy_(values)
        graph.replay()
        case.check(*(buffer.cpu() for buffer in memory))


def test_more_rows_than_blocks():
    many = 2**20 + 5
    cases = [Case(n_base=many, width=4, content="outlier first"), Case("center_novel_", n_novel=many, width=4)]
    check_cases(ops, cases, "cuda")


def test_a_bias_on_the_cpu_is_refused():
    weight = torch.ones(5, 8, device="cuda")
    with pytest.raises(MVCNError, match="on cpu"):
        ops.normalize_(weight, 2, torch.ones(5))
    for arguments in ((weight, 2, torch.ones(5)), (weight.cpu(), 2, torch.ones(5, device="cuda"))):
        with pytest.raises(RuntimeError, match="device"):
            torch.ops.mvcn_fast.normalize_(*arguments, False)
    assert weight.eq(1).all()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_runs_on_the_device_of_the_tensor():
    with torch.cuda.device(0):
        check_cases(ops, [Case(op) for op in OPS], "cuda:1")
        assert torch.cuda.current_device() == 0
