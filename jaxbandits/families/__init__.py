"""Reward families: each one's KL divergence, confidence bound, sampler and posterior."""

from jaxbandits.families.base import Family
from jaxbandits.families.binomial import Bernoulli, Binomial
from jaxbandits.families.bounded import Bounded
from jaxbandits.families.coins import heads
from jaxbandits.families.gamma import Gamma
from jaxbandits.families.gaussian import Gaussian
from jaxbandits.families.poisson import Poisson
from jaxbandits.families.statistics import Statistics

__all__ = ["Bernoulli", "Binomial", "Bounded", "Family", "Gamma", "Gaussian", "Poisson", "Statistics", "heads"]
