"""One run, round by round."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxbandits.execution.tracing import Trace
from jaxbandits.plot import style

# Of more arms than this, only the most pulled have a colour and curves.
_MOST_CURVES = 7
_MOST_NAMED = 20
# Long runs have so many marks that a vector file of them would be slow to open.
_MOST_VECTOR_MARKS = 10_000


def trace(
    played: Trace, axes: tuple[Axes, Axes] | None = None, *, policy: str | None = None, instance: int = 0, run: int = 0
) -> tuple[Axes, Axes]:
    """Which arms were chosen when, above each arm's sample mean and its score or probability.

    A short mark is a choice whose reward was not seen. Of more than 7 arms, the 7 most pulled have
    a colour and curves.

    Args:
        played: What `jaxbandits.trace` returned.
        axes: The upper and lower axes to draw on; by default a new figure's.
        policy: The label of the policy to show. It may be left out if there is only one.
        instance: The instance to show.
        run: The run to show.

    Returns:
        The upper and lower axes.

    >>> import jaxbandits as jb
    >>> pulls, estimates = trace(jb.trace(jb.Bernoulli([0.6, 0.4]), jb.UCB1(), horizon=100))
    """
    labels = played.dataset["policy"].values.tolist()
    if policy not in labels and (policy is not None or len(labels) > 1):
        raise ValueError(f"policy is {policy!r}; give one of {labels!r:.300}.")
    for name, number in (("instance", instance), ("run", run)):
        if number not in played.dataset[name].values:
            raise ValueError(f"{name} is {number!r}; give a number from 0 to {played.dataset.sizes[name] - 1}.")
    one = played.dataset.sel(policy=policy or labels[0], instance=instance, run=run)

    names = style.arm_names(one["arm"].values)
    pulled = one["arms"].values[np.isfinite(one["rewards"].values)]
    busiest = style.highlighted(np.bincount(pulled, minlength=len(names)), _MOST_CURVES)
    colours = {arm: style.line(number)["color"] for number, arm in enumerate(busiest)}

    if axes is None:
        heights = (1.6 if len(names) <= _MOST_CURVES else 3.4, 3.4)
        size = (7.6, sum(heights) + 0.4)
        _, axes = plt.subplots(2, figsize=size, sharex=True, height_ratios=heights, layout="constrained")
    upper, lower = map(style.axes, axes)  # pyright: ignore[reportArgumentType]
    _draw_choices(upper, one, names, colours)
    _draw_beliefs(lower, one, names, colours)
    return upper, lower


def _draw_choices(ax: Axes, one: xr.Dataset, names: list[str], colours: dict[int, str]) -> None:
    rounds, arms = one["round"].values, one["arms"].values
    seen = np.isfinite(one["rewards"].values)
    rasterized = arms.size > _MOST_VECTOR_MARKS
    for arm in np.unique(arms):
        colour = colours.get(arm, style.BACKGROUND_COLOUR)
        for marked, reach in ((~seen, 0.12), (seen, 0.4)):
            when = rounds[((arms == arm) & marked).any(1)]
            ax.vlines(when, arm - reach, arm + reach, color=colour, linewidth=1, rasterized=rasterized)
    ax.set(ylim=(len(names) - 0.5, -0.5), title=style.text(one["policy"].item()))
    ax.set_ylabel("arm chosen" if seen.all() else "arm chosen\n(short: not seen)")
    if len(names) <= _MOST_NAMED:
        ax.set_yticks(range(len(names)), map(style.text, names))


def _draw_beliefs(ax: Axes, one: xr.Dataset, names: list[str], colours: dict[int, str]) -> None:
    rounds, arms, rewards = (one[name].values for name in ("round", "arms", "rewards"))
    has_scores = bool(np.isfinite(one["scores"]).any())
    guide = one["scores" if has_scores else "probabilities"].values
    for arm, colour in colours.items():
        own = (arms == arm) & np.isfinite(rewards)
        pulls = own.sum(1).cumsum()
        paid = np.where(own, rewards, 0).sum(1).cumsum(dtype=float)
        sample_mean = np.where(pulls > 0, paid / np.maximum(pulls, 1), np.nan)
        style.draw(ax, rounds, sample_mean, names[arm], color=colour)
        ax.plot(rounds, guide[:, arm], color=colour, linestyle=":", linewidth=1)

    notes, label = ["solid: sample mean"], "sample mean"
    if np.isfinite(guide).any():
        dotted = "score" if has_scores else "probability"
        notes.append(f"dotted: {dotted}")
        label += f" and {dotted}"
    if len(colours) < len(names):
        notes.append(f"the {len(colours)} most pulled of {len(names):,}")
    style.legend(ax, "\n".join(notes), beside=True)
    ax.set(xlabel="round $t$", ylabel=label)
    ax.margins(x=0.01)
