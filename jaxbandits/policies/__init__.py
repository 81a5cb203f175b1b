"""Policies, and the bases for writing your own."""

from jaxbandits.policies.base import Constants, Policy, constant
from jaxbandits.policies.delays import Batched, Delayed
from jaxbandits.policies.divergence import IMED, KLCUCB, BayesUCB
from jaxbandits.policies.empirical import EmpiricalIMED, EmpiricalKLCUCB
from jaxbandits.policies.escb import ESCB
from jaxbandits.policies.exp3 import EXP3, EXP3IX, EXP3M
from jaxbandits.policies.exploration import Plus, PlusPlus, Spline
from jaxbandits.policies.forgetting import Discounted, Windowed
from jaxbandits.policies.identification import LUCB, SequentialHalving, TopTwo
from jaxbandits.policies.index import IndexPolicy
from jaxbandits.policies.inf import INF, TsallisINF
from jaxbandits.policies.learned import LearnedIndex
from jaxbandits.policies.linear import LinearThompson, LinUCB
from jaxbandits.policies.positions import PBMPIE, PBMUCB, PBMThompson
from jaxbandits.policies.probability import ProbabilityPolicy
from jaxbandits.policies.simple import EpsilonGreedy, ExploreThenCommit, Oracle, Uniform
from jaxbandits.policies.thompson import MultinomialThompson, Thompson
from jaxbandits.policies.ucb import MOSS, UCB1, UCBV, UCBTuned
from jaxbandits.policies.wrappers import Doubling

__all__ = [
    "ESCB",
    "EXP3",
    "EXP3IX",
    "EXP3M",
    "IMED",
    "INF",
    "KLCUCB",
    "LUCB",
    "MOSS",
    "PBMPIE",
    "PBMUCB",
    "UCB1",
    "UCBV",
    "Batched",
    "BayesUCB",
    "Constants",
    "Delayed",
    "Discounted",
    "Doubling",
    "EmpiricalIMED",
    "EmpiricalKLCUCB",
    "EpsilonGreedy",
    "ExploreThenCommit",
    "IndexPolicy",
    "LearnedIndex",
    "LinUCB",
    "LinearThompson",
    "MultinomialThompson",
    "Oracle",
    "PBMThompson",
    "Plus",
    "PlusPlus",
    "Policy",
    "ProbabilityPolicy",
    "SequentialHalving",
    "Spline",
    "Thompson",
    "TopTwo",
    "TsallisINF",
    "UCBTuned",
    "Uniform",
    "Windowed",
    "constant",
]
