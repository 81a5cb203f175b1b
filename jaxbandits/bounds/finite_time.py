"""Bounds on regret at a given horizon, in the worst case or by the gaps."""

from typing import Any

import numpy as np

from jaxbandits.bounds.arguments import checked_rounds, margin_of
from jaxbandits.checks import Numbers, require
from jaxbandits.environments.stochastic import Stochastic


def _size(n: Numbers, arms: Numbers) -> np.ndarray:
    return np.sqrt(checked_rounds("n", n) * checked_rounds("arms", arms))


def minimax_lower(n: Numbers, arms: Numbers) -> np.ndarray:
    """The regret sqrt(n k) / 20, which every policy reaches on some stochastic instance.

    Args:
        n: The horizon, or an array of horizons.
        arms: The number k of arms, or an array that broadcasts with `n`.

    Returns:
        The lower bound, for rewards in [0, 1].

    >>> float(minimax_lower(100, 4))
    1.0

    Reference: Audibert and Bubeck (2009), Theorem 1, https://enpc.hal.science/hal-00834882.
    """
    return _size(n, arms) / 20


def exp3(n: Numbers, arms: Numbers) -> np.ndarray:
    """The bound 2.7 sqrt(n k log k) on the regret of `EXP3`, against any adversary.

    Args:
        n: The horizon, or an array of horizons.
        arms: The number k of arms, or an array that broadcasts with `n`.

    Returns:
        The upper bound, for rewards in [0, 1].

    >>> round(float(exp3(100, 4)), 2)
    63.58

    Reference: Audibert and Bubeck (2009), Theorem 1, https://enpc.hal.science/hal-00834882.
    """
    return 2.7 * _size(n, arms) * np.sqrt(np.log(arms))


def inf(n: Numbers, arms: Numbers, q: float = 3) -> np.ndarray:
    """The bound 37 sqrt(q n k) / (1 - 1 / q) on the regret of `INF`, against any adversary.

    Args:
        n: The horizon, or an array of horizons.
        arms: The number k of arms, or an array that broadcasts with `n`.
        q: The policy's `q`, above 1.

    Returns:
        The upper bound, for rewards in [0, 1].

    >>> round(float(inf(1, 1)), 1)
    96.1

    Reference: Audibert and Bubeck (2009), Theorem 4, https://enpc.hal.science/hal-00834882.
    """
    require("q", q, q > 1, "give a number above 1")
    return 37 / (1 - 1 / q) * np.sqrt(q) * _size(n, arms)


def inf_without_floor(n: Numbers, arms: Numbers) -> np.ndarray:
    """The bound 15 sqrt(n k) on the regret of `INF.without_floor()`, against any adversary.

    Args:
        n: The horizon, or an array of horizons.
        arms: The number k of arms, or an array that broadcasts with `n`.

    Returns:
        The upper bound, for rewards in [0, 1].

    >>> float(inf_without_floor(100, 4))
    300.0

    Reference: Audibert and Bubeck (2009), after Theorem 4, https://enpc.hal.science/hal-00834882.
    """
    return 15 * _size(n, arms)


def moss(n: Numbers, arms: Numbers) -> np.ndarray:
    """The bound 49 sqrt(n k) on the regret of `MOSS`, on any stochastic instance in [0, 1].

    It does not apply to Gaussian arms, whose gaps and noise have no upper limit.

    Args:
        n: The horizon, or an array of horizons.
        arms: The number k of arms, or an array that broadcasts with `n`.

    Returns:
        The upper bound, for rewards in [0, 1].

    >>> float(moss(100, 4))
    980.0

    Reference: Audibert and Bubeck (2009), Theorem 5, https://enpc.hal.science/hal-00834882.
    """
    return 49 * _size(n, arms)


def ucb1(n: Numbers, arms: Numbers) -> np.ndarray:
    """The bound sqrt(10 n (k - 1) log n) on the regret of `UCB1`, on any stochastic instance in [0, 1].

    It does not apply to Gaussian arms, whose gaps and noise have no upper limit.

    Args:
        n: The horizon, or an array of horizons.
        arms: The number k of arms, or an array that broadcasts with `n`.

    Returns:
        The upper bound, for rewards in [0, 1].

    >>> round(float(ucb1(100, 4)), 1)
    117.5

    Reference: Audibert and Bubeck (2009), after Theorem 2, https://enpc.hal.science/hal-00834882.
    """
    return np.sqrt(10 * checked_rounds("n", n) * (checked_rounds("arms", arms) - 1) * np.log(n))


def strong_regret_excess(n: Numbers, arms: Numbers) -> np.ndarray:
    """The most, sqrt(n log k), by which the strong regret exceeds the paper's R_n against an oblivious adversary.

    Args:
        n: The horizon, or an array of horizons.
        arms: The number k of arms, or an array that broadcasts with `n`.

    Returns:
        The upper bound on the excess, for rewards in [0, 1].

    >>> float(strong_regret_excess(100, np.e))
    10.0

    Reference: Audibert and Bubeck (2009), footnote 1, https://enpc.hal.science/hal-00834882.
    """
    return np.sqrt(checked_rounds("n", n) * np.log(checked_rounds("arms", arms)))


def _over_gaps(environment: Stochastic, n: Numbers, numerator: Any) -> np.ndarray:
    """The sum of numerator(n, gap) / gap over positive gaps on [0, 1], in the rewards' units."""
    gaps, scale, n = margin_of(environment, 1) - environment.means, environment.rewards, checked_rounds("n", n)
    if not scale.bounded:
        raise ValueError(
            f"This bound needs bounded rewards, and {type(environment).__name__} has none; use bounds.regret."
        )
    width = np.asarray(scale.high - scale.low)[..., None]
    gaps, width = (x.reshape(x.shape + (1,) * n.ndim) for x in np.broadcast_arrays(gaps / width, width))
    safe = np.where(gaps > 0, gaps, 1)
    return np.where(gaps > 0, width * numerator(n, safe) / safe, 0).sum(environment.means.ndim - 1)


def ucb1_by_gaps(environment: Stochastic, n: Numbers) -> np.ndarray:
    """The bound 10 log n * the sum of 1 / gap on the regret of `UCB1`.

    Args:
        environment: Arms with fixed distributions and bounded rewards. The gaps are measured on the range [0, 1].
        n: The horizon, or an array of horizons.

    Returns:
        The upper bound in the rewards' units, in the shape of `n`, after any axis of instances.

    >>> import jaxbandits as jb
    >>> float(ucb1_by_gaps(jb.Bernoulli([0.75, 0.25]), np.e))
    20.0

    Reference: Audibert and Bubeck (2009), Theorem 2, equation 1, https://enpc.hal.science/hal-00834882.
    """
    return _over_gaps(environment, n, lambda n, _: 10 * np.log(n))


def lower_by_gaps(environment: Stochastic, n: Numbers, epsilon: float = 0) -> np.ndarray:
    """The regret log n * the sum of 1 / ((2 + epsilon) gap), which no policy stays below on all instances.

    Args:
        environment: Arms with fixed distributions and bounded rewards. The gaps are measured on the range [0, 1].
        n: The horizon, or an array of horizons.
        epsilon: The slack in the constant.

    Returns:
        The lower bound in the rewards' units, in the shape of `n`, after any axis of instances.

    >>> import jaxbandits as jb
    >>> float(lower_by_gaps(jb.Bernoulli([0.75, 0.25]), np.e))
    1.0

    Reference: Audibert and Bubeck (2009), Theorem 2, equation 2, https://enpc.hal.science/hal-00834882.
    """
    return _over_gaps(environment, n, lambda n, _: np.log(n) / (2 + epsilon))


def moss_by_gaps(environment: Stochastic, n: Numbers) -> np.ndarray:
    """The bound 23 k * the sum of max(log(n gap^2 / k), 1) / gap on the regret of `MOSS`, for k arms.

    Args:
        environment: Arms with fixed distributions and bounded rewards. The gaps are measured on the range [0, 1].
        n: The horizon, or an array of horizons.

    Returns:
        The upper bound in the rewards' units, in the shape of `n`, after any axis of instances.

    >>> import jaxbandits as jb
    >>> float(moss_by_gaps(jb.Bernoulli([0.75, 0.25]), 8))
    92.0

    Reference: Audibert and Bubeck (2009), Theorem 6, https://enpc.hal.science/hal-00834882.
    """
    k = environment.arms
    return _over_gaps(environment, n, lambda n, gaps: 23 * k * np.maximum(np.log(n * gaps**2 / k), 1))
