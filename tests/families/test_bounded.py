"""The posterior that learns the variance, which Thompson sampling uses on `Resampled` arms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import UNOPTIMISED, assert_same_mean, game_of
from scipy import stats

import jaxbandits as jb
from jaxbandits.families import Bounded

KEY = jax.random.key(0)
# Each arm buys at its own rate, and spends a lognormal amount.
PURCHASES = stats.lognorm.ppf((np.arange(100) + 0.5) / 100, 0.8, scale=30)
REVENUE = [np.pad(PURCHASES, (0, zero_count)) for zero_count in (300, 400, 900)]


def compute_shapes(pulls, total, squares, alpha=1, beta=1):
    """The posterior's shapes, from sums of rewards in [0, 1] and of their squares."""
    squared_total = total**2 / np.maximum(pulls, 1)
    weight = np.where(squares - squared_total > 1e-9, 0.1, 1)
    dispersion = (squares - squared_total + weight) / (total - squared_total + weight)
    return alpha + total / dispersion, beta + (pulls - total) / dispersion


def observe_rewards(policy, game, table):
    """The resolved policy, and its state after every arm has paid its column of the table."""
    policy.check(game)
    policy = policy.resolve(game)

    def update(t, state):
        feedback = jb.Feedback(jnp.arange(game.arms), jnp.asarray(table, float)[t])
        return policy.update(state, game, t, feedback, KEY)

    observe = jax.jit(
        lambda: jax.lax.fori_loop(0, len(table), update, policy.init(game, KEY)), compiler_options=UNOPTIMISED
    )
    return policy, observe()


# The columns are revenue, all zeros, a constant inside the range, and rare conversions.
TABLE = np.column_stack(
    [REVENUE[0][::-1] / PURCHASES.max(), np.zeros(400), np.full(400, 0.3), np.arange(400) % 100 == 0]
)
GAME = game_of(jb.Resampled(TABLE.T), 1000, choose=4)


def test_draws_follow_the_posterior():
    policy, state = observe_rewards(jb.Thompson(2, 5), GAME, TABLE)
    draw = jax.vmap(lambda key: policy.explain(state, GAME, jnp.asarray(400), key)[0])
    draws = jax.jit(draw, compiler_options=UNOPTIMISED)(jax.random.split(KEY, 4000))
    shapes = np.array(compute_shapes(400, TABLE.sum(0), np.square(TABLE).sum(0), 2, 5)).T
    np.testing.assert_allclose(shapes[[1, 3]], [[2, 405], [6, 401]])
    for arm_draws, arm_shapes in zip(np.asarray(draws).T, shapes, strict=True):
        assert stats.kstest(arm_draws, stats.beta(*arm_shapes).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("wrapper", "argument", "weights"),
    [(jb.Discounted, 0.99, 0.99 ** np.arange(400)[::-1]), (jb.Windowed, 150, np.arange(400) >= 250)],
    ids=["discounted", "windowed"],
)
@pytest.mark.exhaustive
def test_forgetting_keeps_the_variance(wrapper, argument, weights):
    _, state = observe_rewards(wrapper(jb.Thompson(), argument), GAME, TABLE)
    expected = compute_shapes(weights.sum(), weights @ TABLE, weights @ np.square(TABLE))
    np.testing.assert_allclose(Bounded().cache_quantile_terms(state.inner, 1, 1)[:2], expected, 1e-3)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-9), (0.2, 1e-3), (-1e8, 1e3)])
def test_the_posterior_is_invariant_to_shifts_and_scales(offset, scale):
    samples = offset + scale * PURCHASES.max() * TABLE
    game = game_of(jb.Resampled(samples.T), 1000, choose=4)
    policy, state = observe_rewards(jb.Thompson(), game, game.rewards.rescaled(game.rewards.shifted(samples)))
    expected = compute_shapes(400, TABLE.sum(0), np.square(TABLE).sum(0))
    np.testing.assert_allclose(policy.family.cache_quantile_terms(state, 1, 1)[:2], expected, 1e-3)


def test_only_an_explicit_range_spans_the_whole_range():
    samples = [[0.25, 0.5], [0.75]]

    def get_family(policy, **options):
        return policy.resolve(game_of(jb.Resampled(samples, **options), 10)).family

    assert get_family(jb.Thompson()) == get_family(jb.Thompson(2, 8)) == Bounded(0.25, 0.75)
    assert get_family(jb.Thompson(), range=(0, 1)) == Bounded()
    assert get_family(jb.Thompson(family=jb.families.Bernoulli())) == jb.families.Bernoulli()


@pytest.mark.parametrize(("low", "high"), [(0, 100), (0.5, 0.5), ([0, 0], 1), (np.nan, 1)])
def test_an_interval_outside_the_range_is_refused(low, high):
    with pytest.raises(ValueError, match="give two fractions of the rewards' range"):
        Bounded(low, high)


def play_loop(samples, horizon, runs):
    """Each run's regret from a NumPy loop."""
    rng, rows = np.random.default_rng(0), np.arange(runs)
    means, sizes, pooled = (
        np.array([x.mean() for x in samples]),
        np.array(list(map(len, samples))),
        np.concatenate(samples),
    )
    sums = np.zeros((3, runs, len(samples)))
    for _ in range(horizon):
        arms = rng.beta(*compute_shapes(*sums)).argmax(1)
        rewards = pooled[(sizes.cumsum() - sizes)[arms] + rng.integers(sizes[arms])] / pooled.max()
        sums[:, rows, arms] += rewards ** np.arange(3)[:, None]
    return sums[0] @ (means.max() - means)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_regret_on_zero_inflated_revenue():
    horizon, runs, environment = 5000, 128, jb.Resampled(REVENUE)
    regret = jb.simulate(environment, jb.Thompson(), horizon=horizon, runs=runs).regret.values[0, 0, :, -1]
    assert_same_mean(regret, play_loop(REVENUE, horizon, runs))
    # An A/B test on a fifth of the rounds loses this much even if it always names the best arm.
    assert regret.mean() < horizon / 5 * (environment.means.max() - environment.means.mean())
