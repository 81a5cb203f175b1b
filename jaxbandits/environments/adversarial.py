"""Adversaries, who set every arm's reward in each round."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.checks import Numbers, as_floats, is_traced, whole
from jaxbandits.environments.base import MOST_ARMS, Additive, Tally, Turn, arm_names, check_arm_shape, reward_range
from jaxbandits.environments.precision import bounded_rewards, centred_on, in_two_parts, origin_of
from jaxbandits.environments.stochastic import Names
from jaxbandits.frames import arms_in_columns
from jaxbandits.game import MOST_LISTED, Centred, Game, Rewards
from jaxbandits.numerics.floats import is_double
from jaxbandits.numerics.keys import Stream
from jaxbandits.numerics.sums import Sum
from jaxbandits.ops import put, take, total
from jaxbandits.pytrees import as_pytree


class History(NamedTuple):
    """What an adaptive adversary has seen of a run. Each field has one entry an arm."""

    counts: Array
    """The rounds in which the arm was chosen."""
    last: Array
    """Whether it was chosen in the last round."""
    totals: Array
    """The rewards that it paid when pulled."""


class _Ledger(NamedTuple):
    advantages: Sum
    memory: Any
    origin: Array | None
    """The rewards' origin, kept so that a checkpoint records whether it was subtracted from them."""


class Adversary(Additive):
    """An environment whose regret is measured against the best fixed set of arms so far."""

    low: Numbers
    high: Numbers
    origin: Numbers | None = eqx.field(metadata={"derived": True})
    centred: Centred | None = eqx.field(metadata={"derived": True})

    @abc.abstractmethod
    def offer(self, t: Array, memory: Any, stream: Stream) -> Array:
        """Every arm's reward in round t, counted from 0, less `rewards.origin`."""

    def remember(self, memory: Any, chosen: Array, pulled: Array, rewards: Array) -> Any:
        return memory

    def blank_memory(self) -> Any:
        return None

    @property
    def rewards(self) -> Rewards:
        return bounded_rewards(Centred(self.low, self.high, None), self.origin, self.centred)

    def init(self, game: Game, key: Array) -> _Ledger:
        return _Ledger(Sum.zeros(self.arms), self.blank_memory(), game.rewards.origin)

    def pay(self, state: _Ledger, game: Game, turn: Turn, pulled: Array) -> tuple[_Ledger, Array]:
        offer = jnp.asarray(self.offer(turn.t, state.memory, turn.rewards), float)
        if offer.shape != (self.arms,):
            raise ValueError(
                f"The adversary returned shape {offer.shape}; return one reward for each of {self.arms} arms."
            )
        # A reward outside the range makes the regret NaN, which `simulate` reports.
        low, high, _ = game.rewards.as_paid
        margin = 1e-6 * (high - low)
        offer = jnp.where((offer >= low - margin) & (offer <= high + margin), offer, jnp.nan)
        rewards = take(offer, pulled)
        # Sums of differences stay small, where the difference of two totals would cancel.
        advantages = state.advantages.add(offer - total(rewards) / game.pull)
        memory = self.remember(
            state.memory, turn.arms, pulled, rewards if state.origin is None else rewards + state.origin
        )
        return _Ledger(advantages, memory, state.origin), jnp.clip(rewards, low, high)

    def tally(self, state: _Ledger) -> Tally:
        return Tally(state.advantages.value)

    def regrets(self, tally: Tally, chosen: Array, t: Array, game: Game) -> tuple[Array]:
        return (tally.against_the_best(game),)


class RewardTable(Adversary):
    """In round t, arm a pays `rewards[t, a]`.

    Args:
        rewards: The table, in shape [rounds, arms], with at least as many rounds as the horizon.
        range: The least and greatest possible reward. By default it is [0, 1] if that holds the rewards, else their
            extremes.
        names: The arms' names.

    >>> RewardTable([[0, 5], [2, 3], [4, 1]]).rewards.high.item()
    5.0

    Reference: Audibert and Bubeck (2009), section 1, the oblivious deterministic opponent,
    https://enpc.hal.science/hal-00834882.
    """

    table: Numbers
    values: Numbers
    centred_table: Numbers | None = eqx.field(metadata={"derived": True})

    def __init__(self, rewards: Numbers, *, range: Sequence[float] | None = None, names: Names = None) -> None:
        rewards, names = arms_in_columns("rewards", rewards, names)
        self.table = table = as_floats("rewards", rewards)
        check_arm_shape("rewards", table.shape, "[rounds, arms]", (2,))
        self.low, self.high = reward_range(range, "rewards", table)
        self.names = arm_names(names, table.shape[1])
        values = None if is_traced(table) else np.unique(table)
        self.values = values if values is not None and len(values) <= MOST_LISTED else None
        self.origin = None if is_traced((self.low, self.high)) else origin_of(table)
        self.centred = centred_on(self.origin, self.low, self.high, self.values)
        self.centred_table = None if self.origin is None else table - self.origin

    @property
    def arms(self) -> int:
        return self.table.shape[-1]

    @property
    def instances(self) -> int | None:
        return len(self.table) if self.table.ndim == 3 else None

    @property
    def rewards(self) -> Rewards:
        return bounded_rewards(Centred(self.low, self.high, self.values), self.origin, self.centred)

    def check(self, horizon: int, choose: int | None = None) -> None:
        if horizon > (row_count := self.table.shape[-2]):
            raise ValueError(f"horizon is {horizon:,}, but the table has {row_count:,} rounds; shorten it or add rows.")

    def offer(self, t: Array, memory: None, stream: Stream) -> Array:
        return self.table[t] if self.centred_table is None or is_double() else self.centred_table[t]


class _Programmed(Adversary):
    function: Callable[..., Array]
    size: int = eqx.field(static=True)
    random: bool = eqx.field(static=True)

    def __init__(
        self,
        function: Callable[..., Array],
        arms: int,
        *,
        range: Sequence[float] = (0, 1),
        random: bool = False,
        names: Names = None,
    ) -> None:
        self.function, self.size, self.random = as_pytree(function), whole("arms", arms, 1, MOST_ARMS), random
        self.low, self.high = reward_range(range)
        self.origin = origin_of([self.low, self.high])
        self.centred = centred_on(self.origin, self.low, self.high, None)
        self.names = arm_names(names, self.size)

    @property
    def arms(self) -> int:
        return self.size

    def offer(self, t: Array, memory: Any, stream: Stream) -> Array:
        history = () if memory is None else (memory._replace(totals=memory.totals.value),)
        keys = (stream.at(t).key,) if self.random else ()
        if self.origin is None or is_double():
            return self.function(t, *history, *keys)
        rewards, residuals = in_two_parts(lambda: self.function(t.astype(int), *history, *keys))
        return (rewards - self.origin) + residuals


class Oblivious(_Programmed):
    """In round t, counted from 0, the arms pay `function(t)`; no table is held in memory.

    Args:
        function: A JAX function of the round that returns one reward for each arm.
        arms: The number of arms.
        range: The least and greatest possible reward. A reward outside it is an error.
        random: Whether to call `function(t, key)`. The keys are the same under every policy.
        names: The arms' names.

    >>> Oblivious(lambda t: jnp.where(t < 500, jnp.array([1, 0]), jnp.array([0, 1])), arms=2).arms
    2

    Reference: Audibert and Bubeck (2009), section 1 and its footnote, https://enpc.hal.science/hal-00834882.
    """


class Adaptive(_Programmed):
    """In round t the arms pay `function(t, history)`, which sees past choices, not this round's.

    For each arm, `history.counts` is the number of rounds in which it was chosen, `history.last` is whether it
    was chosen in the last round, and `history.totals` is the sum of the rewards that it paid.

    Args:
        function: A JAX function of the round, counted from 0, and the history, that returns one reward for each arm.
        arms: The number of arms.
        range: The least and greatest possible reward. A reward outside it is an error.
        random: Whether to call `function(t, history, key)`. The keys are the same under every policy.
        names: The arms' names.

    >>> Adaptive(lambda t, history: 1.0 - history.last, arms=3).arms
    3

    Reference: Audibert and Bubeck (2009), section 1, https://enpc.hal.science/hal-00834882.
    """

    def blank_memory(self) -> History:
        return History(jnp.zeros(self.arms, int), jnp.zeros(self.arms, bool), Sum.zeros(self.arms))  # pyright: ignore[reportArgumentType]

    def remember(self, memory: Any, chosen: Array, pulled: Array, rewards: Array) -> History:
        last = put(jnp.zeros(self.arms, int), chosen, jnp.ones(chosen.shape, int))
        totals = put(memory.totals, pulled, take(memory.totals, pulled).add(rewards))
        return History(memory.counts + last, last > 0, totals)


def _pay_all_but_the_least_chosen(t: Array, history: History) -> Array:
    return history.counts > history.counts.min()


def punish_optimism(arms: int = 2) -> Adaptive:
    """An adversary that pays 0 for the least chosen arms, and 1 for the others.

    An optimist that has seen only zeros picks a least chosen arm, so UCB1 and MOSS never see
    anything else, and their regret is (1 - 1 / arms) a round. EXP3 and INF keep their guarantees.

    Args:
        arms: The number of arms.

    Returns:
        An `Adaptive` environment with rewards of 0 and 1.

    >>> punish_optimism(arms=3).arms
    3

    Reference: Audibert and Bubeck (2009), section 1, https://enpc.hal.science/hal-00834882, on why adversaries call for
    randomisation.
    """
    return Adaptive(_pay_all_but_the_least_chosen, arms)  # pyright: ignore[reportCallIssue]
