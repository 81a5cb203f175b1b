"""Nestings that make an index policy, or Thompson sampling, forget its feedback.

The inner policy chooses and learns by its own methods. The wrapper only takes weight off its statistics.
"""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.checks import Domain, is_traced
from jaxbandits.families import Statistics
from jaxbandits.game import Feedback, Game
from jaxbandits.numerics.floats import is_double
from jaxbandits.ops import take, total
from jaxbandits.policies.base import Constant, constant, either
from jaxbandits.policies.index import IndexPolicy
from jaxbandits.policies.leaping import reward_ends
from jaxbandits.policies.memory import Remembering
from jaxbandits.policies.wrappers import Inner, Nesting

# Fewer discounted pulls than this count as none, before a division overflows.
_FORGOTTEN = 1e-15


def _index_policy(wrapper: Nesting) -> IndexPolicy:
    if not isinstance(wrapper.policy, IndexPolicy):
        raise TypeError(
            f"{wrapper.name} got {getattr(wrapper.policy, 'name', wrapper.policy)}; it wraps an index policy such as "
            "UCB1() or KLCUCB(), or Thompson(). Put any other wrapper around it."
        )
    return wrapper.policy


def _first_statistics(wrapper: Nesting, game: Game, key: Array) -> Statistics:
    state = wrapper.policy.init(game, key)
    if not isinstance(state, Statistics):
        raise TypeError(
            f"{wrapper.name} can forget only statistics, but {wrapper.policy.name}.init returned a "
            f"{type(state).__name__}; make the policy forget in its own update."
        )
    return state._replace(cached=None)


def _shown(wrapper: Nesting, statistics: Statistics, clock: Array, game: Game, t: Array) -> Inner:
    policy = _index_policy(wrapper)
    return Inner(policy, policy.with_cache(statistics, game), dataclasses.replace(game, clock=clock), t)


def _learn(
    wrapper: Nesting, statistics: Statistics, game: Game, t: Array, feedback: Feedback, key: Array
) -> Statistics:
    policy = _index_policy(wrapper)
    return policy.update(policy.with_cache(statistics, game), game, t, feedback, key)._replace(cached=None)


def _recommend_by_means(inner: Inner) -> Array:
    """The inner policy's recommendation, or else the best means of the rewards that are remembered."""
    arms, statistics = inner.policy.recommend(inner.state, inner.game), inner.state
    return inner.game.best(jnp.where(statistics.counts > 0, statistics.mean, -jnp.inf)) if arms is None else arms


class DiscountedState(NamedTuple):
    inner: Statistics


class Discounted(Nesting):
    """Multiply every arm's pulls and rewards by `gamma` each round, and use their total for t.

    Discounted UCB, with the bonus 2 sqrt(xi log t / N), is `Discounted(UCB1(4 * xi), gamma)`.
    An arm whose pulls have faded below 1e-15 counts as unobserved.

    Args:
        policy: An index policy, or Thompson sampling, whose prior does not fade.
        gamma: The discount, above 0 and at most 1.
        residual: The part of `gamma` that float32 rounds off. It is computed from `gamma`, so leave it out.

    >>> from jaxbandits import Thompson
    >>> Discounted(Thompson(), 0.99).gamma
    0.99

    Reference: Garivier and Moulines (2011), https://arxiv.org/abs/0805.3415; Raj and Kalyani (2017) for Thompson
    sampling, https://arxiv.org/abs/1707.09727.
    """

    gamma: Constant = constant(0.99, low=0, high=1, strict=True)
    residual: float = eqx.field(default=0.0, kw_only=True, static=True, repr=False, metadata={"derived": True})
    """What float32 rounds off a gamma so near 1 that this is over a thousandth of 1 - gamma."""

    def __post_init__(self) -> None:
        self.residual = 0.0
        if np.ndim(self.gamma) == 0 and not is_traced(self.gamma) and 0 < self.gamma < 1:
            residual = float(self.gamma) - float(np.float32(self.gamma))
            self.residual = residual if abs(residual) > 1e-3 * (1 - self.gamma) else 0.0

    def __check_init__(self) -> None:
        _index_policy(self)

    def domain(self, name: str, game: Game) -> Domain:
        domain = super().domain(name, game)
        return domain._replace(from_top=True) if name == "gamma" else domain

    def init(self, game: Game, key: Array) -> DiscountedState:
        _first_statistics(self, game, key)
        ceiling = reward_ends(self, game)[1] if game.rewards.bounded else None
        variance = _index_policy(self).uses_variance
        return DiscountedState(Statistics.discountable(game.arms, ceiling=ceiling, variance=variance))

    def unwrap(self, state: DiscountedState, game: Game, t: Array) -> Inner:
        counts = state.inner.counts
        remembered = state.inner._replace(counts=jnp.where(counts > _FORGOTTEN, counts, 0))
        return _shown(self, remembered, total(counts) / game.pull, game, t)

    def recommend(self, state: DiscountedState, game: Game) -> Array:
        return _recommend_by_means(self.unwrap(state, game, jnp.zeros((), int)))

    def update_if(
        self, arrived: Array | bool, state: DiscountedState, game: Game, t: Array, feedback: Feedback, key: Array
    ) -> DiscountedState:
        gamma = jnp.asarray(self.gamma)
        residual = 0 if is_double() else self.residual
        faded = state.inner.discounted(gamma, jnp.maximum((1 - gamma) - residual, 0))
        return either(arrived, DiscountedState(_learn(self, faded, game, t, feedback, key)), state)


class _Added(NamedTuple):
    """What one round added to the statistics of the arms that it pulled."""

    arms: Array
    pulls: Array
    rewards: Array


class WindowedState(NamedTuple):
    inner: Statistics
    ring: _Added
    fresh: Statistics | None
    """The rounds since the last multiple of the window, unless the sums are whole numbers."""


class Windowed(Remembering):
    """Use only the last `rounds` rounds, and min(t, rounds) for t.

    Sliding-window UCB, with the bonus sqrt(xi log t / N), is `Windowed(UCB1(xi), rounds)`.

    Args:
        policy: An index policy, or Thompson sampling.
        rounds: The length of the window.
        capacity: The longest window that the compiled program can hold. It is needed only if `rounds` is traced.

    >>> from jaxbandits import UCB1
    >>> Windowed(UCB1(0.5), 1000).rounds
    1000.0

    Reference: Garivier and Moulines (2011), https://arxiv.org/abs/0805.3415; Trovò, Paladino, Restelli and Gatti (2020)
    for Thompson sampling, https://doi.org/10.1613/jair.1.11407.
    """

    def __check_init__(self) -> None:
        _index_policy(self)

    def init(self, game: Game, key: Array) -> WindowedState:
        empty, shape = _first_statistics(self, game, key), (self.slots, game.pull)
        ring = _Added(jnp.zeros(shape, jnp.int32), jnp.zeros(shape, empty.counts.dtype), jnp.zeros(shape))
        return WindowedState(empty, ring, None if empty.sums.low is None else empty)

    def unwrap(self, state: WindowedState, game: Game, t: Array) -> Inner:
        return _shown(self, state.inner, jnp.minimum(t, self.whole_rounds), game, t)

    def recommend(self, state: WindowedState, game: Game) -> Array:
        return _recommend_by_means(self.unwrap(state, game, jnp.zeros((), int)))

    def update_if(
        self, arrived: Array | bool, state: WindowedState, game: Game, t: Array, feedback: Feedback, key: Array
    ) -> WindowedState:
        seen = either(arrived, _learn(self, state.inner, game, t, feedback, key), state.inner)
        before, after = take((state.inner, seen), feedback.arms)
        added = _Added(feedback.arms, after.counts - before.counts, after.sums.since(before.sums))
        ring, expired = self.turn(state.ring, t, added)
        seen = seen.observe_at(expired.arms, -expired.rewards, -expired.pulls)
        if state.fresh is None:
            return WindowedState(seen, ring, None)

        # Adding and removing leaves rounding errors, so once a window the sums give way to ones only added to.
        fresh = state.fresh.observe_at(added.arms, added.rewards, added.pulls)
        full = (self.whole_rounds > 0) & ((t + 1) % jnp.maximum(self.whole_rounds, 1) == 0)
        return WindowedState(either(full, fresh, seen), ring, either(full, jax.tree.map(jnp.zeros_like, fresh), fresh))
