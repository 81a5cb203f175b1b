"""An example of every policy and every environment, for the suites that cover them all."""

import jax
import jax.numpy as jnp
import numpy as np
from helpers import assert_mean, assert_same_runs

import jaxbandits as jb

# Several instances share one compilation. The first has an extreme of each kind.
MEANS = [[0.0, 1.0, 0.5, 1e-6], [0.3, 0.3, 0.3, 0.3], [0.2, 0.8, 0.7, 0.1], [0.1, 0.7, 0.8, 0.2]]
SINGLE_PLAY = [
    jb.Discounted(jb.IMED()),
    jb.EXP3(0.05),
    jb.INF(scale=0.5),
    jb.IMED(),
    jb.EmpiricalIMED(),
    jb.EXP3IX(),
    jb.TsallisINF(),
    jb.Doubling(jb.EXP3()),
]
POLICIES = [
    *SINGLE_PLAY,
    jb.KLCUCB(),
    jb.EmpiricalKLCUCB(),
    jb.Thompson(),
    jb.ESCB(),
    jb.UCB1(),
    jb.MOSS(),
    jb.Uniform(),
    jb.Oracle(),
    jb.EpsilonGreedy(),
    jb.ExploreThenCommit(10),
    jb.UCBV(),
    jb.UCBTuned(),
    jb.BayesUCB(),
    jb.EXP3M(0.2),
    jb.MultinomialThompson(),
    jb.Windowed(jb.UCBV(c=0.1), 100),
    jb.Discounted(jb.Thompson()),
    jb.Delayed(jb.ESCB(), 3),
    jb.Batched(jb.EmpiricalKLCUCB(), 5),
    jb.LearnedIndex(),
]


def make_environments(arm_count):
    """Arms past the fourth repeat the first four, a little worse each time."""

    def extend(rows):
        return [rows[arm % 4] for arm in range(arm_count)]

    decay = 1 - np.arange(arm_count) // 4 / arm_count
    means = np.array(extend([0.2, 0.8, 0.7, 0.1])) * decay
    # JAX fails if it meets one NumPy array in both precisions, and the last environment computes in float64.
    phases, precise_phases = np.arange(float(arm_count)), np.arange(float(arm_count))
    return [
        jb.Bernoulli(means),
        jb.Binomial(extend([2, 80, 79, 10]) * decay, 100),
        jb.Gaussian(means, extend([1, 2, 1, 1])),
        jb.Poisson(extend([0.5, 30, 29, 3]) * decay),
        jb.Gamma(means, 0.5),
        jb.Exponential(means),
        jb.CappedExponential(means, 5),
        jb.FiniteSupport([1, 2, 5], extend([[0.2, 0.3, 0.5], [0, 0.8, 0.2], [0.5, 0.1, 0.4], [0.3, 0.3, 0.4]])),
        jb.RewardTable(np.random.default_rng(0).beta(means, 1 - means, (400, arm_count))),
        jb.Oblivious(lambda t, key: jax.random.uniform(key, (arm_count,)) < means, arm_count, random=True),
        jb.Adaptive(lambda t, history: means * (1 - history.last.astype(float) / 2), arm_count),
        jb.Piecewise(jb.Bernoulli([means, means[::-1]]), [150]),
        jb.Drifting(lambda t: 0.5 + 0.3 * jnp.sin(t / 50 + phases), arm_count),
        jb.Resampled(extend([[0, 0, 5], [1, 4], [2, 2, 3, 3], [0, 1]])),
        jb.Cascade(means / 2),
        jb.PositionBased(means, [0.4, 0.9]),
        jb.Sleeping(jb.Bernoulli([means, means[::-1]]), 0.7),
        jb.Linear([1, -0.5], lambda t, key: jax.random.uniform(key, (arm_count, 2))),
        jb.Drifting(lambda t: 1e6 + jnp.sin(t / 50 + precise_phases), arm_count, family=jb.families.Gaussian()),
    ]


ENVIRONMENTS = make_environments(4)

# These seek the best arms, and so are not held to a small regret.
SEEKERS = [jb.TopTwo(), jb.LUCB(), jb.SequentialHalving()]
# These play only an environment of their own.
SPECIALISTS = {
    jb.PositionBased: [jb.PBMUCB(), jb.PBMPIE(), jb.PBMThompson()],
    jb.Linear: [jb.LinUCB(), jb.LinearThompson()],
}


def policies_for(environment):
    return SPECIALISTS.get(type(environment), [jb.KLCUCB()])


def size_for(policy):
    choose = 1 if any(policy is x for x in SINGLE_PLAY) else 2
    return {"horizon": 400, "choose": choose, "pull": 1}


def assert_same_play(policy, first, second):
    """A policy's final pulls under two back ends."""
    if isinstance(policy, jb.EXP3M):
        # The masses of its last duel add up to 1, so rounding decides which way a draw is read.
        assert_mean(np.moveaxis(np.asarray(first) - np.asarray(second), 1, 0), 0)
    else:
        assert_same_runs(first, second)
