"""Arms whose means change from round to round."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits import families
from jaxbandits.checks import NeedsFloat64, Numbers, as_floats, is_traced, namespace, require, whole
from jaxbandits.environments.base import MOST_ARMS, Additive, Tally, Truth, Turn, arm_names
from jaxbandits.environments.precision import (
    FAR,
    NOISE_LIMIT,
    gaps_at_margin,
    in_two_parts,
    residuals_of,
    sample_rounds,
)
from jaxbandits.environments.stochastic import Arms, Names, validate_means
from jaxbandits.game import Game, Rewards
from jaxbandits.numerics.floats import is_double
from jaxbandits.numerics.sums import Sum
from jaxbandits.ops import largest, take, total
from jaxbandits.pytrees import as_pytree


class ChangingState(NamedTuple):
    advantages: Sum
    dynamic_regret: Sum
    origin: Array | None
    """The rewards' origin, kept so that a checkpoint records whether it was subtracted from them."""


def _origin(family: families.Family, means: Numbers) -> Numbers | None:
    """A float32 number near the best Gaussian means, which have a row a round, if those are far from 0."""
    if not isinstance(family, families.Gaussian):
        return None
    xp = namespace(family, means)
    centre = xp.median(means.max(-1))
    is_far = abs(centre) > FAR * xp.min(family.sigma)
    if is_traced(is_far):
        return jnp.where(is_far, centre, 0)
    return float(np.float32(centre)) if is_far else None


class Changing(Additive):
    """Arms of one family. `regret` is in means, against the best fixed set so far.

    `dynamic_regret` is against the best set of each round.
    """

    family: families.Family
    origin: Numbers | None = eqx.field(metadata={"derived": True})
    regret_kinds: ClassVar[tuple[str, ...]] = ("regret", "dynamic_regret")

    @abc.abstractmethod
    def means_at(self, t: Array) -> Array:
        """The means in round t, counted from 0."""

    @abc.abstractmethod
    def parts_at(self, t: Array) -> tuple[Array, Array | None]:
        """Those means, and what float32 rounded off them if that is kept."""

    @property
    def rewards(self) -> Rewards:
        return Rewards.of(self.family, None if is_double() else self.origin)

    def truth(self, game: Game, t: Array) -> Truth:
        means, residuals = self.parts_at(t)
        return Truth(means, gaps_at_margin(means, residuals, game.choose))

    def init(self, game: Game, key: Array) -> ChangingState:
        return ChangingState(Sum.zeros(self.arms), Sum.zeros(()), game.rewards.origin)

    def pay(self, state: ChangingState, game: Game, turn: Turn, pulled: Array) -> tuple[ChangingState, Array]:
        (means, residuals), (low, high) = self.parts_at(turn.t), self.family.mean_limits
        # A mean outside the family's range, by more than rounding, makes the regret NaN, which `simulate` reports.
        margin = 1e-6 * largest(jnp.abs(means))
        means = jnp.where((means >= low - margin) & (means <= high + margin), jnp.clip(means, low, high), jnp.nan)
        gaps = gaps_at_margin(means, residuals, game.choose)
        advantages = state.advantages.add(gaps - total(take(gaps, turn.arms)) / game.choose)
        dynamic_regret = state.dynamic_regret.add(game.shortfall(gaps, turn.arms) * (game.pull / game.choose))

        family = jax.tree.map(lambda x: jnp.broadcast_to(x, means.shape), self.family)
        residuals = jnp.zeros_like(means) if residuals is None else residuals
        rewards = family.pay(turn.reward_streams(pulled), game.rewards.shifted(means), residuals, pulled)
        return ChangingState(advantages, dynamic_regret, state.origin), rewards

    def tally(self, state: ChangingState) -> Tally:
        return Tally(state.advantages.value, state.dynamic_regret.value)

    def regrets(self, tally: Tally, chosen: Array, t: Array, game: Game) -> tuple[Array, Array]:
        assert tally.dynamic is not None
        return tally.against_the_best(game), tally.dynamic


def _are_close(means: np.ndarray) -> bool:
    """Whether, in most rows whose means differ, float32 would keep under four digits of the differences."""
    spread = np.ptp(means, axis=-1)
    close = (spread < 1e-3 * np.abs(means).max(-1))[spread > 0]
    return bool(close.size and close.mean() >= 0.5)


def _validate_changes(rounds: Numbers) -> None:
    is_valid = (namespace(rounds).diff(rounds, prepend=0) >= 0) & (rounds % 1 == 0) & (rounds <= 2**31 - 1)
    require("changes", rounds, is_valid, "give whole rounds from 0 to 2^31 - 1, in increasing order")


def _merge_phases(constant: Numbers) -> Numbers:
    """The value that a family's constant has in every phase. A traced one that varies becomes NaN, for `check`."""
    is_same = constant == constant[:1]
    require("The family's constant", constant, is_same, "keep it the same in every phase")
    return jnp.where(is_same.all(0), constant[0], jnp.nan) if is_traced(constant) else constant[0]


class Piecewise(Changing):
    """Play the instances of `phases` one after another, switching in the rounds `changes`.

    The result is one instance. `draw_instances` makes a batch, in which the means and the changes may both differ.

    Args:
        phases: Arms with a row of means for each phase, such as `Bernoulli(rows)`.
        changes: The first round of each phase after the first, counted from 0 and in increasing order. A phase
            that starts in the same round as the next is skipped.

    >>> from jaxbandits import Bernoulli
    >>> swap = Piecewise(Bernoulli([[0.6, 0.4], [0.4, 0.6]]), changes=[500])
    >>> swap.means_at(500).round(1)
    Array([0.4, 0.6], dtype=float32)

    Reference: Garivier and Moulines (2011), https://arxiv.org/abs/0805.3415.
    """

    means: Numbers
    changes: Numbers
    residuals: Numbers = eqx.field(metadata={"derived": True})

    def __init__(self, phases: Arms, changes: Numbers) -> None:
        if not isinstance(phases, Arms) or phases.instances is None:
            raise TypeError(
                f"phases is {phases!r:.80}; give arms with a row of means a phase, such as jb.Bernoulli(rows)."
            )
        rounds = namespace(changes).atleast_1d(as_floats("changes", changes))
        if rounds.shape != (phases.instances - 1,):
            raise ValueError(
                f"changes has shape {rounds.shape}; give {phases.instances - 1} rounds, one between each two phases."
            )
        _validate_changes(rounds)
        self.family = jax.tree.map(_merge_phases, phases.family)
        self.means, self.names = phases.means, phases.names
        # Traced changes are not cast, so that `check` can refuse a fraction once they are concrete.
        self.changes = jnp.atleast_1d(jnp.asarray(changes)) if is_traced(rounds) else rounds.astype(np.int32)
        self.residuals, self.origin = residuals_of(self.means), _origin(self.family, self.means)

    def check(self, horizon: int, choose: int | None = None) -> None:
        if is_traced(self):
            return
        _validate_changes(self.changes)
        validate_means(type(self.family).__name__, self.family, self.means)
        if any(np.isnan(constant).any() for constant in jax.tree.leaves(self.family)):
            raise ValueError(f"A constant of {type(self.family).__name__} varies; keep it the same in every phase.")
        if isinstance(self.family, families.Gaussian) and not is_double():
            # The transpose puts any axis of instances last, where it broadcasts against the origin and sigma.
            margins = np.sort(self.means)[..., -(choose or 1)].T
            if np.any(np.abs(self.rewards.shifted(margins)) >= NOISE_LIMIT * np.min(self.family.sigma, -1)):
                distance = np.ptp(margins, axis=0).max()
                raise NeedsFloat64(f"The phases' means lie {distance:.3g} apart, too far to hold the noise too")

    @property
    def arms(self) -> int:
        return self.means.shape[-1]

    @property
    def instances(self) -> int | None:
        return len(self.means) if self.means.ndim == 3 else None

    def means_at(self, t: Array) -> Array:
        return self.parts_at(t)[0]

    def parts_at(self, t: Array) -> tuple[Array, Array | None]:
        phase = jnp.searchsorted(jnp.asarray(self.changes, int), t, side="right", method="scan_unrolled")
        return jnp.asarray(self.means)[phase], None if is_double() else jnp.asarray(self.residuals)[phase]


class Drifting(Changing):
    """In round t, counted from 0, the arms have the means `function(t)`; by default Bernoulli arms.

    Args:
        function: A JAX function of the round that returns one mean for each arm.
        arms: The number of arms.
        family: The family of the rewards; by default `jb.families.Bernoulli()`.
        names: The arms' names.

    >>> wave = Drifting(lambda t: 0.5 + 0.3 * jnp.sin(t / 1000 + jnp.arange(3)), arms=3)

    Reference: Besbes, Gur and Zeevi (2014),
    https://papers.nips.cc/paper/5378-stochastic-multi-armed-bandit-problem-with-non-stationary-rewards.
    """

    function: Callable[[Array], Array]
    size: int = eqx.field(static=True)
    in_float64: bool = eqx.field(static=True, metadata={"derived": True})
    """Whether the means are so close, for their size, that the function is called in float64."""

    def __init__(
        self,
        function: Callable[[Array], Array],
        arms: int,
        *,
        family: families.Family | None = None,
        names: Names = None,
    ) -> None:
        if not isinstance(family, families.Family | None):
            raise TypeError(f"family is {family!r:.80}; give one such as jb.families.Poisson().")
        self.function, self.size = as_pytree(function), whole("arms", arms, 1, MOST_ARMS)
        self.family, self.names = family or families.Bernoulli(), arm_names(names, self.size)
        means = self._sample_means()
        self.origin = None if means is None else _origin(self.family, means)
        self.in_float64 = self.origin is not None or (means is not None and _are_close(means))

    def _sample_means(self) -> np.ndarray | None:
        """The means in a few early rounds, in float64, unless they are traced."""
        means = sample_rounds(self.means_at)
        if means is None:
            return None
        finite = means[np.isfinite(means).all(-1)]
        return finite if len(finite) else None

    def parts_at(self, t: Array) -> tuple[Array, Array | None]:
        if self.in_float64 and not is_double():
            return in_two_parts(lambda: self.means_at(jnp.asarray(t, int)))
        return self.means_at(t), None

    @property
    def arms(self) -> int:
        return self.size

    def means_at(self, t: Array) -> Array:
        means = jnp.asarray(self.function(t), float)
        if means.shape != (self.size,):
            raise ValueError(
                f"The function returned shape {means.shape}; return one mean for each of {self.size} arms."
            )
        return means
