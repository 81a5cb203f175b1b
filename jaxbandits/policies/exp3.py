"""Exponential weights: EXP3 and its relatives."""

import math
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import Domain, Numbers, namespace
from jaxbandits.game import Choice, Game
from jaxbandits.numerics.keys import Stream
from jaxbandits.numerics.selection import dependent_rounding
from jaxbandits.ops import largest, repeat, take, top, total
from jaxbandits.policies.base import Policy, constant
from jaxbandits.policies.probability import Gains, ProbabilityPolicy


class EXP3(ProbabilityPolicy):
    """Draw an arm from p = (1 - k eta) * softmax(eta * gains) + eta.

    An arm's gain is the sum of reward / p over its pulls, and k is the number of arms.

    Args:
        eta: The learning rate, from 0 to 1 / k; by default min(0.8 sqrt(log k / (n k)), 1 / k) for the horizon n.

    >>> EXP3(eta=0.01).eta
    0.01

    Reference: Audibert and Bubeck (2009), Figure 1 and Theorem 1, https://enpc.hal.science/hal-00834882.
    """

    eta: Numbers = constant(None, low=0)

    def resolve(self, game: Game) -> Self:
        if self.eta is not None:
            return self
        xp, k = namespace(game.horizon), game.arms
        return self.replace(eta=xp.minimum(0.8 * xp.sqrt(math.log(k) / (game.horizon * k)), 1 / k))

    def domain(self, name: str, game: Game) -> Domain:
        return Domain(0, 1 / game.arms) if name == "eta" else super().domain(name, game)

    def probabilities(self, gains: Array, t: Array, game: Game) -> Array:
        return (1 - game.arms * self.eta) * _softmax(self.eta * gains) + self.eta


def _softmax(exponents: Array) -> Array:
    """The softmax of exponents whose largest is 0."""
    weights = jnp.exp(exponents)
    return weights * (1 / total(weights))


class EXP3IX(ProbabilityPolicy):
    """Draw an arm from p = softmax(-eta * losses), where a pull adds (1 - reward) / (p + gamma).

    Args:
        eta: The learning rate; by default sqrt(2 log k / (n k)), for k arms and the horizon n.
        gamma: The implicit exploration, which is added to p in the estimates; by default eta / 2.

    >>> EXP3IX(eta=0.01).eta
    0.01

    Reference: Neu (2015), "Explore no more", https://arxiv.org/abs/1506.03271.
    """

    eta: Numbers = constant(None, low=0)
    gamma: Numbers = constant(None, low=0)

    def resolve(self, game: Game) -> Self:
        eta = (2 * math.log(game.arms) / (game.horizon * game.arms)) ** 0.5 if self.eta is None else self.eta
        return self.replace(eta=eta, gamma=eta / 2 if self.gamma is None else self.gamma)

    def estimate(self, reward: Array, probability: Array, t: Array, game: Game) -> Array:
        return (reward - 1) / (probability + self.gamma)

    def probabilities(self, gains: Array, t: Array, game: Game) -> Array:
        return _softmax(self.eta * gains)


class EXP3M(ProbabilityPolicy):
    """Choose m arms by dependent rounding of p = m * ((1 - gamma) * softmax(m gamma gains / k) + gamma / k).

    The largest weights are capped so that no p exceeds 1. There are k arms, and the horizon is n.

    Args:
        gamma: The share of uniform exploration, from 0 to 1; by default min(1, sqrt(k log(k / m) / ((e - 1) m n))).
        update_capped: Whether a capped arm's reward is added to its gain. By default it is not.

    >>> EXP3M(gamma=0.05).gamma
    0.05

    Reference: Uchiya, Nakamura and Kudo (2010), http://hdl.handle.net/2115/47057.
    """

    gamma: Numbers = constant(None, low=0, high=1)
    update_capped: bool = eqx.field(default=False, static=True)

    def check(self, game: Game) -> None:
        Policy.check(self, game)

    def resolve(self, game: Game) -> Self:
        square = game.arms * math.log(game.arms / game.choose) / ((math.e - 1) * game.choose * game.horizon)
        return self if self.gamma is not None else self.replace(gamma=namespace(square).minimum(square**0.5, 1))

    def estimate(self, reward: Array, probability: Array, t: Array, game: Game) -> Array:
        return jnp.where((probability < 1) | self.update_capped, reward / probability * (game.choose / game.pull), 0)

    def probabilities(self, gains: Array, t: Array, game: Game) -> Array:
        m, floor = game.choose, game.choose * self.gamma / game.arms

        def share_out(_: Array, probabilities: Array) -> Array:
            free = probabilities < 1
            exponents = jnp.where(free, floor * (gains - largest(jnp.where(free, gains, -jnp.inf))), -jnp.inf)
            left = m - total(jnp.where(free, floor, 1))
            return jnp.where(free, jnp.minimum(left * _softmax(exponents) + floor, 1), 1)

        # Each pass but the last caps another arm, and at most m - 1 are capped.
        return repeat(m, share_out, jnp.zeros(game.arms))

    def select(self, state: Gains, game: Game, t: Array, key: Array) -> Choice:
        probabilities = self.distribution(state, game, t)
        arms = top(dependent_rounding(Stream.of(key), probabilities), game.choose, game.priority)
        return Choice(arms, probabilities=take(probabilities, arms))
