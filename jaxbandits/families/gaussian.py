"""Gaussian rewards with a known variance."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import Domain, Numbers, as_floats, require
from jaxbandits.families.base import StreamFamily
from jaxbandits.families.quantile import compute_normal_quantile
from jaxbandits.families.statistics import Statistics
from jaxbandits.numerics.continuous import normal
from jaxbandits.numerics.keys import Stream


class Gaussian(StreamFamily):
    """Normal rewards with standard deviation `sigma`, which may differ by arm.

    KL(p, q) = (p - q)^2 / (2 sigma^2)

    The prior has mean alpha and the weight of beta observations, so its variance is
    sigma^2 / beta. The default, beta = 0, is flat.

    Args:
        sigma: The known standard deviation, as one number or one for each arm.

    >>> float(Gaussian(sigma=2).upper_bound(1, 0.5))
    3.0

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 3, https://hal.science/hal-01338733v1.
    """

    sigma: Numbers
    support: ClassVar = (-math.inf, math.inf)
    pays_directly: ClassVar[bool] = True
    prior: ClassVar = (0.0, 0.0)
    prior_domains: ClassVar = (Domain(), Domain(0, unit=1))

    def __init__(self, sigma: Numbers = 1.0) -> None:
        self.sigma = sigma = as_floats("sigma", sigma)
        require("sigma", sigma, (sigma >= 1e-15) & (sigma <= 1e15), "give a value from 1e-15 to 1e15")

    def kl(self, p: Array, q: Array) -> Array:
        return jnp.square((p - q) / self.sigma) / 2

    def sample_encoded(self, stream: Stream, codes: Array) -> Array:
        return codes + self.sigma * normal(stream)

    def solve_upper_bound(self, mean: Array, level: Array) -> Array:
        return mean + self.sigma * jnp.sqrt(2 * level)

    def posterior_rank(self, key: Array, statistics: Statistics, alpha: Array, beta: Array) -> Array:
        z_scores = normal(Stream.of(key).branch(jnp.arange(len(statistics.counts))))
        return self._compute_posterior_point(statistics, alpha, beta, z_scores)

    def compute_quantile_rank(self, statistics: Statistics, alpha: Array, beta: Array, depth: Array) -> Array:
        return self._compute_posterior_point(statistics, alpha, beta, compute_normal_quantile(depth))

    def _compute_posterior_point(self, statistics: Statistics, alpha: Array, beta: Array, z_score: Array) -> Array:
        """The posterior's mean plus `z_score` of its standard deviations."""
        weight, noise = beta + statistics.pulls, self.sigma * z_score
        return jnp.where(weight > 0, (alpha * beta + statistics.total + noise * jnp.sqrt(weight)) / weight, jnp.inf)
