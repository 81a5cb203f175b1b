"""Poisson rewards."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import Domain
from jaxbandits.families.base import StreamFamily
from jaxbandits.families.quantile import compute_gamma_log_quantile, compute_gamma_mass
from jaxbandits.families.statistics import Statistics
from jaxbandits.numerics.continuous import log_gamma
from jaxbandits.numerics.discrete import poisson
from jaxbandits.numerics.floats import epsilon, weighted_log_ratio
from jaxbandits.numerics.keys import Stream
from jaxbandits.numerics.roots import kl_stretch
from jaxbandits.ops import log


class Poisson(StreamFamily):
    """Counts, with a Gamma(shape alpha, rate beta) prior on the mean; by default Jeffreys', (1/2, 0).

    KL(p, q) = p log(p / q) + q - p

    >>> round(float(Poisson().upper_bound(0, 1.5)), 5)
    1.5

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 3, https://hal.science/hal-01338733v1.
    """

    support: ClassVar = (0, math.inf)
    pays_directly: ClassVar[bool] = True
    prior: ClassVar = (0.5, 0.0)
    prior_domains: ClassVar = (Domain(0, strict=True), Domain(0))

    @property
    def mean_limits(self) -> tuple[float, float]:
        """Means lie from 0 to 10^7, since float32 holds every count only up to 2^24."""
        return 0, 1e7

    def kl(self, p: Array, q: Array) -> Array:
        p, q = jnp.asarray(p, float), jnp.asarray(q, float)
        return weighted_log_ratio(p, q, p - q) + (q - p)

    def sample_encoded(self, stream: Stream, codes: Array) -> Array:
        return poisson(stream, codes)

    def solve_upper_bound(self, mean: Array, level: Array) -> Array:
        # A binomial with this many trials differs from a Poisson by less than rounding.
        trials = (mean + level + 1e-20) / epsilon()
        return mean + trials * kl_stretch(mean / trials, level / trials)

    def draw_of_rank(self, rank: Array) -> Array:
        return jnp.exp(rank)

    def posterior_rank(self, key: Array, statistics: Statistics, alpha: Array, beta: Array) -> Array:
        rate = beta + statistics.pulls
        return jnp.where(rate > 0, log_gamma(Stream.of(key), alpha + statistics.total) - log(rate), jnp.inf)

    def cache_quantile_terms(self, statistics: Statistics, alpha: Array, beta: Array) -> Array:
        return compute_gamma_mass(alpha + statistics.total)

    def compute_quantile_rank(self, statistics: Statistics, alpha: Array, beta: Array, depth: Array) -> Array:
        return compute_gamma_log_quantile(alpha + statistics.total, beta + statistics.pulls, statistics.cached, depth)
