import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SIMULATION_1, assert_mean, final

import jaxbandits as jb
from jaxbandits.engines import scan
from jaxbandits.engines.lanes import measure
from jaxbandits.engines.plan import Plan
from jaxbandits.numerics.keys import Stream
from jaxbandits.pytrees import stack

KEY = jax.random.key(0)


class Always(jb.Policy):
    arm: float

    def select(self, state, game, t, key):
        return jb.Choice(self.arm.astype(int) + jnp.arange(game.choose))


def sweep(cs, means, key):
    arms, size = jb.Bernoulli(means), {"horizon": 100, "runs": 4, "choose": 2, "pull": 1}
    swept = jax.vmap(lambda c: jb.rollout(jb.KLCUCB(c), arms, key, **size).regret)(cs)
    return swept, [jb.rollout(policy, arms, key, **size).regret for policy in (jb.Thompson(), jb.ESCB())]


SWEEP = jnp.array([0.0, 3.0]), jnp.array([SIMULATION_1] * 3), jax.random.PRNGKey(0)


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.exhaustive
def test_a_sweep_exports_as_one_program(platform):
    exported = jax.export.export(jax.jit(sweep), platforms=[platform])(*SWEEP)
    assert exported.out_avals[0].shape == (2, 3, 4, 100)
    assert "custom_call" not in exported.mlir_module()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_vmapped_sweep_is_simulates():
    swept, (thompson, escb) = jax.jit(sweep)(*SWEEP)
    policies = [jb.KLCUCB(0), jb.KLCUCB(3), jb.Thompson(), jb.ESCB()]
    result = jb.simulate(jb.Bernoulli([SIMULATION_1] * 3), policies, horizon=100, runs=4, choose=2, pull=1)
    np.testing.assert_allclose(result.regret, np.stack([*swept, thompson, escb]), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_shard_map_plays_the_same_runs_where_it_cannot_be_nested(monkeypatch):
    monkeypatch.setattr("jaxbandits.backends.sharding.NESTS_SHARD_MAP", False)

    @jax.vmap
    def final(scale):
        return jb.rollout(jb.UCB1(scale), jb.Bernoulli(SIMULATION_1), KEY, horizon=50, runs=4).pulls[:, -1]

    mesh, spec = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("sweep",)), jax.P("sweep")
    scales = np.float32([0.1, 4])
    sharded = jax.jit(jax.shard_map(final, mesh=mesh, in_specs=spec, out_specs=spec))(scales)
    np.testing.assert_array_equal(sharded, final(scales))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_large_batch_is_tiled_without_changing_a_run():
    few, many = (jb.rollout(jb.UCB1(), jb.Bernoulli([SIMULATION_1] * 2), KEY, horizon=50, runs=n) for n in (5, 700))
    assert (few.pulls == many.pulls[:, :5]).all()
    assert many.regret.shape == (2, 700, 50)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_memory_does_not_grow_with_the_horizon():
    def memory(horizon):
        program = jax.jit(lambda key: jb.rollout(jb.KLCUCB(), jb.Bernoulli(SIMULATION_1), key, horizon=horizon, runs=8))
        analysis = program.lower(KEY).compile().memory_analysis()
        return analysis.temp_size_in_bytes, analysis.output_size_in_bytes

    assert memory(10**4) == memory(10**7)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_last_rounds_before_2_to_the_31_are_right_in_float32():
    horizon, start = 2**31 - 1, 2**31 - 1001
    plan, zeros = Plan.of(jb.Bernoulli([0.75, 0.25]), horizon, 64, 1, None, [horizon]), np.zeros(64, int)
    lanes = plan.lanes(stack([plan.prepare(jb.KLCUCB())]), Stream.of(KEY), zeros, zeros, np.arange(64))
    begun = scan.start(lanes)
    counts, wins = (
        jnp.broadcast_to(jnp.array(x)[:, None], (2, 64)) for x in ([start - 400, 400], [start // 4 * 3, 100])
    )
    runs = begun.runs._replace(policy=jb.Statistics.of(counts, wins))
    ended = jax.jit(scan.advance)(lanes, begun._replace(t=jnp.int32(start), runs=runs), 2**30)
    assert (ended.records.pulls[0, 0] == horizon - 400).all()
    assert (measure(lanes, ended)["regret"] == 200).all()
    assert_mean(ended.runs.policy.sums.high[0] - wins[0], 750)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_worse_arm_has_its_whole_gap_as_regret(either_precision):
    arms = jb.Bernoulli([[0.9, 0.1], [1 - 1e-6, 1 - 2e-6]])
    regret = jb.simulate(arms, [Always(1), Always(0)], horizon=100, runs=2).regret.values[..., 0, -1]
    np.testing.assert_allclose(regret, [[80, 1e-4], [0, 0]], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_choosing_every_arm_has_no_regret():
    result = jb.simulate(jb.Bernoulli([0.2, 0.9]), [jb.ESCB(), jb.EXP3M(), jb.UCB1()], horizon=30, runs=2, choose=2)
    assert not result.regret.any()


def test_the_opening_pulls_each_arm_pull_times():
    played = jb.rollout(jb.UCB1(), jb.Bernoulli(SIMULATION_1), KEY, horizon=5, runs=8, choose=3, pull=2)
    assert (np.diff(played.pulls, axis=1, prepend=0) == np.eye(5) + np.roll(np.eye(5), 1, 1)).all()
    assert (played.chosen[:, -1] == 3).all()


def test_the_pulled_arms_are_a_uniform_subset_and_regret_counts_the_chosen():
    result = jb.simulate(jb.Bernoulli(SIMULATION_1), Always(2), horizon=300, runs=512, choose=3, pull=2)
    assert_mean(result.final_pulls[0, 0], [0, 0, 200, 200, 200])
    np.testing.assert_allclose(final(result), 300 * 2 / 3 * (1.4 - 1.15), rtol=1e-6)


class Recorder(jb.Policy):
    """Plays the arms in a fixed order, and keeps each arm's first rewards."""

    shift: float
    units = "raw"

    def init(self, game, key):
        return jnp.zeros(game.arms, int), jnp.zeros((game.arms, 20))

    def select(self, state, game, t, key):
        return jb.Choice((t * self.shift.astype(int) + jnp.arange(game.choose)) % game.arms)

    def update(self, state, game, t, feedback, key):
        counts, rewards = state
        return counts.at[feedback.arms].add(1), rewards.at[feedback.arms, counts[feedback.arms]].set(feedback.rewards)


@pytest.mark.slow
@pytest.mark.parametrize("arms", [jb.Gamma([1, 1, 1], 0.7), jb.Poisson([50, 50, 3])], ids=["gamma", "poisson"])
@pytest.mark.exhaustive(but=["gamma"])
def test_the_nth_pull_pays_the_same_under_every_policy_and_differs_otherwise(arms):
    def first_rewards(shift, choose, seed=0):
        plan, zeros = Plan.of(arms, 60, 8, choose, None, [60]), np.zeros(8, int)
        lanes = plan.lanes(
            stack([plan.prepare(Recorder(shift))]), Stream.of(jax.random.key(seed)), zeros, zeros, np.arange(8)
        )
        return np.asarray(play(lanes)).swapaxes(1, 2).reshape(-1, 20)

    play = jax.jit(lambda lanes: scan.advance(lanes, scan.start(lanes), 60).runs.policy[1])
    rewards = first_rewards(1, 1)
    np.testing.assert_array_equal(rewards, first_rewards(2, 2))
    assert len(np.unique(np.vstack([rewards, first_rewards(1, 1, seed=1)]), axis=0)) == 2 * 3 * 8


@pytest.mark.slow
def test_importing_changes_no_setting_and_loads_nothing_heavy():
    code = """
import sys, jax
before = dict(jax.config.values)
import jaxbandits
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"matplotlib", "typer", "pydantic", "xarray", "pandas", "optax", "scipy.special"} & sys.modules.keys()
import matplotlib
before = dict(matplotlib.rcParams)
jaxbandits.plot
assert dict(matplotlib.rcParams) == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_users_policy_gets_keys_of_the_default_kind():
    kinds = []

    class Watching(jb.Policy):
        def select(self, state, game, t, key):
            kinds.append(key.dtype)
            return jb.Choice(jax.random.randint(key, (1,), 0, game.arms))

    played = jb.rollout(Watching(), jb.Bernoulli([0.5, 0.4]), jax.random.key(0), horizon=100, runs=200)
    assert set(kinds) == {jax.random.key(0).dtype}
    assert_mean(played.pulls[:, -1], 50)


@pytest.mark.exhaustive
def test_escbs_near_ties_fall_the_same_way_in_a_narrow_tile():
    arms, size = jb.Bernoulli(SIMULATION_1), {"horizon": 100, "choose": 2, "pull": 1}
    for key in jax.random.split(jax.random.key(0), 10):
        narrow, wide = (jb.rollout(jb.ESCB(), arms, key, runs=runs, **size).chosen for runs in (8, 128))
        np.testing.assert_array_equal(narrow, wide[:8])
