"""Rejection sampling for a vector of distributions."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.dispatch import operation
from jaxbandits.numerics.keys import Stream
from jaxbandits.numerics.loops import repeat_while

Attempt = Callable[[Stream, tuple[Array, ...]], Array]
"""Entry by entry, a proposal if it is accepted, and otherwise a negative number."""


def for_each_entry(stream: Stream, count: int) -> Stream:
    """A stream for each entry, from those or from a single one."""
    return stream.branch(jnp.arange(count)) if jnp.ndim(stream.first) == 0 else stream


def for_attempt(stream: Stream, number: Array) -> Stream:
    """An entry's stream for its attempt of this number, counted from 0."""
    return Stream(stream.first, stream.second + number.astype(jnp.uint32))


@operation
def reject_until_accepted(quick: Attempt, attempt: Attempt, stream: Stream, parameters: tuple[Array, ...]) -> Array:
    """For each entry of the parameters, the first of its attempts that is accepted.

    `quick` is a cheaper `attempt` that may also reject where that one would not. A back end can
    try it first, and it never changes the draw.
    """
    streams = for_each_entry(stream, len(parameters[0]))

    def try_again(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, draws = state
        fresh = attempt(for_attempt(streams, number), parameters)
        return number + 1, jnp.where(draws < 0, fresh, draws)

    start = jnp.int32(0), jnp.full_like(parameters[0], -1)
    return repeat_while(lambda state: state[1] < 0, try_again, start)[1]
