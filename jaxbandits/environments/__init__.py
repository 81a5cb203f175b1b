"""Sources of rewards: stochastic arms and adversaries."""

from jaxbandits.environments.adversarial import Adaptive, Oblivious, RewardTable, punish_optimism
from jaxbandits.environments.base import Context, Environment, Outcome, Truth, Turn
from jaxbandits.environments.changing import Drifting, Piecewise
from jaxbandits.environments.finite import FiniteSupport
from jaxbandits.environments.instances import draw_instances, hard_instances
from jaxbandits.environments.linear import Linear
from jaxbandits.environments.ranked import Cascade, PositionBased
from jaxbandits.environments.resampled import Resampled
from jaxbandits.environments.sleeping import Sleeping
from jaxbandits.environments.stochastic import (
    Arms,
    Bernoulli,
    Binomial,
    CappedExponential,
    Exponential,
    Gamma,
    Gaussian,
    Poisson,
)

__all__ = [
    "Adaptive",
    "Arms",
    "Bernoulli",
    "Binomial",
    "CappedExponential",
    "Cascade",
    "Context",
    "Drifting",
    "Environment",
    "Exponential",
    "FiniteSupport",
    "Gamma",
    "Gaussian",
    "Linear",
    "Oblivious",
    "Outcome",
    "Piecewise",
    "Poisson",
    "PositionBased",
    "Resampled",
    "RewardTable",
    "Sleeping",
    "Truth",
    "Turn",
    "draw_instances",
    "hard_instances",
    "punish_optimism",
]
