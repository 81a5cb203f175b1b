"""A run as a record or a stopping rule sees it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.environments import Truth
from jaxbandits.families import Statistics
from jaxbandits.game import Game
from jaxbandits.policies import Policy


class Observations(NamedTuple):
    """Each arm's `pulls`, `total`, `mean` and `variance` so far, in the units of the rewards.

    The mean and the variance are NaN before an arm's first pull. `centred` has the same for the
    rewards less `origin`, which float32 holds more precisely.
    """

    centred: Statistics
    origin: Any

    @property
    def pulls(self) -> Array:
        return self.centred.pulls

    @property
    def total(self) -> Array:
        return self.centred.total + self.pulls * self.origin

    @property
    def mean(self) -> Array:
        return jnp.where(self.pulls > 0, self.centred.mean + self.origin, jnp.nan)

    @property
    def variance(self) -> Array:
        return jnp.where(self.pulls > 0, self.centred.variance, jnp.nan)


class Round(NamedTuple):
    """What happened in one round.

    Attributes:
        arms: The chosen arms.
        rewards: What each of them paid, or NaN if that was not seen.
        scores: Each arm's index or posterior draw, or NaN if the policy has none.
        probabilities: Each arm's chance of being chosen, or NaN if the policy states none.
    """

    arms: Array
    rewards: Array
    scores: Array
    probabilities: Array


@dataclasses.dataclass(frozen=True)
class Run:
    """One run after `t` rounds.

    Attributes:
        t: The rounds played, as an integer.
        statistics: Each arm's `pulls`, `total`, `mean` and `variance`, whatever the policy keeps. Under `Delayed` and
            `Batched`, they cover the feedback that has arrived.
        paid: The same for all pulls so far, including those whose feedback has not arrived.
        state: The policy's state.
        game: The numbers of arms and of choices, the horizon, and the range of the rewards.
        policy: The policy, with its constants.
        recommend: The function behind `recommendation`.
        reveal: The function behind `means` and `gaps`, or None in a stopping rule.
        last: The last `Round`, which `trace` and `Stepper` keep.
    """

    t: Array
    statistics: Observations
    paid: Observations
    state: Any
    game: Game
    policy: Policy
    recommend: Callable[[], Array] = dataclasses.field(repr=False)
    reveal: Callable[[], Truth | None] | None = dataclasses.field(repr=False)
    last: Any = dataclasses.field(repr=False)

    @property
    def recommendation(self) -> Array:
        """The `choose` arms that the policy recommends, or else those with the best sample means."""
        return self.recommend()

    @property
    def means(self) -> Array:
        """The arms' true means in the last round. A stopping rule may not see them."""
        return self._truth().means

    @property
    def gaps(self) -> Array:
        """Each true mean less the `choose`-th largest, which is precise where the means are not."""
        return self._truth().gaps

    def _truth(self) -> Truth:
        if self.reveal is None:
            raise ValueError("A stopping rule does not see the true means; use run.statistics.mean.")
        truth = self.reveal()
        if truth is None:
            raise ValueError("These arms have no means, so a record cannot use them; leave it out.")
        return truth
