"""Stopping rules, and the policies that look for the best arms."""

import jax
import numpy as np
import pytest
from helpers import assert_same_mean, choices_on, kl, noisy_table
from scipy import optimize, special

import jaxbandits as jb

SIZE = {"horizon": 10**6, "times": [10**6], "record": "simple_regret"}


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_stopped_run_keeps_its_last_values_and_a_long_horizon_is_not_played():
    arms, size = jb.Bernoulli([0.6, 0.3]), {"runs": 40, "record": "reward"}
    stop = lambda run: run.statistics.total[1] >= 8  # noqa: E731
    result = jb.simulate(arms, jb.Uniform(), horizon=2 * 10**9, times=[20, 50, 10**9], stop=stop, **size).squeeze()
    free = jb.trace(arms, jb.Uniform(), horizon=200, runs=40).dataset.squeeze()
    expected = 1 + ((free.rewards * (free.arms == 1)).cumsum("round") >= 8).argmax("round")
    np.testing.assert_array_equal(result.stopping_time, expected)
    np.testing.assert_array_equal(result.final_pulls.sum("arm"), expected)
    until = np.minimum(expected, result.time)
    np.testing.assert_array_equal(result.regret, free.regret.sel(round=until))
    np.testing.assert_array_equal(result.reward, free.rewards.cumsum("round").sel(round=until))
    short = jb.rollout(jb.Uniform(), arms, jax.random.key(0), horizon=50, stop=stop, **size)
    np.testing.assert_array_equal(short.stopped, expected <= 50)
    np.testing.assert_array_equal(short.stopping_time, np.minimum(expected, 50))


def bernoulli_evidence(pulls, wins, leader):
    means = wins / np.maximum(pulls, 1)
    pooled = (wins[leader] + wins) / np.maximum(pulls[leader] + pulls, 1)
    with np.errstate(invalid="ignore"):
        evidence = pulls[leader] * kl(means[leader], pooled) + pulls * kl(means, pooled)
    return np.where((means < means[leader]) & (pulls > 0), evidence, 0)


def top_two_loop(means, beta, delta, rng):
    pulls, wins = np.zeros((2, len(means)))
    while True:
        leader = rng.beta(1 + wins, 1 + pulls - wins).argmax()
        costs = np.where(np.arange(len(means)) == leader, np.inf, bernoulli_evidence(pulls, wins, leader))
        arm = leader if rng.random() < beta else (costs + 1e-9 * rng.random(len(means))).argmin()
        pulls[arm] += 1
        wins[arm] += rng.random() < means[arm]
        best = (wins / np.maximum(pulls, 1)).argmax()
        threshold = np.log(4 * np.sqrt(np.maximum(pulls[best] * pulls, 1)) * (len(means) - 1) / delta)
        if np.sum(bernoulli_evidence(pulls, wins, best) > threshold) == len(means) - 1:
            return pulls


@pytest.mark.slow
@pytest.mark.exhaustive
def test_top_two_under_glr_matches_a_plain_loop():
    means, rng = [0.8, 0.45, 0.2], np.random.default_rng(0)
    result = jb.simulate(jb.Bernoulli(means), jb.TopTwo(0.3), runs=2000, stop=jb.GLR(0.1), **SIZE)
    assert_same_mean(result.final_pulls[0, 0], [top_two_loop(means, 0.3, 0.1, rng) for _ in range(250)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arms", "policy", "stop", "choose"),
    [
        (jb.Bernoulli([0.6, 0.5, 0.45]), jb.TopTwo(), jb.GLR(0.3), 1),
        (jb.Gaussian([1, 0.8, 0.2, 0], [1, 0.5, 1, 2]), jb.TopTwo(), jb.GLR(0.3), 2),
        (jb.Poisson([3, 2, 1.5]), jb.Uniform(), jb.GLR(0.3), 1),
        (jb.Bernoulli([0.9, 0.8, 0.4, 0.1]), jb.LUCB(0.3), jb.LUCB.separated, 2),
    ],
    ids=["bernoulli", "gaussian", "poisson", "lucb"],
)
@pytest.mark.exhaustive
def test_errors_are_rarer_than_delta_and_stopping_is_later_than_the_bound(arms, policy, stop, choose):
    result = jb.simulate(arms, policy, runs=256, choose=choose, pull=1, stop=stop, **SIZE)
    assert result.stopped.all()
    assert (result.simple_regret > 0).mean() < 0.3
    assert result.stopping_time.mean() > jb.bounds.stopping_time(arms, 0.3, choose, 1)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_threshold_holds_where_it_is_tightest():
    """Between equal arms any stop with arm 1 ahead stands for an error. A threshold of log(1 / delta) makes many."""

    class Careless(jb.GLR):
        def threshold(self, first, second, game):
            return -jax.numpy.log(self.delta)

    def errors(stop):
        size = {"horizon": 3000, "times": [3000], "runs": 1024, "record": "recommendation"}
        result = jb.simulate(jb.Gaussian([0, 0]), jb.Uniform(), stop=stop, **size)
        return float((result.stopped & (result.recommendation == 1)).mean())

    assert 0.01 < errors(jb.GLR(0.2)) < 0.2 < errors(Careless(0.2))


def test_the_mixture_bound_behind_the_bounded_threshold_holds_for_fractional_rewards():
    pulls, share = np.meshgrid(np.arange(1, 300), np.linspace(0, 1, 201))
    wins, losses = pulls * share, pulls * (1 - share)
    likeliest = special.xlogy(wins, share) + special.xlogy(losses, 1 - share)
    mixture = special.betaln(wins + 0.5, losses + 0.5) - special.betaln(0.5, 0.5)
    assert (likeliest - mixture <= np.log(2 * np.sqrt(pulls)) + 1e-12).all()


def test_the_lower_bound_matches_a_search_over_the_shares():
    means = np.array([0.5, 0.45, 0.43, 0.4])

    def hardest(logits):
        shares = special.softmax(logits)
        return -bernoulli_evidence(1e6 * shares, 1e6 * shares * means, 0)[1:].min() / 1e6

    found = optimize.minimize(hardest, [2, 2, 1, 0], method="Nelder-Mead", options={"fatol": 1e-12, "xatol": 1e-8})
    bounds = jb.bounds.stopping_time(jb.Bernoulli([means, [0.5, 0.5, 0, 0]]), 0.1)
    np.testing.assert_allclose(bounds, [kl(0.1, 0.9) / -found.fun, np.inf], rtol=2e-3)


def test_lucb_matches_a_plain_loop():
    table, seen, expected, waiting = noisy_table(200), [[] for _ in range(4)], np.zeros((200, 4)), None
    ours = choices_on(table, jb.LUCB(0.1))
    for t, row in enumerate(table):
        # The first pulls break ties among unobserved arms at random, so they are taken as they came.
        arm = ours[t].argmax()
        if t >= 8 and t % 2 == 0:
            means = np.array(list(map(np.mean, seen)))
            upper = means + np.sqrt(np.log(5 * 4 * t**4 / 0.4) / (2 * np.array(list(map(len, seen)))))
            arm, waiting = means.argmax(), np.where(means == means.max(), -np.inf, upper).argmax()
        elif t >= 8:
            arm = waiting
        seen[arm].append(row[arm])
        expected[t, arm] = 1
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("choose", "sizes"), [(1, [7, 4, 2, 1]), (2, [7, 4, 2])])
@pytest.mark.exhaustive
def test_sequential_halving_matches_a_plain_loop(choose, sizes):
    table, length = noisy_table(84, np.linspace(0.4, 0.6, 7)), 84 // (len(sizes) - 1)
    arms, size = jb.RewardTable(table), {"horizon": 84, "choose": choose}
    pulled, alive = choices_on(table, jb.SequentialHalving(), choose), np.arange(7)
    for phase, count in enumerate(sizes[1:]):
        rows = slice(phase * length, (phase + 1) * length)
        pulls = pulled[rows].sum(0)
        assert (pulls[alive] == length * choose / len(alive)).all()
        alive = alive[np.argsort((pulled * table)[rows].sum(0)[alive])[-count:]]
    played = jb.rollout(jb.SequentialHalving(), arms, jax.random.key(0), record="recommendation", **size)
    assert np.ravel(played.records["recommendation"][0, -1]).tolist() == sorted(alive)
