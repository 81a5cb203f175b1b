"""Quantiles of the Beta, gamma and normal distributions. JAX's `betainc` fails for large shapes.

A point is given by the distance of its log-odds from log(alpha / beta), where the density of
the log-odds peaks. That density is log-concave, and Gauss-Legendre nodes integrate it.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from jaxbandits.numerics.floats import epsilon, polynomial
from jaxbandits.numerics.roots import kl_stretch
from jaxbandits.ops import expm1, log, log1p, total

# Integrals end where the density has fallen by this many factors of e.
_DEPTH = 9
# The whole integral is needed only after a pull, so it can afford more nodes than a tail.
_TAIL_NODES, _WHOLE_NODES = 8, 10
# exp(-depth) underflows float32 from a depth of 87.
_MAX_EXACT_DEPTH = 80


def log_density(alpha: Array, beta: Array, distance: Array) -> Array:
    """Relative to the peak: -(alpha + beta) * kl(peak, point). Written for the smaller shape, which cancels least."""
    small, turned = jnp.minimum(alpha, beta), jnp.where(alpha < beta, distance, -distance)
    size, capped = alpha + beta, jnp.minimum(turned, 60)
    return small * turned - size * (log1p(small / size * expm1(capped)) + (turned - capped))


def _distance_at(alpha: Array, beta: Array, depth: Array | float) -> Array:
    """Where the log-density has fallen by `depth`."""
    stretch = kl_stretch(alpha / beta, depth / beta)
    return stretch + log1p(-expm1(-stretch) * beta / alpha)


def _steepness(alpha: Array, beta: Array, distance: Array) -> Array:
    """Minus the slope of the log-density."""
    growth = expm1(jnp.minimum(distance, 40))
    return beta * growth / ((alpha + beta) / alpha + growth)


def _mass_between(alpha: Array, beta: Array, start: Array, end: Array, offset: Array | float, nodes: int) -> Array:
    """The integral of exp(log-density - offset)."""
    places, weights = (jnp.asarray(x, float)[:, None] for x in np.polynomial.legendre.leggauss(nodes))
    half = (end - start) / 2
    points = start[None] + half[None] * (1 + places)
    heights = jnp.exp(log_density(alpha[None], beta[None], points) - jnp.atleast_2d(offset))
    return half * total(weights * heights)


def beta_mass(alpha: Array, beta: Array) -> Array:
    """The logarithm of the whole integral."""
    first, second = jnp.concatenate([alpha, beta]), jnp.concatenate([beta, alpha])
    sides = _mass_between(first, second, jnp.zeros_like(first), _distance_at(first, second, _DEPTH), 0, _WHOLE_NODES)
    return log(sides[: len(alpha)] + sides[len(alpha) :])


def _approximate_normal_quantile(depth: Array) -> Array:
    """The normal point that leaves exp(-depth) above it, to 5e-4: Abramowitz and Stegun's 26.2.23."""
    root = jnp.sqrt(2 * depth)
    return root - polynomial([2.515517, 0.802853, 0.010328], root) / polynomial([1, 1.432788, 0.189269, 0.001308], root)


def compute_normal_quantile(depth: Array) -> Array:
    """The standard normal point that leaves exp(-depth) above it, for a depth of at least log 2."""
    exact = -ndtri(jnp.exp(-jnp.minimum(depth, _MAX_EXACT_DEPTH)))
    return jnp.where(depth <= _MAX_EXACT_DEPTH, exact, _approximate_normal_quantile(depth))


def _saddlepoint(alpha: Array, beta: Array, depth: Array) -> Array:
    """The quantile by Barndorff-Nielsen's corrected signed root, which is within a fifth of a deviation."""
    normal = _approximate_normal_quantile(depth)
    # The correction is 0 / 0 at the peak, so it is taken a little way off.
    root = jnp.maximum(normal, 0.1)
    distance = _distance_at(alpha, beta, root * root / 2)
    steepness = _steepness(alpha, beta, distance)
    skew = log(steepness * jnp.sqrt(1 / alpha + 1 / beta) / root)
    return distance + ((normal - root) * root - skew) / steepness


def _solve_quantile(alpha: Array, beta: Array, mass: Array, depth: Array, peak: Array) -> Array:
    """`peak` plus the distance of the point that leaves exp(-depth) above it, for a depth of at least log 2.

    One step of Halley's method on the logarithm of the tail finishes the saddlepoint's estimate.
    """
    start = _saddlepoint(alpha, beta, depth)
    height = log_density(alpha, beta, start)
    tail = _mass_between(alpha, beta, start, _distance_at(alpha, beta, depth + _DEPTH), height, _TAIL_NODES)
    excess = log(tail) + height - mass + depth
    step = excess * tail / (1 + excess * (1 - tail * _steepness(alpha, beta, start)) / 2)
    return peak + start + step


def beta_logit_quantile(alpha: Array, beta: Array, mass: Array, depth: Array) -> Array:
    """The log-odds of the point that leaves exp(-depth) above it, for a depth of at least log 2."""
    return _solve_quantile(alpha, beta, mass, depth, log(alpha / beta))


def _get_limit_shape(shape: Array) -> Array:
    """A b for which the odds of Beta(shape, b), times b, are Gamma(shape) up to rounding."""
    return (shape + 100) / epsilon()


def compute_gamma_mass(shape: Array) -> Array:
    """The `beta_mass` that the two quantiles below take."""
    return beta_mass(shape, _get_limit_shape(shape))


def compute_gamma_log_quantile(shape: Array, rate: Array, mass: Array, depth: Array) -> Array:
    """The log of the point that leaves exp(-depth) of Gamma(shape, rate) above it."""
    return _solve_quantile(shape, _get_limit_shape(shape), mass, depth, log(shape / rate))


def compute_inverse_gamma_log_quantile(shape: Array, rate: Array, mass: Array, depth: Array) -> Array:
    """The same for the reciprocal of a Gamma(shape, rate) variate."""
    return _solve_quantile(_get_limit_shape(shape), shape, mass, depth, log(rate / shape))
