"""Lines by policy and instance. A few instances are shown apart, and a plot says so where it averages them."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxbandits.plot import style
from jaxbandits.results.kinds import Direction, get_specified
from jaxbandits.results.summary import with_all_dimensions

MAX_SEPARATE_INSTANCES = len(style.DASH_PATTERNS)
_MAX_MARKED_POINTS = 12
_MAX_MARKED_CHANGES = 30
_SIGNS = {"lower": -1, "higher": 1}


def get_variable(result: xr.Dataset, name: str, requirement: str) -> xr.DataArray:
    """Look up a variable that a plot needs.

    Args:
        result: What `simulate` returned, or a selection from it.
        name: The variable or coordinate.
        requirement: What the simulation needs to have it, for the error message.

    Returns:
        The variable, with any dimension that a selection dropped put back.
    """
    if name not in result.variables:
        raise ValueError(f"The result has no {name}. This plot needs {requirement}.")
    return with_all_dimensions(result)[name]


def split_instances(result: xr.Dataset, *, pool: bool) -> dict[str, xr.Dataset]:
    """Divide a result into the parts that a plot shows apart.

    Args:
        result: What `simulate` returned, or a selection from it.
        pool: Whether to average even a few instances.

    Returns:
        Each of a few instances under a name such as "instance 0"; otherwise the whole result under "".
    """
    result = with_all_dimensions(result)
    if pool or not 1 < result.sizes["instance"] <= MAX_SEPARATE_INSTANCES:
        return {"": result}
    return {f"instance {label}": result.isel(instance=[index]) for index, label in enumerate(result["instance"].values)}


def describe_pooling(instance_counts: Iterable[int]) -> str:
    """Say what a plot averages.

    Args:
        instance_counts: The number of instances behind each line or point.

    Returns:
        A note such as "mean over 100 instances", or "" if every count is 1.
    """
    counts = sorted(set(instance_counts))
    if counts == [1]:
        return ""
    return f"mean over {counts[0]:,}" + f" to {counts[-1]:,}" * (len(counts) > 1) + " instances"


def draw_by_instance(ax: Axes, lines: Mapping[Any, Mapping[str, Any]], looks: Mapping[Any, dict[str, Any]]) -> None:
    """Draw lines whose colour and marker tell the label, and whose dashes tell the instance if there are several.

    Args:
        ax: The axes.
        lines: The points (x, y), by label and then by the names from `split_instances`.
        looks: Each label's keyword arguments from `style.line` or `style.curve`.
    """
    names = list(dict.fromkeys(name for by_name in lines.values() for name in by_name))
    if names == [""]:
        for label, by_name in lines.items():
            x, y = by_name[""]
            style.draw(ax, x, y, label, **looks[label])
        return
    dashes: dict[str, Any] = dict(zip(names, itertools.cycle(style.DASH_PATTERNS)))
    for label, by_name in lines.items():
        for name, (x, y) in by_name.items():
            ax.plot(x, y, label=style.text(f"{label}, {name}"), **looks[label] | {"linestyle": dashes[name]})
    # Empty lines give the legend an entry for each label and one for each instance, instead of one for each pair.
    for label in lines:
        style.draw(ax, [], [], label, **looks[label] | {"linestyle": "-", "markevery": None})
    for name in names:
        ax.plot([], [], label=style.text(name or "only instance"), gid="key", color="0.25", linestyle=dashes[name])


def draw_curves(
    ax: Axes,
    t: np.ndarray,
    curves: Mapping[str, np.ndarray],
    labels: Sequence[Any],
    order: Sequence[str] | None,
    direction: Direction | None,
) -> dict[int, str]:
    """Draw curves against time. Of too many labels, only some are named and the rest are grey.

    Args:
        ax: The axes.
        t: The rounds.
        curves: Arrays of shape [labels, rounds], by the names from `split_instances`.
        labels: The policies or arms.
        order: Labels that take the first styles.
        direction: Whether to name those that end "lower" or "higher". None names a sample across their range.

    Returns:
        The colours of the named labels, by index.
    """
    stacked = np.stack(list(curves.values()), 1).astype(float)
    ends = stacked[..., -1].mean(1)
    named = style.select_across_range(ends) if direction is None else style.highlighted(_SIGNS[direction] * ends)
    get_look = style.line if len(t) <= _MAX_MARKED_POINTS else style.curve
    named_labels = [labels[index] for index in named]
    looks = dict(zip(named_labels, map(get_look, style.numbered(named_labels, order)), strict=True))
    lines = {labels[index]: {name: (t, rows[index]) for name, rows in curves.items()} for index in named}
    draw_by_instance(ax, lines, looks)
    if other_count := len(labels) - len(named):
        # A NaN after each row breaks one line into many, which stays quick with thousands of them.
        others = np.delete(stacked, named, axis=0).reshape(-1, len(t))
        x = np.tile(np.append(t, np.nan), len(others))
        y = np.pad(others, ((0, 0), (0, 1)), constant_values=np.nan).ravel()
        label = f"{other_count:,} others"
        if direction:
            label += f", which end {'lower' if direction == 'higher' else 'higher'}" + " on average" * (len(curves) > 1)
        style.draw(ax, x, y, label, color=style.BACKGROUND_COLOUR, linewidth=0.7, zorder=0.5)
    return {index: looks[labels[index]]["color"] for index in named}


def _get_changes(environment: dict[str, Any], result: xr.Dataset) -> np.ndarray:
    """The first rounds of the phases of `Piecewise`, counted from 0, if the result's instances share them."""
    if environment["type"] != "Piecewise" or not isinstance(environment["changes"], list):
        return np.empty(0)
    changes = np.array(environment["changes"])
    if changes.ndim == 1:
        return changes
    changes = changes[np.atleast_1d(result["instance"].values)]
    return changes[0] if (changes == changes[0]).all() else np.empty(0)


def format_time_axis(ax: Axes, result: xr.Dataset, label: str, notes: Sequence[str], *, log: bool = True) -> None:
    """Label a plot against time, and mark the rounds in which the means change.

    Args:
        ax: The axes, with the curves drawn.
        result: The result that they show.
        label: That of the vertical axis.
        notes: The lines of the legend's title. Empty ones are left out.
        log: Whether time may be logarithmic. It is linear if the means change, since late changes would be squeezed.
    """
    t, environment = result["time"].values, get_specified(result, "environment")
    while isinstance(environment.get("environment"), dict):
        environment = environment["environment"]
    has_changing_means = environment["type"] in ("Piecewise", "Drifting")
    # Within one decade, the labels of a logarithmic axis collide.
    is_logarithmic = log and not has_changing_means and t.max() > 10 * t.min()
    ax.set(xscale="log" if is_logarithmic else "linear", xlabel="round $t$", ylabel=label)
    ax.margins(x=0.01)
    changes = _get_changes(environment, result)
    changes = changes[(changes >= t.min()) & (changes < t.max())]
    if 0 < len(changes) <= _MAX_MARKED_CHANGES:
        ax.vlines(changes, 0, 1, transform=ax.get_xaxis_transform(), color=style.BACKGROUND_COLOUR, zorder=0)
        notes = [*notes, "vertical lines: the means change"]
    style.legend(ax, "\n".join(filter(None, notes)) or None)
