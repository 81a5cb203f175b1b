"""Plots of a tuning, and of how much a policy explores."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from jaxbandits import families
from jaxbandits.checks import as_floats, require
from jaxbandits.engines.plan import Plan
from jaxbandits.environments import Environment, draw_instances
from jaxbandits.families import Statistics
from jaxbandits.game import Game
from jaxbandits.plot import style
from jaxbandits.plot.grids import colour_grid
from jaxbandits.policies import IndexPolicy, Policy
from jaxbandits.tuning.problems import Prior
from jaxbandits.tuning.result import Landscape, Tuning

_MARK = {"linestyle": "", "color": "white", "markeredgecolor": "black"}
# An arm with this many pulls is as good as known.
_KNOWN = 10**7
_MOST_BUDGET = 100.0


def tuning(tuned: Tuning, ax: Axes | None = None, *, points: int = 9) -> Axes:
    """The optimiser's path over the objective, simulated at `points` values of each constant.

    With more than two numbers, or from a file, there is no landscape to draw, and this shows the objective by step.

    Args:
        tuned: What `tune` returned.
        ax: The axes to draw on; by default a new figure's.
        points: The values of each of two constants in the landscape. A single constant gets three times as many.

    Returns:
        The axes.

    >>> import jaxbandits as jb
    >>> ax = tuning(jb.tune(jb.UCB1(), jb.Bernoulli([0.7, 0.5]), horizon=1000, steps=20, runs=64))
    """
    ax, history = style.axes(ax), tuned.history
    if tuned.landscape is not None and len(tuned.landscape.parameters.start) <= 2:
        _path_over_landscape(ax, tuned, tuned.landscape, points)
        return ax
    style.draw(ax, history["step"], history["objective"], "each step's runs", color="0.55", linewidth=1)
    for number, (name, step) in enumerate([("before", 0), ("after", history.sizes["step"])]):
        (mean, low, high), look = getattr(tuned, name), style.line(number) | {"linestyle": "", "markersize": 7}
        style.draw(ax, step, mean, f"{name}, on fresh runs", **look)
        ax.vlines(step, low, high, color=look["color"])
    ax.set(xlabel="step", ylabel=style.text(tuned.objective))
    style.legend(ax, "bars: 95% interval")
    return ax


def _path_over_landscape(ax: Axes, tuned: Tuning, landscape: Landscape, points: int) -> None:
    parameters, history, objective = landscape.parameters, tuned.history, style.text(tuned.objective)
    path = np.column_stack([history[name].values.reshape(history.sizes["step"], -1) for name in tuned.found])
    found = np.concatenate([np.ravel(value) for value in tuned.found.values()])
    names = [style.text(name) for name, value in tuned.found.items() for _ in range(np.size(value))]
    least, most = np.minimum(path.min(0), found), np.maximum(path.max(0), found)
    low, high = (
        parameters.clip(least - 0.4 * parameters.size(least)),
        parameters.clip(most + 0.4 * parameters.size(most)),
    )
    grids = np.linspace(low, high, points if len(names) == 2 else 3 * points).T
    values = landscape.evaluate(np.stack(np.meshgrid(*grids), -1).reshape(-1, len(names)))
    if len(names) == 1:
        style.draw(ax, grids[0], values, "landscape", color="0.55")
        path, found = np.column_stack([path, history["objective"]]), np.append(found, tuned.after.mean)
    else:
        colour_grid(ax, grids[0], grids[1], values.reshape(points, points), objective)
    style.draw(ax, path[:, 0], path[:, 1], "optimiser's path", color="#D55E00", marker=".", linewidth=0.8)
    style.draw(ax, path[0, 0], path[0, 1], "start", marker="o", markersize=8, **_MARK)
    style.draw(ax, found[0], found[1], "result", marker="*", markersize=14, **_MARK)
    ax.set(xlabel=names[0], ylabel=[*names, objective][1])
    if len(names) == 1:
        style.legend(ax)
    else:
        # The landscape fills the axes, so the legend goes above them.
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small")


def _implied_budget(policy: Any, game: Game, mean: float, t: jax.Array, pulls: jax.Array) -> jax.Array:
    """pulls * KL(mean, q), where q is the mean of the known arms with which the first arm's index ties."""
    family = families.Bernoulli() if policy.reward_units(game) == "unit" else game.rewards.family
    is_first = jnp.arange(game.arms) == 0
    counts = jnp.where(is_first, pulls, _KNOWN).astype(int)

    def halve(_: int, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = ends
        budget = (low + high) / 2
        rival = jnp.ravel(family.upper_bound(mean, budget / pulls))[0]
        statistics = Statistics.of(counts, counts.astype(float) * jnp.where(is_first, mean, rival))
        index = policy.index(policy.with_cache(statistics, game), t, game)
        leads = index[0] > index[-1]
        return jnp.where(leads, budget, low), jnp.where(leads, high, budget)

    return jax.lax.fori_loop(0, 20, halve, (jnp.zeros(()), jnp.asarray(_MOST_BUDGET, float)))[0]


def exploration(
    policy: Policy,
    environment: Environment | Prior,
    ax: Axes | None = None,
    *,
    horizon: int,
    choose: int = 1,
    pull: int | None = None,
    pulls: Sequence[int] = (2, 10, 50),
    mean: float = 0.5,
    c: Sequence[float] = (0, 3),
) -> Axes:
    """A policy's exploration f(t) for an arm with so many `pulls`, beside log t + c log log t.

    A KL policy has its own f. For any other index it is N * KL(mean, q), where q is the mean of an
    arm known for sure that would tie with one of N pulls: the f with which KL-CUCB would act alike.

    Args:
        policy: A KL policy, or any index of the means and pulls.
        environment: Or a prior. It gives the number of arms and their family.
        ax: The axes to draw on; by default a new figure's.
        horizon, choose, pull: As in `simulate`.
        pulls: The arm's pulls, with a line for each.
        mean: The arm's sample mean, as the policy sees it.
        c: The values for which to draw log t + c log log t.

    Returns:
        The axes.

    >>> import jaxbandits as jb
    >>> ax = exploration(jb.LearnedIndex(), jb.Bernoulli([0.7, 0.5]), horizon=1000)
    """
    arms = environment if isinstance(environment, Environment) else draw_instances(environment, 1)
    plan = Plan.of(arms, horizon, 1, choose, pull, None)
    resolved, counts = plan.prepare(policy).unpack(), np.atleast_1d(as_floats("pulls", pulls))
    own_f = getattr(resolved, "exploration", None)
    if not own_f and (not isinstance(resolved, IndexPolicy) or resolved.uses_variance or resolved.random):
        raise TypeError(f"{policy.name} has no f or index of means and pulls to draw; give one such as KLCUCB().")
    require("pulls", counts, (counts >= 1) & (counts < plan.horizon), "give numbers from 1 to under the horizon")
    # The first instance stands for all, and an offset would only cost precision.
    rewards = dataclasses.replace(arms.instance(jnp.array(0)).rewards, origin=None, origins=None)
    game = dataclasses.replace(plan.game, rewards=rewards)

    def budget(t: jax.Array, count: jax.Array) -> jax.Array:
        if own_f:
            return jnp.ravel(own_f(game).budget(t, jnp.full(game.arms, count)))[0]
        return _implied_budget(resolved, game, mean, t, count)

    times = np.geomspace(min(3, plan.horizon - 1), plan.horizon - 1, 200)
    budgets = np.asarray(jax.jit(jax.vmap(jax.vmap(budget, (0, None)), (None, 0)))(times, counts))
    ax = style.axes(ax)
    if len(counts) > 1 and (budgets == budgets[0]).all():
        style.draw(ax, times, budgets[0], "any number of pulls", **style.curve(0))
    else:
        for number, (count, row) in enumerate(zip(counts, budgets, strict=True)):
            style.draw(ax, times[times >= count], row[times >= count], f"{count:g} pulls", **style.curve(number))
    for number, weight in enumerate(np.atleast_1d(c)):
        label = "log t" + (f" + {weight:g} log log t" if weight else "")
        theory = np.log(times) + weight * np.log(np.log(times))
        style.draw(ax, times, theory, label, color="0.55", linewidth=1, linestyle=style.line(number)["linestyle"])
    ax.set(xscale="log", xlabel="round $t$", ylabel="exploration $f(t)$", ylim=(0, None))
    style.legend(ax)
    return ax
