"""`tune`'s minibatches index only the arrays that have an axis of instances."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import UNOPTIMISED, assert_mean

import jaxbandits as jb
from jaxbandits.tuning.estimators import Estimation
from jaxbandits.tuning.objectives import Objective
from jaxbandits.tuning.problems import Problem

INSTANCE_COUNT = 300
MEANS = np.tile([0.9, 0.5, 0.1], (INSTANCE_COUNT, 1))


class Paying(jb.Environment):
    """Has a constant `instances`, which a minibatch does not change."""

    means: jax.Array
    arms, instances = 3, INSTANCE_COUNT
    rewards = jb.Rewards.between(0, 1)

    def step(self, state, game, turn):
        return state, jb.Outcome(self.means[turn.arms], self.means.max() - self.means[turn.arms[0]])


def draw_piecewise(key):
    """The first phase has a gap of up to 0.4 and lasts from 1 to 99 rounds, and the second has none."""
    gap_key, change_key = jax.random.split(key)
    means = 0.5 + jax.random.uniform(gap_key) * jnp.array([[0.4, 0], [0, 0]])
    return jb.Piecewise(jb.Bernoulli(means), jax.random.randint(change_key, (), 1, 100))


def make_problem(source, epsilon):
    estimation = Estimation(Objective("mean", 0.05, 0.1), "auto", None, "reference")
    problem = Problem.of(jb.EpsilonGreedy(epsilon), source, (1000, 1, None, None), None, estimation)
    return dataclasses.replace(problem, runs=256)


@pytest.mark.parametrize(
    "environment",
    [jb.Sleeping(jb.Bernoulli(MEANS), [0.5, 1, 1]), jb.Linear(MEANS, np.eye(3)), Paying(MEANS)],
    ids=["sleeping", "linear", "user"],
)
@pytest.mark.exhaustive
def test_a_minibatch_has_a_cost_for_each_drawn_instance(environment):
    problem = make_problem(environment, 0.5)
    assert jax.eval_shape(problem.play, jax.random.key(0), problem.parameters.start).cost.shape == (256, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "epsilon", "expected"),
    [
        # Exploration costs 0.5 * (300 * 0.2 + 700 * 0.4) = 170, and learning costs about 1.
        (jb.Sleeping(jb.Bernoulli(MEANS), np.arange(1000)[:, None] >= [300, 0, 0]), 0.5, 171),
        (draw_piecewise, 1.0, 50 * 0.2 / 2),
    ],
    ids=["sleeping", "piecewise"],
)
@pytest.mark.exhaustive(but=["sleeping"])
def test_a_minibatch_has_the_regret_of_its_instances(source, epsilon, expected):
    problem = make_problem(source, epsilon)
    costs = jax.jit(problem.play, compiler_options=UNOPTIMISED)(jax.random.key(0), problem.parameters.start).cost
    assert costs.shape == (256, 1)
    assert_mean(costs, expected)
