"""Baselines that use no confidence bound."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.families import Statistics
from jaxbandits.game import Choice, Game, Setting
from jaxbandits.numerics.keys import Stream, below
from jaxbandits.numerics.selection import subset
from jaxbandits.ops import largest, put, take, total
from jaxbandits.policies.base import EVERY_SETTING, Constant, Explanation, Policy, Units, constant
from jaxbandits.policies.index import IndexPolicy
from jaxbandits.policies.leaping import BlockStart, Proof, StepSize, proven_block
from jaxbandits.policies.ranking import Ranking, is_chosen

# About 10^24, which leaves float32 room for a factor of 2^31.
_ABOVE_ANY_MEAN = 2.0**80


def _random_set(stream: Stream, game: Game) -> Array:
    """Uniform among the sets that may be chosen in this round, and in random order for a ranked list."""
    if game.actions is not None:
        return game.actions.at(below(stream.first, game.actions.members.shape[1]))
    if not game.settings:
        return subset(stream, game.arms, game.choose)
    return game.choice(stream.at(jnp.arange(game.arms, dtype=jnp.int32)).uniform())


def _random_chances(game: Game) -> Array:
    """Each arm's chance of being in `_random_set`."""
    if game.actions is not None:
        members = game.actions.members
        return jnp.asarray(np.bincount(members.ravel(), minlength=game.arms) / members.shape[1])
    available = jnp.ones(game.arms) if game.available is None else game.available.astype(float)
    return available * game.choose / jnp.maximum(total(available), game.choose)


class Uniform(Policy):
    """Choose a uniformly random m-set in every round.

    >>> Uniform().name
    'Uniform'
    """

    units: ClassVar[Units] = "shifted"
    settings: ClassVar[frozenset[Setting]] = EVERY_SETTING - {"maximiser"}

    def select(self, state: None, game: Game, t: Array, key: Array) -> Choice:
        return Choice(_random_set(Stream.of(key), game))

    def explain(self, state: None, game: Game, t: Array, key: Array) -> Explanation:
        return None, _random_chances(game)


class Oracle(Policy):
    """Choose the m arms with the largest true means in this round. No other policy sees them.

    >>> Oracle().clairvoyant
    True
    """

    units: ClassVar[Units] = "shifted"
    settings: ClassVar[frozenset[Setting]] = EVERY_SETTING
    leaps: ClassVar[bool] = True

    @property
    def clairvoyant(self) -> bool:
        return True

    def select(self, state: None, game: Game, t: Array, key: Array | None) -> Choice:
        return Choice(game.choice(game.standings(t)))

    def first_hint(self, game: Game) -> StepSize:
        return StepSize.first()

    def block(self, state: None, hint: StepSize, game: Game, start: BlockStart) -> tuple[Choice, Array, StepSize]:
        return proven_block(Proof.settled(self.select(state, game, start.t, None), jnp.array(True)), hint, start)

    def absorb(self, state: None, game: Game, arms: Array, pulls: Array | int, rewards: Array) -> None:
        return None


class EpsilonGreedy(IndexPolicy):
    """With probability epsilon / round^decay choose a random m-set, and otherwise the best means.

    `decay=0` is the fixed rate, and `decay=1` with epsilon = c k / d^2 is the paper's decaying one. It opens by
    pulling every arm once, unless `initial` is given.

    Args:
        epsilon: The chance of exploring in round 1. Above 1, it explores in every round until the rate has decayed.
        decay: The power of the round by which that chance is divided, at least 0.
        initial: An arm's estimate until its first reward, as in Sutton and Barto (2018), section 2.3.

    >>> decaying = EpsilonGreedy(epsilon=100, decay=1)

    Reference: Auer, Cesa-Bianchi and Fischer (2002), Figure 3, https://doi.org/10.1023/A:1013689704352.
    """

    epsilon: Constant = constant(0.1, low=0)
    decay: Constant = constant(0.0, low=0, unit=0.25)
    initial: Constant | None = constant(None, unit=1)
    units: ClassVar[Units] = "shifted"
    scores_unobserved: ClassVar[bool] = True
    settings: ClassVar[frozenset[Setting]] = IndexPolicy.settings - {"maximiser"}

    @property
    def opening(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.initial is None

    def index(self, statistics: Statistics, t: Array, game: Game) -> Array:
        initial = jnp.inf if self.initial is None else game.rewards.shifted(self.initial)
        return jnp.where(statistics.counts > 0, statistics.mean, initial)

    def _rate(self, t: Array) -> Array:
        return self.epsilon * jnp.exp(-self.decay * jnp.log(t.astype(float) + 1))

    def select(self, state: Statistics, game: Game, t: Array, key: Array) -> Choice:
        greedy, stream = super().select(state, game, t, key), Stream.of(key)
        explores = jnp.where(greedy.in_order, False, stream.uniform() <= self._rate(t))
        return greedy._replace(arms=jnp.where(explores, _random_set(stream.at(0), game), greedy.arms))

    def explain(self, state: Statistics, game: Game, t: Array, key: Array) -> Explanation:
        ranking = self.rank(state, game, t, key)
        greedy = self.choose(ranking, game, t)
        rate = jnp.where(greedy.in_order, 0, jnp.minimum(self._rate(t), 1))
        return ranking.scores(), jnp.where(is_chosen(greedy.arms, game), 1 - rate, 0) + rate * _random_chances(game)


class ExploreThenCommit(IndexPolicy):
    """Choose the least pulled arms until each has `pulls` rewards, then keep the m best means of those.

    Where fewer than m arms that lack rewards can be chosen, the best means of the other arms fill the set.

    Args:
        pulls: The number of rewards to collect from each arm before committing, at least 1.

    >>> ExploreThenCommit(pulls=50).pulls
    50.0

    Reference: Lattimore and Szepesvári (2020), chapter 6, https://doi.org/10.1017/9781108571401.
    """

    pulls: Constant = constant(100.0, low=1, unit=5)
    units: ClassVar[Units] = "shifted"
    scores_unobserved: ClassVar[bool] = True
    leaps: ClassVar[bool] = True

    def index(self, statistics: Statistics, t: Array, game: Game) -> Array:
        deficit = largest(statistics.pulls) - statistics.pulls
        return jnp.where(statistics.pulls < self.pulls, _ABOVE_ANY_MEAN * (1 + deficit), statistics.mean)

    def rank(self, state: Statistics, game: Game, t: Array, key: Array | None) -> Ranking:
        waiting = state.pulls < self.pulls
        ranks = super().rank(state, game, t, key).ranks
        return Ranking(ranks, lambda: jnp.where(waiting, jnp.inf, state.mean), waiting)

    def _committed(self, statistics: Statistics) -> Array:
        return -largest(-statistics.pulls) >= self.pulls

    def absorb(self, state: Statistics, game: Game, arms: Array, pulls: Array | int, rewards: Array) -> Statistics:
        before = take(state, arms)
        is_needed = before.pulls < self.pulls
        return put(state, arms, before.observe(jnp.where(is_needed, rewards, 0), jnp.where(is_needed, pulls, 0)))

    def lead(self, state: Statistics, game: Game, t: Array) -> Proof:
        return Proof.settled(self.choose(self.rank(state, game, t, None), game, t), self._committed(state))
