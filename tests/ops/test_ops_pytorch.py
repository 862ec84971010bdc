"""The ops among PyTorch's other parts: autograd, the dispatcher and the compiler."""

import pytest
import torch
from ops_cases import OPS, Case
from torch import nn

from mvcn_fast import ops


def layer_for(case, device):
    layer = nn.Linear(case.width, case.rows, device=device)
    layer.load_state_dict(dict(zip(("weight", "bias"), case.views(*case.memory()), strict=True)))
    return layer


def check_layer(case, layer):
    case.check(layer.weight.detach().flatten().cpu(), layer.bias.detach().cpu())
    assert all(parameter.is_leaf and parameter.requires_grad for parameter in layer.parameters())


@pytest.mark.parametrize("op", OPS)
def test_parameters_are_changed_in_place_and_stay_leaves(device, op):
    case = Case(op)
    layer = layer_for(case, device)
    assert case.call(ops, layer.weight, layer.bias) is layer.weight
    check_layer(case, layer)


@pytest.mark.parametrize(("op", "changed"), [*((op, "weight") for op in OPS), *((op, "bias") for op in OPS[1:])])
def test_backward_notices_the_change(device, op, changed):
    case = Case(op)
    layer = layer_for(case, device)
    loss = getattr(layer, changed).square().sum()
    case.call(ops, layer.weight, layer.bias)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("mode", ["inference", "autocast"])
def test_other_modes_give_the_same_result(device, mode):
    case = Case()
    with torch.inference_mode() if mode == "inference" else torch.autocast(device):
        memory = [buffer.to(device) for buffer in case.memory()]
        case.call(ops, *case.views(*memory))
    case.check(*(buffer.cpu() for buffer in memory))


@pytest.mark.parametrize("op", OPS)
def test_opcheck(compiled_device, op):
    weight, bias = (view.to(compiled_device).clone() for view in Case().views(*Case().memory()))
    rests = [()] if op == "center_novel_" else [(bias, False), (None, True)]
    for rest in rests:
        results = torch.library.opcheck(getattr(torch.ops.mvcn_fast, op).default, (weight, 3, *rest))
        assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("op", OPS)
def test_compiles_as_one_graph(compiled_device, op):
    torch.compiler.reset()
    call = torch.compile(lambda case, layer: case.call(ops, layer.weight, layer.bias), fullgraph=True)
    for case in (Case(op), Case(op, n_base=4, n_novel=3, width=50)):  # the second is traced with dynamic sizes
        layer = layer_for(case, compiled_device)
        version = layer.weight._version
        call(case, layer)
        check_layer(case, layer)
        assert layer.weight._version > version


@pytest.mark.usefixtures("compiled_cpu")
def test_the_compiled_kernel_is_what_runs():
    weight = torch.randn(5, 8)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ops.normalize_(weight, 2)
    assert ops.backend(weight) == "cpu"
    assert [event.name for event in profile.events()] == ["mvcn_fast::normalize_"]


def test_a_device_without_a_kernel_is_served_by_pytorch():
    weight = torch.empty(5, 8, device="meta")
    assert ops.backend(weight) == "torch"
    assert ops.normalize_(weight, 2, torch.empty(5, device="meta")) is weight
