"""Arms whose means are linear in features that the policy sees."""

from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits import families
from jaxbandits.checks import NeedsFloat64, Numbers, as_floats, namespace, require
from jaxbandits.environments.base import Context, Environment, Outcome, Truth, Turn, arm_names, check_arm_shape
from jaxbandits.environments.precision import NOISE_LIMIT, sample_instances
from jaxbandits.environments.stochastic import Names
from jaxbandits.game import Game, Rewards
from jaxbandits.numerics.continuous import normal
from jaxbandits.numerics.floats import is_double
from jaxbandits.numerics.products import weighted_sum
from jaxbandits.ops import nth_largest, take
from jaxbandits.pytrees import as_pytree

# A round's code grows with the dimension, and its time with the square.
MOST_DIMENSIONS = 256


def _are_gaps_unresolved(terms: np.ndarray, sigma: float, choose: int) -> bool:
    """Whether float32 keeps under three digits of gaps that matter, given terms of shape [..., arms, d].

    A gap matters if the noise is rounded as much, or if in most rounds and instances no gap is resolved.
    """
    means, magnitudes = terms.sum(-1), np.abs(terms).sum(-1)
    margin_arm = np.argsort(means)[..., -choose, None]
    gaps = np.abs(means - np.take_along_axis(means, margin_arm, -1))
    magnitudes = np.maximum(magnitudes, np.take_along_axis(magnitudes, margin_arm, -1))
    # A smaller gap is a tie, up to float64's rounding.
    is_gap = gaps > 1e-14 * magnitudes
    is_unresolved = is_gap & (magnitudes > NOISE_LIMIT * gaps)
    is_round_unresolved = is_gap.any(-1) & (is_unresolved == is_gap).all(-1)
    return bool(np.any(is_unresolved & (magnitudes > NOISE_LIMIT * sigma)) or is_round_unresolved.mean() >= 0.5)


class Linear(Environment):
    """An arm with the features x pays x . theta, plus normal noise.

    A policy sees every arm's features, in `game.features`, before it chooses. A round's regret is
    against the arms that are best for that round's features.

    Args:
        theta: The unknown weights, in shape [d] or [instances, d].
        features: An array of shape [arms, d], or `function(t, key)` that gives one for each round. The keys are the
            same under every policy.
        sigma: The standard deviation of the noise.
        names: The arms' names.

    >>> Linear([1, 0], features=[[1, 0], [0, 1], [0.7, 0.7]]).arms
    3
    >>> fresh = Linear([1, 0], lambda t, key: jax.random.normal(key, (10, 2)))

    Reference: Abbasi-Yadkori, Pál and Szepesvári (2011), "Improved algorithms for linear stochastic bandits",
    https://papers.nips.cc/paper/4417-improved-algorithms-for-linear-stochastic-bandits.
    """

    theta: Numbers
    features: Numbers | Callable[[Array, Array], Array]
    family: families.Gaussian
    size: int = eqx.field(static=True)

    instance_fields: ClassVar = ("theta",)

    def __init__(
        self,
        theta: Numbers,
        features: Numbers | Callable[[Array, Array], Array],
        sigma: float = 1.0,
        *,
        names: Names = None,
    ) -> None:
        self.theta, self.family = as_floats("theta", theta), families.Gaussian(sigma)
        check_arm_shape("theta", self.theta.shape, "[d] or [instances, d]", (1, 2))
        require("theta", self.theta, namespace(self.theta).isfinite(self.theta), "give a finite number")
        dimensions = self.theta.shape[-1]
        if dimensions > MOST_DIMENSIONS:
            raise ValueError(f"theta has {dimensions} entries; give at most {MOST_DIMENSIONS}.")
        if np.ndim(self.family.sigma):
            raise ValueError(f"sigma is {sigma!r:.60}; give one number for all arms.")
        if callable(features):
            self.features = function = as_pytree(features)
            shape = jax.eval_shape(lambda: jnp.asarray(function(jnp.zeros((), int), jax.random.key(0)))).shape
        else:
            self.features = values = as_floats("features", features)
            require("features", values, namespace(values).isfinite(values), "give a finite number")
            shape = values.shape
        if len(shape) != 2 or shape[1] != dimensions or not shape[0]:
            raise ValueError(
                f"features has shape {shape}; give [arms, {dimensions}], a column for each entry of theta."
            )
        self.size, self.names = shape[0], arm_names(names, shape[0])

    @property
    def arms(self) -> int:
        return self.size

    @property
    def instances(self) -> int | None:
        return len(self.theta) if self.theta.ndim == 2 else None

    @property
    def rewards(self) -> Rewards:
        return Rewards(self.family, -np.inf, np.inf, bounded=False, dimensions=self.theta.shape[-1])

    def check(self, horizon: int, choose: int | None = None) -> None:
        terms = None if is_double() else sample_instances(self, Linear._compute_terms)
        if terms is not None and _are_gaps_unresolved(terms, np.min(self.family.sigma), choose or 1):
            raise NeedsFloat64(
                f"The terms of features . theta reach {np.abs(terms).max():.3g}, too large to resolve the arms' gaps"
            )

    def _compute_features(self, t: Array, key: Array) -> Array:
        return jnp.asarray(self.features(t, key) if callable(self.features) else self.features, float)

    def _compute_terms(self, t: Array, key: Array) -> Array:
        return self._compute_features(t, key) * self.theta[None]

    def show(self, state: None, game: Game, t: Array, key: Array) -> Context:
        return Context(features=self._compute_features(t, key))

    def truth(self, game: Game, t: Array) -> Truth:
        assert game.features is not None
        means = weighted_sum(self.theta, game.features.T)
        return Truth(means, means - nth_largest(means, game.choose))

    def step(self, state: None, game: Game, turn: Turn) -> tuple[None, Outcome]:
        means, gaps = self.truth(game, turn.t)
        slots, pulled = turn.pulled(game)
        rewards = take(means, pulled) + self.family.sigma * normal(turn.reward_streams(pulled))
        regret = game.shortfall(gaps, turn.arms) * (game.pull / game.choose)
        return state, Outcome(rewards, regret, slots=slots)
