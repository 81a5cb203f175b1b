"""Inside one program, play a large batch on a CPU in tiles that stay in its cache."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.backends.cpu.layout import materialise
from jaxbandits.backends.versions import FEWEST_LANES

# A CPU tile's arrays of this many entries stay in a core's second-level cache.
_CPU_ENTRIES = 8192
# A tile is widened to 64 lanes only while its arrays stay under this many entries.
_MOST_ENTRIES = 2**20
# Of runs that end at different times, this many are played together.
TURN_WIDTH = 64
# A turn moves its runs' entries in and out, so the more entries a run has, the more steps a turn takes.
_SHORTEST_TURN = 128
_ENTRIES_A_STEP = 4


def cpu_width(working_size: int) -> int:
    """The most lanes worth playing together on one core."""
    # The usual numbers of runs are near multiples of these, so few lanes are padding.
    for width in 256, 128:
        if width * working_size <= _CPU_ENTRIES:
            return width
    # LLVM unrolls a loop over 32 lanes or fewer instead of vectorising it.
    return max(min(_MOST_ENTRIES // working_size, 64), 8)


def even_width(lanes: int, most: int, at_once: int) -> int:
    """A width of about `most` at the largest, which keeps `at_once` workers equally busy."""
    waves = math.ceil(lanes / (max(most, 1) * at_once))
    share = math.ceil(lanes / (waves * at_once))
    # A few widths for each doubling: little padding, and few programs to compile. Each is whole vectors.
    vector = 32 if share > 64 else 16 if share > 8 else 8
    grain = 1 if share == 1 or most < 8 else max(vector, 2 ** (share.bit_length() - 4))
    return max(math.ceil(share / grain) * grain, FEWEST_LANES)


def in_tiles(function: Callable[[Any], Any], lanes: Any, most: int) -> Any:
    """`function(lanes)`, at most `most` lanes at a time. Every array has the lanes on its last axis."""
    count = jax.tree.leaves(lanes)[0].shape[-1]
    tiles = -(-count // most)
    if tiles == 1 and count >= FEWEST_LANES:
        return function(lanes)
    width = even_width(count, most, 1)
    tiles = -(-count // width)

    def cut(x: Array) -> Array:
        padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, tiles * width - count)], "edge")
        return jnp.moveaxis(padded.reshape(*x.shape[:-1], tiles, width), -2, 0)

    def join(x: Array) -> Array:
        return jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1)[..., :count]

    return jax.tree.map(join, lax.map(function, jax.tree.map(cut, lanes)))


def in_turns(
    advance: Callable[[Any, Any, Array], Any], going: Callable[[Any], Array], fixed: Any, state: Any, steps: Array
) -> Any:
    """Give turns to the runs that have had the fewest steps, so that no vector lane waits on a run that has ended."""
    runs = len(going(state))
    if runs <= TURN_WIDTH:
        return advance(fixed, state, steps)
    entries = sum(x.size for x in jax.tree.leaves((fixed, state))) // runs
    longest = max(entries // _ENTRIES_A_STEP, _SHORTEST_TURN)

    # While they wait, the runs are on the first axis, so that a turn moves only its own.
    fixed, waiting = materialise(jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), (fixed, state)))

    def turn(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        left, waiting = carry
        most_left, players = lax.top_k(left, TURN_WIDTH)
        length = jnp.minimum(most_left[0], longest)
        theirs = materialise(jax.tree.map(lambda x: x[players], (fixed, waiting)))
        their_fixed, their_state = materialise(jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), theirs))
        played = advance(their_fixed, their_state, length)
        waiting = jax.tree.map(lambda x, new: x.at[players].set(jnp.moveaxis(new, -1, 0)), waiting, played)
        return left.at[players].set(jnp.where(going(played), most_left - length, 0)), waiting

    waiting = lax.while_loop(lambda carry: carry[0].max() > 0, turn, (jnp.where(going(state), steps, 0), waiting))[1]
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), waiting)
