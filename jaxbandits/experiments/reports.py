"""The tables and figures of an experiment, and those of the papers."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbandits import bounds, plot
from jaxbandits.files import atomically
from jaxbandits.plot import style
from jaxbandits.results.summary import regret_at

Results = Mapping[str, xr.Dataset]


def panels(rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.4, 3.8)) -> tuple[Figure, list[Axes]]:
    """A figure that needs no display.

    Args:
        rows: How many rows of panels it has.
        columns: How many columns.
        size: A panel's width and height, in inches.

    Returns:
        The figure, and its axes row by row.
    """
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure, whole or not at all.

    Args:
        figure: The figure.
        path: Its file, whose suffix sets the format; PNG if there is none.
    """
    with atomically(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:] or "png", dpi=150)


def _by_setting(results: Results, draw: Callable[[xr.Dataset, Axes], Any]) -> Figure:
    columns = min(len(results), 2)
    figure, axes = panels(-(-len(results) // columns), columns)
    for ax, (name, result) in zip(axes, results.items(), strict=False):
        draw(result, ax)
        title = name.partition("-pull")[0].replace("-", " ").capitalize()
        ax.set_title(f"{title}, $m$ = {result.attrs['choose']}, $\\ell$ = {result.attrs['pull']}")
    return figure


def multiple_play(results: Results) -> dict[str, Figure]:
    """Figures 1 to 3 of Luedtke, Kaufmann and Chambaz (2016).

    Args:
        results: Each case's result, by the case's name.

    Returns:
        The figures, by the names of their files.
    """
    proven, practical = ["Thompson", "KL-CUCB 1", "KL-CUCB 3", "ESCB 4m"], ["Thompson", "KL-CUCB 0", "ESCB 0"]
    order = proven + practical
    third, axes = panels(2, 2)
    third.suptitle("Simulation 1, $m$ = 2, $\\ell$ = 2")
    result = next(x for name, x in results.items() if name.startswith("simulation-1") and x.attrs["pull"] == 2)
    result = result.sel(policy=proven)
    for ax, arm in zip(axes, (3, 4), strict=False):
        plot.draws(result, arm, ax, lower_bound=True, order=order).set_title(f"Arm {arm + 1}, below the margin")
    plot.draws(result, 0, axes[2], missed=True, order=order).set_title("Arm 1, above the margin")
    plot.draws(result, [1, 2], axes[3], missed=True, order=order).set_title("Arms 2 and 3, on the margin")
    return {
        "figure-1": _by_setting(
            results, lambda x, ax: plot.regret(x.sel(policy=proven), ax, bounds=(0, 1, 3), order=order)
        ),
        "figure-2": _by_setting(results, lambda x, ax: plot.distribution(x.sel(policy=practical), ax, order=order)),
        "figure-3": third,
    }


_GUARANTEES = {
    "UCB1": bounds.ucb1,
    "MOSS": bounds.moss,
    "EXP3": bounds.exp3,
    "INF": bounds.inf,
    "INF without floor": bounds.inf_without_floor,
}


def _worst_cases(ax: Axes, results: list[xr.Dataset], against: Literal["rounds", "arms"]) -> None:
    rounds = np.array([result.attrs["horizon"] for result in results], float)
    arms = np.array([result.sizes["arm"] for result in results], float)
    x = rounds if against == "rounds" else arms
    unit = np.sqrt(rounds * arms)
    ax.set(xscale="log", yscale="log")
    for number, (label, guarantee) in enumerate(_GUARANTEES.items()):
        worst = [regret_at(result.sel(policy=label)).mean("run").max() for result in results]
        look = style.line(number)
        style.draw(ax, x, worst / unit, label, **look)
        ax.plot(x, guarantee(rounds, arms) / unit, **look | {"linewidth": 0.8, "markerfacecolor": "white"})
    plot.bound(bounds.minimax_lower(rounds, arms) / unit, "minimax lower bound", ax, x)
    ax.set_xticks(x, [f"{value:,.0f}" for value in x])
    ax.set_xticks([], minor=True)
    if against == "rounds":
        ax.set(xlabel="rounds $n$", title=f"$K$ = {arms[0]:.0f} arms")
    else:
        ax.set(xlabel="arms $K$", title=f"$n$ = {rounds[0]:,.0f} rounds")


def minimax(results: Results) -> dict[str, Figure]:
    """The bounds in Table 1 of Audibert and Bubeck (2009), beside the regret on this package's hard instances.

    Args:
        results: Each case's result, by the case's name.

    Returns:
        The figures, by the names of their files.
    """
    figure, (left, right) = panels(1, 2, (5.6, 5))
    right.sharey(left)
    _worst_cases(style.axes(left), [x for name, x in results.items() if name.startswith("rounds")], "rounds")
    _worst_cases(style.axes(right), [x for name, x in results.items() if name.startswith("arms")], "arms")
    figure.suptitle("Audibert and Bubeck's bounds, and the worst case among jaxbandits' hard instances")
    left.set_ylabel(r"worst-case regret / $\sqrt{nK}$")
    left.legend_ = None
    style.legend(right, "filled: measured\nhollow: its upper bound", beside=True)
    return {"table-1": figure}


def asymptotics(results: Results) -> dict[str, Figure]:
    """Regret over log t against the lower bound, far beyond the paper's horizon.

    Args:
        results: Each case's result, by the case's name.

    Returns:
        The figures, by the names of their files.
    """
    return {
        "asymptotics": _by_setting(
            results, lambda x, ax: plot.regret(x.sel(time=slice(100, None)), ax, bounds=[0], per_log=True).set_ylim(0)
        )
    }


PAPERS = {"multiple-play": multiple_play, "minimax": minimax, "asymptotics": asymptotics}
