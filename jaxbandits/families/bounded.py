"""Bounded rewards of unknown distribution, with a posterior that learns each arm's variance."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import as_floats
from jaxbandits.families.binomial import Bernoulli
from jaxbandits.families.statistics import Statistics

MIN_WIDTH = 1e-15
# A larger weight explores more on heavy-tailed rewards, and a smaller one misses rare large rewards more often.
_PRIOR_SQUARES = 0.1
# Rounding in float32 gives equal rewards a variance below this.
_MAX_CONSTANT_VARIANCE = 1e-12


class Bounded(Bernoulli):
    """Rewards of any distribution in a known range. The KL is Bernoulli's, and the posterior learns the variance.

    An arm's N rewards, rescaled to [0, 1], have the sum S and the variance V. Its posterior is the
    Beta(alpha, beta) prior times the Bernoulli likelihood to the power 1 / phi:

    Beta(alpha + S / phi, beta + (N - S) / phi), with phi = (N V + w) / (S (N - S) / N + w)

    The dispersion phi estimates V as a fraction of mean (1 - mean), the largest variance that the range
    allows, so the posterior's variance approaches V / N. The weight w pulls phi toward 1. It is 1
    while all of an arm's rewards are equal, and 0.1 afterwards. If every reward is 0 or 1, then phi
    is 1 and the posterior is Bernoulli's.

    Args:
        low, high: The part of the range that the posterior rescales to [0, 1], as fractions of the range. It must
            contain every reward.

    >>> import jaxbandits as jb
    >>> for_ratings = jb.Thompson(family=Bounded())

    Reference: the quasi-likelihood of Wedderburn (1974), https://doi.org/10.1093/biomet/61.3.439. The estimate of phi
    is this package's own.
    """

    low: float = eqx.field(static=True)
    high: float = eqx.field(static=True)

    def __init__(self, low: float = 0.0, high: float = 1.0) -> None:
        ends = as_floats("low", low), as_floats("high", high)
        if any(end.ndim for end in ends) or not (ends[0] >= 0 and ends[1] <= 1 and ends[1] - ends[0] >= MIN_WIDTH):
            raise ValueError(
                f"low is {low!r:.40} and high is {high!r:.40}; give two fractions of the rewards' range, "
                "with 0 <= low < high <= 1."
            )
        super().__init__()
        self.low, self.high = map(float, ends)

    def draw_of_rank(self, rank: Array) -> Array:
        return self.low + (self.high - self.low) * jax.nn.sigmoid(rank)

    def _compute_posterior_shapes(self, statistics: Statistics, alpha: Array, beta: Array) -> tuple[Array, Array]:
        pulls, width = statistics.pulls, self.high - self.low
        successes = jnp.clip((statistics.total - pulls * self.low) / width, 0, pulls)
        failures, variance = pulls - successes, statistics.variance / width**2
        max_squares = successes * failures / jnp.where(pulls > 0, pulls, 1)
        weight = jnp.where(variance > _MAX_CONSTANT_VARIANCE, _PRIOR_SQUARES, 1)
        inverse_dispersion = (max_squares + weight) / (pulls * variance + weight)
        return alpha + successes * inverse_dispersion, beta + failures * inverse_dispersion
