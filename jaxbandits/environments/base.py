"""What the engines ask of an environment."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.checks import as_floats, is_traced, namespace, require
from jaxbandits.declarations import declares
from jaxbandits.environments.instance_axes import select_instances, sum_shared_ranks
from jaxbandits.game import Game, Rewards
from jaxbandits.numerics.keys import Stream
from jaxbandits.numerics.selection import subset
from jaxbandits.ops import take, total
from jaxbandits.pytrees import is_number

MOST_ARMS = 1_000_000


class Context(NamedTuple):
    """What a policy is shown before it chooses.

    Attributes:
        available: Whether each arm may be chosen in this round, or None if all may.
        features: Each arm's features, in shape [arms, d], or None if there are none.
    """

    available: Array | None = None
    features: Array | None = None


class Truth(NamedTuple):
    """The arms' true means in one round.

    Attributes:
        means: Each arm's mean reward.
        gaps: Each mean less the m-th largest, where m is the number of arms to choose.
    """

    means: Array
    gaps: Array


class Turn(NamedTuple):
    """One round as the environment sees it.

    Attributes:
        t: The rounds already played.
        arms: The chosen arms, in the policy's order.
        pulls: Each arm's earlier pulls.
        in_order: Whether the policy asks that its first arms be the pulled ones.
        rewards, chance: The run's randomness, from which the methods draw.
    """

    t: Array
    arms: Array
    pulls: Array
    in_order: Array | bool
    rewards: Stream
    chance: Stream

    @property
    def key(self) -> Array:
        """A fresh key, which is the same under every policy."""
        return self.chance.branch(2).at(self.t).key

    def reward_streams(self, arms: Array) -> Stream:
        """The randomness of each arm's next pull, so that its n-th pull pays the same under every policy.

        Args:
            arms: The arms to pull.

        Returns:
            A stream for each of them, whose `key` is a JAX random key.
        """
        return self.rewards.branch(arms).at(take(self.pulls, arms))

    def pulled(self, game: Game) -> tuple[Array | None, Array]:
        """Pick the `game.pull` chosen arms that are pulled: a uniformly random set, or the first ones if `in_order`.

        Args:
            game: The rules of the game.

        Returns:
            Their places among the chosen arms, or None if all are pulled; and the pulled arms themselves.
        """
        if game.pull == game.choose:
            return None, self.arms
        first = jnp.arange(game.pull, dtype=jnp.int32)
        slots = jnp.where(self.in_order, first, subset(self.chance.at(self.t), game.choose, game.pull))
        return slots, take(self.arms, slots)


class Outcome(NamedTuple):
    """What a round gave.

    Attributes:
        rewards: One for each chosen arm, or for each of the `slots`.
        regret: What the round adds to the regret.
        seen: Which of the rewards the policy sees, if not all. Only those count as pulls.
        slots: The places among the chosen arms that the rewards belong to, if not all.
    """

    rewards: Array
    regret: Array | None = None
    seen: Array | None = None
    slots: Array | None = None


class Environment(eqx.Module):
    """A source of rewards, written for one run of one instance.

    It needs `arms`, `rewards` and `step`, and decides for itself what is seen and what the regret is.

    Args:
        names: The arms' names, as a tuple of strings.

    >>> import jax
    >>> class Crowded(Environment):  # only the first chosen arm pays
    ...     means: np.ndarray
    ...     arms = 3
    ...     rewards = Rewards.between(0, 1)
    ...
    ...     def step(self, state, game, turn):
    ...         means = self.means[turn.arms]
    ...         paid = jax.random.bernoulli(turn.key, means)
    ...         return state, Outcome(paid, regret=self.means.max() - means[0], seen=jnp.arange(game.choose) == 0)
    """

    names: tuple[str, ...] | None = eqx.field(static=True, default=None, kw_only=True)
    initial_shared_rank: int = eqx.field(static=True, default=0, init=False, repr=False, metadata={"derived": True})

    instance_fields: ClassVar[tuple[str, ...] | None] = None
    """The fields whose arrays have a leading axis of instances in a batch, or None for all. The others are shared."""

    regret_kinds: ClassVar[tuple[str, ...]] = ("regret",)
    """The names of its regrets. Tables, plots and tuning use the last by default."""

    copied_to_lanes: ClassVar[bool] = False
    """Whether each run gets its own copy of its instance's numbers. Otherwise all runs share one."""

    def __check_init__(self) -> None:
        # A list would reach `step` as a list of traced numbers, on which arithmetic fails.
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, list) and not field.metadata.get("static") and is_number(value[0] if value else None):
                object.__setattr__(self, field.name, namespace(value).asarray(value))
        object.__setattr__(self, "initial_shared_rank", sum_shared_ranks(self))

    @property
    @abc.abstractmethod
    def arms(self) -> int:
        """The number of arms."""

    @property
    @abc.abstractmethod
    def rewards(self) -> Rewards:
        """What a policy may know of the rewards."""

    @property
    def instances(self) -> int | None:
        """The number of problems in a batch, which is the length of the leading axis of `instance_fields`; or None."""
        return None

    def instance(self, number: Array) -> Self:
        """Select one problem of the batch.

        Args:
            number: The position of the instance, from 0. It may be traced.

        Returns:
            The environment without its axis of instances.
        """
        return select_instances(self, number)

    def resolve(self, horizon: int) -> Self:
        """Fill in what depends on the horizon. This runs before compiling, after `check`.

        Args:
            horizon: The number of rounds.

        Returns:
            A copy with those values, or by default the environment itself.
        """
        return self

    @property
    def additive(self) -> "Additive | None":
        """The environment, if its regret follows from counts and needs no adding up round by round."""
        return None

    def check(self, horizon: int, choose: int | None = None) -> None:
        """Raise an error if the environment cannot serve this game. This runs before compiling.

        Args:
            horizon: The number of rounds.
            choose: The number of arms chosen in a round, or None if it is not yet known.
        """

    def init(self, game: Game, key: Array) -> Any:
        """Make the state of a run before its first round.

        Args:
            game: The rules of the game.
            key: A random key.

        Returns:
            Any pytree of arrays; by default None.
        """
        return None

    def show(self, state: Any, game: Game, t: Array, key: Array) -> Context:
        """Say what the policy sees before it chooses.

        Args:
            state: The environment's state.
            game: The rules of the game.
            t: The round, counted from 0.
            key: A fresh random key, which is the same under every policy.

        Returns:
            A `Context` with the available arms and their features; by default an empty one.
        """
        return Context()

    @abc.abstractmethod
    def step(self, state: Any, game: Game, turn: Turn) -> tuple[Any, Outcome]:
        """Play one round.

        Args:
            state: The environment's state.
            game: The rules of the game.
            turn: The round, the chosen arms and the run's randomness.

        Returns:
            The next state, and the round's `Outcome`.
        """

    def truth(self, game: Game, t: Array) -> Truth | None:
        """Reveal the true means, for the oracle and for records.

        Args:
            game: The rules of the game.
            t: The round, counted from 0.

        Returns:
            The `Truth` of that round, or by default None, for arms that have no means.
        """
        return None


class Tally(NamedTuple):
    """Running totals: what each arm would have paid above the policy, and the dynamic regret."""

    advantages: Array
    dynamic: Array | None = None

    def against_the_best(self, game: Game) -> Array:
        """The regret against the best fixed set of arms."""
        if game.actions is None:
            best = lax.top_k(self.advantages, game.choose)[0]
        else:
            best = take(self.advantages, game.best(self.advantages))
        return jnp.where(jnp.isnan(self.advantages).any(), jnp.nan, total(best) * (game.pull / game.choose))


class Additive(Environment):
    """An environment in which a random `pull` of the chosen arms pay and are seen, and regret adds over the arms."""

    leaps: ClassVar[bool] = False
    """Whether `pay_many` draws what so many calls of `pay` would. It is not inherited."""

    @property
    def additive(self) -> "Additive":
        return self

    def step(self, state: Any, game: Game, turn: Turn) -> tuple[Any, Outcome]:
        slots, pulled = turn.pulled(game)
        state, rewards = self.pay(state, game, turn, pulled)
        return state, Outcome(rewards, slots=slots)

    @abc.abstractmethod
    def pay(self, state: Any, game: Game, turn: Turn, pulled: Array) -> tuple[Any, Array]:
        """The next state, and the pulled arms' rewards less `rewards.origin`."""

    def tally(self, state: Any) -> Tally | None:
        """The part of the state that `regrets` needs."""
        return None

    @abc.abstractmethod
    def regrets(self, tally: Any, chosen: Array, t: Array, game: Game) -> tuple[Array, ...]:
        """Each of the `regret_kinds` after t rounds, in which each arm was chosen so many times."""

    def leap_obstacle(self) -> str | None:
        """Why many pulls cannot be drawn at once, or None if `pay_many` does that."""
        if declares(self, "leaps"):
            return None
        if self.leaps:
            return f"{type(self).__name__} may pay otherwise than its parent, and does not declare `leaps = True`"
        return f"{type(self).__name__} does not have Bernoulli, binomial or finitely supported rewards"

    def leaping_pays(self, horizon: int, choose: int) -> bool:
        """Whether leaping is likely to be no slower than playing every round."""
        return True

    def pay_many(self, stream: Stream, arms: Array, pulls: Array) -> Array:
        """For each arm, from a stream each, the sum of the rewards of so many pulls."""
        raise NotImplementedError


def check_arm_shape(name: str, shape: tuple[int, ...], wanted: str, dimensions: Sequence[int]) -> None:
    if len(shape) not in dimensions or 0 in shape:
        raise ValueError(f"{name} has shape {shape}; give an array of shape {wanted}.")


def arm_names(names: Sequence[Any] | None, arms: int) -> tuple[str, ...] | None:
    """The names as text, after checking them and the number of arms."""
    if arms > MOST_ARMS:
        raise ValueError(f"There are {arms:,} arms; the limit is {MOST_ARMS:,}.")
    if names is None:
        return None
    text = tuple(map(str, names))
    if len(text) != arms or len(set(text)) != arms:
        raise ValueError(
            f"names has {len(set(text))} distinct entries in {len(text)}; give one for each of {arms} arms."
        )
    return text


def reward_range(given: Sequence[float] | None, name: str = "", rewards: Any = None) -> tuple[Any, Any]:
    """The given range; by default [0, 1] if that holds the rewards, else their extremes."""
    xp = namespace(rewards)
    if rewards is not None:
        require(name, rewards, xp.isfinite(rewards), "give a finite number")
    if given is None:
        assert rewards is not None
        least, most = rewards.min(), rewards.max()
        unit = (least >= 0) & (most <= 1)
        most = xp.where(most > least, most, least + xp.abs(least))
        return xp.where(unit, 0.0, least), xp.where(unit, 1.0, most)
    ends = as_floats("range", given)
    if ends.shape != (2,) or not (is_traced(ends) or (np.isfinite(ends).all() and ends[0] < ends[1])):
        raise ValueError(f"range is {given!r:.80}; give (low, high), both finite, with low below high.")
    if rewards is not None:
        require(name, rewards, (rewards >= ends[0]) & (rewards <= ends[1]), f"widen range={given!r:.60} to hold it")
    return ends[0], ends[1]
