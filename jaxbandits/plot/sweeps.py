"""The final regret against what varies in a sweep."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from jaxbandits.execution.labels import format_distinctly
from jaxbandits.plot import style
from jaxbandits.plot.series import MAX_SEPARATE_INSTANCES, describe_pooling, draw_by_instance, split_instances
from jaxbandits.results.kinds import (
    find_censored_runs,
    get_specified,
    infer_range,
    regret_kind,
)
from jaxbandits.results.summary import (
    half_width,
    mean_and_error,
    regret_at,
    round_of,
    sample_count,
    with_all_dimensions,
)

_SETTINGS = {
    "gap": "gap at the margin",
    "arms": "arms $K$",
    "choose": "chosen arms $m$",
    "pull": "pulled arms $\\ell$",
    "horizon": "horizon",
}


def describe_final_value(results: Sequence[xr.Dataset], kind: str | None, time: int | None = None) -> str:
    """An axis label such as "regret at round 1,000"."""
    name = regret_kind(results[0], kind)
    if name == "stopping_time":
        return style.regret_label(results[0], name)
    rounds = {round_of(regret_at(result, time, kind), result) for result in results}
    when = f"round {rounds.pop():,}" if len(rounds) == 1 else "the last recorded round"
    return f"{style.regret_label(results[0], name)} at {when}"


def list_constants(result: xr.Dataset) -> list[str]:
    """The names of the policies' constants, which are coordinates along `policy`."""
    return [
        str(name) for name, values in result.coords.items() if values.dims == ("policy",) and values.dtype.kind == "f"
    ]


_Position = tuple[int, Any, float]
"""A policy's index, the label of its line, and its position on the horizontal axis."""


def _list_positions(result: xr.Dataset, x: str) -> Iterator[_Position]:
    if x in _SETTINGS:
        position = result.sizes["arm"] if x == "arms" else result.attrs[x]
        yield from ((index, label, position) for index, label in enumerate(result["policy"].values))
        return
    if x not in list_constants(result):
        raise ValueError(f"x is {x!r}; give one of {[*list_constants(result), *_SETTINGS]}.")
    table = result[[*list_constants(result), "kind"]].reset_coords().to_dataframe()
    varying = table.groupby("kind")[list_constants(result)].nunique() > 1
    texts = {name: format_distinctly(table[name].fillna(0).tolist()) for name in varying if name != x}
    for index, policy in enumerate(table.to_dict("records")):
        if not np.isnan(policy[x]):
            others = [f"{name}={column[index]}" for name, column in texts.items() if varying.loc[policy["kind"], name]]
            yield index, ", ".join([str(policy["kind"]), *others]), float(policy[x])


def _group_points(result: xr.Dataset, x: str, *, pool: bool) -> Iterator[tuple[str, np.ndarray, list[_Position]]]:
    """Each set of instances that is averaged: its name from `split_instances`, its indices, and its points."""
    if x != "gap":
        parts, positions = split_instances(result, pool=pool), list(_list_positions(result, x))
        for name, indices in zip(parts, np.split(np.arange(result.sizes["instance"]), len(parts)), strict=True):
            yield name, indices, positions
        return
    choose = result.attrs["choose"]
    if "means" not in result.coords or choose == result.sizes["arm"] or get_specified(result, "actions") is not None:
        raise ValueError('x is "gap", which needs arms with fixed means, more arms than are chosen, and no actions=.')
    means = np.sort(np.atleast_2d(result["means"].values))
    gaps = means[:, -choose] - means[:, -choose - 1]
    for gap in np.unique(gaps):
        positions = [(index, label, gap) for index, label in enumerate(result["policy"].values)]
        yield "", np.flatnonzero(np.isclose(gaps, gap, 1e-9, 0)), positions


class _Point(NamedTuple):
    position: float
    mean: float
    low: float
    high: float
    instance_count: int
    is_censored: bool


def _list_points(result: xr.Dataset, x: str, kind: str, *, pool: bool) -> Iterator[tuple[Any, str, _Point]]:
    """Each point, with the label and the instance of its line. Several instances count as one sample each."""
    result = with_all_dimensions(result)
    runs, limits = regret_at(result, None, kind).values, infer_range(result, kind)
    censored_runs = find_censored_runs(result, kind)
    for name, instances, positions in _group_points(result, x, pool=pool):
        samples = runs[:, instances[0]] if len(instances) == 1 else mean_and_error(runs[:, instances])[0]
        mean, error = mean_and_error(samples)
        half, is_censored = half_width(error, sample_count(samples), 0.95), censored_runs[:, instances].any((1, 2))
        low, high = np.clip([mean - half, mean + half], *limits)
        for index, label, position in positions:
            yield (
                label,
                name,
                _Point(position, mean[index], low[index], high[index], len(instances), is_censored[index]),
            )


def against(
    results: xr.Dataset | Sequence[xr.Dataset],
    x: str,
    ax: Axes | None = None,
    *,
    kind: str | None = None,
    order: Sequence[str] | None = None,
    pool: bool = False,
) -> Axes:
    """Mean final regret against a policy's constant, or "gap", "arms", "choose", "pull" or "horizon".

    The last four vary between results, so give a list of them. An arrow marks a mean stopping time
    that is only a lower bound.

    Args:
        results: What `simulate` returned, or a list of such results.
        x: The name of what goes on the horizontal axis.
        ax: The axes to draw on; by default a new figure's.
        kind: A kind of regret or a record, such as "reward".
        order: Labels whose indices fix the styles, to keep them the same across figures.
        pool: Average over the instances even if there are 6 or fewer.

    Returns:
        The axes.

    >>> import jaxbandits as jb
    >>> sweep = jb.simulate(jb.Bernoulli([0.5, 0.4, 0.3]), [jb.KLCUCB(c=c) for c in (0, 3)], horizon=1000, runs=8)
    >>> ax = against(sweep, "c")
    """
    results = [results] if isinstance(results, xr.Dataset) else list(results)
    pool = pool or any(result.sizes.get("instance", 1) > MAX_SEPARATE_INSTANCES for result in results)
    points: dict[Any, dict[str, list[_Point]]] = {}
    for result in results:
        for label, name, point in _list_points(result, x, regret_kind(result, kind), pool=pool):
            points.setdefault(label, {}).setdefault(name, []).append(point)
    tables = {
        label: {name: pd.DataFrame(sorted(line)) for name, line in by_name.items()} for label, by_name in points.items()
    }
    lines = {
        label: {name: (table["position"].to_numpy(), table["mean"].to_numpy()) for name, table in by_name.items()}
        for label, by_name in tables.items()
    }
    looks = dict(zip(lines, map(style.line, style.numbered(list(lines), order)), strict=True))

    ax = style.axes(ax)
    draw_by_instance(ax, lines, looks)
    by_label = {label: pd.concat(by_name.values()) for label, by_name in tables.items()}
    for label, table in by_label.items():
        ax.vlines(table["position"], table["low"], table["high"], color=looks[label]["color"], linewidth=1)
        for position, mean in table.loc[table["is_censored"], ["position", "mean"]].to_numpy():
            arrow = {"arrowstyle": "<-", "color": looks[label]["color"]}
            ax.annotate("", (position, mean), (0, 16), textcoords="offset points", arrowprops=arrow)
    ax.set(xlabel=_SETTINGS.get(x, style.text(x)), ylabel=describe_final_value(results, kind))
    all_points = pd.concat(by_label.values())
    pooling_note = describe_pooling(all_points["instance_count"])
    notes = [
        pooling_note,
        "bars: 95% interval of the mean" + ",\nwith each instance as one sample" * bool(pooling_note),
    ]
    if any(all_points["is_censored"]):
        ax.margins(y=0.1)
        notes.append("arrows: lower bounds, as some\nruns did not stop")
    style.legend(ax, "\n".join(filter(None, notes)))
    return ax
