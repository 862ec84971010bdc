"""Seeded cases and their float64 reference, shared by the tests of every backend."""

import random
from dataclasses import dataclass

import torch

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
OPS = ["center_novel_", "balance_", "normalize_"]
LAYOUTS = ["dense", "unaligned", "padded", "every other column", "transposed"]
CONTENTS = ["ordinary", "huge mean", "outlier first", "one flat row", "flat novel rows", "flat base rows"]


@dataclass(frozen=True)
class Case:
    op: str = "normalize_"
    dtype: torch.dtype = torch.float32
    n_base: int = 3
    n_novel: int = 2
    width: int = 37
    rescale: str = "base"
    has_bias: bool = True
    layout: str = "dense"
    content: str = "ordinary"
    seed: int = 0

    @property
    def rows(self):
        return self.n_base + self.n_novel

    @property
    def geometry(self):
        """The weight's offset, row stride and column stride, and the bias's stride."""
        return {
            "dense": (0, self.width, 1, 1),
            "unaligned": (1 + self.seed % 7, self.width, 1, 1),
            "padded": (0, self.width + 1 + self.seed % 8, 1, 3),
            "every other column": (1, 2 * self.width, 2, 2),
            "transposed": (0, 1, self.rows, 1),
        }[self.layout]

    def views(self, weight_memory, bias_memory):
        offset, row_stride, column_stride, bias_stride = self.geometry
        weight = weight_memory.as_strided((self.rows, self.width), (row_stride, column_stride), offset)
        return weight, bias_memory[::bias_stride]

    def memory(self):
        """Flat buffers that end where the weight and the bias do, with random values in every gap."""
        generator = torch.Generator().manual_seed(self.seed)
        offset, row_stride, column_stride, bias_stride = self.geometry
        extent = offset + (self.rows - 1) * row_stride + (self.width - 1) * column_stride + 1
        weight_memory = torch.randn(extent, generator=generator, dtype=torch.float64).to(self.dtype)
        bias_memory = torch.randn((self.rows - 1) * bias_stride + 1, generator=generator).to(self.dtype)
        weight, _ = self.views(weight_memory, bias_memory)
        weight.mul_(0.25 + 2 * torch.rand(self.rows, 1, generator=generator))
        weight.add_(torch.randn(self.rows, 1, generator=generator))
        if self.content == "huge mean":
            weight.add_(0.02 / torch.finfo(self.dtype).eps)  # leaves about two digits for the spread
        elif self.content == "outlier first":
            weight[:, 0] = 300
        elif self.content != "ordinary":
            flat = {
                "one flat row": slice(self.seed % self.rows, self.seed % self.rows + 1),
                "flat novel rows": slice(self.n_base, None),
                "flat base rows": slice(self.n_base),
            }[self.content]
            weight[flat] = weight[flat, :1].clone()
        return weight_memory, bias_memory

    def call(self, ops, weight, bias):
        if self.op == "center_novel_":
            return ops.center_novel_(weight, self.n_base)
        return getattr(ops, self.op)(weight, self.n_base, bias if self.has_bias else None, self.rescale)

    def reference(self, weight, bias):
        """The definition, in float64. Also says which rows and which biases it changes."""
        weight, bias = weight.double().clone(), bias.double().clone()
        novel = torch.arange(self.rows) >= self.n_base
        centered = weight - weight.median(1, keepdim=True).values  # float64 rows have huge means too
        centered -= centered.mean(1, keepdim=True)
        spread = centered.square().mean(1).sqrt()
        changed = torch.zeros_like(novel)
        scaled = torch.zeros_like(novel)
        if self.op != "balance_":
            weight[novel] = centered[novel]
            changed |= novel
        side = novel if self.rescale == "novel" else ~novel
        if self.op != "center_novel_" and spread[~side].sum() > 0:
            scaled = side & (spread > 0)
            scale = spread[~side].mean() / spread[scaled]
            weight[scaled] *= scale[:, None]
            if self.has_bias:
                bias[scaled] *= scale
        return weight, bias, changed | scaled, scaled & self.has_bias

    def check(self, weight_memory, bias_memory):
        """Assert that these buffers are `memory()` after the op: close where it writes, identical elsewhere."""
        before = self.memory()
        weight, bias = self.views(weight_memory, bias_memory)
        expected_weight, expected_bias, changed_rows, changed_biases = self.reference(*self.views(*before))
        self.assert_close(weight, expected_weight, expected_weight.abs().amax(1, keepdim=True))
        self.assert_close(bias, expected_bias, expected_bias.abs())

        weight_before, bias_before = self.views(*before)
        weight_before[changed_rows] = weight[changed_rows]
        bias_before[changed_biases] = bias[changed_biases]
        for untouched, after in zip(before, (weight_memory, bias_memory), strict=True):
            assert torch.equal(untouched.view(torch.uint8), after.view(torch.uint8)), f"stray write in {self}"

    def assert_close(self, actual, expected, magnitude):
        """Allows one rounding to the dtype, and the error of sums in at least float32."""
        stored, summed = torch.finfo(self.dtype), torch.finfo(torch.promote_types(self.dtype, torch.float32))
        allowed = stored.eps / 2 * expected.abs().clamp(min=stored.tiny) + 48 * summed.eps * magnitude
        overflows = actual.isinf() & (expected.abs() > stored.max)
        error = ((actual.double() - expected).abs() / allowed).masked_fill(overflows | (actual == expected), 0).max()
        assert error <= 1, f"{error:.3g} times the allowed error in {self}"


def random_cases(dtype, count, max_width=8192, max_rows=12):
    """Widths are log-uniform; either side may be empty."""
    rng = random.Random(f"{dtype} {max_width}")
    for seed in range(count):
        rows = rng.randint(1, max_rows)
        n_base = rng.randint(0, rows)
        yield Case(
            op=rng.choice(OPS),
            dtype=dtype,
            n_base=n_base,
            n_novel=rows - n_base,
            width=round(max_width ** rng.random()),
            rescale=rng.choice(["base", "novel"]),
            has_bias=rng.random() < 0.75,
            layout=rng.choice(LAYOUTS),
            content=rng.choice(CONTENTS),
            seed=seed,
        )


def check_cases(ops, cases, device="cpu"):
    for case in cases:
        memory = [buffer.to(device) for buffer in case.memory()]
        case.call(ops, *case.views(*memory))
        case.check(*(buffer.cpu() for buffer in memory))
