"""The rules of a game: all that a policy may know before it plays."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.actions import Actions
from jaxbandits.checks import Numbers, is_traced
from jaxbandits.families import Bernoulli, Binomial, Family, Gaussian
from jaxbandits.ops import MOST_IN_ORDER, put, take, top, total

MOST_LISTED = 64

Setting = Literal["cascade", "positions", "sleeping", "listed", "maximiser"]
"""A way in which a game departs from choosing any m arms and seeing their rewards."""


class Centred(NamedTuple):
    """The ends of a range, and the values in it if they are few, less an origin near them."""

    low: Numbers
    high: Numbers
    values: Numbers | None


class Rewards(eqx.Module):
    """What an environment reveals about its rewards, which never includes the means.

    Args:
        family: The family that KL and Bayesian policies assume by default.
        low: The least possible reward.
        high: The greatest possible reward.
        bounded: Whether both ends are finite.
        binary: Whether every reward is 0 or 1.
        values: The possible rewards in increasing order, if they are few.
        origin: What is subtracted from rewards so far from 0 that float32 cannot resolve them; otherwise None or 0.
        centred: The range and the values less the origin, for bounded rewards that have one.
        origins: An origin for each number of arms to choose, of which a `Game` keeps only its own.
        clicks: How a ranked list is read, "cascade" or "positions"; or None if the arms are not a list.
        examination: Each position's chance of being examined, if that is known.
        sleeping: Whether arms come and go.
        dimensions: The number of features of an arm, if arms have any.
        never_available: The arms that are known to be unavailable in every round.
    """

    family: Family
    low: Numbers
    high: Numbers
    bounded: bool = eqx.field(static=True)
    binary: bool = eqx.field(static=True, default=False)
    values: Numbers | None = None
    origin: Numbers | None = None
    centred: Centred | None = None
    origins: Numbers | None = None
    clicks: Literal["cascade", "positions"] | None = eqx.field(static=True, default=None)
    examination: Numbers = None
    sleeping: bool = eqx.field(static=True, default=False)
    dimensions: int | None = eqx.field(static=True, default=None)
    never_available: tuple[int, ...] = eqx.field(static=True, default=())

    @classmethod
    def between(cls, low: float, high: float) -> "Rewards":
        """Describe bounded rewards of no particular family.

        Args:
            low: The least possible reward.
            high: The greatest possible reward.

        Returns:
            `Rewards` that policies rescale to [0, 1], and for which they assume the Bernoulli family.
        """
        if not is_traced((low, high)) and not np.all(np.isfinite([low, high]) & np.less(low, high)):
            raise ValueError(f"The rewards' range is from {low} to {high}; give finite ends, the lower first.")
        return cls(Bernoulli(), low, high, bounded=True)

    @property
    def as_paid(self) -> Centred:
        """The range and the values of the rewards as the environment pays them, which is less any origin."""
        return self.centred or Centred(self.low, self.high, self.values)

    @property
    def relative_offset(self) -> float:
        """How many times their spread the rewards lie from 0; or 0 if they have no origin, or are traced."""
        if self.origin is None or is_traced(self):
            return 0
        spread = np.min(self.family.sigma, -1) if isinstance(self.family, Gaussian) else self.high - self.low
        return float(np.max(np.abs(self.origin) / spread))

    def allows(self, paid: Array) -> Array:
        """Check rewards against what the environment announced, up to rounding.

        Args:
            paid: Rewards as the environment paid them.

        Returns:
            Whether each one is allowed.
        """
        if self.binary:
            return (paid == 0) | (paid == 1)
        low, high, _ = self.as_paid
        margin = 1e-6 * (high - low) if self.bounded else 0
        return jnp.isfinite(paid) & (paid >= low - margin) & (paid <= high + margin)

    def rescaled(self, paid: Array, pulls: Array | int = 1) -> Array:
        """Rescale rewards from their range to [0, 1].

        Args:
            paid: A reward as the environment paid it, or a sum of such rewards.
            pulls: The number of rewards in that sum.

        Returns:
            The sum of the rescaled rewards, from 0 to `pulls`.
        """
        low, high, _ = self.as_paid
        pulls = jnp.asarray(pulls, float)
        return jnp.clip((paid - pulls * low) / (high - low), 0, pulls)

    def shifted(self, reward: Numbers) -> Numbers:
        """Subtract the origin, if there is one.

        Args:
            reward: A reward or a mean, in the user's units.

        Returns:
            The same value as a policy with `units = "shifted"` sees it.
        """
        return reward if self.origin is None else reward - self.origin

    @classmethod
    def of(cls, family: Family, origin: Numbers | None = None, origins: Numbers | None = None) -> "Rewards":
        """Describe the rewards of arms from one family.

        Args:
            family: The family, whose support is the range.
            origin, origins: As in the constructor.

        Returns:
            `Rewards` with that family and range, and with the values of a binomial that has few.
        """
        trials = family.trials if isinstance(family, Binomial) else math.inf
        values = np.arange(trials + 1.0) if trials < MOST_LISTED else None
        return cls(family, *family.support, family.bounded, trials == 1, values, origin, None, origins)


class Game(eqx.Module):
    """The rules of a game, which are all that a policy may know besides its feedback.

    Wrappers set `delayed`, `lag` and `clock`. Under them, an arm that has been pulled can be unobserved.

    Args:
        arms: The number of arms.
        choose: The number m of arms to choose in a round.
        pull: How many of the chosen arms are pulled.
        horizon: The number of rounds, as a float.
        rewards: What is known of the rewards.
        priority: The arms' order in a tie. It is drawn once a run, and is None while a policy is being checked.
        standings: For an oracle only, a function of the round whose values are in the order of the true means.
        delayed: Whether feedback may come late.
        lag: The most rounds by which it is late.
        clock: The number of rounds that the statistics stand for, if some have been forgotten.
        actions: The sets that may be chosen, or None for any m arms.
        set_priority: The listed sets' order in a tie.
        available: Whether each arm is available in this round, if the environment shows that.
        features: The arms' features in this round, in shape [arms, d], if the environment shows them.
    """

    arms: int = eqx.field(static=True)
    choose: int = eqx.field(static=True)
    pull: int = eqx.field(static=True)
    horizon: Numbers
    rewards: Rewards
    priority: Any = None
    standings: Any = None
    delayed: bool = eqx.field(static=True, default=False)
    lag: Numbers = 0
    clock: Array | None = None
    actions: Actions | None = None
    set_priority: Array | None = None
    available: Any = None
    features: Any = None

    def __post_init__(self) -> None:
        if self.rewards.origins is not None:
            origin = self.rewards.origins[..., self.choose - 1]
            self.rewards = dataclasses.replace(self.rewards, origin=origin, origins=None)
        if self.actions is not None and len(self.actions.sets or ()) == math.comb(self.arms, self.choose):
            self.actions = None

    @property
    def settings(self) -> set[Setting]:
        """The ways in which this game departs from choosing any m arms and seeing their rewards."""
        settings: set[Setting] = {self.rewards.clicks} if self.rewards.clicks else set()
        if self.rewards.sleeping:
            settings.add("sleeping")
        if self.actions is not None:
            settings.add("maximiser" if self.actions.sets is None else "listed")
        return settings

    @property
    def is_free(self) -> bool:
        """Whether any m arms may be chosen in every round."""
        return self.actions is None and not self.rewards.sleeping

    @property
    def reachable_arms(self) -> np.ndarray:
        """The arms in order, without those that are in no listed set or are never available."""
        if self.actions is not None and self.actions.sets is not None:
            return np.unique(self.actions.members)
        return np.delete(np.arange(self.arms, dtype=np.int32), self.rewards.never_available)

    @property
    def reachable_count(self) -> int:
        """The number of `reachable_arms`, and at least 1. It is the k of a policy's formula."""
        return max(len(self.reachable_arms), 1)

    @property
    def is_reachable(self) -> np.ndarray:
        """Whether each arm is one of `reachable_arms`."""
        return np.isin(np.arange(self.arms), self.reachable_arms)

    @property
    def over_all_rounds(self) -> "Game":
        """The game in which an arm is available if it can be in any round, as a recommendation needs."""
        return dataclasses.replace(self, available=self.is_reachable if self.rewards.never_available else None)

    def _if_available(self, values: Array) -> Array:
        if self.available is None:
            return values
        return jnp.where(self.available, jnp.maximum(values, jnp.finfo(values.dtype).min), -jnp.inf)

    def best(self, values: Array) -> Array:
        """Find the best set among those that may be chosen in this round.

        Args:
            values: A number for each arm.

        Returns:
            The m arms whose values have the largest sum.
        """
        if self.actions is not None:
            return self.actions.best(values, self.set_priority)
        return top(self._if_available(values), self.choose, self.priority)

    def best_first(self, values: Array, arms: Array) -> Array:
        """Sort the best set by its values.

        Args:
            values: A number for each arm.
            arms: What `best` returned for these values.

        Returns:
            The same arms, in falling order of their values.
        """
        if self.actions is None and self.choose <= MOST_IN_ORDER:
            return arms
        return arms[jnp.argsort(-take(self._if_available(values), arms))]

    def in_positions(self, arms: Array) -> Array:
        """Put the best arm in the most examined position, the next in the next, and so on.

        Args:
            arms: The m chosen arms, best first.

        Returns:
            The arm for each position. The order is unchanged if the chances of examination are not known.
        """
        chances = self.rewards.examination
        if chances is None:
            return arms
        earlier = np.tri(self.choose, k=-1, dtype=bool).T
        ahead = (chances[:, None] > chances[None]) | ((chances[:, None] == chances[None]) & earlier)
        return take(arms, total(ahead.astype(jnp.int32)))

    def choice(self, values: Array) -> Array:
        """Find the `best` arms and, for a ranked list, the order in which to show them.

        Args:
            values: A number for each arm.

        Returns:
            The m arms, ready for a `Choice`.
        """
        arms = self.best(values)
        return self.in_positions(self.best_first(values, arms)) if self.rewards.clicks else arms

    def shortfall(self, gaps: Array, arms: Array) -> Array:
        """Measure what a choice loses against the best set that is allowed in this round.

        Args:
            gaps: Each arm's mean less the m-th largest.
            arms: The chosen arms.

        Returns:
            The best set's total mean less that of the chosen arms, which is at least 0.
        """
        if self.actions is None and self.available is None:
            # A better arm left out costs its gap, and so does a worse one taken. No term is negative.
            return total(put(jnp.maximum(gaps, 0), arms, jnp.maximum(-take(gaps, arms), 0)))
        surplus = self.marks(self.best(gaps)) - self.marks(arms)
        if self.available is not None:
            surplus = jnp.where(self.available, surplus, 0)
        return jnp.maximum(total(surplus.astype(float) * gaps), 0)

    def marks(self, arms: Array) -> Array:
        """Turn a list of arms into a mask.

        Args:
            arms: The arms to mark.

        Returns:
            An integer for each arm of the game, which is 1 for these arms and 0 for the others.
        """
        return put(jnp.zeros(self.arms, jnp.int32), arms, jnp.ones(arms.shape, jnp.int32))


class Choice(NamedTuple):
    """A policy's decision in one round.

    Attributes:
        arms: The `game.choose` distinct arms that are chosen.
        in_order: Whether the first `game.pull` of them are pulled, in place of a uniformly random `game.pull`.
        probabilities: Each chosen arm's chance of being chosen, which comes back in the feedback.
        state: If given, this replaces the policy's state.
    """

    arms: Array
    in_order: Array | bool = False
    probabilities: Array | None = None
    state: Any = None

    def within(self, wrap: Callable[[Any], Any]) -> "Choice":
        """Pass an inner policy's choice on as that of its wrapper.

        Args:
            wrap: A function from the inner policy's state to the wrapper's.

        Returns:
            The same choice, with its state wrapped if it has one.
        """
        return self if self.state is None else self._replace(state=wrap(self.state))


class Feedback(NamedTuple):
    """What a policy learns from one round, with an entry for each pulled arm.

    A place in which nothing was seen has the arm `game.arms`, which does not exist, and the reward 0.

    Attributes:
        arms: The arms that were pulled.
        rewards: Their rewards, in the policy's `units`.
        probabilities: Their chances of being chosen, if the `Choice` stated them.
        features: Their features, in shape [pull, d], if the arms have any.
    """

    arms: Array
    rewards: Array
    probabilities: Array | None = None
    features: Array | None = None
