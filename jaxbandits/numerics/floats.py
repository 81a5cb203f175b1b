"""Floating-point tools that avoid cancellation."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics.elementary import log1p


def is_double() -> bool:
    """Whether JAX is in its 64-bit mode."""
    return jnp.result_type(float).itemsize == 8


def epsilon() -> float:
    """The spacing of floats at 1 in the current mode."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The sum of `coefficients[i] * x**i`. `jnp.polyval` would compile to a loop."""
    value = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = value * x + coefficient
    return value


def log_ratio(above: Array, below: Array, difference: Array) -> Array:
    """log(above / below) to full relative precision, given `difference` = above - below."""
    rises = difference >= 0
    size = log1p(jnp.where(rises, difference, -difference) / jnp.where(rises, below, above))
    return jnp.where(rises, size, -size)


def weighted_log_ratio(above: Array, below: Array, difference: Array) -> Array:
    """above * log(above / below), which is 0 where `above` is, with a finite derivative there."""
    present = above > 0
    safe = (jnp.where(present, x, fill) for x, fill in ((above, 1), (below, 1), (difference, 0)))
    return above * log_ratio(*safe)


def bisect(too_small: Callable[[Array], Array], high: Array) -> Array:
    """The least float in (0, high] that is not too small, or `high`.

    Positive floats are ordered like their bits, so one step a bit finds it at any scale.
    """
    high = lax.stop_gradient(high)
    width = 8 * high.dtype.itemsize

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, top = bracket
        middle = low + ((top - low + 1) >> 1)
        small = too_small(lax.bitcast_convert_type(middle, high.dtype)) & (middle < top)
        return jnp.where(small, middle, low), jnp.where(small, top, middle)

    top = lax.bitcast_convert_type(high, jnp.dtype(f"int{width}"))
    return lax.bitcast_convert_type(lax.fori_loop(0, width - 1, halve, (jnp.zeros_like(top), top))[1], high.dtype)


def stirling_series(size: Array) -> Array:
    """log Gamma(size) less Stirling's formula, to 1e-12 for a size of at least 10."""
    inverse = 1 / size
    return inverse * polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680], inverse * inverse)
