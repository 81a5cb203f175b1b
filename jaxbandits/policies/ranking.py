"""The base for policies that rank single arms, and the one place where they choose."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.actions import clip_infinities
from jaxbandits.game import Choice, Game
from jaxbandits.numerics.keys import below
from jaxbandits.numerics.selection import locate
from jaxbandits.ops import take, top, total
from jaxbandits.policies.base import Explanation, Policy


class Ranking(NamedTuple):
    """A policy's view of the arms in one round."""

    ranks: Array
    """Numbers in the order of the scores, which are cheaper and do not round to ties."""
    scores: Callable[[], Array]
    """Computes the bounds or draws themselves, in the policy's reward units."""
    waiting: Array | None = None
    """The arms that come first because they lack observations, if there can be any."""
    state: Any = None
    """If given, this replaces the policy's state."""


class RankingPolicy(Policy):
    """A policy that chooses the arms that it ranks highest."""

    opening: ClassVar[bool] = True
    """Whether the first k rounds pull the arms in turn."""

    @abc.abstractmethod
    def rank(self, state: Any, game: Game, t: Array, key: Array) -> Ranking:
        """The arms' ranking after t rounds."""

    def select(self, state: Any, game: Game, t: Array, key: Array) -> Choice:
        return self.choose(self.rank(state, game, t, key), game, t)

    def explain(self, state: Any, game: Game, t: Array, key: Array) -> Explanation:
        return self.rank(state, game, t, key).scores(), None

    def choose(self, ranking: Ranking, game: Game, t: Array) -> Choice:
        """The choice that follows from a ranking."""
        # Stand-ins keep the order of single arms, but only the true scores can be added up over a set.
        ranks = ranking.ranks if game.actions is None else ranking.scores()
        if game.delayed and ranking.waiting is not None:
            # Otherwise one of the waiting arms would get every pull until its feedback came.
            finite = jnp.minimum(ranks, jnp.finfo(ranks.dtype).max) if game.actions is None else clip_infinities(ranks)
            in_turn = jnp.where(find_due_arms(ranking.waiting, game, t), jnp.inf, finite)
            ranks = jnp.where(game.lag > 0, in_turn, ranks)
        return self.choose_by(ranks, game, t)._replace(state=ranking.state)

    def choose_by(self, scores: Array, game: Game, t: Array) -> Choice:
        """The arms with the largest scores, unless round t belongs to the opening."""
        arms = game.choice(scores)
        return with_opening(arms, game, t) if self.opening else Choice(arms)


def with_opening(arms: Array, game: Game, t: Array) -> Choice:
    """In round t < k choose arms t, t + 1, ... and pull the first ones; then the given arms.

    Only reachable arms count, and a round in which one of them is unavailable is not part of the opening.
    """
    reachable = game.reachable_arms
    count = len(reachable)
    if game.actions is not None or count < game.choose:
        return Choice(arms)
    opening = t < count
    turn = jnp.minimum(t, count).astype(jnp.int32) + jnp.arange(game.choose, dtype=jnp.int32)
    wrapped = jnp.where(turn < count, turn, turn - count)
    if game.available is not None:
        opening &= total(game.available.astype(jnp.int32)) == count
        wrapped = take(reachable, wrapped) if count < game.arms else wrapped
    return Choice(jnp.where(opening, wrapped, arms), in_order=opening)


def take_turns(waiting: Array, game: Game, t: Array) -> Array:
    """The m waiting arms whose turn it is in round t, with repeats if fewer are waiting.

    With `game.actions` it is one arm, since several need not be in one allowed set.
    """
    size, step = (game.choose, game.pull) if game.actions is None else (1, 1)
    weights = waiting.astype(jnp.int32)
    count = jnp.maximum(total(weights), 1)
    # The turns start from a uniformly random waiting arm, so the order of the list favours none.
    first_arm = top(waiting.astype(float), 1, game.priority)
    start = total(jnp.where(jnp.arange(game.arms, dtype=jnp.int32) < first_arm, weights, 0))
    offset = (t % count.astype(t.dtype)).astype(jnp.int32) * step
    if game.available is not None:
        # Multiples of the golden ratio spread evenly over any period that the availability has, unlike t % count.
        is_any_asleep = total(game.available.astype(jnp.int32)) < game.reachable_count
        offset = jnp.where(is_any_asleep, below(t.astype(jnp.uint32) * jnp.uint32(0x9E3779B9), count), offset)
    first = (offset + start) % count
    return locate(weights, (first + jnp.arange(size, dtype=jnp.int32)) % count)


def find_due_arms(waiting: Array, game: Game, t: Array) -> Array:
    """For each arm, whether it is waiting, can be chosen in round t, and has its turn."""
    waiting &= game.is_reachable if game.available is None else game.available
    return is_chosen(take_turns(waiting, game, t), game) & waiting


def cycle_waiting_arms(arms: Array, waiting: Array, game: Game, t: Array) -> Array:
    """The given arms; but while feedback is late and at least m arms are waiting, those in turn."""
    if not game.delayed:
        return arms
    has_enough = total(waiting.astype(jnp.int32)) >= game.choose
    return jnp.where(has_enough & (game.lag > 0), take_turns(waiting, game, t), arms)


def is_chosen(arms: Array, game: Game) -> Array:
    """For each arm of the game, whether it is one of these."""
    return game.marks(arms) > 0
