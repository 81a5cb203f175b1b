"""Random indices, the scores behind a choice, and arms that await their feedback."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_mean, assert_same_mean, bisect, choices_on, game_of, index_loop, kl, noisy_table
from scipy import optimize, stats

import jaxbandits as jb
from jaxbandits.families.coins import boundary

KEY, RUNS, HORIZON = jax.random.key(0), 2048, 120
MEANS = np.array([0.7, 0.55, 0.5, 0.3])


def from_the_manual(name):
    names = {"__name__": "__main__", "jb": jb, "jnp": jnp}
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
    exec(re.search(rf"class {name}.*?(?=```)", page, re.DOTALL)[0], names)
    return names[name]


def final_pulls(policy, environment, **size):
    size = {"horizon": HORIZON, "runs": RUNS} | size
    return np.asarray(jb.rollout(policy, environment, KEY, times=[size["horizon"]], **size).pulls)[..., -1, :]


def plain_loop(index, choose, opening=True, weight=np.ones_like):
    """Final pulls under `index(rng, wins, pulls, priority)`, where feedback of a given age has `weight(age)`."""
    rng, (pulled, won) = np.random.default_rng(0), np.zeros((2, HORIZON, RUNS, 4))
    priority = 1e-9 * rng.random((RUNS, 4))
    for t in range(HORIZON):
        if opening and t < 4:
            pulled[t, :, (t + np.arange(choose)) % 4] = 1
        else:
            wins, pulls = (np.tensordot(weight(np.arange(t)[::-1]), x[:t], 1) for x in (won, pulled))
            np.put_along_axis(pulled[t], np.argsort(index(rng, wins, pulls, priority))[:, -choose:], 1, 1)
        won[t] = pulled[t] * (rng.random((RUNS, 4)) < MEANS)
    return pulled.sum(0)


def thompson(rng, wins, pulls, priority):
    return rng.beta(1 + wins, 1 + pulls - wins)


def imp_ts(rng, wins, pulls, priority):
    means = wins / pulls + priority
    return thompson(rng, wins, pulls, priority) + (means == means.max(1, keepdims=True))


def perturbed_history(rng, wins, pulls, priority):
    flips = np.ceil(2.5 * pulls)
    return (wins + rng.binomial(flips.astype(int), 0.5)) / (pulls + flips) + priority


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "index", "options"),
    [
        (from_the_manual("ImpTS")(), imp_ts, {}),
        (from_the_manual("PerturbedHistory")(2.5), perturbed_history, {}),
        (jb.Discounted(jb.Thompson(), 0.95), thompson, {"opening": False, "weight": lambda age: 0.95**age}),
        (jb.Windowed(jb.Thompson(), 20), thompson, {"opening": False, "weight": lambda age: 1.0 * (age < 20)}),
    ],
    ids=["imp-ts", "perturbed history", "discounted", "windowed"],
)
@pytest.mark.exhaustive
def test_random_indices_match_plain_loops(policy, index, options):
    assert_same_mean(final_pulls(policy, jb.Bernoulli(MEANS), choose=2), plain_loop(index, 2, **options))


def test_heads_are_binomial():
    flips = np.array([0, 1, 31, 32, 33, 100, 128, 129, 1000])
    drawn = np.asarray(jax.jit(jax.vmap(jb.families.heads, (0, None)))(jax.random.split(KEY, 50_000), flips))
    for count, heads in zip(flips, drawn.T, strict=True):
        below = np.bincount(heads.astype(int), minlength=count + 1).cumsum() / len(heads)
        assert np.abs(below - stats.binom.cdf(np.arange(count + 1), count, 0.5)).max() < 0.008


@pytest.mark.parametrize("flips", [129, 200, 5000])
def test_the_boundaries_between_counts_of_heads_are_exact_in_float32(flips, float64):
    counts = np.arange(1, flips // 2)
    z = stats.norm.ppf(stats.binom.cdf(counts - 1, flips, 0.5))
    np.testing.assert_allclose(boundary(z[z > -6], jnp.asarray(float(flips))), counts[z > -6], rtol=1e-7)


SEEN = jb.Statistics.of([0, 10, 40, 7], [0, 4, 30, 1])


def test_scores_are_the_bounds_themselves():
    game, mean, pulls = game_of(jb.Bernoulli(MEANS), 100), np.array([0.4, 0.75, 1 / 7]), np.array([10, 40, 7])
    bounds = bisect(lambda q: pulls * kl(mean, q) > np.log(57), mean, np.ones(3))
    quantiles = stats.beta.isf(1 / 57, 1 + pulls * mean, 1 + pulls * (1 - mean))

    @jax.jit
    def scores(policy, state):
        state = policy.with_cache(state, game) if isinstance(policy, jb.IndexPolicy) else state
        return policy.explain(state, game, jnp.asarray(57), KEY)[0]

    counts = jnp.stack([SEEN.counts - SEEN.sums.high, SEEN.sums.high], 1)
    empirical = jb.EmpiricalKLCUCB(c=0)
    for policy, state, expected in [
        (jb.KLCUCB(), SEEN, bounds),
        (jb.BayesUCB(), SEEN, quantiles),
        (empirical, (counts, jax.jit(lambda: empirical._solve(counts, jnp.asarray(57), game))()), bounds),
    ]:
        np.testing.assert_allclose(scores(policy, state), [np.inf, *expected], rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "posterior"),
    [
        (jb.families.Binomial(3), stats.beta(5, 27, scale=3)),
        (jb.families.Gaussian(2), stats.norm(0.4, 2 / np.sqrt(10))),
        (jb.families.Poisson(), stats.gamma(4.5, scale=0.1)),
        (jb.families.Gamma(2), stats.invgamma(20, scale=8)),
    ],
    ids=["binomial", "gaussian", "poisson", "gamma"],
)
def test_posterior_draws_are_of_the_mean(family, posterior):
    draws = jax.jit(jb.families.Family.posterior)(family, KEY, jb.Statistics.of([10] * 5000, [4.0] * 5000))
    assert stats.kstest(draws, posterior.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "policy", [jb.Doubling(jb.Batched(jb.Windowed(jb.Thompson(), 9), 2)), jb.MultinomialThompson()], ids=["ts", "multi"]
)
def test_explain_uses_the_draws_of_select(policy):
    game = game_of(jb.Bernoulli(MEANS), 100)
    policy, t = policy.resolve(game), jnp.asarray(0)

    def both(key):
        state = policy.init(game, key)
        return policy.select(state, game, t, key).arms[0], policy.explain(state, game, t, key)[0]

    arms, scores = jax.jit(jax.vmap(both))(jax.random.split(KEY, 500))
    assert (arms == scores.argmax(1)).all()
    assert stats.kstest(scores.ravel(), "uniform").pvalue > 1e-3


def test_explain_gives_probabilities_and_says_when_scores_are_not_rewards():
    game, t = game_of(jb.Bernoulli(MEANS), 100), jnp.asarray(57)
    np.testing.assert_allclose(
        jb.EpsilonGreedy(0.2, initial=0).explain(SEEN, game, t, KEY)[1], [0.05, 0.05, 0.85, 0.05]
    )
    for policy in jb.Uniform(), jb.Delayed(jb.EXP3(0.1), 2):
        scores, probabilities = policy.explain(policy.init(game, KEY), game, t, KEY)
        assert scores is None
        np.testing.assert_allclose(probabilities, 0.25, rtol=1e-6)
    assert [jb.Delayed(inner, 1).scores_in_reward_units for inner in (jb.IMED(), jb.UCB1())] == [False, True]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_arms_that_await_feedback_take_turns():
    arms, size = jb.Bernoulli(MEANS), {"horizon": 400, "runs": 8}
    for policy in jb.Batched(jb.ExploreThenCommit(100), 400), jb.Delayed(jb.UCB1(), 400), jb.Batched(jb.ESCB(), 400):
        assert (final_pulls(policy, arms, **size) == 100).all()
    # After a batch of two rounds and the opening, the other two arms share the next batch.
    policy, game = jb.Batched(jb.KLCUCB(), 50), game_of(arms, 100)
    state = policy.init(game, KEY)._replace(inner=jb.Statistics.of([1, 1, 0, 0], [1, 1, 0, 0]))
    chosen = jax.jit(jax.vmap(lambda t: policy.select(state, game, t, KEY).arms[0]))(jnp.arange(50, 100))
    assert np.bincount(chosen).tolist() == [0, 0, 25, 25]


def test_a_wrapper_around_a_window_never_selects_between_rings():
    game, feedback = game_of(jb.Bernoulli(MEANS), 100), jb.Feedback(jnp.zeros(1, int), jnp.ones(1))
    window = jb.Windowed(jb.UCB1(), 10_000)
    for policy in jb.Delayed(window, 5), jb.Batched(window, 5), jb.Delayed(jb.Delayed(window, 10_000), 5):
        traced = jax.make_jaxpr(policy.update)(policy.init(game, KEY), game, jnp.asarray(0), feedback, KEY)
        writers = re.findall(rf"\[{window.slots},1\][^=\n]* = (\w+)", str(traced))
        assert set(writers) == {"scatter"}


def test_greedy_on_sutton_and_bartos_testbed():
    means = np.random.default_rng(0).normal(size=(2000, 10))
    pulls = final_pulls(jb.EpsilonGreedy(0, initial=0), jb.Gaussian(means), horizon=1000, runs=1)[:, 0]
    assert_mean(pulls[np.arange(2000), means.argmax(1)] / 1000, 0.34, 0.005)


def test_imed_ignores_unobserved_arms_when_it_finds_the_best_mean():
    seen, game = jb.Statistics.of([0, 4, 1], [0.0, -8, -3]), game_of(jb.Gaussian([-2, -2, -3]), 100)
    np.testing.assert_allclose(jb.IMED().scores(seen, 5, game), [np.inf, -np.log(4), -0.5])


def test_empirical_imed_uses_honda_and_takemuras_k_inf():
    def index(seen, t):
        best = max(x.mean() for x in seen)

        def k_inf(x):
            def dual(weight):
                return -np.log1p(-weight * (x - best)).mean()

            return -optimize.minimize_scalar(dual, bounds=(0, 1 / (1 - best)), options={"xatol": 1e-9}).fun

        return [-len(x) * k_inf(x) - np.log(len(x)) for x in seen]

    table = np.sort(np.random.default_rng(0).random(60))[(noisy_table(150) * 60).astype(int)]
    assert (choices_on(table, jb.EmpiricalIMED()) == index_loop(table, index)).all()
