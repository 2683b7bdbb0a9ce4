"""Charts, as SVG images. They hold no text of the user's."""

import io
from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from nnverify.ir.result import Statistics
from nnverify.native.arrays import Vector

_BLUE, _GREEN, _RED, _GREY = "#2458a6", "#17703c", "#b3261e", "#59636e"
_STYLE = {
    "figure.figsize": (4.4, 2.9),  # small, so that its text can still be read on a phone
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "lines.linewidth": 2,
}
_MOST_MARKERS = 40

_Arguments = ParamSpec("_Arguments")


def _chart(draw: Callable[Concatenate[Axes, _Arguments], None]) -> Callable[_Arguments, str]:
    """Gives the function its axes, and returns what it has drawn as a data URL."""

    @wraps(draw)
    def image(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> str:
        with style.context(["default", _STYLE]):
            figure, content = Figure(), io.BytesIO()
            draw(figure.add_subplot(), *arguments, **named)
            figure.savefig(content, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return f"data:image/svg+xml;base64,{b64encode(content.getvalue()).decode()}"

    return image


@_chart
def bound_chart(axes: Axes, history: Sequence[Statistics], is_proved: bool) -> None:
    known = [moment for moment in history if moment.bound is not None]
    known += [history[-1]._replace(bound=0.0)] * is_proved
    # A bound stays true when another engine starts afresh.
    bounds = np.maximum.accumulate(np.clip([moment.bound or 0 for moment in known], -1e300, 1e300))
    _steps(axes, [moment.solve_seconds for moment in known], bounds, _BLUE)
    axes.axhline(0, color=_GREEN, linestyle="--", linewidth=1.2, label="a proof needs more than 0")
    sizes = np.abs(bounds[bounds != 0])
    if len(sizes) and sizes.max() / 100 > sizes.min():
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(max(sizes.min(), sizes.max() / 1e6))))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97))
    axes.set(xlabel="Seconds of search", ylabel="Bound on the margin", xlim=(0, 1.03 * history[-1].solve_seconds))


@_chart
def share_chart(axes: Axes, history: Sequence[Statistics]) -> None:
    shares = np.maximum.accumulate([moment.proved for moment in history])
    _steps(axes, [moment.solve_seconds for moment in history], shares, _GREEN)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="Seconds of search", ylabel="Region proved", ylim=(-0.03, 1.03))
    axes.set(xlim=(0, 1.03 * history[-1].solve_seconds))


@_chart
def cactus_chart(axes: Axes, answers: Sequence[tuple[str, float]], proved: str, refuted: str) -> None:
    """How many instances are decided within each time."""
    lines = {"decided": (_BLUE, {proved, refuted})}
    if {proved, refuted} <= {verdict for verdict, _ in answers}:
        lines |= {proved: (_GREEN, {proved}), refuted: (_RED, {refuted})}
    for label, (colour, verdicts) in lines.items():
        times = sorted(max(seconds, 1e-4) for verdict, seconds in answers if verdict in verdicts)
        marker = "o" if len(times) <= _MOST_MARKERS else ""
        axes.plot(range(1, len(times) + 1), times, color=colour, label=label, marker=marker, markersize=4)
    axes.axvline(len(answers), color=_GREY, linestyle="--", linewidth=1.2, label=f"all {len(answers):,}")
    axes.set(xlabel="Instances", ylabel="Seconds each", yscale="log", xlim=(0, 1.04 * len(answers)))
    low, high = np.log10(axes.get_ylim())
    axes.set_ylim(10 ** np.floor(low), 10 ** np.ceil(high))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.tick_params(axis="y", which="minor", labelleft=False)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, columnspacing=1, handlelength=1.2)


def _steps(axes: Axes, times: Sequence[float], values: Vector, colour: str) -> None:
    marked = None if len(times) <= _MOST_MARKERS else [-1]
    axes.plot(times, values, drawstyle="steps-post", color=colour, marker="o", markersize=4, markevery=marked)
