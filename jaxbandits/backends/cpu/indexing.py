"""JAX's own indexing by arms, for a batch whose runs are on the last axis. `vmap` would transpose whole arrays."""

from typing import Any, cast

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxbandits.backends.cpu.arms import put_in_batch, take_in_batch

# Rows may repeat, so they are written in turn, and each takes time to compile.
_MOST_ROWS = 4


def is_by_rows(equation: JaxprEqn) -> bool:
    """Whether this is `array[rows]`, or `array.at[rows]` with `set` or `add`, for one row or a vector of them."""
    name, parameters = equation.primitive.name, equation.params
    if name not in ("dynamic_slice", "gather", "scatter", "scatter-add") or len(equation.invars) < 2:
        return False
    array, rows, *others = cast(list[Any], [value.aval for value in equation.invars])
    if not (array.size and rows.size and jnp.issubdtype(array.dtype, jnp.number) and rows.dtype.itemsize >= 4):
        return False
    one_row = (1, *array.shape[1:])
    if name == "dynamic_slice":
        return parameters["slice_sizes"] == one_row
    axes_of_a_row = tuple(range(rows.ndim - 1, rows.ndim + array.ndim - 2))
    if rows.ndim > 2 or tuple(parameters["dimension_numbers"]) != (axes_of_a_row, (0,), (0,), (), ()):
        return False
    # By default, a row past the end is clipped when read and dropped when written.
    drops = parameters["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    if name == "gather":
        return parameters["slice_sizes"] == one_row and not drops
    applies_a_function = name == "scatter" and parameters["update_jaxpr"] is not None
    writes_whole_rows = others[0].shape == (*rows.shape[:-1], *array.shape[1:])
    return drops and writes_whole_rows and rows.size <= _MOST_ROWS and not applies_a_function


def by_rows(equation: JaxprEqn, array: Array, rows: Array, *others: Array) -> Array:
    """The result of such an equation."""
    name, runs = equation.primitive.name, array.shape[-1]
    rows = rows.reshape(-1, runs)
    if name in ("dynamic_slice", "gather"):
        found = take_in_batch(array, rows)
        return found.reshape(*cast(Any, equation.outvars[0].aval).shape, runs)
    rows = jnp.where((rows >= 0) & (rows < len(array)), rows, len(array)).astype(jnp.int32)
    for row, value in zip(rows[:, None], others[0].reshape(len(rows), 1, *array.shape[1:]), strict=True):
        array = put_in_batch(array, row, value if name == "scatter" else take_in_batch(array, row) + value)
    return array
