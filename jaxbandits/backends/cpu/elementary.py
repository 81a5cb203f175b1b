"""Elementary functions that vectorise in every layout and precision.

Each result is written to memory. That cuts a long formula into kernels that are short enough for
the processor to overlap.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.backends.batch import runs_last
from jaxbandits.backends.cpu.layout import materialise, materialise_both
from jaxbandits.numerics import keys
from jaxbandits.numerics.dispatch import plain
from jaxbandits.numerics.floats import is_double, polynomial


@jax.custom_jvp
@runs_last
def expm1(x: Array) -> Array:
    """exp(x) - 1. XLA's own is not always vectorised on a CPU, and then costs ten times this."""
    series = polynomial([1 / math.factorial(i) for i in range(1, 16 if is_double() else 9)], jnp.clip(x, -1, 1))
    return materialise(jnp.where(jnp.abs(x) < 0.5, x * series, jnp.exp(x) - 1))


def _split_log(x: Array, less_one: Array) -> Array:
    """log(x), given x - 1 as well. It splits x into 2^exponent and a factor between sqrt(1/2) and sqrt(2)."""
    kind = jnp.finfo(x.dtype)
    integer, octave = jnp.dtype(f"int{kind.bits}"), 1 << kind.nmant
    one, root_half = (np.array(value, x.dtype).view(integer) for value in (1, math.sqrt(0.5)))
    bits = lax.bitcast_convert_type(x, integer)
    octaves = (bits - root_half) & -octave
    excess = jnp.where(octaves == 0, less_one, lax.bitcast_convert_type(bits - octaves, x.dtype) - 1)
    ratio = excess / (2 + excess)
    series = polynomial([2 / (2 * i + 1) for i in range(10 if is_double() else 5)], ratio * ratio)
    # XLA may compute x again for this line, rounded otherwise, so the exponent follows the ratio's sign.
    exponent = (bits - one + jnp.where(ratio < 0, 3 * octave // 4, octave // 4).astype(integer)) >> kind.nmant
    value = exponent.astype(jnp.int32).astype(float) * math.log(2) + ratio * series
    special = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    return materialise(jnp.where((x > 0) & (x < jnp.inf), value, special))


@jax.custom_jvp
def log(x: Array) -> Array:
    """The logarithm, within 4 ulps. XLA's own is a scalar library call in float64."""
    x = jnp.asarray(x, float)
    return runs_last(lambda x: _split_log(x, x - 1))(x) if is_double() else jnp.log(x)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    """log(1 + x), within 4 ulps. XLA's own costs twice this in float32, and is scalar in float64."""
    return runs_last(lambda x: _split_log(1 + x, x))(jnp.asarray(x, float))


expm1.defjvps(lambda tangent, value, _: tangent * (value + 1))
log.defjvps(lambda tangent, _, x: tangent / x)
log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))


def random_words(first: Array, second: Array, counter: Array) -> tuple[Array, ...]:
    """The plain hash, given arrays that have the runs last."""
    hashed = _apart if is_double() else plain(keys.random_words)
    return runs_last(hashed)(*jnp.broadcast_arrays(first, second, counter))


def _apart(*inputs: Array) -> tuple[Array, ...]:
    """In a kernel that also holds 64-bit numbers, the hash's words would fill only half of each vector."""
    words = plain(keys.random_words)(*materialise(inputs))
    return materialise((*materialise_both(*words[:2]), *materialise_both(*words[2:])))
