"""Confidence bounds and K_inf for distributions on finitely many points of [0, 1].

The leading axis holds the points. Each is given by its depth, 1 - value, below the top.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.floats import bisect, is_double, log_ratio
from jaxbandits.numerics.roots import kl_stretch
from jaxbandits.ops import expm1, largest, log, log1p, repeat, total

_TINY = 1e-30


class Dual(NamedTuple):
    """The Lagrange dual of U = sup{E(q) : KL(masses, q) <= level}, where q may also weigh the top.

    1 - U is the largest exp(E log(shift + depth) - level) - shift over shift >= 0. The maximum is
    at 0 exactly when q puts mass on an unobserved top. The expectation is held as
    log(shift + anchor) + exponent, so that it loses no digits near either end of the range.
    """

    shift: Array
    anchor: Array
    exponent: Array
    mean: Array

    def rank(self, level: Array) -> Array:
        """-log(1 - U). The dual is stationary, so a level 1% off the solved one costs only 1e-5."""
        centre, exponent = self.shift + self.anchor, self.exponent - level
        change = centre * expm1(exponent)
        shortfall = jnp.where(exponent < -1, centre * jnp.exp(exponent) - self.shift, self.anchor + change)
        shortfall = jnp.maximum(shortfall, 0)
        low = (self.anchor > 0) & (shortfall > 0.5)
        return log1p(jnp.where(low, self.mean - change, 1 - shortfall) / shortfall)


def solve(values: Array, masses: Array, level: Array) -> Dual:
    """The dual at its best shift for a positive level, by a fixed number of Newton steps."""
    # What is one number an arm keeps an axis of length 1 for the points.
    depths, seen, level = 1 - values, masses > 0, jnp.broadcast_to(level, masses.shape[1:])[None]

    def expect(terms: Array) -> Array:
        return total(jnp.where(seen, masses * terms, 0))[None]

    mean, depth = expect(values), expect(depths)
    least = -largest(jnp.where(seen, -depths, -1))[None]
    deviations = jnp.where(mean < 0.5, mean - values, depths - depth)

    def newton_step(_: Array, shift: Array) -> Array:
        # The divergence of the best q for a shift is nearly a power of shift + least.
        width, centre = shift + least, shift + depth
        ratios = deviations / (shift + depths)
        surplus = expect(ratios * deviations) / centre
        logs = log_ratio(shift + depths, centre, deviations)
        divergence = expect(logs) + log1p(surplus)
        slope = expect(jnp.square(width * (ratios + surplus))) / (width * (1 + surplus) * centre)
        step = jnp.clip(log(divergence / level) * divergence / slope, -5, 5)
        # Far from the points the start is exact, and the divergence is only rounding noise.
        keep = ~(divergence > 0) | ~(slope > 0) | (width > 1e3 * reach)
        return jnp.where(keep, shift, jnp.maximum(width * jnp.exp(step) - least, _TINY))

    # Start from the two-point distribution with the same mean, variance and highest point.
    variance, rise = expect(deviations * deviations), expect(depths - least)
    odds, reach = variance / (rise * rise), rise + variance / rise
    stretch = kl_stretch(odds, level * (1 + odds))
    start = reach / expm1(stretch + log1p(-expm1(-stretch) / odds)) - least
    start = jnp.where((rise > 0) & (start > _TINY), jnp.minimum(start, 1 / _TINY), _TINY)
    shift = repeat(6 if is_double() else 4, newton_step, start)

    # Expand around the top for a bound near it, and around the mean otherwise.
    near_top = (least == 0) & (mean > 0.5)
    anchor = jnp.where(near_top, 0, depth)
    exponent = expect(log_ratio(shift + depths, shift + anchor, jnp.where(near_top, depths, deviations)))
    return Dual(shift[0], anchor[0], exponent[0], mean[0])


def k_inf(values: Array, masses: Array, target: Array) -> Array:
    """inf{KL(masses, q) : E(q) > target}, for q on [0, 1].

    This is the largest E log(1 + weight * (target - X) / (1 - target)) over weights in [0, 1].
    """
    gaps = jnp.divide(target - values, 1 - target)

    def expect(terms: Array) -> Array:
        return total(jnp.where(masses > 0, masses * terms, 0))

    weight = bisect(lambda weight: expect(gaps / (1 + weight[None] * gaps)) > 0, jnp.ones(masses.shape[1:]))
    return jnp.where(target < 1, jnp.maximum(expect(log1p(weight[None] * gaps)), 0), jnp.inf)
