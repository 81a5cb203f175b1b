"""An index of each arm's posterior and the rounds left, made to be tuned."""

import itertools
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits import families
from jaxbandits.checks import Domain, Numbers
from jaxbandits.families import Statistics
from jaxbandits.game import Game
from jaxbandits.ops import log, log1p, nth_largest
from jaxbandits.policies.base import constant
from jaxbandits.policies.family import FamilyPolicy
from jaxbandits.policies.index import IndexPolicy
from jaxbandits.pytrees import as_pytree

# A row for each of 1, time, skew, novelty and lead, times itself and the features after it.
_WEIGHTS = (
    *(0.732, 0.197, -0.02, -0.152, 0.0),
    *(0.013, -0.029, 0.06, 0.0),
    *(-0.013, 0.011, 0.0),
    *(-0.05, 0.0),
    0.0,
)


class Posterior(NamedTuple):
    """Each arm's posterior, on the scale of the family's natural parameter."""

    location: Array
    deviation: Array
    observations: Array
    """The pulls, plus as many as the prior is worth."""
    skew: Array
    """From -1 to 1."""


class LearnedIndex(FamilyPolicy, IndexPolicy):
    """Choose the m arms with the largest location + z * deviation of their posteriors.

    z = sqrt(x) * (quadratic(features) + f(features)), with x = log(1 + pulls left / n)

    An arm has n observations, its prior's included. The bonus falls to 0 in the last round, since
    nothing can then be learned. For a Beta(a, b) posterior the location is log(a / b) and the
    deviation is sqrt(1 / a + 1 / b); for a Gaussian one they are its mean and standard deviation.

    The four features are of order 1:

    - time, 3 (x - 3) / (x + 3);
    - skew, 4 (b - a) / sqrt(n (n + a b)), or 0 for a Gaussian;
    - novelty, 4 / sqrt(n + 1) - 1.5;
    - lead, 0.5 + 2 tanh((location - m-th largest location) / (2 deviation)).

    Args:
        weights: The quadratic's 15 coefficients, of the products of two out of 1 and the features,
            in that order. The default is a least-squares fit to the Gittins index of Bernoulli arms.
        alpha, beta: The prior, as in `Thompson`. There is no opening, but under a Gaussian's flat
            prior an arm with no pull comes first.
        f: A network or any other function, from one arm's vector of features to one number.
        family: Bernoulli, binomial or Gaussian; by default the environment's.

    >>> for_low_rates = LearnedIndex(alpha=1, beta=30)

    Reference: it imitates the finite-horizon Gittins index; see Niño-Mora (2011), "Computing a classic
    index for finite-horizon bandits", https://doi.org/10.1287/ijoc.1100.0398.
    """

    weights: Numbers = constant(None, unit=0.25, vector=True)
    alpha: Numbers = constant(None, per_arm=True)
    beta: Numbers = constant(None, per_arm=True)
    f: Callable[[Array], Array] | None = eqx.field(default=None, converter=as_pytree)

    opening: ClassVar[bool] = False
    scores_unobserved: ClassVar[bool] = True
    counts_pulls: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.weights is not None and np.shape(self.weights) != np.shape(_WEIGHTS):
            raise ValueError(f"{self.name}'s weights has shape {np.shape(self.weights)}; give {len(_WEIGHTS)} numbers.")

    def assumed(self, game: Game) -> families.Family:
        family = super().assumed(game)
        # The features are those of the Bernoulli posterior, on the whole range.
        return families.Bernoulli() if isinstance(family, families.Bounded) else family

    def resolve(self, game: Game) -> Self:
        family = self.assumed(game)
        if not isinstance(family, families.Binomial | families.Gaussian):
            raise ValueError(
                f"{self.name} is for Bernoulli, binomial and Gaussian arms, not {type(family).__name__}; "
                "use Thompson() or KLCUCB()."
            )
        alpha, beta = family.prior_given(self.alpha, self.beta)
        return self.replace(
            weights=np.array(_WEIGHTS) if self.weights is None else self.weights, alpha=alpha, beta=beta
        )

    def domain(self, name: str, game: Game) -> Domain:
        priors = dict(zip(("alpha", "beta"), self.assumed(game).prior_domains, strict=True))
        return priors[name] if name in priors else super().domain(name, game)

    def default_params(self, game: Game) -> list[str]:
        # A flat prior stays flat, which keeps the policy indifferent to the rewards' offset.
        flat = isinstance(self.assumed(game), families.Gaussian) and not np.any(self.beta)
        return ["weights", *([] if flat else ["alpha", "beta"]), *(["f"] if jax.tree.leaves(self.f) else [])]

    def posterior(self, statistics: Statistics, game: Game) -> Posterior:
        family = self.assumed(game)
        if isinstance(family, families.Binomial):
            a = self.alpha + statistics.total
            b = self.beta + statistics.shortfall(family.trials)
            n = a + b
            skew = (b - a) * jax.lax.rsqrt(n * (n + a * b))
            return Posterior(log(a / b), jnp.sqrt(n / (a * b)), n, skew)

        assert isinstance(family, families.Gaussian)
        prior_mean = game.rewards.shifted(self.alpha)
        n = self.beta + statistics.pulls
        divisor = jnp.where(n > 0, n, 1)
        mean = (self.beta * prior_mean + statistics.total) / divisor
        return Posterior(jnp.where(n > 0, mean, -jnp.inf), family.sigma / jnp.sqrt(divisor), n, jnp.zeros_like(n))

    def bonus(self, posterior: Posterior, margin: Array, observations_left: Array) -> Array:
        """Compute z, the number of deviations that the index adds.

        Args:
            posterior: Each arm's posterior.
            margin: The m-th largest location.
            observations_left: The observations that an arm would get if it were chosen in every later round.

        Returns:
            Each arm's z.
        """
        location, deviation, n, skew = posterior
        x = log1p(observations_left / n)
        time = 3 * (x - 3) / (x + 3)
        novelty = 4 * jax.lax.rsqrt(n + 1) - 1.5
        lead = 0.5 + 2 * jnp.tanh((location - margin) / (2 * deviation))
        features = time, 4 * skew, novelty, lead

        pairs = itertools.combinations_with_replacement((1, *features), 2)
        factor = sum(self.weights[i] * first * second for i, (first, second) in enumerate(pairs))
        if self.f is not None:
            factor += jax.vmap(self.f)(jnp.stack(features, -1)).reshape(n.shape)
        return jnp.sqrt(x) * factor

    def index(self, statistics: Statistics, t: Array, game: Game) -> Array:
        posterior = self.posterior(statistics, game)
        margin = nth_largest(posterior.location, game.choose)
        # A chosen arm is pulled in this share of the rounds, and a binomial pull is several observations.
        a_round = game.pull / game.choose * getattr(self.assumed(game), "trials", 1)
        left = a_round * jnp.maximum(game.horizon - t - 1, 0)
        index = posterior.location + posterior.deviation * self.bonus(posterior, margin, left)
        return jnp.where(posterior.observations > 0, index, jnp.inf)

    def score_of(self, index: Array, statistics: Statistics, game: Game) -> Array:
        """The mean that the index stands for."""
        return self.assumed(game).draw_of_rank(index)
