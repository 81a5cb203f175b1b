"""The base for policies that draw arms from stated probabilities."""

import abc
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.game import Choice, Feedback, Game, Setting
from jaxbandits.numerics.keys import Stream, below
from jaxbandits.numerics.selection import locate
from jaxbandits.numerics.sums import Sum
from jaxbandits.ops import largest, put, take, total
from jaxbandits.policies.base import Explanation, Policy, require_single_play

# Probabilities become integers out of this many, which add up exactly and in any order.
_TICKETS = 1e9


class Normaliser(NamedTuple):
    """A constant to subtract from the gains, and limits that the search for it may keep."""

    value: Array
    limits: tuple[Array, Array]


class Gains(NamedTuple):
    """The estimated gains, the largest of them, and what `normalise` last returned."""

    sums: Sum
    best: Array
    normaliser: Normaliser | None


class ProbabilityPolicy(Policy):
    """Draw one arm from `probabilities`, a function of importance-weighted estimates of the gains.

    A pull adds reward / probability to its arm's gain. `probabilities` gets the gains less the
    largest, so they stay precise however long the run.

    >>> import jax
    >>> class Boltzmann(ProbabilityPolicy):
    ...     rate: float = 0.01
    ...
    ...     def probabilities(self, gains, t, game):
    ...         return 0.9 * jax.nn.softmax(self.rate * gains) + 0.1 / game.arms

    Reference: Audibert and Bubeck (2009), Figures 1 and 2, https://enpc.hal.science/hal-00834882.
    """

    settings: ClassVar[frozenset[Setting]] = frozenset()

    @abc.abstractmethod
    def probabilities(self, gains: Array, t: Array, game: Game) -> Array:
        """Compute the distribution from which this round's arm is drawn.

        Args:
            gains: Each arm's estimated gain, less the largest and less any constant from `normalise`.
            t: The number of rounds already played, as a float.
            game: The rules of the game.

        Returns:
            Each arm's probability. They must sum to 1.
        """

    def estimate(self, reward: Array, probability: Array, t: Array, game: Game) -> Array:
        """Estimate the gain from one pull.

        Args:
            reward: The reward, in the policy's `units`.
            probability: The chance with which the arm was drawn.
            t: The number of rounds already played, as a float.
            game: The rules of the game.

        Returns:
            What to add to the arm's gain; by default reward / probability.
        """
        return reward / probability

    def normalise(self, gains: Array, previous: Normaliser | None, t: Array, game: Game) -> Normaliser | None:
        """Find a constant to subtract from the gains before `probabilities` gets them, as `INF` does.

        Args:
            gains: Each arm's estimated gain, less the largest.
            previous: The last round's answer, from which a search can start, or None at first.
            t: The number of rounds already played, as a float.
            game: The rules of the game.

        Returns:
            A `Normaliser` whose `value` is the constant, or by default None.
        """
        return None

    def check(self, game: Game) -> None:
        require_single_play(self, game)
        super().check(game)

    def init(self, game: Game, key: Array) -> Gains:
        return Gains(
            Sum.zeros(game.arms), jnp.zeros(()), self.normalise(jnp.zeros(game.arms), None, jnp.zeros(()), game)
        )

    def distribution(self, state: Gains, game: Game, t: Array) -> Array:
        """Call `probabilities` on the gains in a state.

        Args:
            state: The policy's state.
            game: The rules of the game.
            t: The number of rounds already played.

        Returns:
            Each arm's probability.
        """
        gains = state.sums.minus(state.best)
        if state.normaliser is not None:
            gains = gains - state.normaliser.value
        return self.probabilities(gains, jnp.asarray(t, float), game)

    def select(self, state: Gains, game: Game, t: Array, key: Array) -> Choice:
        probabilities = self.distribution(state, game, t)
        tickets = jnp.where(probabilities >= 0, probabilities * _TICKETS + 0.5, -_TICKETS).astype(jnp.int32)
        issued = total(tickets)
        drawn = below(Stream.of(key).first, issued)
        # Anything but a distribution yields an arm that does not exist, which the engine reports.
        arms = jnp.where(
            jnp.abs(issued.astype(float) - _TICKETS) < _TICKETS / 1000, locate(tickets, drawn[None]), game.arms
        )
        return Choice(arms, probabilities=take(probabilities, arms))

    def explain(self, state: Gains, game: Game, t: Array, key: Array) -> Explanation:
        return None, self.distribution(state, game, t)

    def update(self, state: Gains, game: Game, t: Array, feedback: Feedback, key: Array) -> Gains:
        assert feedback.probabilities is not None
        t = jnp.asarray(t, float)
        estimates = self.estimate(feedback.rewards, feedback.probabilities, t, game)
        sums = put(state.sums, feedback.arms, take(state.sums, feedback.arms).add(estimates))
        best = largest(sums.high)
        if state.normaliser is None:
            return Gains(sums, best, None)
        previous = state.normaliser._replace(value=state.normaliser.value + (state.best - best))
        return Gains(sums, best, self.normalise(sums.minus(best), previous, t + 1, game))
