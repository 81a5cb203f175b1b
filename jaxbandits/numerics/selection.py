"""Pick arms at random."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics.arms import in_groups, put, take, total
from jaxbandits.numerics.keys import Stream, below
from jaxbandits.numerics.ranking import in_listed_order, top

# Beyond this many, a random score for each position compiles sooner.
_FEW_DRAWS = 8


def subset(stream: Stream, size: int, count: int) -> Array:
    """A uniformly random `count` of the positions 0, ..., size - 1, from a fresh stream."""
    if count == 1:
        return below(stream.second, size)[None]
    if count <= _FEW_DRAWS:
        # Floyd's algorithm: each draw has one more position, and takes that one in place of a repeat.
        newest, drawn = jnp.arange(size - count, size, dtype=jnp.int32), []
        for last, draw in zip(newest, below(stream.at(newest).first, newest + 1), strict=True):
            repeat = functools.reduce(jnp.logical_or, (draw == earlier for earlier in drawn), False)
            drawn.append(jnp.where(repeat, last, draw))
        return jnp.stack(drawn)
    # Thirty random bits, read as a float that is neither subnormal nor NaN.
    bits = (stream.at(jnp.arange(size, dtype=jnp.int32)).first >> 2) + (1 << 23)
    return top(lax.bitcast_convert_type(bits, jnp.float32), count, in_listed_order(size))


def locate(weights: Array, points: Array) -> Array:
    """Lay the arms' integer weights end to end, in some fixed order: the arm at each point."""
    return _descend(weights, points)[0]


def _descend(weights: Array, points: Array) -> tuple[Array, Array]:
    """The arms at the points, and how far into each arm's weight its point lies."""
    grouped = in_groups(weights, 0)
    groups = grouped.shape[1]
    if groups == 1:
        group, candidates = jnp.zeros(points.shape, jnp.int32), grouped
    else:
        group, points = _descend(total(grouped), points)
        candidates = take(grouped.T, group).T
    member, passed, running = jnp.zeros_like(group), jnp.zeros_like(points), jnp.zeros_like(points)
    for weight in candidates[:-1]:
        running = running + weight
        beyond = running <= points
        member, passed = member + beyond.astype(jnp.int32), jnp.where(beyond, running, passed)
    return (member * groups + group, points - passed)


def dependent_rounding(stream: Stream, probabilities: Array) -> Array:
    """Scores whose largest m are a random set with these marginals, which add up to m.

    One undecided arm duels each of the others in turn, and one of the two ends at 0 or 1.
    """
    arms = jnp.arange(len(probabilities), dtype=jnp.int32)
    if len(arms) == 1:
        return probabilities

    def duel(held: tuple[Array, Array], rival: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (holder, mass), (arm, probability, uniform) = held, rival
        joint = mass + probability
        full = joint >= 1
        stays = jnp.where(full, uniform * (2 - joint) <= 1 - mass, uniform * joint <= mass)
        winner = jnp.where(full, jnp.where(stays, arm, holder), len(arms))
        return (jnp.where(stays, holder, arm), jnp.where(full, joint - 1, joint)), winner

    rivals = arms[1:], probabilities[1:], stream.at(arms[1:]).uniform()
    (holder, _), winners = lax.scan(duel, (arms[0], probabilities[0]), rivals)
    # Rounding may leave the last holder just short of 1, so it comes next after the winners.
    return put(jnp.where(arms == holder, 1.0, 0.0), winners, jnp.full(winners.shape, 2.0))
