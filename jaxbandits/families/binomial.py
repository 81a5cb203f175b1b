"""Binomial and Bernoulli rewards."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import Domain, whole
from jaxbandits.families.base import StreamFamily
from jaxbandits.families.quantile import beta_logit_quantile, beta_mass
from jaxbandits.families.statistics import Statistics
from jaxbandits.numerics.continuous import logit_beta
from jaxbandits.numerics.discrete import binomial
from jaxbandits.numerics.floats import weighted_log_ratio
from jaxbandits.numerics.keys import Stream
from jaxbandits.numerics.roots import kl_stretch
from jaxbandits.ops import expm1, log1p

# Discounted failures fade until they would overflow the odds. So few no longer move the bound.
_FEWEST_FAILURES = 1e-12


class Binomial(StreamFamily):
    """The number of successes in `trials` trials, with a Beta(alpha, beta) prior on their rate.

    KL(p, q) = p log(p / q) + (trials - p) log((trials - p) / (trials - q))

    Args:
        trials: The trials in one pull, from 1 to 10^7.

    >>> round(float(Binomial(10).upper_bound(5, 2.0)), 4)
    7.8709

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 3, https://hal.science/hal-01338733v1.
    """

    trials: int = eqx.field(static=True)
    pays_directly: ClassVar[bool] = True
    prior: ClassVar = (1.0, 1.0)
    prior_domains: ClassVar = (Domain(0, strict=True), Domain(0, strict=True))

    def __init__(self, trials: int) -> None:
        self.trials = whole("trials", trials, 1, 10**7)

    @property
    def support(self) -> tuple[float, float]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return 0, self.trials

    def kl(self, p: Array, q: Array) -> Array:
        p, q = jnp.asarray(p, float), jnp.asarray(q, float)
        return weighted_log_ratio(p, q, p - q) + weighted_log_ratio(self.trials - p, self.trials - q, q - p)

    def encode(self, means: Array, residuals: Array) -> Array:
        """Encode each arm as its rarer outcome's chance, which float32 holds precisely, negated for a failure."""
        failure = jnp.maximum((self.trials - means) - residuals, 1e-25)
        return jnp.where(2 * means <= self.trials, means, -failure) / self.trials

    def sample_encoded(self, stream: Stream, codes: Array) -> Array:
        rare = jnp.abs(codes)
        if self.trials == 1:
            return ((stream.uniform() <= rare) != (codes < 0)).astype(float)
        count = binomial(stream, jnp.asarray(self.trials), rare, 1 - rare)
        return jnp.where(codes < 0, self.trials - count, count)

    def solve_upper_bound(self, mean: Array, level: Array) -> Array:
        room = self.trials - mean
        return mean - room * expm1(-_stretch(mean, room, level, 2)[1])

    def bound_rank(self, statistics: Statistics, budget: Array) -> Array:
        """Rank by -log(1 - bound / trials), which keeps apart the bounds that would round to the top."""
        failures = statistics.shortfall(self.trials)
        odds, stretch = _stretch(statistics.total, jnp.maximum(failures, _FEWEST_FAILURES), budget, 1)
        return jnp.where(failures > 0, log1p(odds) + stretch, jnp.inf)

    def bound_of_rank(self, rank: Array) -> Array:
        return -self.trials * expm1(-rank)

    def draw_of_rank(self, rank: Array) -> Array:
        return self.trials * jax.nn.sigmoid(rank)

    def _compute_posterior_shapes(self, statistics: Statistics, alpha: Array, beta: Array) -> tuple[Array, Array]:
        return alpha + statistics.total, beta + statistics.shortfall(self.trials)

    def posterior_rank(self, key: Array, statistics: Statistics, alpha: Array, beta: Array) -> Array:
        shapes = self._compute_posterior_shapes(statistics, alpha, beta)
        return logit_beta(Stream.of(key), *shapes)

    def cache_quantile_terms(self, statistics: Statistics, alpha: Array, beta: Array) -> tuple[Array, Array, Array]:
        shapes = self._compute_posterior_shapes(statistics, alpha, beta)
        return *shapes, beta_mass(*shapes)

    def compute_quantile_rank(self, statistics: Statistics, alpha: Array, beta: Array, depth: Array) -> Array:
        first_shape, second_shape, mass = statistics.cached
        return beta_logit_quantile(first_shape, second_shape, mass, depth)


def _stretch(successes: Array, failures: Array, budget: Array, steps: int) -> tuple[Array, Array]:
    per_failure = 1 / jnp.where(failures > 0, failures, 1)
    odds = successes * per_failure
    return odds, kl_stretch(odds, budget * per_failure, steps)


class Bernoulli(Binomial):
    """Rewards of 0 or 1, with a Beta(alpha, beta) prior on the mean.

    KL(p, q) = p log(p / q) + (1 - p) log((1 - p) / (1 - q))

    A policy that assumes this family takes any bounded rewards, rescaled to [0, 1].

    >>> round(float(Bernoulli().upper_bound(0.5, 0.2)), 5)
    0.78709

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorems 3 and 5, https://hal.science/hal-01338733v1.
    """

    pays_directly: ClassVar[bool] = True

    def __init__(self) -> None:
        self.trials = 1
