"""Check and convert the arguments that the bounds share."""

import numpy as np

from jaxbandits.checks import Numbers, as_floats, require, whole
from jaxbandits.environments.stochastic import Stochastic


def margin_of(environment: Stochastic, choose: int) -> np.ndarray:
    """The `choose`-th largest mean of each instance, on an axis of length 1."""
    if not isinstance(environment, Stochastic):
        raise TypeError(
            f"environment is a {type(environment).__name__}; this bound needs arms with fixed distributions."
        )
    choose = whole("choose", choose, 1, environment.arms, ", the number of arms")
    return np.sort(environment.means)[..., -choose, None]


def checked_rounds(name: str, values: Numbers) -> np.ndarray:
    values = as_floats(name, values)
    require(name, values, values >= 1, "give a number of at least 1")
    return values
