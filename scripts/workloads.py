"""The problems, policies and environments that the benchmark times."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandits as jb

WORKLOADS = {
    "A": (np.array([0.5, 0.45, 0.45, 0.4, 0.3]), 2, 100_000),
    "C": (np.array([0.1] + [0.05] * 3 + [0.02] * 3 + [0.01] * 3), 1, 20_000),
    "D": (np.linspace(0.1, 0.9, 100), 1, 20_000),
    "E": (np.linspace(0.1, 0.9, 32), 8, 10_000),
}
PAPER = {
    "klcucb": jb.KLCUCB(),
    "thompson": jb.Thompson(),
    "escb": jb.ESCB(),
    "ucb1": jb.UCB1(),
    "moss": jb.MOSS(),
    "exp3": jb.EXP3(),
    "inf": jb.INF(),
}
CELLS = {"klcucb": "ACDE", "thompson": "ACDE", "escb": "A", "ucb1": "ACDE", "moss": "CDE", "exp3": "CD", "inf": "CD"}
# Policies that the baseline lacks, by the nearest one that it has.
RELATIVES = {
    "klcucb": [jb.EmpiricalKLCUCB(), jb.KLCUCB(f=jb.Plus()), jb.IMED(), jb.BayesUCB(), jb.Delayed(jb.KLCUCB(), 50)],
    "thompson": [jb.MultinomialThompson(), jb.Batched(jb.Thompson(), 50)],
    "ucb1": [
        jb.UCBV(),
        jb.UCBTuned(),
        jb.MOSS(anytime=True),
        jb.EpsilonGreedy(),
        jb.ExploreThenCommit(),
        jb.Uniform(),
        jb.Oracle(),
        jb.Discounted(jb.UCB1()),
        jb.Windowed(jb.UCB1(), 200),
    ],
    "moss": [jb.Doubling(jb.MOSS())],
    "exp3": [jb.EXP3IX(), jb.EXP3M()],
    "inf": [jb.TsallisINF()],
}
ENVIRONMENTS: dict[str, Callable[[np.ndarray], jb.Environment]] = {
    "Bernoulli": jb.Bernoulli,
    "Gaussian": jb.Gaussian,
    "Poisson": lambda means: jb.Poisson(5 * means),
    "large Poisson": lambda means: jb.Poisson(500 * means),
    "Exponential": jb.Exponential,
    "Gamma": lambda means: jb.Gamma(means, 2.5),
    "Binomial": lambda means: jb.Binomial(10 * means, 10),
    "large Binomial": lambda means: jb.Binomial(1000 * means, 1000),
    "FiniteSupport": lambda means: jb.FiniteSupport(
        range(1, 6), np.outer(1 - means, [0.5, 0.3, 0.2, 0, 0]) + np.outer(means, [0, 0, 0.2, 0.3, 0.5])
    ),
    "RewardTable": lambda means: jb.RewardTable(np.random.default_rng(0).random((20_000, len(means))) < means),
    "Adaptive": lambda means: jb.punish_optimism(len(means)),
    "Piecewise": lambda means: jb.Piecewise(jb.Bernoulli([means, means[::-1]]), [500]),
}


def create_linear(arm_count: int, dimensions: int = 20) -> jb.Linear:
    generator = np.random.default_rng(0)
    theta, features = generator.normal(size=dimensions), generator.normal(size=(arm_count, dimensions))
    return jb.Linear(theta / np.sqrt(dimensions), features)


class OwnUCB(jb.IndexPolicy):
    scale: float = 2.0

    def index(self, statistics: jb.Statistics, t: jax.Array, game: jb.Game) -> jax.Array:
        return statistics.mean + jnp.sqrt(self.scale * jnp.log(t) / statistics.pulls)
