"""Exact binomial and Poisson draws at every size.

Small means are inverted. Large ones use Hörmann's transformed rejection, BTRS ("The generation
of binomial random variates", 1993). A Poisson variate is its limit as the rate goes to 0.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics.elementary import expm1, log1p
from jaxbandits.numerics.floats import is_double, polynomial, stirling_series
from jaxbandits.numerics.keys import Stream, fraction
from jaxbandits.numerics.loops import repeat, replace_where, when
from jaxbandits.numerics.rejection import reject_until_accepted

# BTRS is valid from this mean on.
_LARGE_MEAN = 10
# A smaller mean reaches this count about once in 10,000 draws at most.
_USUAL_COUNTS = 24


class _Tail(NamedTuple):
    """A search up the counts: the last one's mass, how far its tail exceeds the uniform, and the draw so far."""

    mass: Array
    excess: Array
    drawn: Array


def _invert(uniform: Array, mean: Array, rate: Array) -> Array:
    """The number of tails P(X >= 1), P(X >= 2), ... that exceed the uniform."""
    inputs = uniform, mean, rate
    tail = _first_tail(*inputs)
    for count in range(1, _USUAL_COUNTS + 1):
        tail = _next_tail(1 / count, tail, *inputs)

    def to_the_end(inputs: tuple[Array, Array, Array]) -> Array:
        def step(number: Array, tail: _Tail) -> _Tail:
            return _next_tail(1 / (number + 1).astype(float), tail, *inputs)

        # A mean under 10 leaves less than 1e-12 beyond 40, and 1e-17 beyond 48.
        return repeat(48 if is_double() else 40, step, _first_tail(*inputs)).drawn

    return replace_where(tail.drawn == _USUAL_COUNTS, to_the_end, inputs, tail.drawn)


def _first_tail(uniform: Array, mean: Array, rate: Array) -> _Tail:
    exponent = mean * jnp.where(rate > 0, log1p(-rate) / rate, -1)
    return _Tail(jnp.exp(exponent), -expm1(exponent) - uniform, jnp.zeros_like(mean))


def _next_tail(inverse: Array | float, tail: _Tail, uniform: Array, mean: Array, rate: Array) -> _Tail:
    """Move on to the count whose reciprocal is `inverse`."""
    # This is the odds times (trials + 1 - count) / count, which is this count's mass over the last one's.
    ratio = (mean + rate) / (1 - rate) * inverse - rate / (1 - rate)
    mass, further = tail.mass * ratio, tail.excess > 0
    if not is_double():
        # Rounding must not pass for mass: a tail that shrinks this fast is under 4 times its head.
        further &= (ratio > 0.75) | (uniform < 4 * mass)
    return _Tail(mass, tail.excess - mass, jnp.where(further, tail.drawn + 1, tail.drawn))


def _stirling_error(size: Array) -> Array:
    """log Gamma(size) less Stirling's formula, for any whole size of at least 1."""
    error = stirling_series(size)
    for small in range(1, 10 if is_double() else 3):
        exact = math.lgamma(small) - (small - 0.5) * math.log(small) + small - math.log(2 * math.pi) / 2
        error = jnp.where(size == small, exact, error)
    return error


def _log_factorial_curvature(start: Array, step: Array) -> Array:
    """log((start + step)! / start!) - step * log(start + 1), without cancellation, for start >= 9."""
    size = start + 1
    ratio = step / size
    log = log1p(ratio)
    series = step * ratio * polynomial([(-1) ** i / (i * (i - 1)) for i in range(2, 7)], ratio)
    bend = jnp.where(jnp.abs(ratio) < (1e-3 if is_double() else 0.06), series, (size + step) * log - step)
    return bend - log / 2 + _stirling_error(size + step) - stirling_series(size)


def _attempt(stream: Stream, parameters: tuple[Array, ...]) -> Array:
    """A proposal for a large mean, -1 if it was rejected, or 0 for a small mean."""
    mean, rate, trials = parameters
    first, second, third, fourth = stream.words()
    # Measured from the nearer end, the uniform keeps its precision in both tails.
    edge = fraction(first, third) / 2
    centred = jnp.where(first & 1 == 1, 0.5 - edge, edge - 0.5)
    spread = jnp.sqrt(mean * (1 - rate))
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * rate
    mode = jnp.floor(mean + rate)
    step = jnp.floor((2 * a / edge + b) * centred + (mean - mode + 0.5))
    height = fraction(second, fourth) * (2.83 * b + 5.1) * spread * edge**2 / (b * (a + b * edge**2))
    slope = log1p((mean - mode + 2 * rate - 1) / ((1 - rate) * (mode + 1)))
    log_mass = step * slope - _log_factorial_curvature(mode, step) - _log_factorial_curvature(trials - mode, -step)
    accepted = (step >= -mode) & (step <= trials - mode) & (height <= jnp.exp(log_mass))
    return jnp.where(mean >= _LARGE_MEAN, jnp.where(accepted, mode + step, -1), 0)


def _counts(stream: Stream, mean: Array, rate: Array, trials: Array) -> Array:
    large = mean >= _LARGE_MEAN

    def transformed(_: Array) -> Array:
        return reject_until_accepted(_attempt, _attempt, stream, (mean, rate, trials))

    def inverted(counts: Array) -> Array:
        # Rounding can leave a trace of mass just past the number of trials.
        return jnp.where(large, counts, jnp.minimum(_invert(stream.uniform(), jnp.where(large, 0, mean), rate), trials))

    counts = when(large, transformed, jnp.zeros_like(mean))
    return when(~large, inverted, counts)


def binomial(stream: Stream, trials: Array, rate: Array, complement: Array) -> Array:
    """A binomial count for each entry of a vector, from a stream each.

    `complement` is 1 - rate, which the caller may know more precisely.
    """
    flipped, rare = complement < rate, jnp.minimum(rate, complement)
    trials = jnp.broadcast_to(trials, rate.shape).astype(float)
    count = _counts(stream, trials * rare, rare, trials)
    return jnp.where(flipped, trials - count, count)


def subset_counts(stream: Stream, rounds: Array, size: int, count: int) -> Array:
    """How often each of `size` items is drawn, in so many draws of a uniformly random `count`.

    The items are dealt in turn. In a draw with r places left, an item gets one with probability
    r / (items left), so it is enough to know how many draws have each r.
    """
    places = jnp.arange(1, count + 1)

    def deal(waiting: Array, item: Array) -> tuple[Array, Array]:
        left = size - item
        rate, complement = jnp.minimum(places / left, 1), jnp.maximum((left - places) / left, 0)
        taken = binomial(stream.branch(places).at(item), waiting, rate, complement)
        return waiting - taken + jnp.append(taken[1:], 0), taken.sum()

    waiting, counts = lax.scan(deal, jnp.where(places == count, rounds, 0).astype(float), jnp.arange(size - 1))
    return jnp.append(counts, waiting[0]).astype(int)


def poisson(stream: Stream, mean: Array) -> Array:
    """A Poisson count for each entry of a vector, from a stream each."""
    return _counts(stream, mean, jnp.zeros_like(mean), jnp.full_like(mean, 1e30))
