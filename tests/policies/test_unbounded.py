"""UCB1, MOSS and Bayes-UCB on unbounded rewards, against plain NumPy and SciPy."""

from unittest import mock

import host_build
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import UNOPTIMISED, by_moments, game_of, index_loop
from scipy import stats

import jaxbandits as jb
from jaxbandits.engines.plan import Plan
from jaxbandits.families import Statistics

KEY, HORIZON = jax.random.key(0), 200
MEANS, SIGMA = np.array([1.0, 0.0, -0.5, -6.0]), np.array([1.0, 3.0, 0.5, 2.0])
GAUSSIAN = jb.Gaussian(MEANS, SIGMA)


def play_rounds(policy, environment, backend="reference"):
    """The arms that one run pulls, as a 0/1 array of shape [rounds, arms], and their rewards less any origin."""

    def play(key):
        times = np.arange(1, HORIZON + 1)
        record = {"sums": lambda run: run.statistics[0].total}
        return jb.rollout(policy, environment, key, horizon=HORIZON, times=times, record=record, backend=backend)

    # The record reads the rewards less their origin, so it needs no float64.
    with mock.patch("jaxbandits.records.watch.Watch.require_precision"):
        played = jax.jit(play, compiler_options=UNOPTIMISED)(KEY)
    return np.diff(played.pulls[0], axis=0, prepend=0), np.diff(played.records["sums"][0], axis=0, prepend=0)


def compute_textbook_moss(mean, pulls, rounds):
    return mean + SIGMA * np.sqrt(4 / pulls * np.maximum(np.log(rounds / (4 * pulls)), 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "index"),
    [
        (jb.UCB1(), lambda mean, n, t: mean + SIGMA * np.sqrt(2 * np.log(float(t) ** 4) / n)),
        (jb.MOSS(), lambda mean, n, t: compute_textbook_moss(mean, n, HORIZON)),
    ],
    ids=["ucb1", "moss"],
)
@pytest.mark.exhaustive(but=["moss"])
def test_choices_match_a_plain_loop(policy, index):
    pulled, rewards = play_rounds(policy, GAUSSIAN)
    np.testing.assert_array_equal(pulled, index_loop(rewards, by_moments(index)))


PULLS, TOTALS = np.array([1, 7, 40, 1000]), np.array([0.5, 9.0, 3.0, 1500.0])


def compute_scores(policy, environment, t=100.0):
    game = game_of(environment, 1000)
    policy.check(game)
    policy = policy.resolve(game)

    def compute():
        statistics = policy.with_cache(Statistics.of(PULLS, TOTALS), game)
        return policy.score_of(policy.scores(statistics, t, game), statistics, game)

    return jax.jit(compute, compiler_options=UNOPTIMISED)()


@pytest.mark.parametrize(
    ("environment", "posterior"),
    [
        (GAUSSIAN, stats.norm((2 * 3 + TOTALS) / (3 + PULLS), SIGMA / np.sqrt(3 + PULLS))),
        # Rewards and scores are relative to the origin, 1000, and the prior's mean is not.
        (jb.Gaussian([1000] * 4), stats.norm((-998 * 3 + TOTALS) / (3 + PULLS), 1 / np.sqrt(3 + PULLS))),
        (jb.Poisson([1] * 4), stats.gamma(2 + TOTALS, scale=1 / (3 + PULLS))),
        (jb.Gamma([1] * 4, 0.1), stats.invgamma(2 + 0.1 * PULLS, scale=0.1 * (3 + TOTALS))),
    ],
    ids=["gaussian", "shifted gaussian", "poisson", "gamma"],
)
def test_bayes_ucb_scores_are_posterior_quantiles(environment, posterior):
    scores = compute_scores(jb.BayesUCB(c=1, scale=2, alpha=2, beta=3), environment)
    np.testing.assert_allclose(scores, posterior.isf(1 / (100**2 * np.log(1000))), 3e-5)


class DefaultsOnly(jb.UCB1):
    scale: float = 0.5


class RawUnits(jb.UCB1):
    units = "raw"


class OverriddenIndex(jb.UCB1):
    def index(self, statistics, t, game):
        return jnp.minimum(super().index(statistics, t, game), 1)


class OverriddenQuantile(jb.BayesUCB):
    def index(self, statistics, t, game):
        return super().index(statistics, t, game) + 1 / statistics.pulls


class DeclaredUnbounded(jb.UCB1):
    plays_unbounded = True

    def index(self, statistics, t, game):
        return super().index(statistics, t**2, game)


@pytest.mark.parametrize(
    ("policy", "coefficient"),
    [(DefaultsOnly(), SIGMA * np.sqrt(2)), (RawUnits(), np.sqrt(2)), (DeclaredUnbounded(), SIGMA * 4)],
    ids=["defaults only", "raw units", "declared"],
)
def test_subclass_bonus_on_gaussian_arms(policy, coefficient):
    expected = TOTALS / PULLS + coefficient * np.sqrt(np.log(100) / PULLS)
    np.testing.assert_allclose(compute_scores(policy, GAUSSIAN), expected, 1e-5)


@pytest.mark.parametrize(
    ("policy", "environment"),
    [
        (OverriddenIndex(), GAUSSIAN),
        (OverriddenQuantile(), GAUSSIAN),
        (jb.UCBV(), GAUSSIAN),
        (jb.UCB1(), jb.Poisson([1, 2])),
        (jb.MOSS(), jb.Exponential([1, 2])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_formula_for_bounded_rewards_is_refused(policy, environment):
    with pytest.raises(ValueError, match="needs rewards in a bounded range"):
        policy.check(game_of(environment, 100))


@pytest.mark.parametrize("environment", [jb.Bernoulli([0.5]), jb.Poisson([1])], ids=["beta", "poisson"])
def test_bayes_ucb_refuses_a_shape_below_one_half(environment):
    with pytest.raises(ValueError, match=r"BayesUCB's alpha is 0\.1"):
        jb.BayesUCB(alpha=0.1).check(game_of(environment, 100))


@pytest.mark.parametrize(
    ("policy", "environment"),
    [
        (jb.UCB1(), GAUSSIAN),
        (jb.MOSS(), GAUSSIAN),
        (jb.BayesUCB(), GAUSSIAN),
        (jb.BayesUCB(alpha=-5, beta=1, family=jb.families.Gaussian()), jb.Bernoulli([0.9, 0.1])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_gaussian_indices_do_not_leap(policy, environment):
    plan = Plan.of(environment, 10**8, 1, 1, None, None)
    assert plan.engine_for(plan.prepare(policy), "auto") == "scan"
    with pytest.raises(ValueError, match="The leap engine cannot play this"):
        plan.engine_for(plan.prepare(policy), "leap")


def test_an_improper_prior_is_not_tuned():
    for environment, expected in (GAUSSIAN, ["c", "scale"]), (jb.Bernoulli([0.5]), ["alpha", "beta", "c", "scale"]):
        game = game_of(environment, 100)
        assert sorted(jb.BayesUCB().resolve(game).default_params(game)) == expected


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_window_on_shifted_and_scaled_phases_matches_a_plain_loop():
    offset, scale, window = 1e6, 1e-2, 50
    phases = jb.Gaussian(offset + scale * np.array([MEANS, MEANS[::-1]]), scale * SIGMA)
    pulled, rewards = play_rounds(jb.Windowed(jb.MOSS(anytime=True), window), jb.Piecewise(phases, [100]))
    rewards = rewards / scale
    for t in range(4, HORIZON):
        pulls, totals = (values[max(t - window, 0) : t].sum(0) for values in (pulled, rewards))
        with np.errstate(all="ignore"):
            indices = np.where(pulls > 0, compute_textbook_moss(totals / pulls, pulls, min(t, window)), np.inf)
        assert indices[pulled[t].argmax()] == indices.max()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_kernel_plays_bayes_ucb_as_a_plain_loop_does():
    with host_build.emulate_gpu():
        pulled, rewards = play_rounds(jb.BayesUCB(), GAUSSIAN, backend="cuda")
    index = by_moments(lambda mean, n, t: stats.norm.isf(1 / t, mean, SIGMA / np.sqrt(n)))
    np.testing.assert_array_equal(pulled, index_loop(rewards, index))
