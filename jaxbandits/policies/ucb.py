"""Indices that add a closed-form bonus to the mean."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandits.families import Gaussian, Statistics
from jaxbandits.game import Game
from jaxbandits.ops import log
from jaxbandits.policies.base import Constant, Units, constant
from jaxbandits.policies.index import IndexPolicy
from jaxbandits.policies.unbounded import supports_unbounded


class SubGaussianPolicy(IndexPolicy):
    """An index policy whose bonus depends on the rewards only through their sub-Gaussian constant.

    By Hoeffding's lemma that is 1/2 for rewards in [0, 1]. Multiplied by 2 sigma, the same bonus
    therefore has the same tail bound on a Gaussian arm with standard deviation sigma.
    """

    def _get_sigma(self, game: Game) -> Array | None:
        """Each arm's sigma, or None if the bonus is not scaled, as in a subclass that sets its own `units`."""
        family = game.rewards.family
        if game.rewards.bounded or self.units != "unit" or not isinstance(family, Gaussian):
            return None
        return family.sigma if supports_unbounded(self) else None

    def reward_units(self, game: Game) -> Units:
        return self.units if self._get_sigma(game) is None else "shifted"

    def scale_bonus(self, bonus: Array, game: Game) -> Array:
        """Multiply every arm's bonus by 2 sigma on Gaussian arms, and otherwise return it unchanged."""
        sigma = self._get_sigma(game)
        return bonus if sigma is None else 2 * sigma * bonus


class UCB1(SubGaussianPolicy):
    """Choose the m arms with the largest mean + sqrt(scale * log t / N).

    N is an arm's number of pulls, and bounded rewards are rescaled to [0, 1], where they are
    sub-Gaussian with sigma = 1/2. On Gaussian arms the index is therefore

    mean + 2 sigma sqrt(scale * log t / N),

    with each arm's own sigma. That is Lattimore and Szepesvári's mean + sigma sqrt(2 log(1 / delta) / N)
    with delta = t^(-2 scale). The default has delta = t^-4, and `UCB1(0.5)` has the asymptotically
    optimal bonus sigma sqrt(2 log t / N).

    Args:
        scale: The weight of log t, at least 0.

    >>> UCB1().scale
    2.0

    Reference: Audibert and Bubeck (2009), Theorem 2, https://enpc.hal.science/hal-00834882, after Auer, Cesa-Bianchi
    and Fischer (2002), https://doi.org/10.1023/A:1013689704352; Lattimore and Szepesvári (2020), chapters 7 and 8,
    https://doi.org/10.1017/9781108571401.
    """

    scale: Constant = constant(2.0, low=0)
    plays_unbounded: ClassVar[bool] = True
    leaps: ClassVar[bool] = True
    counts_pulls: ClassVar[bool] = True

    def cache(self, statistics: Statistics, game: Game) -> tuple[Array, Array]:
        return statistics.mean, 1 / jnp.sqrt(statistics.pulls)

    def index(self, statistics: Statistics, t: Array, game: Game) -> Array:
        mean, width = statistics.cached
        return mean + jnp.sqrt(self.scale * log(jnp.maximum(t, 1))) * self.scale_bonus(width, game)


class MOSS(SubGaussianPolicy):
    """Choose the m arms with the largest mean + sqrt(scale * max(log(inside * n / (k N)), 0) / N).

    k is the number of arms, and n the horizon or, if `anytime`, the rounds played so far. Bounded
    rewards are rescaled to [0, 1]. On Gaussian arms the bonus is multiplied by 2 sigma, as in `UCB1`, so
    the default is Lattimore and Szepesvári's mean + sigma sqrt(4 max(log(n / (k N)), 0) / N).

    Args:
        scale: The weight of the logarithm, at least 0.
        inside: The factor inside the logarithm, above 0.
        anytime: Whether n is the number of rounds played so far, so that the horizon need not be known.

    >>> MOSS(scale=0.5, inside=2).inside
    2.0

    Reference: Audibert and Bubeck (2009), Figure 3 and Remark 3, https://enpc.hal.science/hal-00834882; Degenne and
    Perchet (2016), https://proceedings.mlr.press/v48/degenne16.html; Lattimore and Szepesvári (2020), chapter 9,
    https://doi.org/10.1017/9781108571401.
    """

    scale: Constant = constant(1.0, low=0)
    inside: Constant = constant(1.0, low=0, strict=True)
    anytime: bool = eqx.field(default=False, static=True)
    plays_unbounded: ClassVar[bool] = True
    leaps: ClassVar[bool] = True
    counts_pulls: ClassVar[bool] = True

    def _compute_bonus(self, statistics: Statistics, rounds: Array, game: Game) -> Array:
        ratio = self.inside * rounds / (game.reachable_count * statistics.pulls)
        return jnp.sqrt(self.scale * jnp.maximum(log(ratio), 0) / statistics.pulls)

    def cache(self, statistics: Statistics, game: Game) -> Array | tuple[Array, Array] | None:
        if self.anytime:
            return None
        mean, bonus = statistics.mean, self._compute_bonus(statistics, game.horizon, game)
        # `statistics` may hold only the pulled arms, so a sigma for each arm is applied in `index`.
        return mean + bonus if self._get_sigma(game) is None else (mean, bonus)

    def index(self, statistics: Statistics, t: Array, game: Game) -> Array:
        if self.anytime:
            mean, bonus = statistics.mean, self._compute_bonus(statistics, t, game)
        elif self._get_sigma(game) is None:
            return statistics.cached
        else:
            mean, bonus = statistics.cached
        return mean + self.scale_bonus(bonus, game)


class UCBV(IndexPolicy):
    """Choose the m arms with the largest mean + sqrt(2 V E / N) + 3 c E / N, where E = scale * log t.

    V is the variance of an arm's rewards.

    Args:
        scale: The weight of log t in E, at least 0.
        c: The weight of the last term, at least 0.

    >>> UCBV(scale=1.2).c
    1.0

    Reference: Audibert, Munos and Szepesvári (2009), https://doi.org/10.1016/j.tcs.2009.01.016.
    """

    scale: Constant = constant(1.0, low=0)
    c: Constant = constant(1.0, low=0, unit=0.1)
    uses_variance: ClassVar[bool] = True
    counts_pulls: ClassVar[bool] = True

    def index(self, statistics: Statistics, t: Array, game: Game) -> Array:
        level = self.scale * log(jnp.maximum(t, 1)) / statistics.pulls
        return statistics.mean + jnp.sqrt(2 * statistics.variance * level) + 3 * self.c * level


class UCBTuned(IndexPolicy):
    """Choose the m arms with the largest mean + sqrt(L * min(1/4, V + sqrt(2 L))), where L = scale * log t / N.

    V is the variance of an arm's rewards.

    Args:
        scale: The weight of log t in L, at least 0.

    >>> UCBTuned().scale
    1.0

    Reference: Auer, Cesa-Bianchi and Fischer (2002), https://doi.org/10.1023/A:1013689704352.
    """

    scale: Constant = constant(1.0, low=0)
    uses_variance: ClassVar[bool] = True
    counts_pulls: ClassVar[bool] = True

    def index(self, statistics: Statistics, t: Array, game: Game) -> Array:
        level = self.scale * log(jnp.maximum(t, 1)) / statistics.pulls
        return statistics.mean + jnp.sqrt(level * jnp.minimum(statistics.variance + jnp.sqrt(2 * level), 0.25))
