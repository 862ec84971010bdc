"""The compiled ops against eager PyTorch, torch.compile, and one in-place pass over the same tensor (the floor).

    python benchmarks/ops.py [--device cuda] [compiled] [bandwidth] [fallback]

Prints Markdown tables, and fails if a ratio falls behind its recorded figure. The figures are for float32, from two
threads of an AMD EPYC (Zen 3) and from an NVIDIA H200. The fallback runs where the op is not compiled.
"""

import argparse
import platform
import re
import statistics
import sys
import time
from pathlib import Path
from unittest.mock import patch

import recorded
import torch

from mvcn_fast import ops
from mvcn_fast._ops import fallback

SHAPES = [(64, 5, 640), (1000, 5, 2048), (21843, 100, 1024)]  # base rows, novel rows, width
ROUNDS = 15
SECONDS_PER_SAMPLE = 0.02
# By device: what is compared, the other contender and ours, the target, and the recorded ratio for each shape.
RATIOS = {
    "cpu": [
        ("normalize_, times quicker than eager", "eager", "ours", 5, (18.8, 52.9, 28.1)),
        ("normalize_, times quicker than torch.compile", "compile", "ours", 1, (6.5, 10.2, 3.5)),
        ("normalize_, share of the floor's speed", "floor", "ours", 0.5, (None, 0.62, 0.89)),
        ("center_novel_, times quicker than eager", "center eager", "center ours", 2, (3.1, 3.0, 2.3)),
    ],
    "cuda": [("normalize_, times quicker than eager", "eager", "ours", 3, (5.3, 4.6, None))],
}
FALLBACK_RATIOS = (1.65, 6.0, 1.6)
SLACK = 0.4  # of a ratio, since processors differ in their caches


def eager_center_novel_(weight, n_base):
    novel = weight[n_base:]
    novel.sub_(novel.mean(1, keepdim=True))


def eager_normalize_(weight, n_base, bias):
    eager_center_novel_(weight, n_base)
    spread = weight.std(1, correction=0)
    scale = spread[n_base:].mean() / spread[:n_base]
    weight[:n_base].mul_(scale[:, None])
    bias[:n_base].mul_(scale)


def three_lines_(weight, n_base):
    weight[n_base:] -= weight[n_base:].mean(1, keepdim=True)
    spread = weight.std(1, keepdim=True)
    weight[:n_base] *= spread[n_base:].mean() / spread[:n_base]


def seconds_per_call(call, calls, device, clock=time.perf_counter):
    """Python included, until the device has finished."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = clock()
    for _ in range(calls):
        call()
    synchronize()
    return (clock() - start) / calls


def race(contenders, device, clock=time.perf_counter):
    """Median seconds per call. The contenders take turns, so that a busy spell slows them alike."""
    calls = {}
    for name, call in contenders.items():
        seconds_per_call(call, 3, device)  # compiles and warms up
        calls[name] = max(2, round(SECONDS_PER_SAMPLE / seconds_per_call(call, 10, device)))
    rounds = [
        {name: seconds_per_call(call, calls[name], device, clock) for name, call in contenders.items()}
        for _ in range(ROUNDS)
    ]
    return {name: statistics.median(times[name] for times in rounds) for name in contenders}


def random_head(shape, device, dtype=torch.float32):
    n_base, n_novel, width = shape
    weight = torch.randn(n_base + n_novel, width, device=device, dtype=dtype)
    return weight, n_base, torch.randn_like(weight[:, 0]).contiguous()


def time_shape(shape, device):
    weight, n_base, bias = random_head(shape, device)
    compiled = torch.compile(eager_normalize_, fullgraph=True, dynamic=False)
    contenders = {
        "ours": lambda: ops.normalize_(weight, n_base, bias),
        "eager": lambda: eager_normalize_(weight, n_base, bias),
        "compile": lambda: compiled(weight, n_base, bias),
        "floor": lambda: weight.neg_(),
        "center ours": lambda: ops.center_novel_(weight, n_base),
        "center eager": lambda: eager_center_novel_(weight, n_base),
    }
    return race(contenders, device)


def time_dtype(dtype, device):
    weight, n_base, bias = random_head(SHAPES[-1], device, dtype)
    contenders = {
        "base": lambda: ops.normalize_(weight, n_base, bias),
        "novel": lambda: ops.normalize_(weight, n_base, bias, rescale="novel"),
        "floor": lambda: weight.neg_(),
    }
    return race(contenders, device)


def time_fallback(shape, device):
    """Through `ops` and the dispatcher, as users reach it. On a CPU it counts processor time."""
    weight, n_base, _ = random_head(shape, device)
    library = torch.library.Library("uncompiled", "FRAGMENT")
    name = library.define(f"normalize_{len(weight)}(Tensor(a!) weight, int n_base, Tensor(b!)? bias, bool novel) -> ()")
    library.impl(name, fallback.normalize_, "CompositeExplicitAutograd")
    contenders = {"ours": lambda: ops.normalize_(weight, n_base), "plain": lambda: three_lines_(weight, n_base)}
    with patch.object(ops, "_normalize", getattr(torch.ops.uncompiled, name).default):
        return race(contenders, device, time.process_time if device == "cpu" else time.perf_counter)


def copy_bandwidth(device):
    """Bytes read plus written per second, by a copy far too large for any cache."""
    source = torch.randn(1 << (28 if device == "cuda" else 25), device=device)
    destination = torch.empty_like(source)
    return 2 * source.nbytes / race({"copy": lambda: destination.copy_(source)}, device)["copy"]


def label(shape):
    return "({} + {}) × {}".format(*shape)


def hardware(device):
    if device == "cuda":
        return torch.cuda.get_device_name()
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    name = model[1] if model else platform.machine()
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} thread(s)"


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print()


def microseconds(times):
    return [f"{seconds * 1e6:,.1f}" for seconds in times.values()]


def check(name, ratio, figure, target):
    recorded.check(name, ratio, figure, target, min(SLACK * figure, figure - target))  # a met target stays met


def require_compiled(device):
    if ops.backend(torch.empty(0, device=device)) != device:
        sys.exit(f"the {device} op is not compiled; `mvcn info` says why")


def compare_compiled(device):
    require_compiled(device)
    times = {shape: time_shape(shape, device) for shape in SHAPES}
    print_table(
        ["float32 head", "`normalize_`", "eager", "`torch.compile`", "floor", "`center_novel_`", "eager"],
        [[label(shape), *microseconds(seconds)] for shape, seconds in times.items()],
    )
    dtypes = ["float16", "bfloat16", "float32", "float64"]
    print_table(
        [label(SHAPES[-1]), '`rescale="base"`', '`rescale="novel"`', "floor"],
        [[dtype, *microseconds(time_dtype(getattr(torch, dtype), device))] for dtype in dtypes],
    )
    for what, other, ours, target, figures in RATIOS[device]:
        for (shape, seconds), figure in zip(times.items(), figures, strict=True):
            if figure is not None:
                check(f"{what}, {label(shape)}", seconds[other] / seconds[ours], figure, target)


def compare_bandwidth(device):
    """A CPU's figure is only shown."""
    require_compiled(device)
    weight, n_base, bias = random_head(SHAPES[-1], device)
    ours = 2 * weight.nbytes / race({"ours": lambda: ops.normalize_(weight, n_base, bias)}, device)["ours"]
    copy = copy_bandwidth(device)
    name = f"normalize_, share of copy bandwidth ({copy / 1e9:,.0f} GB/s), {label(SHAPES[-1])}"
    if device == "cuda":
        recorded.check(name, ours / copy, 0.73, 0.85, slack=0.04)
    else:
        print(f"{name}: {ours / copy:.2f}")


def compare_fallback(device):
    """A GPU's figures are only shown."""
    torch.set_num_threads(1)  # waiting threads spin, which would count as processor time
    times = {shape: time_fallback(shape, device) for shape in SHAPES}
    ratios = {shape: seconds["plain"] / seconds["ours"] for shape, seconds in times.items()}
    print_table(
        ["float32 head, one thread", "fallback", "three plain lines", "times quicker"],
        [[label(shape), *microseconds(seconds), f"{ratios[shape]:.2f}"] for shape, seconds in times.items()],
    )
    if device == "cpu":
        for (shape, ratio), figure in zip(ratios.items(), FALLBACK_RATIOS, strict=True):
            check(f"fallback against three lines, {label(shape)}", ratio, figure, 1)


def main():
    parts = {"compiled": compare_compiled, "bandwidth": compare_bandwidth, "fallback": compare_fallback}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"{hardware(options.device)}; torch {torch.__version__}; microseconds per call\n")
    for name in options.parts:
        parts[name](options.device)
    recorded.finish()


if __name__ == "__main__":
    main()
