"""Instance axes are found by declaration, even when every other axis has the same length."""

import functools

import jax
import numpy as np
import pytest
import xarray as xr
from helpers import UNOPTIMISED

import jaxbandits as jb
from jaxbandits.engines.plan import Plan
from jaxbandits.environments.instance_axes import select_instances
from jaxbandits.environments.instances import stack_instances
from jaxbandits.execution.job import Job
from jaxbandits.execution.specification import environment_of, specification
from jaxbandits.numerics.keys import Stream
from jaxbandits.pytrees import stack

# The number of instances, arms, rounds, phases, features, positions and reward values.
SIZE = 3
MEANS = np.array([[0.875, 0.5, 0.125], [0.25, 0.75, 0.5], [0.125, 0.25, 0.375]])
CUBE = np.stack([MEANS, MEANS[::-1], MEANS.T])
TABLE = np.array([[0, 1, 1], [1, 0, 1], [1, 1, 1]])


def scale_features(features, t, key):
    return features * (1 + t.astype(float))


def read_row(table, t):
    return table[t] > 0


class Discounting(jb.Environment):
    """Pays each arm's mean times its discount. It declares nothing but `instances`."""

    means: jax.Array
    discounts: jax.Array
    arms = SIZE
    rewards = jb.Rewards.between(0, 1)

    @property
    def instances(self):
        return len(self.means) if self.means.ndim == 2 else None

    def step(self, state, game, turn):
        means = self.means * self.discounts
        return state, jb.Outcome(means[turn.arms], means.max() - means[turn.arms[0]])


class SharedDiscounting(Discounting):
    instance_fields = ("means",)


class CopiedDiscounting(SharedDiscounting):
    copied_to_lanes = True


# Each takes MEANS or one of its rows.
CONSTRUCTORS = {
    "gaussian": lambda x: jb.Gaussian(x, MEANS[0]),
    "capped": lambda x: jb.CappedExponential(x, 2),
    "finite": lambda x: jb.FiniteSupport([0, 1, 4], np.stack([x / 2, x / 2, 1 - x], -1)),
    "positions": lambda x: jb.PositionBased(x, MEANS[0]),
    "linear": lambda x: jb.Linear(x, MEANS),
    "linear-function": lambda x: jb.Linear(x, functools.partial(scale_features, MEANS)),
    "sleeping-probability": lambda x: jb.Sleeping(jb.Cascade(x), MEANS[0]),
    "sleeping-table": lambda x: jb.Sleeping(jb.Bernoulli(x), TABLE),
    "sleeping-function": lambda x: jb.Sleeping(jb.Linear(x, MEANS), functools.partial(read_row, TABLE)),
    "user": lambda x: Discounting(x, 1 - x),
    "user-shared": lambda x: SharedDiscounting(x, MEANS[0]),
}
# Each takes one matrix of CUBE, on which its shared fields depend too.
PRIORS = {
    "finite": lambda x: jb.FiniteSupport(x[0] + np.arange(3.0), x / x.sum(1, keepdims=True)),
    "linear": lambda x: jb.Linear(x[0], x, x[1, 0]),
    "linear-function": lambda x: jb.Linear(x[0], functools.partial(scale_features, x)),
    "sleeping-probability": lambda x: jb.Sleeping(jb.Bernoulli(x[0]), x[1]),
    "sleeping-table": lambda x: jb.Sleeping(jb.Bernoulli(x[0]), x > 0.3),
    "sleeping-function": lambda x: jb.Sleeping(jb.Linear(x[0], x), functools.partial(read_row, x - 0.25)),
    "sleeping-piecewise": lambda x: jb.Sleeping(jb.Piecewise(jb.Bernoulli(x), [1, 2]), x[0]),
    "piecewise": lambda x: jb.Piecewise(jb.Poisson(x), 8 * x[0, 0] + np.arange(2.0)),
    "user-shared": lambda x: SharedDiscounting(x[0], x[1]),
}


def assert_selects_instances(batch, expected):
    def select(indices):
        minibatch = select_instances(batch, indices)
        assert minibatch.instances == len(indices)
        return jax.tree.leaves(minibatch.instance(1))

    assert (batch.instances, batch.arms) == (SIZE, SIZE)
    selected = jax.jit(select, compiler_options=UNOPTIMISED)(np.array([0, 2]))
    for actual_leaf, expected_leaf in zip(selected, jax.tree.leaves(expected), strict=True):
        assert np.shape(actual_leaf) == np.shape(expected_leaf)
        # FiniteSupport's thresholds are multiples of 2^-31, and the residuals are under 1e-6.
        np.testing.assert_allclose(actual_leaf, expected_leaf, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("construct", CONSTRUCTORS.values(), ids=CONSTRUCTORS)
def test_an_instance_of_a_constructed_batch_keeps_the_shared_arrays(construct):
    assert_selects_instances(construct(MEANS), construct(MEANS[2]))


@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
@pytest.mark.exhaustive(but=["linear*", "sleeping-function", "piecewise"])
def test_an_instance_of_a_stacked_batch_has_its_own_row_of_every_array(prior):
    assert_selects_instances(stack_instances(prior, CUBE), prior(CUBE[2]))


def make_plan(environment):
    return Plan.of(environment, SIZE, 1, 1, None, None)


def test_a_shared_array_is_copied_whole_to_each_lane():
    plan, instances = make_plan(CopiedDiscounting(MEANS, MEANS[0])), np.array([2, 0, 0])
    policies, zeros = stack([plan.prepare(jb.Uniform())]), np.zeros(SIZE, int)
    copied = plan.lanes(policies, Stream(np.uint32(0), np.uint32(0)), zeros, instances, zeros).environment.unpack()
    np.testing.assert_array_equal(copied.means.T, MEANS[instances])
    np.testing.assert_array_equal(copied.discounts.T, MEANS[zeros])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_each_piecewise_instance_has_its_own_means_and_changes():
    def play(means, changes):
        batch = stack_instances(lambda x, rounds: jb.Piecewise(jb.Gaussian(1e4 + x), rounds), means, changes)
        return jb.rollout(jb.Uniform(), batch, jax.random.key(0), horizon=SIZE, runs=SIZE, backend="reference")

    played = jax.jit(play, compiler_options=UNOPTIMISED)(CUBE, np.array([[1, 2], [0, 2], [1, 1]]))
    means = CUBE[np.arange(SIZE)[:, None], [[0, 1, 2], [1, 1, 2], [0, 2, 2]]][:, None]
    gaps = means.max(-1) - (means * np.diff(played.pulls, axis=2, prepend=0)).sum(-1)
    np.testing.assert_allclose(played.dynamic_regret, gaps.cumsum(-1), atol=1e-6)


def test_reward_tables_can_be_drawn():
    batch = stack_instances(jb.RewardTable, CUBE[:, :2])
    assert (batch.instances, batch.arms) == (SIZE, SIZE)
    np.testing.assert_array_equal(batch.instance(2).table, CUBE[2, :2])
    with pytest.raises(ValueError, match="the table has 2 rounds"):
        batch.check(SIZE)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda x: jb.Piecewise(jb.Bernoulli(MEANS), [5 + x, 2]), r"changes\[0, 1\] is 2; .* increasing"),
        (lambda x: jb.Piecewise(jb.Bernoulli(MEANS), [x + 0.5, 9]), r"changes\[0, 0\] is 0.5; give whole"),
        (lambda x: jb.Piecewise(jb.Bernoulli(MEANS + x + 1), [1, 2]), r"means\[0, 0, 0\] is 1.875"),
        (lambda x: jb.Piecewise(jb.Gaussian(MEANS, MEANS + x), [1, 2]), "the same in every phase"),
        (lambda x: jb.Sleeping(jb.Bernoulli(MEANS[0]), x + 2), r"available\[0, 0\] is 2"),
        (lambda x: jb.PositionBased(MEANS[0], [x]), r"examination\[0, 0\] is 0"),
    ],
)
@pytest.mark.exhaustive
def test_invalid_draws_are_refused(prior, message):
    with pytest.raises(ValueError, match=message):
        jb.draw_instances(lambda key: prior(0.0 * jax.random.key_data(key)[0].astype(float)), SIZE)


def test_a_drawn_value_in_a_closure_is_refused():
    def prior(key):
        return jb.Sleeping(jb.Bernoulli(MEANS[0]), lambda t: jax.random.bernoulli(key, shape=(SIZE,)))

    with pytest.raises(TypeError, match=r"closes over a drawn value.*functools\.partial"):
        jb.draw_instances(prior, SIZE)


def test_arrays_that_contradict_the_declaration_are_refused():
    class Misspelt(Discounting):
        instance_fields = ("mean",)

    with pytest.raises(
        ValueError, match=r"Discounting.discounts has shape \(3,\), but instances is 2.*instance_fields"
    ):
        make_plan(Discounting(MEANS[:2], MEANS[0]))
    with pytest.raises(ValueError, match=r"Misspelt.instance_fields is \('mean',\)"):
        make_plan(Misspelt(MEANS, MEANS))
    with pytest.raises(ValueError, match=r"cap has shape \(3,\); give one number"):
        jb.CappedExponential(MEANS, [1, 2, 3])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "choose"),
    [
        (lambda x: jb.PositionBased(x[0], x[1, :2]), 2),
        (lambda x: jb.CappedExponential(x[0], 8 * x[1, 0]), 1),
        (PRIORS["finite"], 1),
    ],
    ids=["positions", "capped", "finite"],
)
@pytest.mark.exhaustive
def test_a_result_rebuilds_each_instances_own_constants_for_its_bounds(prior, choose):
    job = Job.of(stack_instances(prior, CUBE), jb.Uniform(), horizon=SIZE, choose=choose)
    coordinates = {"instance": np.arange(SIZE), "means": (("instance", "arm"), job.plan.environment.means)}
    result = xr.Dataset(coords=coordinates, attrs={"specification": specification(job)}).isel(instance=[2, 1])
    rebuilt, expected = map(jax.tree.leaves, (environment_of(result), job.plan.environment))
    for actual_leaf, expected_leaf in zip(rebuilt, expected, strict=True):
        np.testing.assert_allclose(actual_leaf, expected_leaf[[2, 1]], rtol=1e-6, atol=1e-6)
