"""Rejection sampling for a whole batch, at little more than the cost of one attempt each."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.backends.batch import runs_last
from jaxbandits.backends.cpu.arms import anywhere, lookup, overwrite
from jaxbandits.backends.cpu.layout import materialise
from jaxbandits.backends.cpu.vectorise import map_runs
from jaxbandits.backends.masks import pick
from jaxbandits.numerics.arms import in_groups
from jaxbandits.numerics.keys import Stream
from jaxbandits.numerics.rejection import Attempt, for_attempt, for_each_entry

_BITS = 16
_WORDS = 12
# Workers come in whole vectors, because a remainder would be scalar code.
_VECTOR = 16


def reject_until_accepted(quick: Attempt, attempt: Attempt, stream: Stream, parameters: tuple[Array, ...]) -> Array:
    return runs_last(functools.partial(_in_batch, quick, attempt))(stream, parameters)


def _in_batch(quick: Attempt, attempt: Attempt, stream: Stream, parameters: tuple[Array, ...]) -> Array:
    """The parameters have the shape [entries, runs]. The stream is one a run, or one an entry."""
    count, runs = parameters[0].shape
    stream, parameters = materialise((stream, parameters))

    def attempt_at(positions: Array, numbers: Array) -> Array:
        own = Stream(*(lookup(word, lax.rem(positions, jnp.int32(word.size))) for word in stream))
        if stream.first.ndim == 1:
            own = own.branch(lax.div(positions, jnp.int32(runs)))
        entries = materialise((own, tuple(lookup(x, positions) for x in parameters)))
        own, theirs = jax.tree.map(lambda x: jnp.broadcast_to(x, numbers.shape), entries)
        return map_runs(attempt)(for_attempt(own, numbers), theirs)

    draws = map_runs(lambda stream, parameters: quick(for_each_entry(stream, count), parameters))(stream, parameters)
    return _retry_failures(attempt_at, materialise(draws).ravel()).reshape(count, runs)


def _retry_failures(attempt: Callable[[Array, Array], Array], draws: Array) -> Array:
    """Replace each negative entry of a flat array by its first attempt that is not negative.

    `attempt(positions, numbers)` makes each row of those attempts at those entries, counting from 0,
    so a draw does not depend on which others failed. Each worker has a share of the entries, marked
    in bit masks, and makes two attempts at one of them in a pass.
    """
    members = in_groups(draws, 0, _BITS)
    marks = functools.reduce(
        jnp.bitwise_or, [jnp.where(row < 0, jnp.int32(1 << bit), 0) for bit, row in enumerate(members)]
    )
    workers = -(-len(marks) // (_WORDS * _VECTOR)) * _VECTOR
    marks = jnp.pad(materialise(marks), (0, -len(marks) % workers)).reshape(-1, workers)

    def one_pass(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        marks, number, draws = state
        word = jnp.zeros(workers, jnp.int32)
        for row in range(1, len(marks)):
            word = jnp.where(marks[row] != 0, row, word)
        word = materialise(word)
        bit = materialise(31 - lax.clz(pick(marks, word)))
        position = bit * members.shape[1] + word * workers + jnp.arange(workers, dtype=jnp.int32)
        position = materialise(jnp.where(bit < 0, 0, position))
        numbers = number[None] + jnp.arange(2, dtype=jnp.int32)[:, None]
        first, second = materialise(attempt(position, numbers))
        fresh = jnp.where(first < 0, second, first)
        done = jnp.arange(len(marks), dtype=jnp.int32)[:, None] == jnp.where(fresh < 0, -1, word)[None]
        # An idle worker repeats what entry 0 is to hold, which only worker 0 can change.
        unchanged = jnp.where((bit[0] >= 0) & (position[0] == 0), fresh[0], draws[0])
        return (
            marks & ~jnp.where(done, (1 << bit)[None], 0),
            jnp.where(fresh < 0, number + 2, 0),
            overwrite(draws, position, materialise(jnp.where(bit < 0, unchanged, fresh))),
        )

    start = marks, jnp.zeros(workers, jnp.int32), draws
    return lax.while_loop(lambda state: anywhere(state[0] != 0), one_pass, start)[2]
