"""Figures for papers. Each function takes and returns matplotlib axes.

Up to 6 instances each get their own line or box, unless `pool=True`. More are averaged, and the figure says so.
"""

from jaxbandits.plot.boxes import distribution
from jaxbandits.plot.curves import regret
from jaxbandits.plot.grids import heatmap
from jaxbandits.plot.learning import exploration, tuning
from jaxbandits.plot.overlays import bound
from jaxbandits.plot.pulls import draws, optimal_share
from jaxbandits.plot.sweeps import against
from jaxbandits.plot.traces import trace

__all__ = [
    "against",
    "bound",
    "distribution",
    "draws",
    "exploration",
    "heatmap",
    "optimal_share",
    "regret",
    "trace",
    "tuning",
]
