"""The posterior of an item's attraction, from clicks at positions that are not always examined.

Under a uniform prior its density is proportional to theta^clicks * the product over positions of
(1 - examination * theta)^silences. That is log-concave, so two tangents bound it for rejection.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.floats import bisect
from jaxbandits.numerics.keys import Stream, fraction
from jaxbandits.numerics.rejection import reject_until_accepted
from jaxbandits.ops import expm1, log1p


class Envelope(NamedTuple):
    """Lines above the log-density, less its value at `centre`: one for each side of that point.

    A line has a `height` at the centre, and a `slope` away from it. `below` is the lower side's
    share of the mass.
    """

    centre: Array
    low_height: Array
    low_slope: Array
    high_height: Array
    high_slope: Array
    below: Array


def _log_density(step: Array, centre: Array, clicks: Array, silences: list[Array], examination: list[Array]) -> Array:
    """At centre + step, relative to the centre, so that large counts do not cancel."""
    value = jnp.where(clicks > 0, clicks * log1p(step / centre), 0)
    for count, chance in zip(silences, examination, strict=True):
        value += jnp.where(count > 0, count * log1p(-chance * step / (1 - chance * centre)), 0)
    return value


def _slope(theta: Array, clicks: Array, silences: list[Array], examination: list[Array]) -> Array:
    return clicks / theta - sum(
        n * chance / (1 - chance * theta) for n, chance in zip(silences, examination, strict=True)
    )


def _away_from_flat(slope: Array) -> Array:
    """A slightly higher line is still a bound, and needs no formula of its own for the slope 0."""
    return jnp.where(jnp.abs(slope) < 1e-3, 1e-3, slope)


def envelope(clicks: Array, silences: Array, examination: Array) -> Envelope:
    """Build the envelope from silences of shape [positions, arms]. Where its tangents touch affects only speed."""
    data = clicks, list(silences), list(examination)
    # One more click and one more sure silence keep the mode, and a deviation either side, inside (0, 1).
    padded = clicks + 1, [*silences, 1], [*examination, 1]
    centre = bisect(lambda theta: _slope(theta, *padded) > 0, jnp.full_like(clicks, 1 - 1e-6))
    curvature = padded[0] / centre**2 + sum(n * (p / (1 - p * centre)) ** 2 for n, p in zip(*padded[1:], strict=True))
    reach = 0.9 / jnp.sqrt(curvature)

    def tangent(sign: int, length: Array) -> tuple[Array, Array, Array]:
        slope = sign * _slope(centre + sign * reach, *data)
        height = _log_density(sign * reach, centre, *data) - slope * reach
        slope = _away_from_flat(slope)
        return height, slope, jnp.exp(height) * expm1(slope * length) / slope

    (*low, low_mass), (*high, high_mass) = tangent(-1, centre), tangent(1, 1 - centre)
    return Envelope(centre, *low, *high, low_mass / (low_mass + high_mass))  # pyright: ignore[reportCallIssue]


def _attempt(stream: Stream, parameters: tuple[Array, ...]) -> Array:
    bound, (clicks, *rest) = Envelope(*parameters[:6]), parameters[6:]
    silences, examination = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    side, place, test, fine = stream.words()
    lower = fraction(side) <= bound.below
    length = jnp.where(lower, bound.centre, 1 - bound.centre)
    height = jnp.where(lower, bound.low_height, bound.high_height)
    slope = jnp.where(lower, bound.low_slope, bound.high_slope)
    # The inverse of a truncated exponential's distribution function.
    distance = jnp.minimum(log1p(fraction(place, fine) * expm1(slope * length)) / slope, length)
    step = jnp.where(lower, -distance, distance)
    chance = jnp.exp(_log_density(step, bound.centre, clicks, silences, examination) - height - slope * distance)
    # In this form a NaN passes, and so gets reported; it would otherwise be retried for ever.
    return jnp.where(fraction(test) > chance, -1, jnp.clip(bound.centre + step, 0, 1))


def draw(stream: Stream, bound: Envelope, clicks: Array, silences: Array, examination: Array) -> Array:
    """An exact draw from each arm's posterior."""
    chances = jnp.broadcast_to(examination[:, None], silences.shape)
    return reject_until_accepted(_attempt, _attempt, stream, (*bound, clicks, *silences, *chances))
