"""Statistics of the feedback that has reached a policy, for records and stopping rules."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.families import Statistics
from jaxbandits.game import Choice, Feedback, Game
from jaxbandits.policies.base import Policy, either, get_inner_policies
from jaxbandits.policies.delays import Batched, Delayed
from jaxbandits.policies.wrappers import Doubling


class _Observer(Policy):
    """Accumulates the feedback that it is given. Its choices are never played."""

    replaced: Policy
    """The policy that it stands for. An enclosing `Doubling` takes its first horizon from that."""

    def resolve(self, game: Game) -> "_Observer":
        return self

    def shortest_horizon(self, game: Game) -> Any:
        return self.replaced.shortest_horizon(game)

    def init(self, game: Game, key: Array) -> Statistics:
        return Statistics.empty(game.arms, binary=game.rewards.binary, variance=True)

    def select(self, state: Statistics, game: Game, t: Array, key: Array) -> Choice:
        return Choice(jnp.arange(game.choose))

    def update(self, state: Statistics, game: Game, t: Array, feedback: Feedback, key: Array) -> Statistics:
        return state.observe_at(feedback.arms, feedback.rewards)


class _Broadcast(_Observer):
    """Gives the feedback to several observers."""

    observers: list[Policy]

    def init(self, game: Game, key: Array) -> Any:
        return [observer.init(game, key) for observer in self.observers]

    def update(self, state: Any, game: Game, t: Array, feedback: Feedback, key: Array) -> Any:
        return [x.update(part, game, t, feedback, key) for x, part in zip(self.observers, state, strict=True)]


def _is_statistics(part: Any) -> bool:
    return isinstance(part, Statistics)


class _PersistentDoubling(Doubling):
    """Restarts the delays and batches, but keeps the statistics."""

    def _restart(self, state: Any, game: Game, t: Array, key: Array) -> Any:
        fresh = super()._restart(state, game, t, key)
        return jax.tree.map(lambda old, new: old if _is_statistics(old) else new, state, fresh, is_leaf=_is_statistics)


def create_observer(policy: Policy) -> Policy | None:
    """A policy that only keeps statistics, inside the same delays and batches as `policy`.

    It is None if some part of `policy` gets its feedback at once.
    """
    observers = [create_observer(inner) for inner in get_inner_policies(policy)]
    if isinstance(policy, Delayed | Batched):
        return policy.replace(policy=observers[0] or _Observer(policy.policy))
    if not observers or not all(observers):
        return None
    observer = _Broadcast(policy, list(filter(None, observers)))
    return _PersistentDoubling(observer) if isinstance(policy, Doubling) else observer


def get_arrived_statistics(observer_state: Any) -> Statistics:
    """Each observer has seen the feedback up to some round, so the one with the most pulls has all that arrived."""
    if _is_statistics(observer_state):
        return observer_state
    if not isinstance(observer_state, list):
        return get_arrived_statistics(observer_state.inner)
    statistics = map(get_arrived_statistics, observer_state)
    return functools.reduce(lambda x, y: either(x.counts >= y.counts, x, y), statistics)
