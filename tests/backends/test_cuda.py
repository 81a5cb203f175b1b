"""The CUDA back end, on a GPU if there is one, and otherwise built for the host from the kernel's own source."""

import functools
import itertools
from pathlib import Path
from unittest import mock

import benchmark_gpu
import host_build
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from catalogue import (
    ENVIRONMENTS,
    MEANS,
    POLICIES,
    SEEKERS,
    assert_same_play,
    make_environments,
    policies_for,
    size_for,
)
from helpers import SIMULATION_1, SIMULATION_2, assert_same_mean, assert_same_runs
from typer.testing import CliRunner
from workloads import PAPER, create_linear

import jaxbandits as jb
from jaxbandits.backends import accelerator, choice
from jaxbandits.backends.cuda import threads
from jaxbandits.cli.main import app
from jaxbandits.engines.driver import choose_driver
from jaxbandits.engines.plan import Plan
from jaxbandits.execution import runner
from jaxbandits.execution.job import Job
from jaxbandits.execution.running import run_jobs
from jaxbandits.numerics import keys
from jaxbandits.pytrees import stack

pytestmark = pytest.mark.slow

ARMS, KEY = jb.Bernoulli(SIMULATION_1), jax.random.key(0)


@pytest.fixture(scope="class")
def _use_gpu():
    # The reference gets the kernel's generator, so that the two can be compared run by run.
    generator = {
        keys.random_words: accelerator.ONE_RUN[keys.random_words],
        keys.multiply_wide: accelerator.multiply_wide,
    }
    with mock.patch.dict(choice.REFERENCE.rules.replacements, generator), host_build.emulate_gpu():
        yield


def assert_agrees(policy, environment, backends=("cuda",), *, horizon, runs=24, choose=1, pull=None, engine="scan"):
    """Each back end's time loop, from one first state. The code around the loop is the same for all of them."""
    plan = Plan.of(environment, horizon, runs, choose, pull, [horizon])
    instance, run = np.divmod(np.arange(plan.instances * runs), runs)
    lanes = plan.lanes(stack([plan.prepare(policy)]), keys.Stream.of(KEY), 0 * run, instance, run)
    size = policy.working_size(plan.game)
    drivers = [
        choose_driver(engine, x, jax.devices()[0], lanes, size, lambda *_: None) for x in ("reference", *backends)
    ]
    first_state = jax.jit(drivers[1].start)(lanes)

    def play(driver):
        records = jax.jit(lambda lanes, state: driver.advance(lanes, state, lanes.times[-1]).records)(
            lanes, first_state
        )
        return jax.tree.map(lambda x: np.moveaxis(np.asarray(x)[-1], -1, 0), records)

    expected, *others = map(play, drivers)
    assert (expected.pulls.sum(-1) >= horizon / 2).all()
    for actual in others:
        assert_same_play(policy, *(x.pulls.reshape(plan.instances, runs, -1) for x in (actual, expected)))
        is_close = jax.tree.map(
            lambda x, y: np.isclose(x, y, 1e-4 * (x.dtype.kind == "f"), 1e-4).reshape(len(x), -1).all(1),
            actual,
            expected,
        )
        has_same_counts = is_close.pulls & (True if is_close.chosen is None else is_close.chosen)
        # A few runs with the same counts have made their choices in another order, which changes their other sums.
        assert np.all(jax.tree.leaves(is_close), 0).sum() >= 0.9 * has_same_counts.sum()


class Walker(jb.Policy):
    """A user's policy that keeps a key in its state, and uses a table, a sort, a product and `vmap`."""

    def init(self, game, key):
        return key, jnp.zeros(game.arms)

    def select(self, state, game, t, key):
        noise = jax.random.normal(state[0], (game.arms,)) * jnp.asarray(np.linspace(1, 0, 400))[t]
        noise += jax.vmap(jb.families.Bernoulli().upper_bound)(jnp.linspace(0, 0.1, game.arms), jnp.abs(noise))
        return jb.Choice(jnp.argsort(jnp.eye(game.arms) @ state[1] + noise)[-game.choose :])

    def update(self, state, game, t, feedback, key):
        return jax.random.split(state[0])[1], state[1].at[feedback.arms].add(feedback.rewards - 0.5)


@pytest.fixture(scope="class")
def _disable_optimizations():
    """These runs are so short that optimising the plain reference would take longer than playing it."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.usefixtures("_use_gpu", "_disable_optimizations")
class TestAgainstTheReference:
    @pytest.mark.parametrize("policy", [*POLICIES, *SEEKERS, Walker()], ids=lambda policy: policy.name)
    @pytest.mark.exhaustive(but=["KLCUCB"])
    def test_every_policy(self, policy):
        # Plain XLA on a GPU differs from the kernel only in its loops, branches and wide products.
        backends = ("cuda", "xla") if isinstance(policy, jb.Thompson | jb.ESCB | jb.INF | Walker) else ("cuda",)
        assert_agrees(policy, jb.Bernoulli(MEANS), backends, **size_for(policy))

    @pytest.mark.parametrize("environment", ENVIRONMENTS[1:], ids=lambda environment: type(environment).__name__)
    @pytest.mark.exhaustive(but=["Cascade"])
    def test_every_environment(self, environment):
        for policy in policies_for(environment):
            assert_agrees(policy, environment, horizon=400, choose=2)

    @pytest.mark.parametrize("arms", [ARMS, jb.Bernoulli(SIMULATION_1 * 7)], ids=["thread", "warp"])
    @pytest.mark.exhaustive
    def test_allowed_sets_records_and_stopping(self, arms):
        size = {"horizon": 400, "runs": 24, "choose": 2, "actions": [[0, 1], [2, 3], [1, 4]], "record": "estimates"}
        size["stop"] = lambda run: run.statistics.total.max() >= 100
        kernel, plain = (jb.rollout(jb.Thompson(), arms, KEY, backend=x, **size) for x in ("cuda", "reference"))
        assert len(set(kernel.stopping_time.tolist())) > 10
        np.testing.assert_array_equal(kernel.stopping_time, plain.stopping_time)
        np.testing.assert_allclose(kernel.records["estimates"], plain.records["estimates"], rtol=1e-6)

    @pytest.mark.parametrize("policy", [jb.KLCUCB(), jb.ESCB(), jb.Thompson()], ids=lambda policy: policy.name)
    @pytest.mark.exhaustive
    def test_leaping_in_float64(self, policy, float64):
        assert_agrees(policy, jb.Bernoulli([0.9, 0.7, 0.2]), horizon=20_000, choose=2, engine="leap")


def _shuffle_means(arm_count):
    """Two instances, of which the first has arms that always fail and always pay."""
    generator = np.random.default_rng(arm_count)
    return jb.Bernoulli([generator.permutation(np.linspace(0, 1, arm_count)), generator.uniform(0.1, 0.9, arm_count)])


@pytest.mark.usefixtures("_use_gpu", "_disable_optimizations")
class TestWarpsAgainstTheReference:
    """Over 32 arms, or 128 numbers in a round, a warp plays each run."""

    @pytest.mark.parametrize(
        ("policy", "arm_count"),
        list(zip([*POLICIES, *SEEKERS, Walker()], itertools.cycle([33, 45, 64, 70]))),
        ids=lambda x: getattr(x, "name", x),
    )
    @pytest.mark.exhaustive(but=["Thompson-*"])
    def test_every_policy(self, policy, arm_count):
        has_sets = "ESCB" in repr(policy)
        size = size_for(policy) | {"horizon": 120 if has_sets else 350}
        # EXP3.M is compared in distribution, which takes more runs.
        size |= {"runs": 32, "horizon": 100} if isinstance(policy, jb.EXP3M) else {"runs": 6}
        policy = jb.EXP3(0.01) if isinstance(policy, jb.EXP3) else policy
        assert_agrees(policy, _shuffle_means(33 if has_sets else arm_count), **size)

    @pytest.mark.parametrize("environment", make_environments(37)[1:], ids=lambda x: type(x).__name__)
    @pytest.mark.exhaustive
    def test_every_environment(self, environment):
        for policy in policies_for(environment):
            assert_agrees(policy, environment, runs=8, horizon=300, choose=2)

    @pytest.mark.parametrize(
        ("policy", "environment", "size"),
        [
            pytest.param(jb.LinUCB(), create_linear(7), {}, id="LinUCB-7"),
            pytest.param(jb.LinUCB(), create_linear(100), {"choose": 6}, id="LinUCB-100"),
            pytest.param(jb.LinearThompson(), create_linear(50, 35), {}, id="LinearThompson-35-dimensions"),
            pytest.param(jb.ESCB(), _shuffle_means(9), {"choose": 3}, id="ESCB-84-sets"),
            pytest.param(jb.ESCB(), _shuffle_means(10), {"choose": 5}, id="ESCB-252-sets"),
            pytest.param(jb.UCB1(0.1), _shuffle_means(100), {"choose": 9, "pull": 6}, id="choose-9"),
            pytest.param(jb.KLCUCB(), _shuffle_means(100), {"choose": 40}, id="choose-40"),
            pytest.param(jb.UCB1(0.1), _shuffle_means(512), {"horizon": 800}, id="UCB1-512"),
            pytest.param(jb.Thompson(0.5, 0.5), _shuffle_means(550), {"horizon": 40}, id="Thompson-550"),
            pytest.param(jb.EXP3(), _shuffle_means(1100), {}, id="EXP3-1100"),
            pytest.param(jb.Windowed(jb.MOSS(), 50), _shuffle_means(600), {"choose": 5}, id="Windowed-600"),
        ],
    )
    @pytest.mark.exhaustive
    def test_long_arrays(self, policy, environment, size):
        assert_agrees(policy, environment, runs=6, **{"horizon": 150} | size)

    @pytest.mark.exhaustive
    def test_leaping_in_float64(self, float64):
        arms = jb.Bernoulli([0.9, *np.linspace(0.1, 0.3, 39)])
        assert_agrees(jb.KLCUCB(), arms, runs=6, horizon=20_000, engine="leap")

    @pytest.mark.exhaustive
    def test_a_long_ring_in_float64(self, float64):
        assert_agrees(jb.Delayed(jb.UCB1(0.1), 200), _shuffle_means(150), runs=6, horizon=600, choose=3, pull=2)


@pytest.mark.usefixtures("_use_gpu")
class TestEntryPoints:
    @pytest.mark.exhaustive
    @pytest.mark.parametrize("arms", [ARMS, jb.Bernoulli(SIMULATION_1 * 7)], ids=["thread", "warp"])
    def test_a_run_does_not_depend_on_tiles_chunks_company_or_the_entry_point(self, arms, monkeypatch):
        size = {"horizon": 300, "choose": 2, "times": [7, 50, 300]}
        alone = jb.rollout(jb.Thompson(), arms, KEY, runs=3, **size)
        job = Job.of(arms, [jb.UCB1(), jb.Thompson()], runs=500 // arms.arms, **size)
        job.groups[1].width = 360 // arms.arms
        monkeypatch.setattr(runner, "_GROWTH", 2)
        (result,) = run_jobs([job], [None])
        assert result.backend.values.tolist() == ["cuda", "cuda"]
        # Two programs may round the sum of the gaps differently, but one other choice would move it by 0.05.
        np.testing.assert_allclose(result.regret[1, 0, :3], alone.regret, rtol=1e-6)
        np.testing.assert_allclose(result.pulls.sel(time=300), result.final_pulls.mean("run"))

    def test_statistics_reduced_on_the_device_are_those_of_the_runs(self):
        arms, results = jb.Bernoulli([SIMULATION_1, SIMULATION_2] * 2), {}
        for keep in ("runs", "statistics"):
            job = Job.of(arms, jb.UCB1(), horizon=300, runs=11, keep=keep)
            job.groups[0].width = 16
            (results[keep],) = run_jobs([job], [None])
        whole, kept = results.values()
        np.testing.assert_allclose(kept.regret_mean, whole.regret.mean("run"), rtol=1e-6)
        np.testing.assert_allclose(kept.regret_std, whole.regret.std("run", ddof=1), rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(kept.mean_final_pulls, whole.final_pulls.mean("run"))

    def test_leaping_resumes_from_a_checkpoint(self, monkeypatch):
        play = functools.partial(jb.simulate, jb.Bernoulli(SIMULATION_2), jb.UCB1(), horizon=10**7, runs=4)
        unbroken, advance, chunks = play(), runner._TilePlay.advance, []

        def cut_short(self):
            chunks.append(self.rounds[0])
            if len(chunks) == 3:
                raise KeyboardInterrupt
            self.steps = 500
            return advance(self)

        monkeypatch.setattr("jaxbandits.execution.checkpoint.SECONDS_BETWEEN_SAVES", 0)
        monkeypatch.setattr(runner._TilePlay, "advance", cut_short)
        with pytest.raises(KeyboardInterrupt):
            play(checkpoint="saved")
        assert play(checkpoint="saved").identical(unbroken)
        assert chunks[3] == chunks[2] > 0

    @pytest.mark.exhaustive
    def test_vmap_and_shard_map_make_one_launch(self):
        def final(scale, key):
            return jb.rollout(jb.UCB1(scale), ARMS, key, horizon=200, runs=5).regret[:, -1]

        scales, batch = jnp.array([0.1, 1, 2, 4]), jax.random.split(KEY, 4)
        mesh, spec = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("sweep",)), jax.P("sweep")
        with mock.patch.object(threads, "_run_together", wraps=threads._run_together) as launches:
            swept = jax.jit(jax.shard_map(jax.vmap(final), mesh=mesh, in_specs=spec, out_specs=spec))(scales, batch)
        assert launches.call_args.args[0][0].lanes == 20
        np.testing.assert_array_equal(swept, list(map(final, scales, batch)))

    @pytest.mark.parametrize("estimator", ["pairs", "score"])
    @pytest.mark.exhaustive
    def test_gradients(self, estimator):
        def slope(backend):
            size = {"horizon": 200, "runs": 64, "estimator": estimator, "backend": backend}
            return jax.grad(lambda eta: jb.expected_regret(jb.EXP3(eta), ARMS, KEY, **size))(0.05)

        assert float(slope("auto")) == pytest.approx(float(slope("reference")), rel=0.02)

    @pytest.mark.parametrize("name", ["klcucb", "thompson", "ucb1"])
    @pytest.mark.parametrize("means", [SIMULATION_1, np.linspace(0.1, 0.9, 35)], ids=["thread", "warp"])
    @pytest.mark.exhaustive
    def test_the_benchmarks_yardstick_does_the_same_job(self, name, means):
        runs = 2500 // len(means)
        by_hand = benchmark_gpu.create_yardstick(name, np.array(means), 2, runs)(300)
        ours = jb.rollout(PAPER[name], jb.Bernoulli(means), KEY, horizon=300, runs=runs, choose=2, backend="xla")
        assert_same_mean(by_hand.T, ours.pulls[:, -1])

    @pytest.mark.parametrize("means", [[0.7, 0.5], [0.9] + [0.1] * 32], ids=["thread", "warp"])
    @pytest.mark.exhaustive
    def test_tune(self, means):
        size = {"horizon": 300 if len(means) > 32 else 1000, "steps": 15, "runs": 128 // len(means) + 1}
        tuning = jb.tune(jb.UCB1(), jb.Bernoulli(means), params="scale", backend="cuda", **size)
        assert tuning.improved

    @pytest.mark.exhaustive
    def test_auto_takes_a_layout_by_the_problem_alone(self):
        def get_labels(environment, policies, **size):
            jobs = (
                Job.of(environment, policies, horizon=10, runs=runs, keep="statistics", **size) for runs in (1, 10**6)
            )
            return {driver.backend.label for job in jobs for driver in job.drivers()}

        assert get_labels(jb.Bernoulli([0.5] * 32), jb.UCB1()) == {"cuda (thread per run)"}
        for arm_count in (33, 512):
            assert get_labels(jb.Bernoulli([0.5] * arm_count), jb.UCB1()) == {"cuda (warp per run)"}
        assert get_labels(jb.Bernoulli([0.5] * 12), jb.ESCB(), choose=3) == {"cuda (warp per run)"}
        assert get_labels(create_linear(512), jb.LinUCB()) == {"cuda (warp per run)"}

    @pytest.mark.exhaustive
    def test_auto_leaves_to_xla_what_the_kernel_lacks_or_loses_and_the_runs_stay_paired(self):
        class Half(jb.UCB1):
            def index(self, statistics, t, game):
                return super().index(statistics, t, game) + (0 * t).astype(jnp.float16).astype(float)

        result = jb.simulate(ARMS, [jb.UCB1(), Half()], horizon=100, runs=20)
        assert result.backend.values.tolist() == ["cuda", "xla"]
        assert_same_runs(*result.final_pulls)
        assert Job.of(jb.Bernoulli([0.5] * 5000), jb.UCB1(), horizon=10).drivers()[0].backend.name == "xla"
        with pytest.raises(ValueError, match=r"cannot play this: it computes with .* f16"):
            jb.simulate(ARMS, Half(), horizon=100, backend="cuda")


@pytest.mark.exhaustive
def test_reproduce_takes_the_kernel_in_one_launch_and_agrees_with_the_cpu():
    def reproduce(folder):
        assert CliRunner().invoke(app, ["reproduce", "--quick", "--out", folder], catch_exceptions=False).exit_code == 0
        return pd.read_csv(Path(folder, "summary.csv"))

    with host_build.emulate_gpu(), mock.patch.object(threads, "kernel_source", wraps=threads.kernel_source) as sources:
        kernel = reproduce("kernel")
    with jax.default_device(jax.devices("cpu")[0]):
        cpu = reproduce("cpu")
    assert set(jb.load("kernel/simulation-1.nc").backend.values) == {"cuda"}
    assert len(sources.call_args.args[0]) >= 3
    assert (abs(kernel["mean"] - cpu["mean"]) < 3.5 * np.hypot(kernel["stderr"], cpu["stderr"])).all()


def test_small_cases_share_a_launch():
    Path("two.toml").write_text(
        'horizon = [50, 90]\nruns = 5\n[[environments]]\nmeans = [0.5, 0.2]\n[[policies]]\ntype = "UCB1"'
    )
    with host_build.emulate_gpu(), mock.patch.object(threads, "kernel_source", wraps=threads.kernel_source) as sources:
        assert CliRunner().invoke(app, ["run", "two.toml"], catch_exceptions=False).exit_code == 0
    assert len(sources.call_args.args[0]) == 2
    short, long = map(jb.load, sorted(Path("results").glob("*.nc")))
    assert (short.final_pulls.sum("arm") == 50).all()
    np.testing.assert_array_equal(short.regret, long.regret.sel(time=short.time))
