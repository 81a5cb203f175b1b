"""Rules for GPUs and TPUs, which both plain XLA and the CUDA kernel follow."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.backends.loops import BATCHED_LOOPS
from jaxbandits.backends.masks import masks_win, pick, place
from jaxbandits.backends.versions import MULHI_SHARDS
from jaxbandits.numerics import arms, keys, ranking
from jaxbandits.numerics.dispatch import Rules, plain

# Up to this many, a pass over the arms for each is quicker than a sort.
_FEW_PICKS = 16

_PHILOX_MULTIPLIERS = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
_PHILOX_KEY_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)


def philox(first: Array, second: Array, counter: Array) -> tuple[Array, ...]:
    """The hash of `jax.random`'s `philox4x32` keys, which takes a GPU a third of Threefry's instructions.

    It is written out because `fold_in` drops two of its four words.

    Reference: Salmon, Moraes, Dror and Shaw (2011), "Parallel random numbers: as easy as 1, 2, 3".
    """
    zero = jnp.zeros_like(counter)
    words = zero, zero, zero, counter
    left, right = _PHILOX_MULTIPLIERS
    for _ in range(10):
        left_high, left_low = keys.multiply_wide(words[0], left)
        right_high, right_low = keys.multiply_wide(words[2], right)
        words = right_high ^ words[1] ^ first, right_low, left_high ^ words[3] ^ second, left_low
        first, second = first + _PHILOX_KEY_STEPS[0], second + _PHILOX_KEY_STEPS[1]
    return tuple(jnp.broadcast_arrays(*words))


def multiply_wide(first: Array, second: Array) -> tuple[Array, Array]:
    return lax.mulhi(*jnp.broadcast_arrays(first, second)), first * second


def take(tree: Any, rows: Any) -> Any:
    def take_one(array: Array) -> Array:
        if isinstance(rows, np.ndarray) or not masks_win(array, rows):
            return plain(arms.take)(array, rows)
        return pick(array, rows.reshape(*rows.shape, *(1,) * (array.ndim - 1)))

    return jax.tree.map(take_one, tree)


def put(tree: Any, rows: Array, values: Any) -> Any:
    def put_one(array: Array, new: Array) -> Array:
        # A write by index touches one row, which matters when the rows are long.
        by_masks = array.ndim == 1 and masks_win(array, rows)
        return place(array, rows, new) if by_masks else plain(arms.put)(array, rows, new)

    return jax.tree.map(put_one, tree, values)


def remove_best(scores: Array, priority: Array) -> tuple[tuple[Array, Array], Array]:
    """The scores and priorities without the best arm, and that arm."""
    # A NaN is the largest and equals nothing, which leaves no arm.
    winner = jnp.where(scores == scores.max(), priority, -1).max()
    gone = priority == winner
    return (jnp.where(gone, -jnp.inf, scores), jnp.where(gone, -1, priority)), winner & ranking.NO_ARM


def top(scores: Array, count: int, priority: Array) -> Array:
    if count > _FEW_PICKS or len(scores) >= ranking.NO_ARM:
        return plain(ranking.top)(scores, count, priority)

    # Scores are tested for equality, so they are stored: a repeated formula may be rounded otherwise.
    scores = lax.optimization_barrier(scores)
    winners = []
    for _ in range(count):
        (scores, priority), winner = remove_best(scores, priority)
        winners.append(winner)
    return jnp.stack(winners)


ONE_RUN: dict[Any, Any] = {keys.random_words: jax.jit(philox), arms.take: take, arms.put: put, ranking.top: top}
RULES = Rules("accelerator", ONE_RUN | BATCHED_LOOPS | ({keys.multiply_wide: multiply_wide} if MULHI_SHARDS else {}))
