"""The base for policies around another, and the doubling trick."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import is_traced
from jaxbandits.game import Choice, Feedback, Game, Setting
from jaxbandits.ops import when
from jaxbandits.policies.base import EVERY_SETTING, Explanation, Policy, Units, either


class Inner(NamedTuple):
    """A wrapped policy, and what it is shown."""

    policy: Policy
    state: Any
    game: Game
    t: Array


class Wrapper(Policy):
    """A policy that changes how another one is used."""

    policy: Policy
    settings: ClassVar[frozenset[Setting]] = EVERY_SETTING

    def __check_init__(self) -> None:
        if not isinstance(self.policy, Policy):
            raise TypeError(f"{self.name} wraps a policy such as MOSS(), but got {self.policy!r:.80}.")

    @property
    def scores_in_reward_units(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.policy.scores_in_reward_units

    def reward_units(self, game: Game) -> Units:
        return self.policy.reward_units(game)


class Nesting(Wrapper):
    """A wrapper that lets the other policy choose, and keeps its state in the field `inner` of its own."""

    @abc.abstractmethod
    def unwrap(self, state: Any, game: Game, t: Array) -> Inner:
        """The inner policy, with the arguments that it chooses from in this round."""

    def select(self, state: Any, game: Game, t: Array, key: Array) -> Choice:
        inner = self.unwrap(state, game, t)
        choice = inner.policy.select(inner.state, inner.game, inner.t, key)
        return choice.within(lambda changed: state._replace(inner=changed))

    def explain(self, state: Any, game: Game, t: Array, key: Array) -> Explanation:
        inner = self.unwrap(state, game, t)
        return inner.policy.explain(inner.state, inner.game, inner.t, key)

    def recommend(self, state: Any, game: Game) -> Array | None:
        inner = self.unwrap(state, game, jnp.zeros((), int))
        return inner.policy.recommend(inner.state, inner.game)

    def update(self, state: Any, game: Game, t: Array, feedback: Feedback, key: Array) -> Any:
        return self.update_if(True, state, game, t, feedback, key)

    @abc.abstractmethod
    def update_if(self, arrived: Array | bool, state: Any, game: Game, t: Array, feedback: Feedback, key: Array) -> Any:
        """Each wrapper passes the condition inward, since choosing between two whole states would copy a ring."""

    def without_history(self, state: Any) -> Any:
        return state._replace(inner=self.policy.without_history(state.inner))


class _Epoch(NamedTuple):
    inner: Any
    start: Array
    length: Array
    recommendation: Array | None
    """The inner policy's at the end of the last epoch, if it makes any."""


class Doubling(Nesting):
    """Restart `policy` with the horizons n, 2n, 4n, ..., where n is the shortest that it accepts.

    If `policy` makes recommendations, the one from the last complete epoch is used.

    Args:
        policy: The policy to restart, usually one whose formula uses the horizon.

    >>> from jaxbandits import MOSS
    >>> anytime = Doubling(MOSS())

    Reference: Audibert and Bubeck (2009), Remark 2, https://enpc.hal.science/hal-00834882.
    """

    def resolve(self, game: Game) -> Self:
        """Leave the inner policy's defaults open, since they are filled in anew for each horizon."""
        return self

    def shortest_horizon(self, game: Game) -> int:
        return 1

    def check(self, game: Game) -> None:
        shortest = self.policy.shortest_horizon(game)
        self.policy.check(game if is_traced(shortest) else dataclasses.replace(game, horizon=float(shortest)))

    def _during(self, length: Array, game: Game) -> tuple[Policy, Game]:
        game = dataclasses.replace(game, horizon=length)
        return self.policy.resolve(game), game

    def _begin(self, start: Array, length: Array, game: Game, key: Array) -> _Epoch:
        policy, game = self._during(length, game)
        inner = policy.init(game, key)
        return _Epoch(inner, start, length, policy.recommend(inner, game))

    def _restart(self, state: _Epoch, game: Game, t: Array, key: Array) -> _Epoch:
        """The state at the start of the epoch that begins in round t."""
        return self._begin(t, 2 * state.length, game, key)._replace(recommendation=super().recommend(state, game))

    def recommend(self, state: _Epoch, game: Game) -> Array | None:
        current = super().recommend(state, game)
        return None if current is None else either(state.start > 0, state.recommendation, current)

    def init(self, game: Game, key: Array) -> _Epoch:
        return self._begin(jnp.zeros((), int), jnp.asarray(self.policy.shortest_horizon(game), float), game, key)

    def unwrap(self, state: _Epoch, game: Game, t: Array) -> Inner:
        policy, inner_game = self._during(state.length, game)
        if self.clairvoyant:
            inner_game = dataclasses.replace(inner_game, standings=lambda since: game.standings(state.start + since))
        return Inner(policy, state.inner, inner_game, t - state.start)

    def update_if(
        self, arrived: Array | bool, state: _Epoch, game: Game, t: Array, feedback: Feedback, key: Array
    ) -> _Epoch:
        policy, inner_game = self._during(state.length, game)
        state = state._replace(inner=policy.update_if(arrived, state.inner, inner_game, t - state.start, feedback, key))
        # The conversion saturates, so a length past the largest integer just never ends.
        over = t + 1 - state.start >= state.length.astype(int)
        return when(over & arrived, lambda state: self._restart(state, game, t + 1, key), state)
