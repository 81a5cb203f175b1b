"""Lines that stay distinct in greyscale and for colour-blind readers, and labels that stay text."""

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxbandits.results.kinds import find_builtin_record

# Okabe and Ito's palette, with a wine red for its yellow and its second blue. The three lengths share no factor.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#882255")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "v", "D", "P", "X", "*", "<", ">", "h", "p", "d")
# A longer legend goes beside the axes, where it hides nothing.
_MOST_INSIDE = 8
# About as many entries as fit beside axes of the default height.
_MOST_LISTED = 16
_LABEL_WIDTH = 40

DASH_PATTERNS = ("-", (0, (5, 2)), (0, (1, 1.5)), (0, (5, 2, 1, 2)), (0, (10, 2)), (0, (4, 1.5, 1, 1.5, 1, 1.5)))
BOUND_COLOUR = "0.55"
BACKGROUND_COLOUR = "0.8"


def axes(ax: Axes | None, height: float = 4.2) -> Axes:
    """Axes without their top and right edges.

    Args:
        ax: The axes to use, or None for a new figure.
        height: That of a new figure, in inches.

    Returns:
        The axes.
    """
    if ax is None:
        ax = plt.subplots(figsize=(6.4, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(label: Any) -> str:
    """Keep a user's label from being read as mathematics.

    Args:
        label: Anything that prints.

    Returns:
        Its text, with each dollar sign escaped.
    """
    return str(label).replace("$", r"\$")


def arm_names(arms: Any) -> list[str]:
    """Labels for arms.

    Args:
        arms: The values of a result's `arm` coordinate.

    Returns:
        Each arm's name, or one such as "arm 3" if it has only a number.
    """
    return [f"arm {arm}" if isinstance(arm, np.integer) else str(arm) for arm in arms]


def line(number: int) -> dict[str, Any]:
    """The look of a line with a marker on every point.

    Args:
        number: Its place among the figure's lines.

    Returns:
        Keyword arguments for `Axes.plot`.
    """
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "markersize": 5,
        "linewidth": 1.5,
    }


def curve(number: int) -> dict[str, Any]:
    """The look of a line with many points, whose markers are spaced out and staggered.

    Args:
        number: Its place among the figure's lines.

    Returns:
        Keyword arguments for `Axes.plot`.
    """
    return line(number) | {"markevery": (0.03 + 0.037 * (number % 4), 0.15)}


def numbered(labels: Sequence[Any], order: Sequence[str] | None) -> list[int]:
    """Give each label a style.

    Args:
        labels: Those of one figure.
        order: Labels that take the first styles, to keep them the same across figures.

    Returns:
        Each label's number, for `line` or `curve`.
    """
    known = list(dict.fromkeys([*(order or ()), *labels]))
    return [known.index(label) for label in labels]


def highlighted(importance: np.ndarray, most: int = _MOST_LISTED) -> np.ndarray:
    """Choose which lines get a colour and a name.

    Args:
        importance: A number for each line.
        most: How many lines can all be named. Of more, only one for each colour is.

    Returns:
        The chosen lines' positions, in their own order.
    """
    count = len(importance) if len(importance) <= most else len(_COLOURS)
    return np.sort(np.argsort(-importance, kind="stable")[:count])


def select_across_range(values: np.ndarray) -> np.ndarray:
    """Choose which lines get a colour and a name, where it is unknown which values are better.

    Args:
        values: A number for each line.

    Returns:
        The indices of all lines, or of too many, those at evenly spaced ranks from the lowest to the highest.
    """
    if len(values) <= _MOST_LISTED:
        return np.arange(len(values))
    return np.sort(np.argsort(values, kind="stable")[np.linspace(0, len(values) - 1, len(_COLOURS), dtype=int)])


def legend(ax: Axes, title: str | None = None, *, beside: bool = False) -> None:
    """List the lines that `draw` drew, also those whose label starts with an underscore.

    Args:
        ax: The axes.
        title: By default that of their earlier legend.
        beside: Put it to the right of the axes even if it is short.
    """
    lines = [artist for artist in ax.get_lines() if artist.get_gid() == "listed"]
    keys_and_bounds = [artist for artist in ax.get_lines() if artist.get_gid() in ("key", "bound")]
    if title is None and (earlier := ax.get_legend()):
        title = earlier.get_title().get_text()
    handles = lines[:_MOST_LISTED]
    labels = [str(artist.get_label()) for artist in handles]
    if len(lines) > _MOST_LISTED:
        handles.append(Line2D([], [], linestyle=""))
        labels.append(f"and {len(lines) - _MOST_LISTED:,} more")
    handles += keys_and_bounds
    labels += [str(artist.get_label()) for artist in keys_and_bounds]
    place: dict[str, Any] = {}
    has_keys = any(artist.get_gid() == "key" for artist in keys_and_bounds)
    if beside or has_keys or len(handles) > _MOST_INSIDE or (title or "").count("\n") > 1:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    ax.legend(
        handles,
        labels,
        title=title,
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        handlelength=3,
        alignment="left",
        **place,
    )


def draw(ax: Axes, x: Any, y: Any, label: Any, **style: Any) -> None:
    """Draw a line that `legend` will list.

    Args:
        ax: The axes.
        x: The points' positions.
        y: Their heights.
        label: Its name. A long one is wrapped, so that the legend leaves room for the axes.
        **style: As in `Axes.plot`.
    """
    ax.plot(x, y, label=text(textwrap.fill(str(label), _LABEL_WIDTH)), gid="listed", **style)


def regret_label(result: xr.Dataset, kind: str) -> str:
    """Name an axis.

    Args:
        result: The result that is drawn.
        kind: A kind of regret or a record, such as "simple_regret".

    Returns:
        It in words.
    """
    return "total " * (find_builtin_record(result, kind) == kind == "reward") + text(kind.replace("_", " "))
