"""Policies that fit the rewards as a linear function of the arms' features."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.checks import NeedsFloat64, is_traced
from jaxbandits.game import Feedback, Game
from jaxbandits.numerics.continuous import normal
from jaxbandits.numerics.floats import is_double
from jaxbandits.numerics.keys import Stream
from jaxbandits.numerics.products import weighted_sum
from jaxbandits.numerics.sums import Sum
from jaxbandits.ops import largest, repeat, take, total
from jaxbandits.policies.base import Constant, Units, constant
from jaxbandits.policies.ranking import Ranking, RankingPolicy

# The first update shrinks the root by the factor |x| / sqrt(ridge), which multiplies its relative rounding error.
_MAX_ROOT_ERROR = 0.05


class Regression(NamedTuple):
    """Ridge regression: the estimate `theta`, and a `root` S of the inverse of V, with S S^T = V^-1.

    V^-1 itself would lose its small directions to rounding in float32, and could stop being positive.
    """

    theta: Sum
    root: Sum

    @classmethod
    def prior(cls, dimensions: int, ridge: Constant) -> "Regression":
        root = jnp.eye(dimensions) / jnp.sqrt(ridge)
        return cls(Sum.zeros(dimensions), Sum(root, jnp.zeros_like(root)))

    def observe(self, features: Array, reward: Array) -> "Regression":
        """Potter's square-root update, in d^2 steps."""
        root = self.root.value
        whitened = weighted_sum(features, root)
        direction = weighted_sum(whitened, root.T)
        variance = 1 + weighted_sum(whitened, whitened)
        error = reward - weighted_sum(features, self.theta.value)
        shrinkage = 1 / (variance + jnp.sqrt(variance))
        return Regression(
            self.theta.add(direction * (error / variance)),
            self.root.add(-(shrinkage * direction)[:, None] * whitened[None]),
        )


class _LinearPolicy(RankingPolicy):
    ridge: Constant = constant(1.0, low=0, strict=True)

    units: ClassVar[Units] = "raw"
    opening: ClassVar[bool] = False

    def check(self, game: Game) -> None:
        if game.rewards.dimensions is None:
            raise ValueError(
                f"{self.name} needs arms with features, as Linear has; use KLCUCB() or Thompson(). "
                "An environment of your own announces them with `dimensions` in its rewards."
            )
        super().check(game)
        if game.features is not None and not is_traced((game.features, self.ridge)):
            self._require_precision(np.linalg.norm(game.features, axis=-1).max())

    def _require_precision(self, feature_norm: float) -> None:
        shrinkage = feature_norm / np.sqrt(self.ridge)
        reason = f"{self.name} cannot fit features of norm {feature_norm:.3g} with ridge={self.ridge:.3g}"
        if shrinkage * np.finfo(np.float64).eps > _MAX_ROOT_ERROR:
            raise ValueError(f"{reason}, even in float64; scale the features down, or raise ridge.")
        if shrinkage * np.finfo(np.float32).eps > _MAX_ROOT_ERROR and not is_double():
            raise NeedsFloat64(reason)

    def working_size(self, game: Game) -> int:
        dimensions = game.rewards.dimensions or 1
        return dimensions * (game.arms + dimensions)

    def init(self, game: Game, key: Array) -> Regression:
        return Regression.prior(game.rewards.dimensions or 1, self.ridge)

    def recommend(self, state: Regression, game: Game) -> Array:
        return game.best(weighted_sum(state.theta.value, jnp.asarray(game.features).T))

    def update(self, state: Regression, game: Game, t: Array, feedback: Feedback, key: Array) -> Regression:
        # A row of zeros, for an arm that was not seen, changes nothing.
        seen = feedback.arms < game.arms
        assert feedback.features is not None
        rows = jnp.where(seen[:, None], feedback.features, 0), jnp.where(seen, feedback.rewards, 0)
        if len(seen) == 1:
            return state.observe(rows[0][0], rows[1][0])
        return repeat(len(seen), lambda slot, state: state.observe(*(x[0] for x in take(rows, slot[None]))), state)


class LinUCB(_LinearPolicy):
    """Choose the m arms with the largest x . theta + alpha * sqrt(x V^-1 x).

    V = ridge * I + the sum of x x^T over past pulls, and theta = V^-1 * the sum of reward * x.
    There is no opening.

    Args:
        alpha: The width of the bound.
        ridge: The weight of the prior at 0.

    >>> LinUCB(alpha=0.5).ridge
    1.0

    Reference: Li, Chu, Langford and Schapire (2010), https://arxiv.org/abs/1003.0146, with one theta for all arms.
    """

    alpha: Constant = constant(1.0, low=0)

    def __init__(self, alpha: Constant = 1.0, ridge: Constant = 1.0) -> None:
        self.alpha, self.ridge = alpha, ridge

    def rank(self, state: Regression, game: Game, t: Array, key: Array) -> Ranking:
        columns = jnp.asarray(game.features).T
        whitened = weighted_sum(state.root.value[:, :, None], columns[:, None])
        bounds = weighted_sum(state.theta.value, columns) + self.alpha * jnp.sqrt(total(jnp.square(whitened)))
        # An arm awaits feedback if no reward bears on its features, and it outranks every arm for which one does.
        changes = total(jnp.abs(state.root.value - self.init(game, key).root.value))
        is_fitted = weighted_sum(changes, jnp.abs(columns)) > 0
        waiting = ~is_fitted & (bounds >= largest(jnp.where(is_fitted, bounds, -jnp.inf)))
        return Ranking(bounds, lambda: bounds, waiting)


class LinearThompson(_LinearPolicy):
    """Draw one theta from Normal(the estimate, scale^2 * V^-1), and choose the m arms with the largest x . theta.

    V and the estimate are as for `LinUCB`. With scale = sigma, the noise's standard deviation, the draw is from
    the exact posterior under the prior theta ~ Normal(0, sigma^2 / ridge * I).

    Args:
        scale: The spread of the draw.
        ridge: The weight of the prior at 0.

    >>> LinearThompson(scale=0.5).ridge
    1.0

    Reference: Agrawal and Goyal (2013), https://arxiv.org/abs/1209.3352.
    """

    scale: Constant = constant(1.0, low=0)

    def __init__(self, scale: Constant = 1.0, ridge: Constant = 1.0) -> None:
        self.scale, self.ridge = scale, ridge

    def rank(self, state: Regression, game: Game, t: Array, key: Array) -> Ranking:
        root = state.root.value
        noise = normal(Stream.of(key).branch(jnp.arange(len(root))))
        theta = state.theta.value + self.scale * weighted_sum(noise, root.T)
        draws = weighted_sum(theta, jnp.asarray(game.features).T)
        return Ranking(draws, lambda: draws)
