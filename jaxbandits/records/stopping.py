"""Stop once the best arms are known."""

import math

import jax.numpy as jnp
from jax import Array

from jaxbandits import families
from jaxbandits.families.separation import separation
from jaxbandits.game import Game
from jaxbandits.ops import largest, log, put, take
from jaxbandits.policies.base import Constant, Constants, constant
from jaxbandits.records.run import Run

__all__ = ["GLR"]


class GLR(Constants):
    """Stop when a likelihood-ratio test puts each recommended arm above each other arm.

    Under any policy, the chance of stopping with a wrong recommendation is at most `delta`. With
    m = `choose` of k arms, and L = log(m (k - m) / delta), every recommended arm a and other arm b need

        N_a KL(mean_a, pooled) + N_b KL(mean_b, pooled) > threshold(N_a, N_b).

    For bounded rewards the threshold is L + log(4 sqrt(N_a N_b)), counting each trial of a
    binomial. The manual's page on records has the others, and the proofs.

    Args:
        delta: The greatest chance of an error.

    >>> import jaxbandits as jb
    >>> result = jb.simulate(jb.Bernoulli([0.8, 0.2]), jb.Uniform(), horizon=10**9, runs=8, stop=GLR(0.05))
    >>> bool(result.stopped.all())
    True

    Reference: Garivier and Kaufmann (2016), Theorem 10, https://arxiv.org/abs/1602.04589.
    """

    delta: Constant = constant(0.05, low=0, high=1, strict=True)

    def threshold(self, first: Array, second: Array, game: Game) -> Array:
        """The value that the statistic must exceed to separate two arms.

        Args:
            first, second: The two arms' numbers of pulls, as arrays that broadcast together.
            game: The game, which gives the family and the number of pairs.

        Returns:
            The threshold for each pair.
        """
        pairs, family = max(game.choose * (game.reachable_count - game.choose), 1), game.rewards.family
        level = math.log(pairs) - log(self.delta)
        if isinstance(family, families.Binomial):
            return level + log(4 * family.trials * jnp.sqrt(first * second))
        if isinstance(family, families.Gaussian):
            return (1 + 1 / jnp.minimum(first, second)) * (level + log((first + 1) * (second + 1)) / 2)
        level = level + log(first * (first + 1)) + log(second * (second + 1))
        return level + 2 * jnp.log1p(level)

    def __call__(self, run: Run) -> Array:
        game, rewards, seen = run.game, run.game.rewards, run.statistics.centred
        if rewards.clicks == "positions" or rewards.dimensions or game.actions is not None:
            raise ValueError(
                "GLR tests whether arms of fixed means are the best m, which this game does not ask; write a stop=."
            )
        means, leaders = seen.mean, run.recommendation
        if isinstance(rewards.family, families.Bernoulli):
            means = rewards.rescaled(means)
        evidence = separation(rewards.family, means, seen.pulls, leaders)
        pulls = jnp.maximum(seen.pulls, 1)
        shortfall = self.threshold(take(pulls, leaders)[:, None], pulls[None], game) - evidence
        worst = put(largest(shortfall), leaders, jnp.full(game.choose, -1.0))
        return largest(jnp.where(game.is_reachable, worst, -1)) < 0
