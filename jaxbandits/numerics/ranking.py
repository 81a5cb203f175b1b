"""The arms with the largest scores, with ties broken by a priority."""

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics.arms import largest, put, take
from jaxbandits.numerics.dispatch import operation
from jaxbandits.numerics.keys import Stream, below
from jaxbandits.numerics.loops import repeat

# With fewer than NO_ARM arms, a priority holds an arm's rank above its number, so one comparison
# both breaks a tie and names the arm.
ARM_BITS = 15
NO_ARM = (1 << ARM_BITS) - 1

MOST_IN_ORDER = 32
"""`top` gives up to this many arms best first."""


def tie_breakers(stream: Stream, arms: int) -> Array:
    """Distinct integers in random order, as `top` takes them, by Fisher and Yates's shuffle."""
    positions = jnp.arange(arms, dtype=jnp.int32)
    places = below(stream.at(positions).first, positions + 1)

    def insert(number: Array, order: Array) -> Array:
        own = number[None]
        place = take(places, own)
        moved = put(order, own, take(order, place))
        return put(moved, place, own)

    return _priority(repeat(arms, insert, jnp.zeros_like(places)))


def in_listed_order(arms: int) -> Array:
    """Make the priority under which the first of equal arms wins.

    Args:
        arms: The number of arms.

    Returns:
        A `priority` for `top`.
    """
    return _priority(arms - 1 - jnp.arange(arms, dtype=jnp.int32))


def _priority(ranks: Array) -> Array:
    return ranks if len(ranks) >= NO_ARM else ranks << ARM_BITS | jnp.arange(len(ranks), dtype=jnp.int32)


@operation
def top(scores: Array, count: int, priority: Array) -> Array:
    """Find the arms with the largest scores.

    Args:
        scores: A float for each arm. A NaN yields an arm that does not exist, so that it cannot pass for a choice.
        count: How many arms to find, as a Python integer.
        priority: `game.priority` or `in_listed_order(arms)`. Among equal scores, the higher priority wins.

    Returns:
        The `count` arms. Up to 32 come best first, and more come in any order.
    """
    arms = jnp.arange(len(scores), dtype=jnp.int32)
    ascending = lax.sort((scores, priority, arms), num_keys=2)[2]
    return jnp.where(jnp.isnan(scores).any(), len(scores), ascending[::-1][:count])


def nth_largest(scores: Array, count: int) -> Array:
    """Find the score of a given rank.

    Args:
        scores: A float for each arm.
        count: The rank, from 1 for the largest, as a Python integer.

    Returns:
        The least of the `count` largest scores.
    """
    return -largest(-take(scores, top(scores, count, in_listed_order(len(scores)))))
