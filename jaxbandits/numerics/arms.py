"""Read, write and reduce along the leading axis, which holds the arms."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics.dispatch import operation

Combine = Callable[[Array, Array], Array]

# Sums are taken in groups of at most this many terms.
GROUP = 12


@operation
def take(tree: Any, arms: Any) -> Any:
    """Read some arms' entries: `array[arms]` for each array of the tree.

    Args:
        tree: An array, or a pytree of arrays, with the arms on the leading axis.
        arms: The arms to read, as integers. One that does not exist reads one that does.

    Returns:
        The tree, with those arms' entries in place of each array.
    """
    return jax.tree.map(lambda array: jnp.asarray(array).at[arms].get(mode="clip", wrap_negative_indices=False), tree)


@operation
def put(tree: Any, arms: Array, values: Any) -> Any:
    """Write some arms' entries: `array.at[arms].set(new)` for each array of the tree.

    Args:
        tree: An array, or a pytree of arrays, with the arms on the leading axis.
        arms: A vector of the arms to write. Those that do not exist are dropped.
        values: A tree of the same structure, with an entry for each of the `arms`.

    Returns:
        A copy of the tree with the new entries.
    """

    def put_one(array: Array, new: Array) -> Array:
        return jnp.asarray(array).at[arms].set(new, mode="drop", wrap_negative_indices=False)

    return jax.tree.map(put_one, tree, values)


@operation
def total(array: Array) -> Array:
    """Sum over the leading axis. The order of additions, unlike `jnp.sum`'s, does not depend on the number of runs.

    Args:
        array: An array with the arms on its leading axis.

    Returns:
        The sum, without that axis.
    """
    while len(array) > 1:
        array = combine_groups(jnp.add, 0, array)
    return array[0]


@operation
def largest(array: Array) -> Array:
    """Take the maximum over the leading axis.

    Args:
        array: An array of floats with the arms on its leading axis.

    Returns:
        The maximum, without that axis.
    """
    return array.max(0)


def _grouping(length: int, size: int) -> tuple[int, int]:
    """The members of a group, at most `size`, and the number of groups. Sizes that need no padding come first."""
    groups = -(-length // size)
    exact = [members for members in range(size, size // 2, -1) if length % members == 0]
    members = exact[0] if exact and groups > 1 else -(-length // groups)
    return members, -(-length // members)


def _padded(array: Array, fill: Any, length: int) -> Array:
    padding = [(0, length - len(array), 0)] + [(0, 0, 0)] * (array.ndim - 1)
    return lax.pad(array, jnp.asarray(fill, array.dtype), padding)


def in_groups(array: Array, fill: Any, size: int = GROUP) -> Array:
    """Reshape [n, ...] to [members, groups, ...] with at most `size` members, padding with `fill`."""
    members, groups = _grouping(len(array), size)
    return _padded(array, fill, members * groups).reshape(members, groups, *array.shape[1:])


def in_pairs(combine: Combine, parts: list[Array]) -> Array:
    """Reduce the parts in pairs, which rounds less than a running total and keeps no step waiting for long."""
    while len(parts) > 1:
        parts = [*parts[2:], combine(*parts[:2])]
    return parts[0]


def combine_groups(combine: Combine, neutral: float, array: Array) -> Array:
    """Reduce [n, ...] to [groups, ...], with the arms grouped as `in_groups` has them."""
    groups = _grouping(len(array), GROUP)[1]
    # Padding only the last slice spares a copy of the array.
    *whole, last = (array[start : start + groups] for start in range(0, len(array), groups))
    return in_pairs(combine, [*whole, _padded(last, neutral, groups)])
