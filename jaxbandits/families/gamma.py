"""Gamma rewards with a known shape, and so exponential rewards."""

import math
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import as_floats, require
from jaxbandits.families.base import StreamFamily
from jaxbandits.families.quantile import compute_gamma_mass, compute_inverse_gamma_log_quantile
from jaxbandits.families.statistics import Statistics
from jaxbandits.numerics.continuous import log_gamma
from jaxbandits.numerics.floats import epsilon, log_ratio
from jaxbandits.numerics.keys import Stream
from jaxbandits.numerics.roots import kl_stretch
from jaxbandits.ops import expm1, log

# Discounted pulls can give a smaller posterior shape, where the solver fails.
_MIN_QUANTILE_SHAPE = 1e-3


class Gamma(StreamFamily):
    """Positive rewards of a known `shape`; shape 1 is the exponential distribution.

    KL(p, q) = shape * (p / q - 1 - log(p / q))

    The prior on shape / mean is Gamma(shape alpha, rate beta). The default is Jeffreys', (0, 0),
    which has no units.

    Args:
        shape: The distribution's shape, from 0.1 to 10^6, which is the same for all arms.

    >>> round(float(Gamma(shape=1).upper_bound(1, math.exp(-1))), 4)
    2.7183

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 3, https://hal.science/hal-01338733v1.
    """

    shape: float = eqx.field(static=True)
    support: ClassVar = (0, math.inf)
    pays_directly: ClassVar[bool] = True
    prior: ClassVar = (0.0, 0.0)

    def __init__(self, shape: float = 1.0) -> None:
        value = as_floats("shape", shape)
        if value.ndim:
            raise ValueError(f"shape is {shape!r:.80}; give one number for all arms.")
        require("shape", value, (value >= 0.1) & (value <= 1e6), "give a value from 0.1 to 1e6")
        self.shape = float(value)

    @property
    def mean_limits(self) -> tuple[float, float]:
        return 1e-15, 1e15

    def kl(self, p: Array, q: Array) -> Array:
        p, q = jnp.asarray(p, float), jnp.asarray(q, float)
        return jnp.where(p == q, 0, self.shape * ((p - q) / q - log_ratio(p, q, p - q)))

    def sample_encoded(self, stream: Stream, codes: Array) -> Array:
        if self.shape == 1:
            return -codes * log(stream.uniform())
        return codes / self.shape * jnp.exp(log_gamma(stream, jnp.full_like(codes, self.shape)))

    def _log_growth(self, level: Array) -> Array:
        # log(bound / mean) solves the Bernoulli equation in its limit of large odds.
        return kl_stretch(jnp.asarray(1 / epsilon()), level / self.shape)

    def solve_upper_bound(self, mean: Array, level: Array) -> Array:
        return jnp.where(mean > 0, mean + mean * expm1(self._log_growth(level)), 0)

    def bound_rank(self, statistics: Statistics, budget: Array) -> Array:
        """Rank by the bound's logarithm, since after few pulls the bound itself can overflow."""
        return log(jnp.maximum(statistics.mean, 1e-37)) + self._log_growth(budget / statistics.pulls)

    def bound_of_rank(self, rank: Array) -> Array:
        return jnp.exp(rank)

    def draw_of_rank(self, rank: Array) -> Array:
        return self.shape * jnp.exp(rank)

    def posterior_rank(self, key: Array, statistics: Statistics, alpha: Array, beta: Array) -> Array:
        shape, rate = alpha + self.shape * statistics.pulls, beta + statistics.total
        return jnp.where((shape > 0) & (rate > 0), log(rate) - log_gamma(Stream.of(key), shape), jnp.inf)

    def _compute_quantile_shape(self, statistics: Statistics, alpha: Array) -> Array:
        return jnp.maximum(alpha + self.shape * statistics.pulls, _MIN_QUANTILE_SHAPE)

    def cache_quantile_terms(self, statistics: Statistics, alpha: Array, beta: Array) -> Array:
        return compute_gamma_mass(self._compute_quantile_shape(statistics, alpha))

    def compute_quantile_rank(self, statistics: Statistics, alpha: Array, beta: Array, depth: Array) -> Array:
        shape, rate = self._compute_quantile_shape(statistics, alpha), beta + statistics.total
        rank = compute_inverse_gamma_log_quantile(shape, rate, statistics.cached, depth)
        return jnp.where(rate > 0, rank, jnp.inf)
