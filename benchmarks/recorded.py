"""A benchmark fails when it falls behind its recorded figure. It prints how far that is from its target."""

import sys

_behind: list[str] = []


def check(name, value, recorded, target, slack, higher_is_better=True):
    """Print a figure. `slack` is the room for noise, in the figure's own units, and `target` may be None."""
    sign = 1 if higher_is_better else -1
    line = f"{name}: {value:.4g} (recorded {recorded:.4g}"
    if target is not None:
        gap = sign * (target - value)
        line += f"; target {target:.4g}, " + ("met" if gap <= 0 else f"missed by {gap:.3g}")
    holds = sign * (value - recorded) >= -slack  # false for NaN too
    print(f"{line}){'' if holds else '  FELL BEHIND'}", flush=True)
    if not holds:
        _behind.append(name)


def finish():
    """Exit with 1 if any figure fell behind."""
    if _behind:
        sys.exit(f"Behind the recorded figure: {', '.join(_behind)}")
