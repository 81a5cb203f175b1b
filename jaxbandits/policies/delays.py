"""Nestings that make a policy get its feedback late."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.game import Choice, Feedback, Game
from jaxbandits.ops import when
from jaxbandits.policies.base import Constant, constant
from jaxbandits.policies.memory import Remembering
from jaxbandits.policies.wrappers import Inner, Nesting

# The arm in a slot of the ring that holds no feedback.
_NO_ARM = -1


def _late(game: Game, lag: Array) -> Game:
    return dataclasses.replace(game, delayed=True, lag=game.lag + lag)


class DelayedState(NamedTuple):
    inner: Any
    ring: Feedback


class Delayed(Remembering):
    """Give `policy` each round's feedback `rounds` rounds late.

    Args:
        policy: The policy that gets its feedback late.
        rounds: The delay, from 0 to 10^7, which is rounded to whole rounds.
        capacity: The longest delay that the compiled program can hold. It is needed only if `rounds` is traced.

    >>> from jaxbandits import Thompson
    >>> Delayed(Thompson(), 100).rounds
    100.0

    Reference: Joulani, György and Szepesvári (2013), https://proceedings.mlr.press/v28/joulani13.html.
    """

    def init(self, game: Game, key: Array) -> DelayedState:
        game = _late(game, self.whole_rounds)
        inner = self.policy.init(game, key)
        choice = jax.eval_shape(lambda: self.policy.select(inner, game, jnp.zeros((), int), key))
        shape = self.slots, game.pull
        probabilities = None if choice.probabilities is None else jnp.ones(shape)
        features = None if game.features is None else jnp.zeros((*shape, game.features.shape[1]))
        ring = Feedback(jnp.full(shape, _NO_ARM, jnp.int32), jnp.zeros(shape), probabilities, features)
        return DelayedState(inner, ring)

    def unwrap(self, state: DelayedState, game: Game, t: Array) -> Inner:
        return Inner(self.policy, state.inner, _late(game, self.whole_rounds), t)

    def update_if(
        self, arrived: Array | bool, state: DelayedState, game: Game, t: Array, feedback: Feedback, key: Array
    ) -> DelayedState:
        ring, due = self.turn(state.ring, t, feedback._replace(arms=jnp.where(arrived, feedback.arms, _NO_ARM)))
        is_due = due.arms[0] != _NO_ARM
        inner = self.policy.update_if(is_due, state.inner, _late(game, self.whole_rounds), t, due, key)
        return DelayedState(inner, ring)


class BatchedState(NamedTuple):
    inner: Any
    """The state at the end of the last batch, which the policy acts on."""
    latest: Any


def _is_skipped(part: Any) -> bool:
    """A history is absent from the frozen state, and a cache is valid only for the statistics beside it."""
    return part is None or getattr(part, "is_cache", False)


def _apply_change(before: Any, after: Any, latest: Any) -> Any:
    """Apply the change from `before` to `after` to `latest`. Where `update` changed a number too, the changes add."""
    if after is before or _is_skipped(before):
        return latest
    if not jnp.issubdtype(jax.typeof(after).dtype, jnp.number):
        return after
    return jnp.where(latest == before, after, latest + (after - before))


class Batched(Nesting):
    """Let `policy` act on its feedback only after every `size` rounds.

    Args:
        policy: The policy that learns in batches.
        size: The rounds in a batch, from 1 to 2^24, which is rounded to a whole number.

    >>> from jaxbandits import Thompson
    >>> Batched(Thompson(), 500).size
    500.0

    Reference: Perchet, Rigollet, Chassang and Snowberg (2016), https://arxiv.org/abs/1505.00369.
    """

    size: Constant = constant(low=1, high=2**24, unit=10)

    @property
    def whole_size(self) -> Array:
        return jnp.round(self.size).astype(int)

    def stored_size(self, game: Game) -> int:
        return 2 * super().stored_size(game)

    def init(self, game: Game, key: Array) -> BatchedState:
        inner = self.policy.init(_late(game, self.whole_size - 1), key)
        return BatchedState(self.policy.without_history(inner), inner)

    def without_history(self, state: BatchedState) -> BatchedState:
        return state._replace(latest=self.policy.without_history(state.latest))

    def unwrap(self, state: BatchedState, game: Game, t: Array) -> Inner:
        return Inner(self.policy, state.inner, _late(game, self.whole_size - 1), t)

    def select(self, state: BatchedState, game: Game, t: Array, key: Array) -> Choice:
        choice = super().select(state, game, t, key)
        if choice.state is None:
            return choice
        # `latest` replaces `inner` when the batch ends, so it needs the changes that `select` made too.
        latest = jax.tree.map(_apply_change, state.inner, choice.state.inner, state.latest, is_leaf=_is_skipped)
        return choice.within(lambda changed: changed._replace(latest=latest))

    def update_if(
        self, arrived: Array | bool, state: BatchedState, game: Game, t: Array, feedback: Feedback, key: Array
    ) -> BatchedState:
        latest = self.policy.update_if(arrived, state.latest, _late(game, self.whole_size - 1), t, feedback, key)
        batch_ends = (t + 1) % self.whole_size == 0
        return BatchedState(when(batch_ends, lambda _: self.policy.without_history(latest), state.inner), latest)
