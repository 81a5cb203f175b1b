"""Tables of regret."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandits.checks import require
from jaxbandits.results.kinds import (
    STOPPING_KINDS,
    Direction,
    find_best,
    find_censored_runs,
    get_direction,
    get_specified,
    get_value_axes,
    get_value_counts,
    is_regret,
    regret_kind,
    require_one_number,
)

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def with_all_dimensions(result: "xr.Dataset") -> "xr.Dataset":
    """The result, with any dimension that a selection dropped put back."""
    return result.expand_dims([name for name in ("policy", "instance") if name not in result.dims])


def _round(result: "xr.Dataset", time: int | None, kind: str) -> int:
    """The round that is asked for, by `time` or else by a selection from the result."""
    times = np.atleast_1d(result["time"].values)
    if kind in STOPPING_KINDS or (kind in result and "time" not in result[kind].coords):
        return int(result.attrs["horizon"])
    horizon = int(result.attrs["horizon"]) if kind not in result else None
    if time is None:
        # Statistics come with each run's regret at the horizon, even if `times` ends earlier.
        is_to_the_end = horizon and "time" in result.dims and times.max() == get_specified(result, "times")[-1]
        return horizon if horizon and is_to_the_end else int(times.max())
    if time != horizon and time not in times:
        nearest = times[np.abs(times - time).argmin()]
        raise ValueError(f"time is {time}, which was not recorded; the nearest is {nearest}. Name it in times=.")
    return int(time)


def _at(variable: "xr.DataArray", time: int) -> "xr.DataArray":
    return variable.sel(time=time) if "time" in variable.dims else variable


def _has_runs_at(result: "xr.Dataset", time: int, kind: str) -> bool:
    return kind in result or time == result.attrs["horizon"]


def regret_at(result: "xr.Dataset", time: int | None = None, kind: str | None = None) -> "xr.DataArray":
    """Each run's regret at a recorded time, by default the last, as (policy, instance, run)."""
    result, kind = with_all_dimensions(result), regret_kind(result, kind)
    require_one_number(result, kind)
    time = _round(result, time, kind)
    if not _has_runs_at(result, time, kind):
        raise ValueError(f'time is {time}, but keep="statistics" holds single runs only at the horizon.')
    regret = _at(result[kind], time) if kind in result else result[f"final_{kind}"]
    return regret.astype(float, copy=False).assign_coords(time=time).transpose("policy", "instance", "run")


def round_of(regret: "xr.DataArray", result: "xr.Dataset") -> int:
    """The round of what `regret_at` returned."""
    return int(regret.coords.get("time", result.attrs["horizon"]))


def sample_count(samples: np.ndarray) -> np.ndarray:
    """The entries along the last axis that are not NaN."""
    return np.sum(~np.isnan(samples), -1)


def mean_and_error(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean along the last axis, without any NaN, and its standard error, which is NaN for one sample."""
    count = sample_count(samples)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.nansum(samples, -1) / count
        squares = np.nansum(np.square(samples - mean[..., None]), -1)
        return mean, np.sqrt(squares / ((count - 1) * count))


def quantiles_of(samples: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Along the last axis, without any NaN."""
    if not np.isnan(samples).any():
        return np.quantile(samples, levels, -1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanquantile(samples, levels, -1)


def half_width(error: Any, count: Any, confidence: float) -> Any:
    """Half of Student's interval for a mean of so many samples."""
    from scipy.special import stdtrit

    require("confidence", confidence, 0 < confidence < 1, "give a level between 0 and 1, such as 0.95")
    return error * stdtrit(count - 1, (1 + confidence) / 2)


def _compare_paired(samples: np.ndarray, references: np.ndarray, confidence: float) -> dict[str, np.ndarray]:
    """Each policy less its instance's reference, from samples of shape [instances, policies, samples].

    An index of -1 in `references` gives NaN.
    """
    baseline = np.where(references[:, None] >= 0, samples[np.arange(len(samples)), references], np.nan)
    differences = samples - baseline[:, None]
    difference, error = mean_and_error(differences)
    half = half_width(error, sample_count(differences), confidence)
    return {"difference": difference, "low": difference - half, "high": difference + half}


def _bound_comparison(
    comparison: dict[str, np.ndarray], is_censored: np.ndarray, references: np.ndarray
) -> dict[str, np.ndarray]:
    """A censored policy leaves its difference unbounded above, and a censored reference leaves it unbounded below."""
    is_reference = np.arange(is_censored.shape[1]) == references[:, None]
    is_open_above = is_censored & ~is_reference & (references[:, None] >= 0)
    is_open_below = (is_censored & is_reference).any(1, keepdims=True) & ~is_reference
    difference = np.where(is_open_above & is_open_below, np.nan, comparison["difference"])
    return {
        "difference": difference,
        "low": np.where(is_open_below, -np.inf, comparison["low"]),
        "high": np.where(is_open_above, np.inf, comparison["high"]),
        "mean_type": np.where(is_censored, "lower bound", "estimate"),
        "difference_type": np.select(
            [np.isnan(difference), is_open_above, is_open_below], ["unknown", "lower bound", "upper bound"], "estimate"
        ),
    }


def _compute_quantiles(runs: np.ndarray, is_censored: np.ndarray, levels: Sequence[float]) -> dict[str, np.ndarray]:
    """A quantile that depends on a censored run is NaN. Censored runs have the largest values."""
    last_exact_rank = np.sum(~is_censored, -1) - 1
    return {
        f"q{100 * level:g}": np.where(level * (runs.shape[-1] - 1) <= last_exact_rank, values, np.nan)
        for level, values in zip(levels, quantiles_of(runs, levels), strict=True)
    }


def summary(
    result: "xr.Dataset",
    *,
    reference: str | None = None,
    time: int | None = None,
    quantiles: Sequence[float] = (0.05, 0.5, 0.95),
    confidence: float = 0.95,
    pool: bool = False,
    kind: str | None = None,
    better: Direction | None = None,
) -> "pd.DataFrame":
    """The regret's mean, standard error and quantiles, and its paired difference from a reference.

    The difference is the mean over runs of (policy - reference), with Student's interval. Runs
    share their rewards across policies, so this is tighter than comparing two means. Before the
    horizon, `keep="statistics"` has no single runs, and what needs them is NaN.

    A run that has not stopped by the horizon is censored: its stopping time counts as the horizon.
    The mean is then a lower bound, a difference is a bound or unknown, and a quantile that the
    stopped runs do not reach is NaN.

    Args:
        result: A dataset from `simulate` or `load`.
        reference: A policy's label; by default the best, if it is known which that is. Without one, the
            differences are NaN.
        time: A recorded round; by default the last.
        quantiles: The quantiles over runs to report, each from 0 to 1.
        confidence: The level of the interval around the difference.
        pool: Average over the instances, as draws from a prior. Errors then count each instance as one sample.
        kind: What to summarise: a kind of regret, a record, or "stopping_time". By default it is the regret, or the
            dynamic regret if the result has it. Runs in which a record is NaN are left out.
        better: Whether "lower" or "higher" values are better. It is known for the regrets, for the built-in reward and
            simple regret under any name, and for the stopping time of `GLR`.

    Returns:
        A DataFrame with a row for each policy, and for each instance if there are several and they are not pooled. Its
            columns are `mean`, `stderr`, one such as `q50` for each quantile, the `difference` with its interval from
            `low` to `high`, and the label of the `reference`. A record also has the number of runs in which it is
            `missing`. The stopping time has the share of runs that `stopped`, and a `mean_type` and `difference_type`,
            such as "estimate" or "lower bound".

    >>> import jaxbandits as jb
    >>> result = jb.simulate(jb.Bernoulli([0.5, 0.4, 0.3]), [jb.KLCUCB(), jb.KLCUCB(c=3)], horizon=1000, runs=8)
    >>> list(summary(result))
    ['mean', 'stderr', 'q5', 'q50', 'q95', 'difference', 'low', 'high', 'reference']
    """
    import pandas as pd

    result, kind = with_all_dimensions(result), regret_kind(result, kind)
    if axes := get_value_axes(result, kind):
        options = {"reference": reference, "time": time, "quantiles": quantiles, "confidence": confidence, "pool": pool}
        parts = {
            label: summary(result.isel({axes[0]: index}), kind=kind, better=better, **options)
            for index, label in enumerate(result[axes[0]].values)
        }
        return pd.concat(parts, names=axes[:1])
    time = _round(result, time, kind)
    labels, instances = result["policy"].values, result["instance"].values
    if reference is not None and reference not in labels:
        raise ValueError(f"reference is {reference!r}; give one of {list(labels)!r:.300}.")
    pool = pool and len(instances) > 1

    def by_instance(variable: "xr.DataArray") -> np.ndarray:
        return _at(variable, time).transpose("instance", "policy", ...).values.astype(float)

    def pool_runs(array: np.ndarray) -> np.ndarray:
        return array.swapaxes(0, 1).reshape(1, len(labels), -1) if pool else array

    # These have the shape [instances, policies, samples]. Without single runs, their mean is the only sample.
    has_runs = _has_runs_at(result, time, kind)
    if has_runs:
        runs = samples = by_instance(regret_at(result, time, kind))
        missing_counts = np.isnan(runs).sum(-1, keepdims=True)
    else:
        samples = by_instance(result[f"{kind}_mean"])[..., None]
        runs = np.full_like(samples, np.nan)
        missing_counts = get_specified(result, "runs") - by_instance(get_value_counts(result, kind))[..., None]
    if pool:
        samples = mean_and_error(samples)[0].T[None]
    mean, error = mean_and_error(samples)
    if not has_runs and not pool:
        error = by_instance(result[f"{kind}_std"] / get_value_counts(result, kind) ** 0.5)

    censored_runs = pool_runs(find_censored_runs(result, kind).swapaxes(0, 1))
    is_censored = censored_runs.any(-1)
    references = find_best(mean, get_direction(result, kind, better), is_censored)
    if reference is not None:
        references[:] = list(labels).index(reference)
    columns = {
        "mean": mean,
        "stderr": error,
        **_compute_quantiles(pool_runs(runs), censored_runs, quantiles),
        **_compare_paired(samples, references, confidence),
        "reference": np.broadcast_to(np.append(labels, np.array([None]))[references, None], mean.shape),
    }
    if kind == "stopping_time":
        columns |= {"stopped": np.mean(~censored_runs, -1)} | _bound_comparison(columns, is_censored, references)
    elif kind != "stopped" and not is_regret(result, kind):
        columns["missing"] = pool_runs(missing_counts).sum(-1)
    rows = pd.Index(labels, name="policy")
    if len(mean) > 1:
        rows = pd.MultiIndex.from_product([instances, labels], names=["instance", "policy"])
    frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, rows)
    frame.attrs |= {"round": time, "kind": kind} | ({"pooled_instances": len(instances)} if pool else {})
    return frame
