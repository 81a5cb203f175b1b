"""Branches and loops of one run, which a back end can take for a whole batch at once."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics.dispatch import operation


@operation
def when[Tree](needed: Array, change: Callable[[Tree], Tree], value: Tree) -> Tree:
    """Change a value only if that is needed.

    A batch skips the work unless some run needs it, where `lax.cond` would always do it.

    Args:
        needed: A truth value, or an array of them.
        change: A function from the value to one with the same structure, shapes and types.
        value: A pytree of arrays.

    Returns:
        `change(value)` if any entry of `needed` is true, and otherwise `value`.
    """
    return lax.cond(jnp.any(needed), change, lambda value: value, value)


@operation
def replace_where(flags: Array, function: Callable[[Any], Array], arguments: Any, values: Array) -> Array:
    """`where(flags, function(arguments), values)`, for a function of each entry that is seldom needed."""
    return when(flags, lambda values: jnp.where(flags, function(arguments), values), values)


@operation
def repeat[Tree](count: int, step: Callable[[Array, Tree], Tree], state: Tree) -> Tree:
    """Run `state = step(number, state)` for each number from 0 to `count` - 1.

    Args:
        count: The number of steps, as a Python integer.
        step: A function from the step's number and the state to the next state.
        state: The first state, as a pytree of arrays.

    Returns:
        The state after the last step.
    """
    return lax.fori_loop(jnp.int32(0), jnp.int32(count), step, state)


@operation
def repeat_while[Tree](unfinished: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree) -> Tree:
    """Run `state = step(state)` until the state is finished.

    A batch goes on until its last run has finished, so a step must leave a finished answer alone.

    Args:
        unfinished: A function from the state to truth values. The loop goes on while any is true.
        step: A function from the state to the next state.
        state: The first state, as a pytree of arrays.

    Returns:
        The finished state.
    """
    return lax.while_loop(lambda state: jnp.any(unfinished(state)), step, state)
