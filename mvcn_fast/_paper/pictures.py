"""The paper's pictures. Each is a matplotlib `Figure` of its own, which needs no display."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._paper.scores import Scores

_COLOURS = {"base": "#0072b2", "novel": "#e69f00", "mean": "#333333"}  # which colour-blind readers tell apart
_MOST_PANELS = 4


class _Picture(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain `Figure` only once pyplot has been used."""
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def weight_distributions(
    source: Scores | Mapping[str, Sequence[Tensor]], methods: Sequence[str] | None = None
) -> Figure:
    """Figures 3 and 7: the weights of base and of novel rows, with their means dotted.

    `source` is a benchmark's results, of which the first episode is drawn at each number of shots, or else titles
    that each have (base rows, novel rows), such as `{"mine": weight.split([1000, 5])}`.
    """
    if isinstance(source, Scores):
        names, all_shots = _methods(source, methods), source.setup["shots"]
        panels = {f"{name}, {k}-shot": source.scores[name, k].rows for name in names for k in all_shots}
        figure, axes = _grid(len(names), len(all_shots), (4.2, 2.6))
    else:
        panels = {name: source[name] for name in _chosen(methods or list(source), list(source))}  # type: ignore[misc]
        figure, axes = _grid(1, len(panels), (4.2, 3.0))
    for ax, (title, rows) in zip(axes, panels.items(), strict=True):
        sides = [side.detach().float().cpu().numpy() for side in rows]
        limits = [np.quantile(side, [0.01, 0.99]) for side in sides]
        for name, side in zip(("base", "novel"), sides, strict=True):
            label = f"{name}: μ {round(float(side.mean()), 4) + 0:.4f}, σ {side.std(1).mean():.4f}"
            density = np.histogram(side, 60, (np.min(limits), np.max(limits)), density=True)
            ax.stairs(*density, fill=True, alpha=0.55, color=_COLOURS[name], label=label)
            ax.axvline(side.mean(), ymax=0.76, color=_COLOURS[name], linestyle=":", linewidth=2)
        ax.set(xlabel="weight", ylabel="density", yticks=[], ylim=(0, 1.35 * ax.get_ylim()[1]))
        ax.set_title(title, parse_math=False)
        ax.legend(loc="upper right", fontsize=8, frameon=False)
    return figure


def upper_bounds(results: Scores, methods: Sequence[str] | None = None) -> Figure:
    """Figure 2: accuracy over all classes, inside the accuracy that knowing an image's side would give."""
    names = _methods(results, methods or list(dict.fromkeys(name for name, _ in results.scores)))
    figure, axes = _grid(1, len(results.setup["shots"]), (4.2, 1.5 + 0.42 * len(names)), sharey=True)
    for ax, shots in zip(axes, results.setup["shots"], strict=True):
        rows = [results.scores[name, shots].summary() for name in names]
        for side, shift in (("novel", -0.19), ("base", 0.19)):
            places, colour = np.arange(len(names)) + shift, _COLOURS[side]
            ax.barh(places, [row[f"{side}_bound"] for row in rows], 0.34, fill=False, edgecolor=colour)
            ax.barh(places, [row[side] for row in rows], 0.34, color=colour)
        ax.axvline(results.setup["base_before"], color=_COLOURS["mean"], linestyle=":", label="base before adding")
        ax.set(title=f"{shots}-shot", xlabel="accuracy, %", xlim=(0, 100), ylim=(len(names) - 0.5, -0.5))
        ax.set_yticks(range(len(names)), names, parse_math=False)
    bars = [Patch(color=_COLOURS[side], label=side) for side in ("novel", "base")]
    handles = [*bars, Patch(fill=False, label="upper bound"), *axes[0].lines]
    figure.legend(handles=handles, loc="outside lower center", ncols=min(4, 2 * len(axes)), frameon=False)
    return figure


def confusion_matrices(results: Scores, methods: Sequence[str] | None = None, shots: int | None = None) -> Figure:
    """Figure 6: where each class's images go, over all episodes. The novel classes lie past the red lines."""
    all_shots = results.setup["shots"]
    shots = min(all_shots, key=lambda count: abs(count - 5)) if shots is None else shots
    if shots not in all_shots:
        raise MVCNError(f"these results are for {', '.join(map(str, all_shots))} shots, not {shots}")
    names = _methods(results, methods)
    figure, axes = _grid(1, len(names), (4.4, 4.1))
    for ax, name in zip(axes, names, strict=True):
        score = results.scores[name, shots]
        shares = 100 * score.confusion / score.confusion.sum(1, keepdim=True).clamp_min(1)
        image = ax.imshow(shares.numpy(), cmap="Blues", norm=PowerNorm(0.5, 0, 100))
        boundary = len(shares) - results.setup["ways"] - 0.5
        ax.axvline(boundary, color="red", linewidth=0.8)
        ax.axhline(boundary, color="red", linewidth=0.8)
        grouped = f" (base ones in groups of {score.group_size})" if score.group_size > 1 else ""
        ax.set(xlabel=f"predicted class{grouped}", ylabel="true class")
        ax.set_title(f"{name}, {shots}-shot", parse_math=False)
    figure.colorbar(image, ax=axes, shrink=0.8, label="% of the class's images")
    return figure


def linear_steps(results: Scores) -> Figure:
    """Figure A1: the accuracy of "paper" before variance balancing, and then along its linear optimisation."""
    if not results.linear_steps:
        raise MVCNError('this picture needs a benchmark that ran "paper" with `linear_curve=True`')
    figure, axes = _grid(1, len(results.linear_steps), (4.2, 3.2), sharey=True)
    for ax, (shots, stages) in zip(axes, results.linear_steps.items(), strict=True):
        rows = [score.summary() for score in stages.values()]
        for name in ("novel", "base", "mean"):
            values, intervals = [row[name] for row in rows], [row[f"{name}_ci"] or 0 for row in rows]
            ax.errorbar(list(stages), values, intervals, color=_COLOURS[name], marker="o", markersize=4, label=name)
        ax.set(title=f"{shots}-shot", xlabel="steps of linear optimisation")
        ax.grid(alpha=0.3)
    axes[0].set(ylabel="accuracy, %", ylim=np.clip(axes[0].get_ylim(), 0, 100))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def pictures(results: Scores) -> list[Figure | None]:
    curve = linear_steps(results) if results.linear_steps else None
    return [weight_distributions(results), upper_bounds(results), confusion_matrices(results), curve]


def _methods(results: Scores, wanted: Sequence[str] | None) -> list[str]:
    """By default a few: the method without and with MVCN, and then whichever came first."""
    ran = list(dict.fromkeys(name for name, _ in results.scores))
    if not wanted:
        main: list[str] = [name for name in ("plain", "paper", "auto") if name in ran]
        return ran if len(ran) <= _MOST_PANELS else main or ran[:_MOST_PANELS]
    return _chosen(wanted, ran)


def _chosen(wanted: Sequence[str], ran: Sequence[str]) -> list[str]:
    names = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
    if unknown := [name for name in names if name not in ran]:
        raise MVCNError(f"these results have no method {', '.join(unknown)}: choose from {', '.join(ran)}")
    return names


def _grid(rows: int, columns: int, panel: tuple[float, float], **options: Any) -> tuple[Figure, list[Axes]]:
    figure = _Picture((columns * panel[0], rows * panel[1]), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)
