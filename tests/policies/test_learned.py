"""The learned index, against dynamic programming."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit

import jaxbandits as jb
from jaxbandits.engines.plan import Plan


def indices(arms, pulls, total, horizon, t=0, policy=None, choose=1, pull=1):
    plan = Plan.of(arms, horizon, 1, choose, pull, None)
    resolved = plan.prepare(policy or jb.LearnedIndex()).unpack()
    return np.array(jax.jit(lambda x: resolved.scores(x, t, plan.game))(jb.Statistics.of(pulls, total)))


def gittins(a, b, rounds):
    """The sure reward at which a Beta(a, b) arm stops being worth a pull."""

    def gain(price):
        value = np.zeros(rounds + 1)
        for pulls in reversed(range(rounds)):
            p = (a + np.arange(pulls + 1)) / (a + b + pulls)
            going_on = p - price + p * value[1:] + (1 - p) * value[:-1]
            value = np.maximum(going_on, 0)
        return going_on[0]

    return brentq(gain, 0, 1, xtol=1e-5)


def test_untuned_it_is_near_the_gittins_index_and_greedy_at_the_end():
    pulls, wins = np.array([0, 1, 1, 10, 10, 60]), np.array([0, 0, 1, 3, 9, 40])
    of = functools.partial(indices, jb.Bernoulli([0.5] * 6), pulls, wins, 150)
    exact = [gittins(1 + won, 1 + n - won, 150) for n, won in zip(pulls, wins, strict=True)]
    np.testing.assert_allclose(expit(of()), exact, atol=0.006)
    np.testing.assert_allclose(expit(of(t=149)), (1 + wins) / (2 + pulls), rtol=1e-5)
    # Pulling one of two chosen arms leaves half as much to learn from.
    np.testing.assert_allclose(of(t=49, choose=2), of(t=99), rtol=1e-5)


def test_gaussian_arms_follow_their_prior_and_their_units():
    pulls, total = np.array([0, 4, 9]), np.array([0, 2.0, -3.0])
    flat = indices(jb.Gaussian([0, 0, 0]), pulls, total, 100)
    assert flat[0] == np.inf
    assert (flat[1:] > total[1:] / pulls[1:]).all()
    moved = indices(jb.Gaussian([0, 0, 0], sigma=3), pulls, 3 * total + 7 * pulls, 100)
    np.testing.assert_allclose(moved, 3 * flat + 7, rtol=1e-5)
    last = indices(jb.Gaussian([0, 0, 0]), pulls, total, 100, 99, jb.LearnedIndex(alpha=2, beta=1))
    np.testing.assert_allclose(last, (2 + total) / (1 + pulls), rtol=1e-5)


@pytest.mark.slow
def test_it_is_within_a_hundredth_of_the_optimum_on_two_arms_in_one_kernel():
    def regret(key):
        arms = jb.Bernoulli(jax.random.uniform(key, (200_000, 2)))
        return jb.expected_regret(jb.LearnedIndex(), arms, key, horizon=200, runs=1)

    lowered = jax.jit(regret).lower(jax.random.key(1))
    assert "xla_cpu_small_call" in lowered.as_text() or not jb.backends.versions.HAS_SINGLE_KERNEL
    # The optimum is by dynamic programming over both arms; the standard error here is 0.006.
    assert 2.239 - 0.02 < lowered.compile()(jax.random.key(1)) < 1.01 * 2.239 + 0.01


def test_what_it_cannot_play_is_refused():
    with pytest.raises(ValueError, match="not Poisson; use Thompson"):
        jb.simulate(jb.Poisson([1, 2]), jb.LearnedIndex(), horizon=9)
    with pytest.raises(ValueError, match="give 15 numbers"):
        jb.LearnedIndex([1.0, 2.0])


def test_the_plot_finds_the_f_that_an_index_implies():
    class SquaredBonus(jb.IndexPolicy):
        units = "raw"

        def index(self, statistics, t, game):
            return statistics.mean + jnp.sqrt(6 * jnp.log(t) / statistics.pulls)

    # On Gaussian arms N KL(mean, q) = N (q - mean)^2 / 2.
    ours, plain, _ = jb.plot.exploration(SquaredBonus(), jb.Gaussian([0, 0]), horizon=500, pulls=[2]).get_lines()
    np.testing.assert_allclose(ours.get_ydata(), 3 * np.log(ours.get_xdata()), rtol=3e-3)
    np.testing.assert_allclose(plain.get_ydata(), np.log(plain.get_xdata()))
