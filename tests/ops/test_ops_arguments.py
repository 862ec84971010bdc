"""Bad arguments raise before anything is written."""

import pytest
import torch
from ops_cases import OPS

from mvcn_fast import ops
from mvcn_fast._common.errors import MVCNError

BAD_WEIGHTS = {
    "vector": (lambda weight: weight[0], "2-D"),
    "convolution": (lambda weight: weight[..., None, None], r"2-D.*\(5, 8, 1, 1\)"),
    "integers": (lambda weight: weight.view(torch.int32), "torch.int32"),
    "complex": (lambda weight: weight.view(torch.complex64), "torch.complex64"),
    "sparse": (lambda weight: weight.to_sparse(), "dense tensor"),
    "list": (lambda weight: weight.tolist(), "dense tensor, not list"),
    "repeated row": (lambda weight: weight[:1].expand(5, 8), "share memory"),
    "repeated column": (lambda weight: weight[:, :1].expand(5, 8), "share memory"),
    "sliding windows": (lambda weight: weight.flatten().unfold(0, 8, 7), "share memory"),
}
BAD_BIASES = {
    "short": (lambda bias: bias[:4], "5 rows"),
    "column": (lambda bias: bias[:, None], "5 rows"),
    "dtype": (lambda bias: bias.double(), "not torch.float64"),
    "device": (lambda bias: bias.to("meta"), "on meta"),
    "repeated": (lambda bias: bias[:1].expand(5), "share memory"),
    "rescale in its place": (lambda bias: "novel", "dense tensor or None, not str"),
}


@pytest.fixture
def head(device):
    """A weight and a bias, which must be as they were when the test ends."""
    memory = torch.randn(45, generator=torch.Generator().manual_seed(0)).to(device)
    before = memory.clone()
    yield memory[:40].view(5, 8), memory[40:]
    assert torch.equal(memory, before)


@pytest.mark.parametrize("op", OPS)
def test_bad_weight(head, op):
    for spoil, message in BAD_WEIGHTS.values():
        with pytest.raises(MVCNError, match=message):
            getattr(ops, op)(spoil(head[0]), 2)


@pytest.mark.parametrize("op", OPS)
def test_bad_n_base(head, op):
    for n_base in (-1, 6, 2**70, 2.0, True, None, "2"):
        with pytest.raises(MVCNError, match="n_base must be an integer from 0 to weight's 5 rows"):
            getattr(ops, op)(head[0], n_base)


@pytest.mark.parametrize("op", ["balance_", "normalize_"])
def test_bad_bias_or_rescale(head, op):
    weight, bias = head
    for spoil, message in BAD_BIASES.values():
        with pytest.raises(MVCNError, match=message):
            getattr(ops, op)(weight, 2, spoil(bias))
    with pytest.raises(MVCNError, match="'base' or 'novel', not 'both'"):
        getattr(ops, op)(weight, 2, bias, "both")


def test_n_base_may_be_a_numpy_integer(device):
    numpy = pytest.importorskip("numpy")
    weight = torch.tensor([[1.0, 3.0], [1.0, 3.0]], device=device)
    assert ops.center_novel_(weight, numpy.int64(1)).tolist() == [[1, 3], [-1, 1]]


def test_the_kernels_guard_their_memory_when_called_directly(compiled_device):
    weight, bias = torch.ones(5, 8, device=compiled_device), torch.ones(5, device=compiled_device)
    for arguments, message in [
        ((weight[0], 2, None), "2-D"),
        ((weight, 6, None), "n_base"),
        ((weight, -1, None), "n_base"),
        ((weight.int(), 2, None), "float32"),
        ((weight, 2, bias[:4]), "one value per row"),
        ((weight, 2, bias.half()), "dtype"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            torch.ops.mvcn_fast.normalize_(*arguments, False)
    assert weight.eq(1).all()
