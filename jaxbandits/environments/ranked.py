"""Ranked lists: the chosen arms are shown in order, and a user clicks."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.checks import Numbers, as_floats, namespace, require
from jaxbandits.environments.base import Environment, Outcome, Truth, Turn, check_arm_shape
from jaxbandits.environments.stochastic import Bernoulli, Names
from jaxbandits.game import Game, Rewards
from jaxbandits.numerics.keys import Stream
from jaxbandits.ops import expm1, log1p, take, total


class _Ranked(Environment):
    """Items that attract a click with the probabilities `means`."""

    items: Bernoulli
    copied_to_lanes: ClassVar[bool] = True

    @property
    def arms(self) -> int:
        return self.items.arms

    @property
    def instances(self) -> int | None:
        return self.items.instances

    @property
    def means(self) -> Numbers:
        return self.items.means

    def check(self, horizon: int, choose: int | None = None) -> None:
        self.items.check(horizon, choose)

    def truth(self, game: Game, t: Array) -> Truth:
        return self.items.truth(game, t)

    def attracts(self, turn: Turn) -> Array:
        """1 for each shown item that would be clicked if it were examined, and otherwise 0."""
        return self.items.draw(turn.reward_streams(turn.arms), turn.arms)


class _Misses(NamedTuple):
    weights: Array
    """-log(1 - mean), so that a list is passed over with probability exp(-sum of its weights)."""
    best: Array
    """The best list's sum."""


class Cascade(_Ranked):
    """A user reads the list from the top, and stops at the first item that attracts a click.

    The items down to that click are observed, and count as pulls. A round's regret is the best
    list's chance of a click less this list's, which is 1 - the product of (1 - mean).
    `KLCUCB`, `UCB1` and `Thompson` are then CascadeKL-UCB, CascadeUCB1 and TS for cascades.

    Args:
        means: Each item's chance of attracting, in shape [arms] or [instances, arms].
        names: The items' names.

    >>> Cascade([0.2, 0.2, 0.05]).arms
    3

    Reference: Kveton, Szepesvári, Wen and Ashkan (2015), https://arxiv.org/abs/1502.02763. The model
    was written without the paper at hand, and is tested against a plain loop's regrets.
    """

    def __init__(self, means: Numbers, *, names: Names = None) -> None:
        self.items = Bernoulli(means, names=names)
        self.names = self.items.names

    @property
    def rewards(self) -> Rewards:
        return dataclasses.replace(self.items.rewards, clicks="cascade")

    def _misses(self, game: Game) -> _Misses:
        # A sure click gets a weight at which the chance of a miss rounds to 0.
        weights = jnp.minimum(-log1p(-self.means), 100)
        if game.available is not None:
            weights = jnp.where(game.available, weights, 0)
        return _Misses(weights, total(take(weights, game.best(weights))))

    def init(self, game: Game, key: Array) -> _Misses:
        return self._misses(game)

    def step(self, state: _Misses, game: Game, turn: Turn) -> tuple[_Misses, Outcome]:
        weights, best = state if game.available is None else self._misses(game)
        shown = take(weights, turn.arms)
        clicks = jnp.where(shown > 0, self.attracts(turn), 0)
        is_earlier = np.tri(game.choose, k=-1, dtype=bool).T
        earlier_clicks = total(jnp.where(is_earlier, clicks[:, None], 0))
        weight = total(shown)
        # The best items in another order differ from the best list only by rounding.
        lost = jnp.where(best - weight > 4 * jnp.finfo(best.dtype).eps * best, best - weight, 0)
        return state, Outcome(clicks, seen=earlier_clicks == 0, regret=jnp.exp(-weight) * -expm1(-lost))


def _validate_examination(chances: Numbers) -> None:
    require("examination", chances, (chances > 0) & (chances <= 1), "give a probability above 0 and at most 1")


class PositionBased(_Ranked):
    """The item in position j is clicked with probability examination[j] * mean.

    Every position's click or silence is seen, but not whether it was examined. A round's regret is
    the expected clicks lost against the best items in the most examined positions.

    Args:
        means: Each item's chance of attracting, in shape [arms] or [instances, arms].
        examination: Each position's chance of being examined, which the policies know. There is one
            for each of the `choose` positions.
        names: The items' names.

    >>> PositionBased([0.45, 0.35, 0.25], examination=[0.9, 0.6]).arms
    3

    Reference: Lagrée, Vernade and Cappé (2016), https://arxiv.org/abs/1606.02448.
    """

    examination: Numbers

    def __init__(self, means: Numbers, examination: Numbers, *, names: Names = None) -> None:
        self.items = Bernoulli(means, names=names)
        self.names, chances = self.items.names, as_floats("examination", examination)
        check_arm_shape("examination", chances.shape, "[positions]", (1,))
        _validate_examination(chances)
        self.examination = namespace(chances).broadcast_to(chances, (*self.means.shape[:-1], len(chances)))

    @property
    def rewards(self) -> Rewards:
        return dataclasses.replace(self.items.rewards, clicks="positions", examination=self.examination)

    def check(self, horizon: int, choose: int | None = None) -> None:
        self.items.check(horizon)
        _validate_examination(self.examination)
        if choose not in (None, positions := self.examination.shape[-1]):
            raise ValueError(f"choose is {choose}, but examination has {positions} positions; give choose={positions}.")

    def init(self, game: Game, key: Array) -> tuple[Array, Array]:
        """The state is each item's gap, and the gaps of the best list in its best order."""
        gaps = self.truth(game, jnp.zeros((), int)).gaps
        return gaps, take(gaps, game.choice(gaps))

    def step(self, state: tuple[Array, Array], game: Game, turn: Turn) -> tuple[tuple[Array, Array], Outcome]:
        gaps, best = state
        examined = Stream.of(turn.key).at(jnp.arange(game.choose, dtype=jnp.int32)).uniform() <= self.examination
        lost = total(self.examination * (best - take(gaps, turn.arms)))
        return state, Outcome(jnp.where(examined, self.attracts(turn), 0), regret=jnp.maximum(lost, 0))
