"""Heat maps over two constants."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm

from jaxbandits.execution.labels import format_distinctly
from jaxbandits.plot import style
from jaxbandits.plot.series import describe_pooling
from jaxbandits.plot.sweeps import describe_final_value, list_constants
from jaxbandits.results.kinds import (
    Direction,
    find_best,
    find_censored_runs,
    get_direction,
    regret_kind,
)
from jaxbandits.results.summary import mean_and_error, regret_at, with_all_dimensions

_MAX_TICKS = 10
# About as many characters of tick labels as fit side by side under a heat map.
_MAX_TICK_CHARACTERS = 30
_COLOURS = 10


def colour_grid(
    ax: Axes, x: np.ndarray, y: np.ndarray, values: np.ndarray, label: str, direction: Direction | None = "lower"
) -> None:
    """Each colour has as many cells, since on an even scale a few bad cells would flatten the valley.

    Better values are brighter; with no `direction`, higher ones.
    """
    levels = np.unique(np.nanquantile(values, np.linspace(0, 1, _COLOURS + 1)))
    label += "\n(each colour has as many cells)" * (len(levels) > 2)
    scale = BoundaryNorm(levels, 256) if len(levels) > 2 else None
    mesh = ax.pcolormesh(
        x, y, values, shading="nearest", cmap="cividis_r" if direction == "lower" else "cividis", norm=scale
    )
    ax.figure.colorbar(mesh, ax=ax, label=label, ticks=levels).set_ticklabels(format_distinctly(levels.tolist(), 4))


def _label_ticks(ax: Axes, grid: pd.DataFrame) -> None:
    for axis, values in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
        indices = range(0, len(values), -(-len(values) // _MAX_TICKS))
        axis.set_ticks(indices, format_distinctly([values[index] for index in indices], 3))
    labels = ax.get_xticklabels()
    if len(labels) * max(len(label.get_text()) for label in labels) > _MAX_TICK_CHARACTERS:
        for label in labels:
            label.set(rotation=45, rotation_mode="anchor", horizontalalignment="right")


def heatmap(
    result: xr.Dataset,
    x: str,
    y: str,
    ax: Axes | None = None,
    *,
    kind: str | None = None,
    better: Direction | None = None,
) -> Axes:
    """Mean final regret over two of the policies' constants. A star marks the best, if that is known.

    Instances are averaged. A dot marks a mean stopping time that is only a lower bound.

    Args:
        result: What `simulate` returned.
        x, y: The names of the constants on the two axes.
        ax: The axes to draw on; by default a new figure's.
        kind: A kind of regret or a record, such as "reward".
        better: "lower" or "higher", as in `summary`.

    Returns:
        The axes.

    >>> import jaxbandits as jb
    >>> grid = [jb.KLCUCB(c, scale) for c in (0, 1) for scale in (0.5, 1)]
    >>> ax = heatmap(jb.simulate(jb.Bernoulli([0.5, 0.4, 0.3]), grid, horizon=1000, runs=8), "scale", "c")
    """
    result, kind = with_all_dimensions(result), regret_kind(result, kind)
    for name in (x, y):
        if name not in list_constants(result):
            raise ValueError(f"The result has no constant {name!r}; give two of {list_constants(result)}.")
    means = mean_and_error(mean_and_error(regret_at(result, None, kind).values)[0])[0]
    is_censored = find_censored_runs(result, kind).any((1, 2))
    cells = pd.DataFrame({"x": result[x].values, "y": result[y].values, "mean": means, "is_censored": is_censored})
    cells = cells.dropna(subset=["x", "y"])
    if cells.duplicated(["x", "y"]).any():
        raise ValueError(
            f"Several policies share their {x} and {y}; select those of one grid with result.sel(policy=...)."
        )
    direction, grid = get_direction(result, kind, better), cells.pivot(index="y", columns="x", values="mean")
    label = "\n".join(
        filter(None, [describe_final_value([result], kind), describe_pooling([result.sizes["instance"]])])
    )

    ax = style.axes(ax)
    # Cells have equal sizes, whether the sweep was linear or logarithmic.
    colour_grid(ax, np.arange(grid.shape[1]), np.arange(grid.shape[0]), grid.to_numpy(), label, direction)
    _label_ticks(ax, grid)
    ax.set(xlabel=style.text(x), ylabel=style.text(y))
    columns, rows = np.searchsorted(grid.columns, cells["x"]), np.searchsorted(grid.index, cells["y"])
    is_censored, notes = cells["is_censored"].to_numpy(), []
    if (best := find_best(cells["mean"].to_numpy(), direction, is_censored)) >= 0:
        ax.plot(columns[best], rows[best], "*", color="white", markeredgecolor="black", markersize=14)
        notes.append(f"star: the {'least' if direction == 'lower' else 'greatest'}")
    if is_censored.any():
        ax.scatter(columns[is_censored], rows[is_censored], s=8, color="white", edgecolors="black", linewidths=0.4)
        notes.append("dots: lower bounds, as some runs did not stop")
    ax.set_title("; ".join(notes), loc="right", fontsize="small")
    return ax
