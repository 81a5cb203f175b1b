"""JAX's own reductions for a batch whose runs are on the last axis, since XLA's are scalar code there."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.backends.cpu.arms import fold
from jaxbandits.backends.cpu.layout import materialise

_COMBINE = {"reduce_sum": jnp.add, "reduce_max": jnp.maximum, "reduce_min": jnp.minimum}
_POSITION_OF = {"argmax": "reduce_max", "argmin": "reduce_min"}


def can_reduce(name: str, array: Array) -> bool:
    if name not in _COMBINE and name not in _POSITION_OF:
        return False
    return array.size > 0 and (jnp.issubdtype(array.dtype, jnp.integer) or array.dtype in (jnp.float32, jnp.float64))


def reduce(name: str, array: Array, axes: Sequence[int]) -> Array:
    """What the primitive of this name gives over these axes. A position is an int32."""
    kept = [size for axis, size in enumerate(array.shape) if axis not in axes]
    rows = jnp.moveaxis(array, axes, range(len(axes))).reshape(-1, *kept)
    if name in _COMBINE:
        return fold(_COMBINE[name], _neutral(name, rows.dtype), rows)
    # The entries are tested for equality, so they are stored: a repeated formula may be rounded otherwise.
    rows = materialise(rows)
    is_extreme = (rows == reduce(_POSITION_OF[name], rows, [0])[None]) | jnp.isnan(rows)
    return reduce("reduce_min", jnp.where(is_extreme, lax.broadcasted_iota(jnp.int32, rows.shape, 0), len(rows)), [0])


def _neutral(name: str, dtype: Any) -> float:
    is_float = jnp.issubdtype(dtype, jnp.floating)
    least, most = (-math.inf, math.inf) if is_float else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    return {"reduce_sum": 0, "reduce_max": least, "reduce_min": most}[name]
