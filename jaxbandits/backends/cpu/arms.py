"""Reads, writes and reductions along the arms, for a batch whose runs are on the last axis."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.backends.batch import runs_last
from jaxbandits.backends.cpu.layout import materialise
from jaxbandits.backends.masks import masks_win, pick, place
from jaxbandits.backends.versions import WRITES_COPY
from jaxbandits.numerics.arms import Combine, combine_groups

# A step of one of XLA's loops costs as much as a few writes.
_WRITES_A_STEP = 4
# Beyond this many arms, writing in place beats a select for each, although reading still does not.
_MOST_PLACED = 20


def lookup(array: Array, positions: Array) -> Array:
    """Entries of the flattened array, clipping the positions to its ends."""
    # Fused with the flattening, each read would divide its position by the tile's width.
    return materialise(array.ravel()).at[positions].get(mode="clip", wrap_negative_indices=False)


def overwrite(tree: Any, positions: Array, values: Any) -> Any:
    """Set entries of flattened arrays of one size. Every position must lie inside them."""

    def scatter(flats: Any, positions: Array, values: Any) -> Any:
        return jax.tree.map(lambda x, new: x.at[positions].set(new, mode="promise_in_bounds"), flats, values)

    def one_by_one(flats: Any, positions: Array, values: Any) -> Any:
        # A scatter could not be part of a single kernel. XLA clamps each index, which costs least if it has no sign.
        together = math.gcd(len(positions), _WRITES_A_STEP)

        def write(step: Array, flats: Any) -> Any:
            def share(array: Array) -> Array:
                return lax.dynamic_slice(array, (step * together,), (together,))

            def write_one(flat: Array, new: Array) -> Array:
                for position, value in zip(share(positions), share(new), strict=True):
                    flat = lax.dynamic_update_slice(flat, value[None], (position.astype(jnp.uint32),))
                return flat

            return jax.tree.map(write_one, flats, values)

        # XLA would inline a loop of one step, and then copy the array. A second step repeats the writes.
        return lax.fori_loop(jnp.uint32(0), jnp.uint32(max(len(positions) // together, 2)), write, flats)

    write = scatter if WRITES_COPY else one_by_one
    flats = write(*jax.tree.map(jnp.ravel, (tree, positions, values)))
    return jax.tree.map(lambda x, flat: flat.reshape(x.shape), tree, flats)


def _against(array: Array, arms: Array) -> Array:
    return arms.reshape(len(arms), *(1,) * (array.ndim - 2), -1)


def _flat_index(array: Array, arms: Array) -> Array:
    """Where the entries of these arms, which exist, lie in the flattened array."""
    row = math.prod(array.shape[1:])
    start = _against(array, arms.astype(jnp.int32)) * row
    return start + jnp.arange(row, dtype=jnp.int32).reshape(1, *array.shape[1:])


def _widened(arms: Array) -> Array:
    """The arms in a type that can count any array's rows."""
    return arms if arms.dtype.itemsize >= 4 else arms.astype(jnp.int32)


def take(tree: Any, arms: Any) -> Any:
    if isinstance(arms, np.ndarray):
        # Every run reads the same rows, which are then copied whole.
        return runs_last(lambda tree: materialise(jax.tree.map(lambda array: array[arms], tree)))(tree)
    return runs_last(take_in_batch)(tree, arms)


def take_in_batch(tree: Any, arms: Array) -> Any:
    """`take` for arrays that all end in an axis of runs."""

    arms = _widened(arms)

    def take_one(array: Array) -> Array:
        if masks_win(array, arms):
            return pick(array, _against(array, arms))
        return lookup(array, _flat_index(array, jnp.clip(arms, 0, len(array) - 1)))

    return materialise(jax.tree.map(take_one, tree))


def put(tree: Any, arms: Array, values: Any) -> Any:
    return runs_last(put_in_batch)(tree, arms, values)


def put_in_batch(tree: Any, arms: Array, values: Any) -> Any:
    """`put` for arrays that all end in an axis of runs."""
    (arrays, structure), news = jax.tree.flatten(tree), jax.tree.leaves(materialise(values))
    written: dict[int, Array] = {}
    # Arrays of one shape share their positions, and so one loop over the runs.
    for shape in dict.fromkeys(array.shape for array in arrays):
        old, new = ({i: x for i, x in enumerate(xs) if arrays[i].shape == shape} for xs in (arrays, news))
        first = next(iter(old.values()))
        if masks_win(first, arms) and len(first) <= _MOST_PLACED:
            written |= jax.tree.map(lambda array, values: _place(array, arms, values), old, new)
        else:
            written |= _write_rows(old, _widened(arms), new)
    return structure.unflatten([written[i] for i in range(len(arrays))])


def _write_rows(arrays: dict[int, Array], arms: Array, values: dict[int, Array]) -> dict[int, Array]:
    """A write to an arm that does not exist gives arm 0 the value that it gets anyway, so the loop needs no test."""
    first = next(iter(arrays.values()))
    exists = (arms >= 0) & (arms < len(first))
    slot_of_0 = fold(jnp.maximum, -1, jnp.where(arms == 0, lax.broadcasted_iota(jnp.int32, arms.shape, 0), -1))[None]

    def harmless(array: Array, new: Array) -> Array:
        new = jnp.broadcast_to(new, (len(arms), *array.shape[1:])).astype(array.dtype)
        value_of_0 = jnp.where(_against(array, slot_of_0) < 0, array[:1], take_in_batch(new, slot_of_0))
        return jnp.where(_against(array, exists), new, value_of_0)

    positions = _flat_index(first, jnp.where(exists, arms, 0))
    return overwrite(arrays, *materialise((positions, jax.tree.map(harmless, arrays, values))))


def _place(array: Array, arms: Array, values: Array) -> Array:
    # No arm is -2. A lone select would become a masked store, six times slower on AMD.
    return place(jnp.where(arms[0] == -2, jnp.zeros_like(array), array), arms, values)


def fold(combine: Combine, neutral: float, array: Array) -> Array:
    """Reduce the leading axis by operations on slices, which every XLA vectorises."""
    while len(array) > 1:
        array = materialise(combine_groups(combine, neutral, array))
    return array[0]


@jax.custom_jvp
def total(array: Array) -> Array:
    return runs_last(functools.partial(fold, jnp.add, 0))(array)


total.defjvps(lambda tangent, *_: tangent.sum(0))


def largest(array: Array) -> Array:
    return runs_last(functools.partial(fold, jnp.maximum, -math.inf))(array)


def anywhere(flags: Array) -> Array:
    """XLA's own `any` is scalar code, and takes three kernels past 32 entries."""
    flags = flags.astype(jnp.int32)
    while flags.ndim > 1:
        flags = fold(jnp.maximum, 0, flags)
    while len(flags) > 32:
        flags = materialise(combine_groups(jnp.maximum, 0, flags))
    return flags.max() > 0
