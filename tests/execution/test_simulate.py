import os
import signal
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SIMULATION_1, final
from scipy import stats

import jaxbandits as jb
from jaxbandits.backends.versions import FEWEST_LANES
from jaxbandits.execution import programs, runner
from jaxbandits.execution.job import Job
from jaxbandits.execution.running import run_jobs

ARMS = jb.Bernoulli(SIMULATION_1)


def with_width(width, *args, **options):
    job = Job.of(*args, **options)
    for group in job.groups:
        group.width = width
    return run_jobs([job], [None])[0]


@pytest.mark.slow
@pytest.mark.parametrize("policy", [jb.Thompson(0.5), jb.KLCUCB(), jb.INF(scale=0.3)], ids=lambda x: x.name)
@pytest.mark.exhaustive
def test_run_7_is_the_same_in_any_company(policy):
    size = {"horizon": 2000, "choose": 1 if policy.name == "INF" else 2}
    alone = with_width(FEWEST_LANES, ARMS, policy, runs=8, **size)
    among = with_width(400, jb.Bernoulli([SIMULATION_1, [0.1] * 5]), [jb.Uniform(), policy], runs=800, **size)
    np.testing.assert_array_equal(alone.regret[0, 0], among.regret[1, 0, :8])
    assert len(np.unique(among.final_pulls[1, 0], axis=0)) > 790


@pytest.mark.slow
@pytest.mark.exhaustive
def test_tiles_that_cut_through_cells_give_the_same_result():
    args = jb.Bernoulli([[0.1, 0.5], [0.6, 0.3], [0.2, 0.3]]), [jb.UCB1(1), jb.Uniform(), jb.UCB1(2)]
    whole, cut = (with_width(width, *args, horizon=50, runs=11) for width in (80, 8))
    assert cut.identical(whole)
    np.testing.assert_allclose(whole.pulls.sel(time=50), whole.final_pulls.mean("run"))
    kept = with_width(8, *args, horizon=50, runs=11, keep="statistics")
    np.testing.assert_allclose(kept.regret_mean, whole.regret.mean("run"), rtol=1e-6)
    np.testing.assert_allclose(kept.regret_std, whole.regret.std("run", ddof=1), rtol=1e-6, atol=1e-6)
    np.testing.assert_array_equal(kept.mean_final_pulls, whole.pulls.sel(time=50))
    assert jb.summary(kept).equals(jb.summary(whole))


@pytest.mark.slow
def test_a_sweep_compiles_once(monkeypatch):
    programs._kept.clear()
    built, build = [], programs.Programs
    monkeypatch.setattr(programs, "Programs", lambda *args: built.append(args) or build(*args))
    instances = jb.Bernoulli(np.random.default_rng(0).random((20, 5)))
    result = jb.simulate(instances, [jb.KLCUCB(c) for c in np.linspace(0, 1, 10)], horizon=100, runs=10)
    jb.simulate(ARMS, jb.KLCUCB(2.0), horizon=300, runs=3)
    jb.simulate(jb.Bernoulli(SIMULATION_1, names="abcde"), jb.KLCUCB(2), horizon=20)
    assert len(built) == 1
    np.testing.assert_array_equal(result.c, np.linspace(0, 1, 10))


@pytest.mark.slow
def test_the_dataset_is_labelled():
    named = jb.Bernoulli([0.5, 0.2], names=["red", "blue"])
    result = jb.simulate(named, [jb.UCB1(), jb.UCB1(), jb.Uniform(), jb.UCB1(0.5)], horizon=50, runs=3, times=[20, 5])
    assert result.policy.values.tolist() == ["UCB1(scale=2)", "UCB1(scale=2) #2", "Uniform", "UCB1(scale=0.5)"]
    np.testing.assert_array_equal(result.scale, [2, 2, np.nan, 0.5])
    assert result.regret.dims == ("policy", "instance", "run", "time")
    assert result.pulls.dims == ("policy", "instance", "time", "arm")
    assert result.time.values.tolist() == [5, 20]
    assert (result.final_pulls.sum("arm") == 50).all()
    assert result.means.sel(arm="blue").item() == 0.2
    assert jb.simulate(named, {"mine": jb.UCB1()}, horizon=1e3, runs=3).time.values[[0, 1, -1]].tolist() == [1, 2, 1000]


def test_the_summary_matches_scipy():
    result = jb.simulate(jb.Bernoulli([0.5, 0.2]), {"a": jb.UCB1(), "b": jb.UCB1(0.3)}, horizon=50, runs=40)
    (a, b), row = final(result), jb.summary(result).loc["a"]
    interval = stats.ttest_rel(a, b).confidence_interval()
    expected = [a.mean(), stats.sem(a), np.quantile(a, 0.95), interval.low, interval.high]
    np.testing.assert_allclose(row[["mean", "stderr", "q95", "low", "high"]].astype(float), expected)
    assert jb.summary(result, reference="a", time=10).loc["a", "mean"] == pytest.approx(
        result.regret.sel(time=10)[0].mean()
    )


def test_tables_keep_labels_as_text():
    result = jb.simulate(jb.Bernoulli([0.5, 0.2]), {"=a_1|$": jb.UCB1(), "50% & b": jb.UCB1(0.3)}, horizon=50, runs=40)
    assert r"| =a\_1\|\$ |" in jb.table(result)
    assert r"50\% \& b" in jb.table(result, "latex")
    assert jb.table(result, "csv").splitlines()[1].startswith(f"'=a_1|$,{final(result)[0].mean()}")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_ten_thousand_arms_choosing_a_hundred():
    arms = jb.Bernoulli(np.arange(10_000) < 100)
    result = jb.simulate(arms, [jb.UCB1(), jb.Oracle()], horizon=100, runs=2, choose=100, times=[100])
    # In round t the opening has moved on from t of the best arms.
    assert final(result).tolist() == [[4950] * 2, [0] * 2]


@pytest.mark.slow
def test_an_interrupt_stops_the_work(request):
    # A shell starts background jobs with this signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    jb.simulate(ARMS, jb.UCB1(), horizon=10, runs=64, engine="scan")
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        jb.simulate(ARMS, jb.UCB1(), horizon=2**31 - 1, runs=64, engine="scan")
    deadline = time.monotonic() + 60
    while any(thread.name.startswith("jaxbandits-tile") for thread in threading.enumerate()):
        assert time.monotonic() < deadline, "the tiles are still being played"
        time.sleep(0.05)


@pytest.mark.parametrize("exponent", [1, 0.5, 0.1])
def test_progress_extrapolates_the_growth_of_the_steps(exponent):
    estimate = runner.ShareDone(1000 ** (1 / exponent), 0)
    shares = [estimate.share(50, steps ** (1 / exponent)) for steps in range(50, 1001, 50)]
    np.testing.assert_allclose(shares[1:], np.arange(2, 21) / 20)


class Faulty(jb.Policy):
    def select(self, state, game, t, key):
        return jb.Choice(jnp.array([0, jnp.where(t == 7, 0, 1)]))


class NotANumber(jb.IndexPolicy):
    def index(self, statistics, t, game):
        return jnp.sqrt(statistics.mean - 0.5)


class Unnormalised(jb.ProbabilityPolicy):
    def probabilities(self, gains, t, game):
        return jnp.exp(gains)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "choose", "message"),
    [
        (Faulty(), 2, r"round 8 of run 0 of instance 0, Faulty chose the arms \[0, 0\]"),
        (NotANumber(), 1, r"round 6 of run \d of instance 0, NotANumber gave arm \d a NaN score"),
        (Unnormalised(), 1, r"round 1 of run 0 .* probabilities \[1.0, 1.0"),
    ],
)
@pytest.mark.exhaustive
def test_a_faulty_policy_is_reported(policy, choose, message):
    with pytest.raises(ValueError, match=message):
        jb.simulate(ARMS, policy, horizon=50, runs=8, choose=choose)


def run(environment=ARMS, policy=None, **options):
    return jb.simulate(environment, policy or jb.KLCUCB(), **{"horizon": 100} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.Bernoulli([0.5, 45]), r"means\[1\] is 45; Bernoulli means lie from 0 to 1"),
        (lambda: jb.Gaussian([[0, 1], [np.nan, 1]]), r"means\[1, 0\] is nan"),
        (lambda: jb.Bernoulli([]), r"shape \(0,\)"),
        (lambda: jb.Bernoulli(["0.5"]), "must be numbers"),
        (lambda: jb.Bernoulli([0.5, 0.4], names=["a", "a"]), "1 distinct"),
        (lambda: jb.Gaussian([0, 1], sigma=-1), "sigma is -1"),
        (lambda: jb.Exponential([0, 1]), r"means\[0\] is 0"),
        (lambda: jb.RewardTable([[0, 1], [1, np.nan]]), r"rewards\[1, 1\] is nan"),
        (lambda: jb.RewardTable([[0, 2]], range=(0, 1)), r"rewards\[0, 1\] is 2; widen range"),
        (lambda: jb.FiniteSupport([0, 1], [[3, 1]]), r"probabilities\[0\] is 4"),
        (lambda: jb.KLCUCB(c=[0, 1]), "A sweep is a list of policies"),
        (lambda: jb.KLCUCB(c=np.nan), "c is nan"),
        (lambda: jb.KLCUCB(c=1, f=jb.Plus()), "both f and c=1"),
        (lambda: jb.INF(q=1), "q is 1; give a finite number above 1"),
        (lambda: run(choose=6), "choose is 6; .* 1 to 5"),
        (lambda: run(choose=2, pull=3), "pull is 3; .* 1 to 2"),
        (lambda: run(horizon=0), "horizon is 0"),
        (lambda: run(horizon=1e16), r"horizon is 1e\+16"),
        (lambda: run(runs=2.5), "runs is 2.5"),
        (lambda: run(seed=-1), "seed is -1"),
        (lambda: run(times=[5, 101]), r"times\[1\] is 101"),
        (lambda: run(backend="gpu"), "backend is 'gpu'"),
        (lambda: run(engine="fast"), "engine is 'fast'"),
        (lambda: run(policy=jb.KLCUCB), "with its parentheses"),
        (lambda: run(SIMULATION_1), "give one such as jb.Bernoulli"),
        (lambda: run(runs=10**9), 'take [0-9,.]+ GB.*keep="statistics"'),
        (lambda: run(jb.RewardTable(np.zeros((99, 2)))), "horizon is 100, but the table has 99"),
        (lambda: run(jb.Gaussian([0, 1]), jb.UCBV()), r"UCBV needs .* \(-inf, inf\). Use KLCUCB"),
        (lambda: run(jb.Gaussian([0, 1]), jb.KLCUCB(family=jb.families.Poisson())), "KLCUCB assumes Poisson"),
        (lambda: run(policy=jb.EXP3(), choose=2), "EXP3 plays one arm.*EXP3M"),
        (lambda: run(policy=jb.EXP3(0.3)), "eta is 0.3; .* at most 0.2"),
        (lambda: run(policy=jb.INF(), horizon=25), "the shortest that works is 26"),
        (lambda: run(policy=jb.INF(psi=lambda x, n, k: 30.1 / n + 1 / -x)), "the shortest that works is 151"),
        (lambda: run(policy=jb.Thompson(alpha=[1, 2])), "alpha has 2 entries"),
        (lambda: run(policy=jb.Thompson(alpha=0)), "alpha is 0"),
        (lambda: run(jb.Bernoulli([0.5] * 100), jb.ESCB(), choose=10), "17,310,309,456,440 sets.*KLCUCB"),
        (lambda: run(jb.Poisson([1, 2]), jb.ESCB()), "ESCB has no bound for Poisson"),
        (lambda: run(jb.punish_optimism(), jb.Oracle()), "Oracle needs arms that have means"),
        (lambda: jb.rollout(jb.Uniform(), ARMS, jax.random.key(0), horizon=2**31), "jax.enable_x64"),
    ],
)
def test_bad_arguments_are_named_before_a_simulation_compiles(call, message, monkeypatch):
    monkeypatch.setattr(programs, "Programs", None)
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        call()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_changed_outside_variable_is_not_served_by_the_old_program():
    weights = {"a": 0.1}

    def f(t, pulls):
        return weights["a"] * jnp.log(t)

    def regret(policy):
        return final(jb.simulate(ARMS, policy, horizon=200, runs=8))

    regret(jb.KLCUCB(f=f))
    weights["a"] = 20
    np.testing.assert_array_equal(regret(jb.KLCUCB(f=f)), regret(jb.KLCUCB(scale=20)))
