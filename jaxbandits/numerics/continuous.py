"""Exact normal, gamma and Beta draws from `jax.random` bits.

Gamma variates follow Marsaglia and Tsang, "A simple method for generating gamma variables"
(2000). A Beta variate is a ratio of two, which share a Box-Muller pair and an acceptance test.
"""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics import keys
from jaxbandits.numerics.elementary import log
from jaxbandits.numerics.floats import is_double, polynomial
from jaxbandits.numerics.loops import replace_where
from jaxbandits.numerics.rejection import for_each_entry, reject_until_accepted


def _uniforms(stream: keys.Stream) -> tuple[Array, Array, Array]:
    """Three independent uniform numbers, of which the first has a random sign."""
    radial, angular, spare, fine = stream.words()
    depth = keys.fraction(radial, fine)
    depth = jnp.where(radial & 1 == 1, depth, -depth)
    if is_double():
        return depth, keys.fraction(angular, spare), stream.at(1).uniform()
    return depth, keys.fraction(angular), keys.fraction(spare)


def _box_muller(depth: Array, turn: Array) -> tuple[Array, Array]:
    """Two independent standard normals."""
    radius = jnp.sqrt(-2 * log(jnp.abs(depth)))
    # XLA's sine is a scalar library call. These series are exact to rounding on half a turn.
    angle, terms = (turn - 0.5) * math.pi, range(11 if is_double() else 7)
    cosine = polynomial([(-1) ** i / math.factorial(2 * i) for i in terms], angle * angle)
    sine = polynomial([(-1) ** i / math.factorial(2 * i + 1) for i in terms], angle * angle) * angle
    return jnp.where(depth > 0, radius, -radius) * cosine, radius * sine


def normal(stream: keys.Stream) -> Array:
    """A standard normal variate from each stream."""
    return _box_muller(*_uniforms(stream)[:2])[1]


def _hazard(normal: Array, step: Array, root: Array) -> Array:
    """Minus the log of a proposal's chance of acceptance."""
    # s^3/3 - s^2/2 + s - log(1 + s) cancels for a small step, where its series takes over.
    series = polynomial([(-1) ** i / i for i in range(4, 26 if is_double() else 13)], step)
    direct = (step * polynomial([1, -1 / 2, 1 / 3], step) - log(root)) / jnp.square(step * step)
    return jnp.square(normal * step) / 3 * jnp.where(jnp.abs(step) < 0.25, series, direct)


def _hazard_bound(normal: Array, step: Array, root: Array) -> Array:
    """At least `_hazard`, and close to it: 1 / (1 + x) under the integral is replaced by its chord."""
    return jnp.square(normal * step) * (1 / 60 + 1 / 15 / root)


def _attempt(stream: keys.Stream, shapes: tuple[Array, ...], *, quick: bool) -> Array:
    """A gamma proposal, or the ratio of two if there are two shapes; -1 if it failed.

    The quick test needs no logarithm, and fails a few proposals that the full test accepts.
    """
    depth, turn, uniform = _uniforms(stream)
    variates, hazard = [], 0
    for shape, normal in zip(shapes, _box_muller(depth, turn), strict=False):
        # Shapes under 1 are raised by 1 here, and `_log_draws` corrects for it.
        centre = jnp.where(shape < 1, shape + 2 / 3, shape - 1 / 3)
        step = normal * lax.rsqrt(9 * centre)
        root = jnp.maximum(1 + step, 0)
        variates.append(centre * root * root * root)
        hazard += (_hazard_bound if quick else _hazard)(normal, step, root)
    value = variates[0] if len(shapes) == 1 else variates[0] / variates[1]
    # In this form a NaN passes, and so gets reported; it would otherwise be retried for ever.
    return jnp.where(uniform <= (hazard if quick else 1 - jnp.exp(-hazard)), -1, value)


def _log_draws(stream: keys.Stream, shapes: tuple[Array, ...]) -> Array:
    """Logarithms keep apart the draws that would round to 0 or 1."""
    first, attempt = (functools.partial(_attempt, quick=quick) for quick in (True, False))
    logs = log(reject_until_accepted(first, attempt, stream, shapes))
    raised = (shapes[0] < 1) | (shapes[-1] < 1)
    return replace_where(raised, _shrink, (for_each_entry(stream, len(logs)), shapes, logs), logs)


def _shrink(entry: tuple[keys.Stream, tuple[Array, ...], Array]) -> Array:
    """Gamma(a) is Gamma(a + 1) times U^(1/a)."""
    stream, shapes, logs = entry
    for sign, shape, word in zip((1, -1), shapes, stream.at(2).words(), strict=False):
        logs = logs + jnp.where(shape < 1, sign * log(keys.fraction(word)) / shape, 0)
    return logs


def log_gamma(stream: keys.Stream, shape: Array) -> Array:
    """log X for X ~ Gamma(shape), for each entry of a vector. One stream may serve them all."""
    return _log_draws(stream, lax.stop_gradient((shape,)))


def logit_beta(stream: keys.Stream, alpha: Array, beta: Array) -> Array:
    """log(X / (1 - X)) for X ~ Beta(alpha, beta), for each entry of two vectors."""
    return _log_draws(stream, lax.stop_gradient((alpha, beta)))
