"""Indices built on a one-parameter family's divergence or posterior."""

import math
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.checks import Domain, Numbers
from jaxbandits.families import Bernoulli, Binomial, Family, Gaussian, Poisson, Statistics
from jaxbandits.game import Game
from jaxbandits.ops import largest, log
from jaxbandits.policies.base import Constant, constant, require_single_play
from jaxbandits.policies.exploration import Exploration, Function, require_one_formula, resolved
from jaxbandits.policies.family import FamilyPolicy
from jaxbandits.policies.index import IndexPolicy
from jaxbandits.policies.posterior import PosteriorPolicy
from jaxbandits.policies.unbounded import supports_unbounded
from jaxbandits.pytrees import as_pytree

# The quantile solver loses accuracy at smaller shapes.
_SHAPE_DOMAIN = Domain(0.5, unit=0.5)


class KLCUCB(FamilyPolicy, IndexPolicy):
    """Choose the m arms with the largest sup{q : N * KL(mean, q) <= f(t)}.

    N is an arm's number of pulls, and f(t) = max(0, scale * log t + c * log log t) with t at least 3. With m =
    1 this is KL-UCB.

    Args:
        c: The weight of log log t.
        scale: The weight of log t, at least 0.
        f: A function `f(t, pulls)`, such as `Plus()`, that replaces the formula. Then leave `c` and `scale` out.
        family: The reward family whose KL is used; by default the environment's.

    >>> sweep = [KLCUCB(c=c) for c in (0, 1, 3)]

    Reference: Luedtke, Kaufmann and Chambaz (2016), equation 11 and Theorem 3, https://hal.science/hal-01338733v1.
    """

    c: Constant = constant(0.0, unit=1)
    scale: Constant = constant(1.0, low=0, unit=0.25)
    f: Function | None = eqx.field(default=None, converter=as_pytree)
    leaps: ClassVar[bool] = True
    counts_pulls: ClassVar[bool] = True

    def __check_init__(self) -> None:
        require_one_formula(self)

    def resolve(self, game: Game) -> Self:
        return self.replace(f=resolved(self.f, game))

    def exploration(self, game: Game) -> Exploration:
        return Exploration(self.scale, self.c, self.f)

    def index(self, statistics: Statistics, t: Array, game: Game) -> Array:
        return self.assumed(game).bound_rank(statistics, self.exploration(game).budget(t, statistics.pulls))

    def score_of(self, index: Array, statistics: Statistics, game: Game) -> Array:
        return self.assumed(game).bound_of_rank(index)

    def monotone_from(self, t: Array, game: Game) -> Array | bool:
        return self.exploration(game).never_falls_from(t)

    def leap_obstacle(self, game: Game) -> str | None:
        return self.exploration(game).leap_obstacle(self.name, game) or super().leap_obstacle(game)


class IMED(FamilyPolicy, IndexPolicy):
    """Choose the arm with the least N * KL(mean, best mean) + scale * log N.

    The KL is that of `family`. On bounded rewards of no family it is the Bernoulli one, which is at
    most the paper's K_inf and so explores more; `EmpiricalIMED` uses K_inf itself.

    Args:
        scale: The weight of log N, where N is an arm's number of pulls.
        family: The reward family whose KL is used; by default the environment's.

    >>> IMED().scale
    1.0

    Reference: Honda and Takemura (2015), https://jmlr.org/papers/v16/honda15a.html.
    """

    scale: Constant = constant(1.0, low=0)
    scores_in_reward_units: ClassVar[bool] = False
    scores_unobserved: ClassVar[bool] = True
    counts_pulls: ClassVar[bool] = True

    def check(self, game: Game) -> None:
        require_single_play(self, game)
        super().check(game)

    def index(self, statistics: Statistics, t: Array, game: Game) -> Array:
        family, observed = self.assumed(game), statistics.counts > 0
        pulls = jnp.where(observed, statistics.pulls, 1)
        # A discounted mean can round to just outside the range.
        mean = jnp.clip(statistics.mean, *family.support)
        best = largest(jnp.where(observed, mean, -jnp.inf))
        if isinstance(family, Binomial):
            # The divergence is the same between the rates of failure, which are precise near the top.
            missed = jnp.minimum(statistics.shortfall(family.trials) / pulls, family.trials)
            near_top = best > 0.99 * family.trials
            mean = jnp.where(near_top, missed, mean)
            best = jnp.where(near_top, -largest(jnp.where(observed, -missed, -jnp.inf)), best)
        return jnp.where(observed, -(pulls * family.kl(mean, best) + self.scale * log(pulls)), jnp.inf)


class BayesUCB(PosteriorPolicy):
    """Choose the m arms with the largest upper quantile of their posteriors.

    The quantile leaves above it the probability p = min(1/2, 1 / (t^scale * (log n)^c)), for the horizon n.

    Bounded rewards are rescaled to [0, 1], and have the posterior Beta(alpha + S, beta + N - S), where
    S is the sum of an arm's N rewards. Unbounded rewards have their family's posterior, as in `Thompson`.
    On Gaussian arms, under the default flat prior, the index is mean + sigma z / sqrt(N), where z is the
    standard normal quantile of order 1 - p.

    Args:
        c: The power of log n in that probability.
        scale: The power of t in that probability, at least 0.
        alpha: The prior's first constant; by default the family's own. For a Beta or Poisson prior it is at least 0.5.
        beta: The prior's second constant; by default the family's own. For a Beta prior it is at least 0.5.
        family: The reward family whose posterior is used; by default Bernoulli for bounded rewards, and otherwise the
            environment's.

    >>> BayesUCB(c=5).scale
    1.0

    Reference: Kaufmann, Cappé and Garivier (2012), https://proceedings.mlr.press/v22/kaufmann12.html.
    """

    c: Constant = constant(0.0, unit=1)
    scale: Constant = constant(1.0, low=0, unit=0.25)
    alpha: Numbers = constant(None)
    beta: Numbers = constant(None)
    plays_unbounded: ClassVar[bool] = True
    leaps: ClassVar[bool] = True
    counts_pulls: ClassVar[bool] = True

    def assumed(self, game: Game) -> Family:
        if self.family is None and (game.rewards.bounded or not supports_unbounded(self)):
            return Bernoulli()
        return super().assumed(game)

    def domain(self, name: str, game: Game) -> Domain:
        family = self.assumed(game)
        shape_names = ("alpha", "beta") if isinstance(family, Binomial) else ("alpha",) * isinstance(family, Poisson)
        return _SHAPE_DOMAIN if name in shape_names else super().domain(name, game)

    def default_params(self, game: Game) -> list[str]:
        # An improper prior (beta = 0) stays so, which keeps the policy independent of the rewards' units.
        return super().default_params(game) if np.any(self.beta) else ["c", "scale"]

    def working_size(self, game: Game) -> int:
        return (1 if isinstance(self.assumed(game), Gaussian) else 4) * super().working_size(game)

    def leap_obstacle(self, game: Game) -> str | None:
        if type(family := self.assumed(game)) not in (Bernoulli, Binomial):
            return f"{self.name} leaps only with a Bernoulli or binomial family, not {type(family).__name__}"
        return super().leap_obstacle(game)

    def cache(self, statistics: Statistics, game: Game) -> Any:
        return self.assumed(game).cache_quantile_terms(statistics, *self.get_prior(game))

    def index(self, statistics: Statistics, t: Array, game: Game) -> Array:
        depth = self.scale * log(jnp.maximum(t, 1)) + self.c * log(log(jnp.maximum(game.horizon, 3)))
        alpha, beta = self.get_prior(game)
        return self.assumed(game).compute_quantile_rank(statistics, alpha, beta, jnp.maximum(depth, math.log(2)))
