"""The regret or a record against time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxbandits import bounds as paper_bounds
from jaxbandits.execution.specification import environment_of
from jaxbandits.plot import style
from jaxbandits.plot.overlays import ASYMPTOTIC_LABEL, bound
from jaxbandits.plot.series import describe_pooling, draw_curves, format_time_axis, get_variable, split_instances
from jaxbandits.results.kinds import (
    Direction,
    find_builtin_record,
    get_direction,
    get_specified,
    get_value_counts,
    infer_range,
    is_regret,
    regret_kind,
    require_one_number,
)
from jaxbandits.results.summary import half_width, mean_and_error, quantiles_of, sample_count, with_all_dimensions


def _get_runs(result: xr.Dataset, kind: str) -> np.ndarray:
    runs = get_variable(result, kind, 'keep="runs"').transpose("policy", "time", "instance", "run")
    return runs.values.astype(float, copy=False)


def _estimate_mean(result: xr.Dataset, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean and half of its 95% interval, in shape [policy, time]. Several instances count as one sample each."""
    if kind in result:
        runs = _get_runs(result, kind)
        (mean, error), count = mean_and_error(runs), sample_count(runs)
    else:
        statistics = result[f"{kind}_mean"], result[f"{kind}_std"], get_value_counts(result, kind)
        mean, deviation, count = (x.transpose("policy", "time", "instance").values for x in statistics)
        error = deviation / np.sqrt(count)
    if result.sizes["instance"] == 1:
        return mean[..., 0], half_width(error, count, 0.95)[..., 0]
    pooled_mean, pooled_error = mean_and_error(mean)
    return pooled_mean, half_width(pooled_error, sample_count(mean), 0.95)


def _has_missing_values(result: xr.Dataset, kind: str) -> bool:
    if kind in result:
        return bool(result[kind].isnull().any())
    return bool((get_value_counts(result, kind) < get_specified(result, "runs")).any())


def _bound_label(c: float) -> str:
    if c == 0:
        return ASYMPTOTIC_LABEL
    return "with log log t" if c == 1 else f"with {c:g} log log t"


def regret(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    band: Literal["mean"] | tuple[float, float] | None = "mean",
    bounds: Sequence[float] = (),
    per_log: bool = False,
    kind: str | None = None,
    order: Sequence[str] | None = None,
    pool: bool = False,
    better: Direction | None = None,
) -> Axes:
    """Mean regret, or the mean of a record, against log time.

    The time axis is linear for the total reward, and on arms whose means change. Of more than 16
    policies, the best 7 are named and the rest are grey.

    Args:
        result: What `simulate` returned.
        ax: The axes to draw on; by default a new figure's.
        band: "mean" for its 95% interval, two quantiles of the runs such as (0.05, 0.95), or None.
        bounds: The values of c for which to overlay `jaxbandits.bounds.regret`; 0 is the asymptotic lower bound.
        per_log: Divide by log t.
        kind: A kind of regret or a record, such as "reward".
        order: Labels whose indices fix the line styles, to keep them the same across figures.
        pool: Average over the instances even if there are 6 or fewer.
        better: "lower" or "higher", as in `summary`. Where it is unknown, the 7 named policies span the range.

    Returns:
        The axes.

    >>> import jaxbandits as jb
    >>> result = jb.simulate(jb.Bernoulli([0.5, 0.4, 0.3]), jb.KLCUCB(), horizon=1000, runs=8)
    >>> ax = regret(result, band=(0.1, 0.9), bounds=[0])
    """
    kind, result = regret_kind(result, kind), with_all_dimensions(result)
    require_one_number(result, kind)
    if kind in result and "time" not in result[kind].dims:
        raise ValueError(f"{kind} does not change with time; draw it with plot.distribution.")
    if len(bounds) and not is_regret(result, kind):
        raise ValueError(f"The bounds are on the regret, not on {kind}; leave them out, or draw the regret.")
    if band not in ("mean", None) and np.shape(band) != (2,):
        raise ValueError(f'band is {band!r}; give "mean", None, or two quantiles such as (0.05, 0.95).')
    if per_log:
        result = result.sel(time=result["time"] > 1)
    t, direction, limits = result["time"].values, get_direction(result, kind, better), infer_range(result, kind)
    divisor = np.log(t) if per_log else 1

    parts, curves, bands, band_note = split_instances(result, pool=pool), {}, [], ""
    pooling_note = describe_pooling(part.sizes["instance"] for part in parts.values())
    for name, part in parts.items():
        mean, half = _estimate_mean(part, kind)
        curves[name] = mean / divisor
        if isinstance(band, str) and np.isfinite(half).any():
            bands.append(np.clip([mean - half, mean + half], *limits) / divisor)
            band_note = "bands: 95% interval of the mean" + ",\nwith each instance as one sample" * bool(pooling_note)
        elif band is not None and not isinstance(band, str):
            bands.append(quantiles_of(_get_runs(part, kind).reshape(*mean.shape, -1), band) / divisor)
            band_note = f"bands: {100 * band[0]:g}% to {100 * band[1]:g}% of {'all ' * bool(pooling_note)}runs"

    ax = style.axes(ax)
    for index, colour in draw_curves(ax, t, curves, list(result["policy"].values), order, direction).items():
        for low, high in bands:
            ax.fill_between(t, low[index], high[index], color=colour, alpha=0.18, linewidth=0)
    notes = [pooling_note, band_note, "runs with a NaN are left out" * _has_missing_values(result, kind)]
    label = style.regret_label(result, kind) + " / $\\log t$" * per_log
    format_time_axis(ax, result, label, notes, log=find_builtin_record(result, kind) != "reward")
    for c in bounds:
        for name, part in parts.items():
            curve = paper_bounds.regret(environment_of(part), t, result.attrs["choose"], c).mean(0)
            bound(curve / divisor, ", ".join(filter(None, [_bound_label(c), name])), ax, t)
    return ax
