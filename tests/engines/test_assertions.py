"""Shapes, types and trace counts."""

import dataclasses
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import pytest

import jaxbandits as jb
from jaxbandits.environments import Context

ARMS = jb.Bernoulli([0.5, 0.4, 0.3])


def make_policy(initial_count, update_count, explanation=(None, None)):
    class Counting(jb.Policy):
        def init(self, game, key):
            return {"count": initial_count, "key": key}

        def select(self, state, game, t, key):
            return jb.Choice(jnp.array([1]))

        def update(self, state, game, t, feedback, key):
            return {"count": update_count(state["count"]), "key": key}

        def explain(self, state, game, t, key):
            return explanation

    return Counting()


@pytest.mark.parametrize(
    ("update_count", "expected"),
    [(lambda count: count[:2], r"int32\[2\]"), (lambda count: count.astype(float), r"float32\[3\]")],
    ids=["shape", "dtype"],
)
def test_a_state_leaf_that_changes_type_is_named(update_count, expected):
    with pytest.raises(TypeError, match=rf"Counting changed state\['count'\] from int32\[3\] to {expected}; return"):
        jb.simulate(ARMS, make_policy(jnp.zeros(3, int), update_count), horizon=5, runs=2)


@pytest.mark.usual_promotion
def test_a_python_number_in_the_state_may_be_promoted():
    policy = make_policy(0, lambda count: count + jnp.float32(0.5))
    played = jb.rollout(policy, ARMS, jax.random.key(0), horizon=5, times=[5])
    assert played.pulls[0, -1].tolist() == [0, 5, 0]


@pytest.mark.parametrize("name", ["scores", "probabilities"])
def test_an_explanation_of_the_wrong_shape_is_named(name):
    explanation = (jnp.ones(2), None) if name == "scores" else (None, jnp.ones(2))
    with pytest.raises(TypeError, match=rf"\(2,\) but expected \(3\b.*Counting\.explain must return {name}"):
        jb.trace(ARMS, make_policy(0, lambda count: count, explanation), horizon=3)


@pytest.mark.parametrize(
    ("name", "value"), [("available", [True] * 2), ("features", [1.0] * 3), ("features", [[1.0] * 3] * 2)]
)
def test_a_context_of_the_wrong_shape_is_named(name, value):
    class Showing(jb.Environment):
        arms = 3
        rewards = dataclasses.replace(jb.Rewards.between(0, 1), sleeping=name == "available")

        def show(self, state, game, t, key):
            return Context(**{name: jnp.array(value)})

        def step(self, state, game, turn):
            return state, jb.Outcome(jnp.zeros(1), jnp.zeros(()))

    with pytest.raises(TypeError, match=rf"but expected \(3\b.*Showing\.show must give `{name}`"):
        jb.simulate(Showing(), jb.Uniform(), horizon=5, runs=2)


@pytest.mark.parametrize("policy_type", [jb.UCB1, jb.KLCUCB, jb.EpsilonGreedy])
def test_rollout_is_traced_once_for_all_constants_means_and_keys(policy_type):
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def compute_regret(policy, environment, key):
        return jb.rollout(policy, environment, key, horizon=10, runs=2, times=[5, 10]).regret

    for seed, (constant, means) in enumerate([(0.25, [0.5, 0.4]), (1, [1, 0]), (0.5, [0.1, 0.9])]):
        regret = compute_regret.eval_shape(policy_type(constant), jb.Bernoulli(means), jax.random.key(seed))
        chex.assert_shape(regret, (2, 2))
        chex.assert_type(regret, jnp.float32)


@pytest.mark.slow
def test_importing_the_package_does_not_import_chex_or_netcdf():
    code = "import sys, jaxbandits; print(*sorted({'chex', 'netCDF4', 'xarray'} & set(sys.modules)), end='')"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == ""
