"""Pulls against time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxbandits import bounds as paper_bounds
from jaxbandits.execution.specification import environment_of
from jaxbandits.plot import style
from jaxbandits.plot.overlays import ASYMPTOTIC_LABEL, bound
from jaxbandits.plot.series import describe_pooling, draw_curves, format_time_axis, get_variable, split_instances
from jaxbandits.results.kinds import get_specified
from jaxbandits.results.summary import mean_and_error


def _count_missed_pulls(result: xr.Dataset, pulls: xr.DataArray) -> xr.DataArray:
    rounds = result["time"]
    if "stopping_time" in result:
        rounds = result["stopping_time"].clip(max=rounds).mean("run")
    return rounds * result.attrs["pull"] / result.attrs["choose"] - pulls


def draws(
    result: xr.Dataset,
    arms: Any = None,
    ax: Axes | None = None,
    *,
    missed: bool = False,
    lower_bound: bool = False,
    order: Sequence[str] | None = None,
    pool: bool = False,
) -> Axes:
    """Mean pulls against log time: of each arm for one policy, or the total of `arms` for each policy.

    Of more than 16 curves, the 7 with the most pulls are named and the rest are grey.

    Args:
        result: What `simulate` returned.
        arms: An arm's name or number, or a list of them. It may be left out if there is only one policy.
        ax: The axes to draw on; by default a new figure's.
        missed: Show t * pull / choose less the pulls: what the arms lack to fill one of the places. In a run
            that has stopped, t is its stopping time.
        lower_bound: Overlay `jaxbandits.bounds.draws`, the asymptotic lower bound on the pulls of `arms`.
        order: Labels whose indices fix the line styles, to keep them the same across figures.
        pool: Average over the instances even if there are 6 or fewer.

    Returns:
        The axes.

    >>> import jaxbandits as jb
    >>> result = jb.simulate(jb.Bernoulli([0.5, 0.4, 0.3]), jb.KLCUCB(), horizon=1000, runs=8)
    >>> each, worst = draws(result), draws(result, arms=2, lower_bound=True)
    """
    all_pulls = get_variable(result, "pulls", 'keep="runs"')
    t = all_pulls["time"].values
    if arms is None:
        if all_pulls.sizes["policy"] > 1:
            raise ValueError("The result has several policies; name arms=, or pick one with result.sel(policy=...).")
        labels = style.arm_names(all_pulls["arm"].values)
    else:
        arms = np.atleast_1d(arms)
        if not np.isin(arms, all_pulls["arm"]).all():
            raise ValueError(f"arms is {arms.tolist()}; give some of {all_pulls['arm'].values.tolist()!r:.200}.")
        labels = list(all_pulls["policy"].values)
    parts, curves = split_instances(result, pool=pool), {}
    for name, part in parts.items():
        pulls = part["pulls"] if arms is None else part["pulls"].sel(arm=arms).sum("arm")
        pulls = _count_missed_pulls(part, pulls) if missed else pulls
        curves[name] = pulls.mean("instance").transpose(..., "time").values.reshape(len(labels), len(t))

    ax = style.axes(ax)
    draw_curves(ax, t, curves, labels, order, "lower" if missed else "higher")
    pooling_note = describe_pooling(part.sizes["instance"] for part in parts.values())
    format_time_axis(ax, result, "missed pulls" if missed else "pulls", [pooling_note])
    if not lower_bound or arms is None:
        return ax
    for name, part in parts.items():
        by_arm = paper_bounds.draws(environment_of(part), t, result.attrs["choose"]).mean(0)
        curve = by_arm[:, np.isin(all_pulls["arm"], arms)].sum(1)
        # Only arms below the margin have a bound, and the legend should not promise a line for the others.
        if np.isfinite(curve).any():
            bound(curve, ", ".join(filter(None, [ASYMPTOTIC_LABEL, name])), ax, t)
    return ax


def _classify_arms(result: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Whether each arm is in any best set, and whether it is in every one, in shape [instances, arms]."""
    means = np.atleast_2d(get_variable(result, "means", "arms with fixed means").values)
    if get_specified(result, "actions") is not None:
        requirement = "the best sets among actions=, which earlier releases did not store; simulate again"
        in_any, in_every = (get_variable(result, f"in_{x}_best_set", requirement) for x in ("any", "every"))
        return np.atleast_2d(in_any.values), np.atleast_2d(in_every.values)
    ranked, choose = np.sort(np.pad(means, ((0, 0), (1, 0)), constant_values=-np.inf)), result.attrs["choose"]
    return means >= ranked[:, -choose, None], means > ranked[:, -choose - 1, None]


def _require_unambiguous_sets(result: xr.Dataset, in_any: np.ndarray, in_every: np.ndarray) -> None:
    """A result counts the pulls of arms, which cannot tell tied best sets from a worse listed set of their arms."""
    if not isinstance(sets := get_specified(result, "actions"), list):
        return
    sets = np.array(sets, int)
    for means, is_in_any, is_in_every in zip(np.atleast_2d(result["means"]), in_any, in_every, strict=True):
        candidates = sets[is_in_any[sets].all(-1) & (is_in_every[sets].sum(-1) == is_in_every.sum())]
        totals = means[candidates].sum(-1)
        if np.ptp(totals) > 1e-6 * np.ptp(means):
            raise ValueError(
                f"Several sets of actions tie for the best, and their arms also form the worse set "
                f"{candidates[totals.argmin()].tolist()}, so pulls do not show the optimal share; use plot.regret."
            )


def _compute_optimal_shares(result: xr.Dataset) -> np.ndarray:
    """The mean over instances, in shape [policy, time]."""
    in_any, in_every = _classify_arms(result)
    _require_unambiguous_sets(result, in_any, in_every)
    in_any, in_every = in_any[:, None], in_every[:, None]
    pulls = get_variable(result, "pulls", 'keep="runs"').transpose("policy", "instance", "time", "arm").values
    recent = np.diff(pulls, axis=2, prepend=0)
    # A cascade's rounds differ in their pulls, and stopped runs have none, which leaves a gap in the curve.
    with np.errstate(invalid="ignore"):
        shares = recent / recent.sum(-1, keepdims=True)
    tied = np.minimum((shares * (in_any & ~in_every)).sum(-1), 1 - in_every.sum(-1) / result.attrs["choose"])
    return mean_and_error(np.moveaxis((shares * in_every).sum(-1) + tied, 1, -1))[0]


def optimal_share(
    result: xr.Dataset, ax: Axes | None = None, *, order: Sequence[str] | None = None, pool: bool = False
) -> Axes:
    """The share of the pulls since the last recorded time that belong to a best set of arms.

    Under `actions=` that is a best allowed set. If several sets tie, the arms that only some of them
    have count up to the share that the common arms leave. It is an error if they also form a worse listed set.

    Args:
        result: What `simulate` returned, on arms with fixed means.
        ax: The axes to draw on; by default a new figure's.
        order: Labels whose indices fix the line styles, to keep them the same across figures.
        pool: Average over the instances even if there are 6 or fewer.

    Returns:
        The axes.

    >>> import jaxbandits as jb
    >>> ax = optimal_share(jb.simulate(jb.Bernoulli([0.5, 0.4, 0.3]), jb.KLCUCB(), horizon=1000, runs=8))
    """
    parts = split_instances(result, pool=pool)
    curves = {name: _compute_optimal_shares(part) for name, part in parts.items()}

    ax = style.axes(ax)
    draw_curves(ax, result["time"].values, curves, list(np.atleast_1d(result["policy"].values)), order, "higher")
    pooling_note = describe_pooling(part.sizes["instance"] for part in parts.values())
    format_time_axis(ax, result, "share of optimal pulls", [pooling_note])
    # Among many arms the shares stay small, and an axis up to 1 would flatten them.
    ax.set_ylim(0, 1.02 if any((rows > 0.5).any() for rows in curves.values()) else None)
    return ax
