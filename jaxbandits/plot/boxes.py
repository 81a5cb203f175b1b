"""The distribution of the runs at one time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxbandits.plot import style
from jaxbandits.plot.series import split_instances
from jaxbandits.plot.sweeps import describe_final_value
from jaxbandits.results.kinds import (
    find_censored_runs,
    regret_kind,
)
from jaxbandits.results.summary import (
    regret_at,
)
from jaxbandits.results.tables import format_percentage


class _Box(NamedTuple):
    policy: Any
    label: str
    values: np.ndarray
    is_censored: bool


def _list_boxes(parts: dict[str, xr.Dataset], time: int | None, kind: str) -> Iterator[_Box]:
    for name, part in parts.items():
        runs = regret_at(part, time, kind)
        for policy, values, censored in zip(
            runs["policy"].values, runs.values, find_censored_runs(part, kind), strict=True
        ):
            label, defined = f"{policy}, {name}" if name else str(policy), values[~np.isnan(values)]
            if censored.any():
                label += f" ({format_percentage(np.mean(~censored))} stopped)"
            if defined.size < values.size:
                label += f" ({defined.size:,} of {values.size:,} runs)"
            yield _Box(policy, label, defined, bool(censored.any()))


def distribution(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    time: int | None = None,
    kind: str | None = None,
    order: Sequence[str] | None = None,
    pool: bool = False,
) -> Axes:
    """Box plots of the runs' regrets at a recorded time, by default the last. A diamond marks the mean.

    A run that has not stopped is drawn at the horizon. An arrowhead then marks the lower bound on the
    mean stopping time, and the label has the share of runs that stopped.

    Args:
        result: What `simulate` returned.
        ax: The axes to draw on; by default a new figure's.
        time: A recorded round.
        kind: A kind of regret or a record, such as "reward".
        order: Labels whose indices fix the styles, to keep them the same across figures.
        pool: Put the runs of all instances in one box even if there are 6 or fewer.

    Returns:
        The axes.

    >>> import jaxbandits as jb
    >>> ax = distribution(jb.simulate(jb.Bernoulli([0.5, 0.4, 0.3]), jb.KLCUCB(), horizon=1000, runs=8))
    """
    kind, parts = regret_kind(result, kind), split_instances(result, pool=pool)
    boxes = list(_list_boxes(parts, time, kind))
    # Each box needs a line of text, so a figure of our own grows with the boxes.
    ax = style.axes(ax, height=min(max(4.2, 0.6 + 0.2 * len(boxes)), 60))
    artists = ax.boxplot(
        [box.values for box in boxes],
        orientation="horizontal",
        tick_labels=[style.text(box.label) for box in boxes],
        widths=0.6,
        showmeans=True,
        patch_artist=True,
        medianprops={"color": "black"},
        meanprops={"marker": "D", "markerfacecolor": "white", "markeredgecolor": "black", "markersize": 5},
        flierprops={
            "markersize": 2.5,
            "markeredgecolor": "0.4",
            "rasterized": sum(box.values.size for box in boxes) > 10**5,
        },
    )
    for index, number in enumerate(style.numbered([box.policy for box in boxes], order)):
        artists["boxes"][index].set_facecolor((style.line(number)["color"], 0.55))
        if boxes[index].is_censored:
            artists["means"][index].set(marker=">", markersize=8)
    ax.yaxis.set_inverted(True)
    lines = [describe_final_value([result], kind, time) + " (line: median; diamond: mean)"]
    if "" in parts and (instance_count := parts[""].sizes["instance"]) > 1:
        lines.append(f"each box has the runs of {instance_count:,} instances")
    if any(box.is_censored for box in boxes):
        ax.axvline(result.attrs["horizon"], color=style.BOUND_COLOUR, linestyle=":", zorder=0)
        lines += ["runs that did not stop are at the dotted horizon", "arrowhead: lower bound on the mean"]
    ax.set_xlabel("\n".join(lines))
    return ax
