"""Theoretical bounds, drawn over measured curves."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxbandits.plot import style

# The bounds of the multiple-play paper hold only as t grows, so a curve may well lie below them.
ASYMPTOTIC_LABEL = "asymptotic lower bound"
# To show a bound, the axis grows to at most this many times the highest curve.
_MOST_HEADROOM = 4


def _would_flatten(ax: Axes, peak: float) -> bool:
    """Whether an axis that reached `peak` would squash the curves. A logarithmic one has room for both."""
    curves = [np.ma.masked_invalid(line.get_ydata()) for line in ax.get_lines() if line.get_gid() != "bound"]
    highest = max((curve.max() for curve in curves if curve.count()), default=0)
    return ax.get_yscale() == "linear" and 0 < _MOST_HEADROOM * highest < peak


def bound(values: Any | Callable[[np.ndarray], Any], label: str, ax: Axes, t: Any = None) -> Axes:
    """Overlay a grey line.

    A bound far above the curves runs off the top of the axes, and its label says how high it gets.
    To see all of it, make the y axis logarithmic first.

    Args:
        values: The line's heights at `t`, or a function from `t` to them.
        label: Its name in the legend.
        ax: The axes, with the curves already drawn.
        t: Its positions; by default those of the first curve.

    Returns:
        The axes.

    >>> import jaxbandits as jb
    >>> result = jb.simulate(jb.Bernoulli([0.5, 0.4, 0.3]), jb.KLCUCB(), horizon=1000, runs=8)
    >>> ax = bound(lambda t: jb.bounds.minimax_lower(t, 3), "minimax lower bound", jb.plot.regret(result))
    """
    t = np.asarray(ax.get_lines()[0].get_xdata() if t is None else t)
    heights = np.broadcast_to(np.asarray(values(t) if callable(values) else values, float), t.shape)
    peak = heights[np.isfinite(heights)].max(initial=0)
    earlier = sum(line.get_gid() == "bound" for line in ax.get_lines())
    dashes = style.DASH_PATTERNS[earlier % len(style.DASH_PATTERNS)]
    line = Line2D(t, heights, color=style.BOUND_COLOUR, linestyle=dashes, linewidth=1.2, zorder=1, gid="bound")
    if _would_flatten(ax, peak):
        rounded = f"{float(f'{peak:.3g}'):,.12g}"
        label = f"{label}\n(off the scale, up to {rounded})"
        # Unlike `add_line`, this leaves the axes' limits to the curves.
        ax.add_artist(line)
    else:
        ax.add_line(line)
        ax.autoscale_view()
    line.set_label(style.text(label))
    style.legend(ax)
    return ax
