"""Read and write a few arms by selects, which vectorise and fuse where gathers and scatters do not."""

import jax.numpy as jnp
from jax import Array, lax

FEW_ARMS = 16


def masks_win(array: Array, arms: Array) -> bool:
    # One pass over the array serves several arms, but each select takes time to compile.
    return len(array) <= FEW_ARMS * min(len(arms), 2) and len(array) * len(arms) <= FEW_ARMS**2


def pick(array: Array, rows: Array) -> Array:
    """`array[rows]` along the leading axis, where `rows` broadcasts against a row."""
    shape = jnp.broadcast_shapes(rows.shape, array.shape[1:])
    # Each bit of the row's number halves the candidates, so there are few comparisons and none waits for long.
    rows = jnp.clip(rows, 0, len(array) - 1)
    found, bit = [jnp.broadcast_to(row, shape) for row in array], 1
    while len(found) > 1:
        is_odd = rows & bit != 0
        paired = [jnp.where(is_odd, odd, even) for even, odd in zip(found[::2], found[1::2], strict=False)]
        found, bit = paired + found[2 * len(paired) :], 2 * bit
    return found[0]


def place(array: Array, rows: Array, values: Array) -> Array:
    """The reverse of `pick`, for each of `rows` and `values` in turn."""
    position = lax.broadcasted_iota(jnp.int32, array.shape, 0)
    for row, value in zip(rows.astype(jnp.int32), values.astype(array.dtype), strict=True):
        array = jnp.where(position == jnp.broadcast_to(row, array.shape), jnp.broadcast_to(value, array.shape), array)
    return array
