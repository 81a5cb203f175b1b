"""Batched multi-armed-bandit simulation in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxbandits import bounds, families, ops
from jaxbandits.actions import grid_paths, matchings
from jaxbandits.data import read_arms, read_log, read_rewards
from jaxbandits.engines.rollout import Trajectories, rollout
from jaxbandits.engines.stepper import Stepper
from jaxbandits.environments import (
    Adaptive,
    Arms,
    Bernoulli,
    Binomial,
    CappedExponential,
    Cascade,
    Context,
    Drifting,
    Environment,
    Exponential,
    FiniteSupport,
    Gamma,
    Gaussian,
    Linear,
    Oblivious,
    Outcome,
    Piecewise,
    Poisson,
    PositionBased,
    Resampled,
    RewardTable,
    Sleeping,
    Truth,
    Turn,
    draw_instances,
    hard_instances,
    punish_optimism,
)
from jaxbandits.execution.simulate import simulate
from jaxbandits.execution.tracing import Trace, trace
from jaxbandits.experiments.scenarios import scenario
from jaxbandits.families import Statistics
from jaxbandits.game import Choice, Feedback, Game, Rewards
from jaxbandits.policies import (
    ESCB,
    EXP3,
    EXP3IX,
    EXP3M,
    IMED,
    INF,
    KLCUCB,
    LUCB,
    MOSS,
    PBMPIE,
    PBMUCB,
    UCB1,
    UCBV,
    Batched,
    BayesUCB,
    Constants,
    Delayed,
    Discounted,
    Doubling,
    EmpiricalIMED,
    EmpiricalKLCUCB,
    EpsilonGreedy,
    ExploreThenCommit,
    IndexPolicy,
    LearnedIndex,
    LinearThompson,
    LinUCB,
    MultinomialThompson,
    Oracle,
    PBMThompson,
    Plus,
    PlusPlus,
    Policy,
    ProbabilityPolicy,
    SequentialHalving,
    Spline,
    Thompson,
    TopTwo,
    TsallisINF,
    UCBTuned,
    Uniform,
    Windowed,
    constant,
)
from jaxbandits.records.run import Round, Run
from jaxbandits.records.stopping import GLR
from jaxbandits.results.storage import load, save
from jaxbandits.results.summary import summary
from jaxbandits.results.tables import table
from jaxbandits.tuning.expected import expected_regret
from jaxbandits.tuning.result import Tuning
from jaxbandits.tuning.storage import load_tuning, save_tuning
from jaxbandits.tuning.tune import tune

if TYPE_CHECKING:
    from jaxbandits import plot

__all__ = [
    "ESCB",
    "EXP3",
    "EXP3IX",
    "EXP3M",
    "GLR",
    "IMED",
    "INF",
    "KLCUCB",
    "LUCB",
    "MOSS",
    "PBMPIE",
    "PBMUCB",
    "UCB1",
    "UCBV",
    "Adaptive",
    "Arms",
    "Batched",
    "BayesUCB",
    "Bernoulli",
    "Binomial",
    "CappedExponential",
    "Cascade",
    "Choice",
    "Constants",
    "Context",
    "Delayed",
    "Discounted",
    "Doubling",
    "Drifting",
    "EmpiricalIMED",
    "EmpiricalKLCUCB",
    "Environment",
    "EpsilonGreedy",
    "ExploreThenCommit",
    "Exponential",
    "Feedback",
    "FiniteSupport",
    "Game",
    "Gamma",
    "Gaussian",
    "IndexPolicy",
    "LearnedIndex",
    "LinUCB",
    "Linear",
    "LinearThompson",
    "MultinomialThompson",
    "Oblivious",
    "Oracle",
    "Outcome",
    "PBMThompson",
    "Piecewise",
    "Plus",
    "PlusPlus",
    "Poisson",
    "Policy",
    "PositionBased",
    "ProbabilityPolicy",
    "Resampled",
    "RewardTable",
    "Rewards",
    "Round",
    "Run",
    "SequentialHalving",
    "Sleeping",
    "Spline",
    "Statistics",
    "Stepper",
    "Thompson",
    "TopTwo",
    "Trace",
    "Trajectories",
    "Truth",
    "TsallisINF",
    "Tuning",
    "Turn",
    "UCBTuned",
    "Uniform",
    "Windowed",
    "bounds",
    "constant",
    "draw_instances",
    "expected_regret",
    "families",
    "grid_paths",
    "hard_instances",
    "load",
    "load_tuning",
    "matchings",
    "ops",
    "plot",
    "punish_optimism",
    "read_arms",
    "read_log",
    "read_rewards",
    "rollout",
    "save",
    "save_tuning",
    "scenario",
    "simulate",
    "summary",
    "table",
    "trace",
    "tune",
]


def __getattr__(name: str) -> Any:
    # Matplotlib takes longer to import than all the rest.
    if name == "plot":
        return importlib.import_module("jaxbandits.plot")
    # The literature calls the single-play case KL-UCB. The class keeps one name in results and in the manual.
    if (class_name := name.replace("KLUCB", "KLCUCB")) != name and class_name in __all__:
        return globals()[class_name]
    raise AttributeError(f"module 'jaxbandits' has no attribute {name!r}")
