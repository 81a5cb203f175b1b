"""Rules that take a branch or a loop once for a whole batch, on any device that XLA drives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.backends.batch import anywhere, map_runs, open_closure, runs_last
from jaxbandits.numerics import loops


def when[Tree](needed: Array, change: Callable[[Tree], Tree], value: Tree) -> Tree:
    if not jax.tree.leaves(value):
        return value
    opened, constants = open_closure(change, value)

    @runs_last
    def in_batch(needed: Array, constants: list[Array], value: Tree) -> Tree:
        def changed(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
            fresh = map_runs(opened)(constants, carry[1])
            is_needed = needed.any(tuple(range(needed.ndim - 1)))
            return jnp.array(False), jax.tree.map(lambda new, old: jnp.where(is_needed, new, old), fresh, carry[1])

        # A loop that runs at most once leaves the arrays in place, where `cond` would copy them.
        return lax.while_loop(lambda carry: carry[0], changed, (anywhere(needed), value))[1]

    return in_batch(needed, constants, value)


def repeat[Tree](count: int, step: Callable[[Array, Tree], Tree], state: Tree) -> Tree:
    opened, constants = open_closure(step, jnp.int32(0), state)

    @runs_last
    def in_batch(constants: list[Array], state: Tree) -> Tree:
        each = map_runs(opened, (-1, None, -1))
        return lax.fori_loop(jnp.int32(0), jnp.int32(count), lambda i, state: each(constants, i, state), state)

    return in_batch(constants, state)


def repeat_while[Tree](unfinished: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree) -> Tree:
    test, test_constants = open_closure(unfinished, state)
    body, body_constants = open_closure(step, state)

    @runs_last
    def in_batch(test_constants: list[Array], body_constants: list[Array], state: Tree) -> Tree:
        return lax.while_loop(
            lambda state: anywhere(map_runs(test)(test_constants, state)),
            lambda state: map_runs(body)(body_constants, state),
            state,
        )

    return in_batch(test_constants, body_constants, state)


BATCHED_LOOPS: dict[Any, Any] = {loops.when: when, loops.repeat: repeat, loops.repeat_while: repeat_while}
