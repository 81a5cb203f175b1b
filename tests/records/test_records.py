"""Records, traces and stepping by hand."""

import math
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_mean, bisect, kl
from scipy import stats
from typer.testing import CliRunner

import jaxbandits as jb
from jaxbandits.cli.main import app
from jaxbandits.execution import programs
from jaxbandits.execution.job import Job

ARMS = jb.Binomial([2, 5, 4], 10, names=["low", "high", "near"])
SIZE = {"horizon": 120, "runs": 24, "choose": 2, "pull": 1}
POLICIES = {"kl": jb.KLCUCB(), "random": jb.Uniform()}
RECORDS = {
    "reward": "reward",
    "estimates": "estimates",
    "recommendation": "recommendation",
    "simple_regret": "simple_regret",
    "spread": lambda run: run.statistics.variance,
    "error": lambda run: run.statistics.mean[1] - run.means[1],
    "late": lambda run: run.t > 50,
}


@pytest.fixture(scope="module")
def recorded():
    return jb.simulate(ARMS, POLICIES, record=RECORDS, **SIZE)


@pytest.fixture(scope="module")
def traced():
    return jb.trace(ARMS, POLICIES, **SIZE)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_records_and_traces_are_of_the_very_runs_of_simulate(recorded, traced):
    plain = jb.simulate(ARMS, POLICIES, **SIZE)
    assert recorded.regret.equals(plain.regret)
    np.testing.assert_array_equal(traced.regret.sel(round=plain.time), plain.regret)
    assert traced.arms.dims == traced.rewards.dims == ("policy", "instance", "run", "round", "slot")
    assert (traced.rewards.notnull().sum("slot") == 1).all()


@pytest.mark.parametrize("time", [2, 120])
@pytest.mark.exhaustive
def test_records_match_pandas_on_the_log(recorded, traced, time):
    log = traced.to_pandas().query("round <= @time")
    by_arm, now = log.groupby(["policy", "run", "arm"])["reward"], recorded.sel(time=time, instance=0)
    means, variances = (x.to_xarray().reindex(arm=now.arm) for x in (by_arm.mean(), by_arm.var(ddof=0)))
    np.testing.assert_allclose(now.estimates, means, rtol=1e-6)
    np.testing.assert_allclose(now.spread, variances, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(now.error, means.sel(arm="high") - 5, atol=1e-5)
    np.testing.assert_array_equal(now.reward, by_arm.sum().to_xarray().sum("arm"))
    recommended = np.take_along_axis(means.fillna(-1).values, now.recommendation.values, -1)
    np.testing.assert_allclose(np.sort(recommended), np.sort(means.fillna(-1))[..., 1:], rtol=1e-6)
    np.testing.assert_allclose(now.simple_regret, 9 - ARMS.means[now.recommendation.values].sum(-1))
    assert (now.late == (time > 50)).all()


@pytest.mark.exhaustive
def test_a_traces_scores_are_the_true_indices(traced):
    one = traced.dataset.sel(policy="kl", instance=0, run=3)
    log = traced.to_pandas().query("policy == 'kl' and run == 3 and round <= 99").groupby("arm")["reward"]
    mean, pulls = (x[one.arm.values].values for x in (log.mean() / 10, log.count()))
    index = 10 * bisect(lambda q: 10 * pulls * kl(mean, q) > np.log(99), mean, np.ones(3))
    np.testing.assert_allclose(one.scores.sel(round=100), index, rtol=1e-4)
    assert traced.scores.sel(policy="random").isnull().all()


@pytest.mark.slow
def test_a_trace_has_probabilities_and_scores_in_the_users_units():
    table = 5 + 10 * np.random.default_rng(0).random((30, 3))
    played = jb.trace(jb.RewardTable(table, range=(5, 15)), [jb.EXP3(0.1), jb.UCB1()], horizon=30)
    arms, rewards = (x.values[:, 0, 0, :, 0] for x in (played.arms, played.rewards))
    np.testing.assert_allclose(rewards, table[np.arange(30), arms], rtol=1e-6)
    weights = np.exp(0.1 * 3 * (rewards[0, 0] - 5) / 10 * (np.arange(3) == arms[0, 0]))
    np.testing.assert_allclose(played.probabilities[0, 0, 0, 1], 0.7 * weights / weights.sum() + 0.1, rtol=1e-5)
    np.testing.assert_allclose(played.scores[1, 0, 0, 3], table.diagonal() + 10 * np.sqrt(2 * np.log(3)), rtol=1e-5)


@pytest.mark.exhaustive
def test_a_trace_reads_as_a_log_and_draws(traced):
    arms = jb.read_log(traced.to_pandas())
    np.testing.assert_allclose(sorted(arms.means), [2, 4, 5], atol=0.15)
    upper, lower = jb.plot.trace(traced, policy="kl", run=1)
    assert sum(len(lines.get_segments()) for lines in upper.collections) == 240
    assert [text.get_text() for text in lower.get_legend().get_texts()] == ["low", "high", "near"]


def test_a_trace_too_large_for_memory_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(programs, "Programs", None)
    with pytest.raises(MemoryError, match="Trace fewer runs or rounds"):
        jb.trace(ARMS, jb.UCB1(), horizon=10**12)


@pytest.mark.exhaustive
def test_statistics_checkpoints_and_files_treat_records_as_regret(recorded):
    kept = jb.simulate(ARMS, POLICIES, record=RECORDS, keep="statistics", checkpoint="work", **SIZE)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for name in RECORDS:
            np.testing.assert_allclose(kept[f"{name}_mean"], recorded[name].mean("run"), atol=1e-6)
            np.testing.assert_allclose(kept[f"{name}_std"], recorded[name].std("run", ddof=1), atol=1e-6)
            np.testing.assert_array_equal(kept[f"final_{name}"], recorded[name].sel(time=120))
    assert jb.simulate(ARMS, POLICIES, record=RECORDS, keep="statistics", checkpoint="work", **SIZE).identical(kept)
    with pytest.raises(FileExistsError, match="record"):
        jb.simulate(ARMS, POLICIES, record="reward", keep="statistics", checkpoint="work", **SIZE)
    jb.save(recorded, "result.nc")
    assert jb.load("result.nc").identical(recorded)
    assert jb.summary(kept, kind="reward").equals(jb.summary(recorded, kind="reward"))


@pytest.mark.exhaustive
def test_summaries_and_plots_take_records(recorded):
    assert set(jb.summary(recorded, kind="reward")["reference"]) == {"kl"}
    early = recorded.estimates.sel(policy="random", instance=0, time=3, arm="low").dropna("run")
    row = jb.summary(recorded, kind="estimates", time=3).loc["low", "random"]
    assert len(early) < 24
    assert (row["mean"], row["stderr"]) == pytest.approx((float(early.mean()), stats.sem(early)))
    assert "simple regret at 120" in jb.table(recorded, kind="simple_regret")
    line = jb.plot.regret(recorded, kind="reward").lines[0]
    np.testing.assert_allclose(line.get_ydata(), recorded.reward[0, 0].mean("run"))
    with pytest.raises(ValueError, match=r"isel\(arm=0\)"):
        jb.plot.regret(recorded, kind="estimates")


@pytest.mark.slow
def test_thompson_sampling_biases_the_sample_means():
    result = jb.simulate(
        jb.Bernoulli([0.5, 0.5]), jb.Thompson(), horizon=200, runs=40_000, times=[200], record="estimates"
    )
    assert_mean(result.estimates[0, 0, :, 0].mean("arm"), 0.4656, 0.0002)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_records_work_when_leaping_unless_they_need_a_variance():
    size = {"horizon": 10**7, "runs": 64, "times": [10**7]}
    result = jb.simulate(ARMS, jb.KLCUCB(), record=["reward", "estimates"], **size).squeeze()
    assert result.engine == "leap"
    np.testing.assert_allclose(result.reward, (result.estimates * result.final_pulls).sum("arm"))
    assert_mean(result.reward, 5e7 - result.regret.values.mean())
    assert Job.of(ARMS, jb.KLCUCB(), record={"spread": RECORDS["spread"]}, **size).engines() == ["scan"]


def test_a_job_without_records_carries_nothing_for_them():
    job = Job.of(jb.Bernoulli([0.5, 0.4]), jb.KLCUCB(), horizon=10)
    lanes = next(job.tiles()).lanes(job.plan, job.stream)
    state = jax.eval_shape(job.drivers()[0].start, lanes)
    assert (len(jax.tree.leaves(state.runs)), len(jax.tree.leaves(state.records))) == (2, 1)


def test_rollout_records():
    played = jb.rollout(jb.UCB1(), jb.Bernoulli([1, 0]), jax.random.key(0), horizon=50, runs=3, record="reward")
    np.testing.assert_array_equal(played.records["reward"], played.pulls[..., 0])


@pytest.mark.slow
def test_an_experiment_file_records_and_stops():
    Path("mine.py").write_text("def most(run):\n    return run.statistics.pulls.max()\n")
    Path("job.toml").write_text(
        'horizon = 100_000\nruns = 8\nrecord = { most = "mine.py:most", reward = "reward" }\n'
        'stop = { type = "GLR", delta = 0.1 }\n[[environments]]\nname = "two"\nmeans = [0.9, 0.1]\n'
        '[[policies]]\ntype = "Uniform"\n'
    )
    assert "stopping time" in CliRunner().invoke(app, ["run", "job.toml"], catch_exceptions=False).output
    result = jb.load("results/two.nc")
    np.testing.assert_array_equal(result.most[..., -1], result.final_pulls.max("arm"))
    assert pd.read_csv("results/job-summary-stopping_time.csv")["mean"].item() == result.stopping_time.mean()
    assert CliRunner().invoke(app, ["plot", "results/two.nc", "--kind", "most"], catch_exceptions=False).exit_code == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"record": ["rewards"]}, "record has 'rewards'; give one of"),
        ({"record": lambda run: run.t}, "give it a name"),
        ({"record": {"pulls": lambda run: run.t}}, "uses for something else"),
        ({"record": {"a/b": lambda run: run.t}}, "letters, digits"),
        ({"stop": jb.GLR}, r"jb.GLR\(0.05\)"),
        ({"stop": lambda run: run.statistics.pulls > 3}, "return one truth value"),
        ({"stop": lambda run: run.means[0] > 0}, "does not see the true means"),
        ({"stop": jb.GLR(), "engine": "leap"}, "looks at every round"),
    ],
)
def test_bad_records_and_rules_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.simulate(ARMS, jb.KLCUCB(), horizon=10, **options)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_stepping_by_hand_shows_numbers_and_plays_simulates_run():
    shown = []

    class Printing(jb.UCB1):
        def index(self, statistics, t, game):
            if t > 5:
                shown.append(statistics.pulls.tolist())
            return super().index(statistics, t, game)

    arms = jb.Bernoulli([[0.5, 0.5], [0.7, 0.4]])
    stepper = jb.Stepper(Printing(), arms, horizon=12, seed=3, instance=1, run=2)
    rounds = [stepper.step() for _ in range(12)]
    played = jb.trace(arms, jb.UCB1(), horizon=12, seed=3, runs=3).dataset.isel(policy=0, instance=1, run=2)
    np.testing.assert_array_equal([x.rewards for x in rounds], played.rewards)
    assert sum(shown[-1]) == 11
    assert stepper.run.statistics.total.sum() == played.rewards.sum()


def branching(self, statistics, t, game):
    return statistics.mean if t > 3 else statistics.pulls


def with_numpy(self, statistics, t, game):
    return np.sqrt(statistics.pulls)


def with_math(self, statistics, t, game):
    return statistics.mean + math.log(t)


def silent(self, statistics, t, game):
    jnp.sqrt(statistics.pulls)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (branching, r"test_records.py:\d+,\n +return statistics.mean if t > 3.*\n.*jnp.where"),
        (with_numpy, r"np.sqrt\(statistics.pulls\)\n.*jnp.sqrt"),
        (with_math, r"math.log\(t\)\n.*jnp.log"),
        (silent, r"silent, which ends at .*test_records.py:\d+, returned nothing"),
    ],
)
def test_the_usual_mistakes_get_a_short_error_with_the_line(index, message):
    with pytest.raises(TypeError, match=message) as caught:
        jb.simulate(ARMS, type("Mine", (jb.IndexPolicy,), {"index": index})(), horizon=10)
    assert len(str(caught.value)) < 450
