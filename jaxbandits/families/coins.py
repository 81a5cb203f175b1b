"""Counts of heads in fair coin flips, at the cost of one hash each."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import Numbers
from jaxbandits.numerics.continuous import normal
from jaxbandits.numerics.discrete import binomial
from jaxbandits.numerics.floats import is_double, polynomial
from jaxbandits.numerics.keys import Stream

# One hash gives this many random bits.
_BITS = 128

# With n = flips + 1, the boundary between two counts that has the normal quantile z lies at
# n / 2 + z sqrt(n) / 2 * (the sum of _SERIES[j][i] * (z^2 / n)^i / n^j). This is the asymptotic
# inversion of the incomplete beta function (Temme, 1992), which past _BITS flips is exact in float32.
_SERIES = (
    (1, -1 / 12, -13 / 1440, -97 / 40320, -8.717409e-4, -3.707625e-4),
    (-5 / 12, -1 / 20, -1.707727e-2, -7.632004e-3),
    (61 / 1440, 5.219632e-2),
    (0.1199983,),
)


def heads(key: Array, flips: Numbers) -> Array:
    """Count the heads in flips of a fair coin.

    Args:
        key: One key, for all the entries.
        flips: A vector of whole numbers, which says how many coins to flip for each entry.

    Returns:
        A Binomial(flips, 1/2) draw for each entry, as floats.

    >>> import jax
    >>> (heads(jax.random.key(0), [0, 10**6]) / 10**6).round(1).tolist()
    [0.0, 0.5]

    Reference: Kveton, Szepesvári, Ghavamzadeh and Boutilier (2019), https://arxiv.org/abs/1902.10089, whose
    pseudo-rewards these are.
    """
    flips = jnp.asarray(flips, float)
    stream = Stream.of(key).branch(jnp.arange(len(flips)))
    if is_double():
        half = jnp.full_like(flips, 0.5)
        return binomial(stream.at(0), flips, half, half)
    return jnp.where(flips <= _BITS, _count_bits(stream, flips), jnp.floor(boundary(normal(stream), flips)))


def boundary(z: Array, flips: Array) -> Array:
    """The x at which P(heads < x) = Phi(z) whenever x is whole, for many flips."""
    n = jnp.maximum(flips, _BITS) + 1
    inverse, stretch = 1 / n, jnp.zeros_like(z)
    for coefficients in reversed(_SERIES):
        stretch = stretch * inverse + polynomial(coefficients, z * z * inverse)
    return (n + z * jnp.sqrt(n) * stretch) / 2


def _count_bits(stream: Stream, flips: Array) -> Array:
    """The ones among a stream's first `flips` bits, added within each word in pairs, fours and bytes."""
    left = jnp.minimum(flips, _BITS).astype(jnp.int32)
    in_bytes = jnp.zeros(len(flips), jnp.uint32)
    for word in stream.words():
        bits = jnp.where(left > 0, word >> jnp.clip(32 - left, 0, 31).astype(jnp.uint32), 0)
        in_pairs = bits - (bits >> 1 & 0x55555555)
        in_fours = (in_pairs & 0x33333333) + (in_pairs >> 2 & 0x33333333)
        in_bytes += (in_fours + (in_fours >> 4)) & 0x0F0F0F0F
        left -= 32
    return (in_bytes * 0x01010101 >> 24).astype(jnp.int32).astype(float)
