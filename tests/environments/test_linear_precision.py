"""Linear problems that float32 would get wrong are played in float64, and the others are not."""

import jax
import numpy as np
import pytest
from helpers import assert_mean, final

import jaxbandits as jb
from jaxbandits.execution.job import Job

INTERCEPT = np.array([[1.0, 1], [1, 0]])
FAR = jb.Linear([1e6, 0.03], INTERCEPT, 0.1)
LARGE_FEATURES = jb.Linear([3e-9, 9e-9], 1e8 * np.eye(2))


class Announcing(jb.Environment):
    arms = 2
    rewards = LARGE_FEATURES.rewards

    def show(self, state, game, t, key):
        return jb.Context(features=jax.numpy.eye(2) * 1e8)

    def step(self, state, game, turn):
        return state, jb.Outcome(jax.random.normal(turn.key, (1,)), 0.0)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_intercept_does_not_round_the_gap_away():
    played = jb.trace(FAR, jb.Uniform(), horizon=2000, runs=16)
    regret = played.regret.values[0, 0, :, -1]
    np.testing.assert_allclose(regret, 0.03 * played.arms.values[0, 0].sum((1, 2)), rtol=1e-6)
    assert_mean(regret, 30)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_linear_thompsons_regret_does_not_depend_on_a_large_scale_of_the_features():
    # A float64 NumPy loop with a flat prior gives 13.6 +- 0.2. The second matrix has collinear columns.
    for features in np.eye(2, 3, 1), np.array([[1, 1, 0], [1, 0, 1]]):
        for scale in 1e7, 1e8, 1e12:
            linear = jb.Linear(np.array([0, 0.3, 0.9]) / scale, scale * features)
            assert_mean(final(jb.simulate(linear, jb.LinearThompson(), horizon=1000, runs=512))[0], 13.6, 0.2)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:Tuning did not help")
def test_tune_moves_to_float64_as_simulate_does():
    tuning = jb.tune(jb.EpsilonGreedy(1.0), FAR, horizon=100, steps=1, runs=16, backend="reference", progress=False)
    assert tuning.before.mean == pytest.approx(1.5, abs=0.04)


@pytest.mark.parametrize(
    ("environment", "policy", "expected"),
    [
        (jb.Linear([1, 0.03], INTERCEPT, 1e-6), jb.LinUCB(), False),
        (jb.Linear([1e6, 1e3], INTERCEPT), jb.Uniform(), False),
        (jb.Linear([1e6, 0], INTERCEPT), jb.Uniform(), False),
        (FAR, jb.Uniform(), True),
        (jb.Linear([1, 1e-7], INTERCEPT), jb.Uniform(), True),
        (jb.Linear([1e6 + 0.03, 1e6], [[1, -1], [0, 0]]), jb.Uniform(), True),
        (jb.Linear([[1, 1], [1, 2], [1e6, 0.03]], INTERCEPT), jb.Uniform(), True),
        (jb.Sleeping(jb.Linear([0, 1], lambda t, key: 1e6 + 0.03 * INTERCEPT), 0.5), jb.Uniform(), True),
        (LARGE_FEATURES, jb.Uniform(), False),
        (LARGE_FEATURES, jb.LinUCB(ridge=1e16), False),
        (LARGE_FEATURES, jb.Delayed(jb.LinUCB(), 1), True),
        (jb.Linear([1, 1], INTERCEPT), jb.LinearThompson(ridge=1e-16), True),
        (Announcing(), jb.LinUCB(), True),
    ],
)
def test_float64_is_chosen_only_where_float32_loses_gaps_or_the_posterior(environment, policy, expected):
    assert Job.of(environment, policy, horizon=10).double == expected


def test_what_the_precision_cannot_represent_is_refused():
    with pytest.raises(ValueError, match=r"norm 1e\+08 with ridge=1 in float32.*enable_x64"):
        jb.rollout(jb.LinUCB(), LARGE_FEATURES, jax.random.key(0), horizon=10)
    with pytest.raises(ValueError, match="even in float64; scale the features down"):
        jb.simulate(LARGE_FEATURES, jb.LinUCB(ridge=1e-16), horizon=10)
