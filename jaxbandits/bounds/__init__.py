"""Bounds on regret and on stopping times, as NumPy arrays computed in float64.

Functions of an environment put an axis of instances first if it has one. `t` and `n` may be
arrays, whose axes come next.
"""

from jaxbandits.bounds.asymptotic import Split, draw_rates, draws, regret, regret_rate, split
from jaxbandits.bounds.finite_time import (
    exp3,
    inf,
    inf_without_floor,
    lower_by_gaps,
    minimax_lower,
    moss,
    moss_by_gaps,
    strong_regret_excess,
    ucb1,
    ucb1_by_gaps,
)
from jaxbandits.bounds.stopping import stopping_time

__all__ = [
    "Split",
    "draw_rates",
    "draws",
    "exp3",
    "inf",
    "inf_without_floor",
    "lower_by_gaps",
    "minimax_lower",
    "moss",
    "moss_by_gaps",
    "regret",
    "regret_rate",
    "split",
    "stopping_time",
    "strong_regret_excess",
    "ucb1",
    "ucb1_by_gaps",
]
