"""The baselines, wrappers and changing environments against plain loops and outside figures."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    SIMULATION_1,
    TEN_ARMS,
    assert_mean,
    assert_same_mean,
    bisect,
    by_moments,
    choices_on,
    final,
    game_of,
    index_loop,
    kl,
    kl_index,
    noisy_table,
    probabilities_along,
    streams,
)
from scipy import optimize, special, stats

import jaxbandits as jb
from jaxbandits.families.quantile import beta_logit_quantile, beta_mass
from jaxbandits.numerics.selection import dependent_rounding


def with_variance(formula):
    return lambda seen, t: [formula(x.mean(), x.var(), np.log(t) / len(x)) for x in seen]


def plus_plus(t, n):
    y = np.maximum(300 / (4 * n), 1)
    return np.log(y * (1 + np.log(y) ** 2))


LOOPS = {
    "ucb-v": (jb.UCBV(1.2, 0.1), with_variance(lambda m, v, level: m + np.sqrt(2.4 * v * level) + 0.36 * level)),
    "ucb-tuned": (
        jb.UCBTuned(0.1),
        with_variance(lambda m, v, level: m + np.sqrt(level / 10 * min(0.25, v + np.sqrt(level / 5)))),
    ),
    "kl-ucb+": (jb.KLCUCB(f=jb.Plus()), kl_index(lambda t, n: np.maximum(np.log(t / n), 0))),
    "kl-ucb++": (jb.KLCUCB(f=jb.PlusPlus()), kl_index(plus_plus)),
    "spline": (
        jb.KLCUCB(f=jb.Spline([2, 0.2, 1])),
        kl_index(lambda t, n: np.log(t) * np.interp(np.log(t) / np.log(300), [0, 0.5, 1], [2, 0.2, 1])),
    ),
    "anytime moss": (
        jb.MOSS(anytime=True),
        by_moments(lambda m, n, t: m + np.sqrt(np.maximum(np.log(t / (4 * n)), 0) / n)),
    ),
    "bayes-ucb": (
        jb.BayesUCB(c=1),
        by_moments(lambda m, n, t: stats.beta.isf(1 / (t * np.log(300)), 1 + n * m, 1 + n - n * m)),
    ),
    "imed": (jb.IMED(), by_moments(lambda m, n, t: -n * kl(m, m.max()) - np.log(n))),
    "greedy": (jb.EpsilonGreedy(0), by_moments(lambda m, n, t: m)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.exhaustive(but=["ucb-v", "imed"])
def test_index_baselines_make_a_plain_loops_choices(name):
    (policy, index), table, choose = LOOPS[name], noisy_table(), 1 if name == "imed" else 2
    assert (choices_on(table, policy, choose) == index_loop(table, index, choose)).all()


def test_beta_quantiles_match_scipy():
    alpha, beta, depth = (
        x.ravel() for x in np.meshgrid(*[[0.5, 0.7, 1, 3, 40, 1e4, 1e7]] * 2, [np.log(2), 0.8, 2, 7, 20, 40])
    )
    logits = jax.jit(lambda a, b, d: beta_logit_quantile(a, b, beta_mass(a, b), d))(alpha, beta, depth)

    def too_far(logit):
        # SciPy's own inverse fails to converge far out in the tail.
        above = special.betainc(beta, alpha, special.expit(-logit))
        return np.where(logit > 0, above, special.betaincc(alpha, beta, special.expit(logit))) < np.exp(-depth)

    exact = bisect(too_far, -100.0, 100.0)
    assert np.all(np.abs(logits - exact) < 1e-3 * np.sqrt(1 / alpha + 1 / beta) + 3e-7 * (1 + np.abs(exact)))


def test_explore_then_commit_keeps_the_best_of_its_first_rewards():
    table = noisy_table()
    table[40:, 3] = 1
    pulled = choices_on(table, jb.ExploreThenCommit(10))
    assert pulled[:40].sum(0).tolist() == [10] * 4
    assert pulled[40:].sum(0)[(pulled * table)[:40].sum(0).argmax()] == 260


@pytest.mark.slow
@pytest.mark.parametrize("choose", [1, 2])
@pytest.mark.exhaustive
def test_uniform_oracle_and_epsilon_greedy_have_known_regrets(choose):
    arms, rounds = jb.Bernoulli([1, 0, 0, 0, 0] if choose == 1 else [1, 0, 0, 1, 0]), np.arange(6, 201)
    policies = [jb.Oracle(), jb.Uniform(), jb.EpsilonGreedy(0.2), jb.EpsilonGreedy(30, decay=1)]
    regret, random_round = (
        final(jb.simulate(arms, policies, horizon=200, runs=512, choose=choose)),
        choose * (1 - choose / 5),
    )
    assert not regret[0].any()
    assert_mean(regret[1:].T, random_round * np.array([200, 5 + 0.2 * 195, 5 + np.minimum(30 / rounds, 1).sum()]))


IX_RATE = np.sqrt(2 * np.log(4) / (200 * 4))


def tsallis(losses, t):
    x = optimize.brentq(lambda x: (t / (losses + x) ** 2).sum() - 1, 1e-6, 1e6)
    return t / (losses + x) ** 2


@pytest.mark.parametrize(
    ("policy", "formula", "gamma"),
    [
        (jb.EXP3IX(), lambda losses, t: special.softmax(-IX_RATE * losses), IX_RATE / 2),
        (jb.TsallisINF(), tsallis, 0),
    ],
    ids=["exp3-ix", "tsallis"],
)
def test_loss_based_probabilities_match_a_plain_loop(policy, formula, gamma):
    table, rng, losses, rows, arms = noisy_table(200), np.random.default_rng(0), np.zeros(4), [], []
    for t, rewards in enumerate(table, 1):
        rows.append(formula(losses - losses.min(), t))
        arms.append(arm := rng.choice(4, p=rows[-1]))
        losses[arm] += (1 - rewards[arm]) / (rows[-1][arm] + gamma)
    np.testing.assert_allclose(probabilities_along(policy, table, arms), rows, rtol=1e-3)


def test_exp3m_caps_weights_as_its_paper_does():
    gains, gamma, k, m = np.array([0.0, -10, -300, -310, -320, -400]), 0.1, 6, 3
    weights, share = np.exp(m * gamma * gains / k), (1 / m - gamma / k) / (1 - gamma)
    cap = optimize.brentq(lambda cap: cap / np.minimum(weights, cap).sum() - share, 1e-12, 1, xtol=1e-20)
    expected = m * ((1 - gamma) * np.minimum(weights, cap) / np.minimum(weights, cap).sum() + gamma / k)
    ours = jb.EXP3M(gamma).probabilities(jnp.asarray(gains), 0, game_of(jb.Bernoulli([0.5] * k), 10, m))
    np.testing.assert_allclose(ours, expected, rtol=1e-5)
    chosen = np.argsort(jax.jit(jax.vmap(dependent_rounding, (0, None)))(streams(50_000), ours[::-1]))[:, -m:]
    assert_mean((chosen[..., None] == np.arange(k)).any(1), expected[::-1])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_figures_from_other_software():
    assert_mean(
        final(jb.simulate(jb.Bernoulli(TEN_ARMS), jb.MOSS(anytime=True), horizon=20_000, runs=1024))[0], 219.9, 0.7
    )
    exp3m = jb.simulate(jb.Bernoulli(SIMULATION_1), jb.EXP3M(update_capped=True), horizon=100_000, runs=128, choose=2)
    assert_mean(final(exp3m)[0], 844, 10)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_multinomial_thompson_matches_a_plain_loop():
    values, masses = np.array([1, 2, 5]), np.array([[0.2, 0.5, 0.3], [0.5, 0.1, 0.4], [0.6, 0.3, 0.1]])
    rng, runs, counts = np.random.default_rng(0), np.arange(2048), np.zeros((2048, 3, 3))
    for _ in range(100):
        weights = rng.gamma(0.5 + counts)
        arm = (weights @ values / weights.sum(-1)).argmax(1)
        counts[runs, arm] += rng.multinomial(1, masses[arm])
    result = jb.simulate(jb.FiniteSupport(values, masses), jb.MultinomialThompson(0.5), horizon=100, runs=2048)
    assert_same_mean(result.final_pulls[0, 0], counts.sum(-1))


def weighted_ucb_loop(table, weight, clock=lambda t, counts: t):
    """UCB1 where the feedback of round s has `weight(t, s)` in round t."""
    pulled = np.zeros(table.shape)
    for t in range(len(table)):
        weights = weight(t, np.arange(t))[:, None] * pulled[:t]
        counts = weights.sum(0)
        if t >= 4:
            assert counts.all(), "this table should cause no tie"
        arm = (
            t
            if t < 4
            else ((weights * table[:t]).sum(0) / counts + np.sqrt(2 * np.log(clock(t, counts)) / counts)).argmax()
        )
        pulled[t, arm] = 1
    return pulled


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "weight", "clock"),
    [
        (jb.Discounted(jb.UCB1(), 0.98), lambda t, s: 0.98 ** (t - 1 - s), lambda t, counts: counts.sum()),
        (jb.Windowed(jb.UCB1(), 50), lambda t, s: s >= t - 50, lambda t, counts: min(t, 50)),
        (jb.Batched(jb.UCB1(), 4), lambda t, s: s < t - t % 4, lambda t, counts: t),
    ],
)
@pytest.mark.exhaustive
def test_wrappers_make_a_plain_loops_choices(policy, weight, clock, float64):
    table = noisy_table(600)
    assert (choices_on(table, policy) == weighted_ucb_loop(table, weight, clock)).all()


def test_discounting_decays_every_arm_each_round():
    policy, game, key = jb.Discounted(jb.UCB1(), 0.5), game_of(jb.Bernoulli([0.5, 0.5]), 10), jax.random.key(0)
    state = policy.init(game, key)
    for t, arm in enumerate([0, 1, 1]):
        state = policy.update(state, game, t, jb.Feedback(jnp.array([arm]), jnp.ones(1)), key)
    assert state.inner.pulls.tolist() == [0.25, 1.5]


class Echo(jb.Policy):
    """Chooses the arm that the latest reward names."""

    def init(self, game, key):
        return jnp.zeros(1, int)

    def select(self, state, game, t, key):
        return jb.Choice(state)

    def update(self, state, game, t, feedback, key):
        return jnp.round(feedback.rewards * 3).astype(int)


def test_feedback_arrives_exactly_so_many_rounds_late():
    names = np.random.default_rng(0).integers(0, 4, 200)
    arms = choices_on(np.repeat(names[:, None] / 3, 4, 1), jb.Delayed(Echo(), 7)).argmax(1)
    assert arms.tolist() == [0] * 8 + names[:-8].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("policy", [jb.KLCUCB(), jb.EXP3(0.05)])
@pytest.mark.exhaustive
def test_no_delay_is_the_ordinary_run_and_a_whole_horizon_is_no_learning(policy):
    delayed = [policy, *(jb.Delayed(policy, rounds, capacity=300) for rounds in (0, 300))]
    regret = final(jb.simulate(jb.Bernoulli([0.9, 0.1]), delayed, horizon=300, runs=256))
    assert (regret[0] == regret[1]).all()
    assert_mean(regret[2], 300 * 0.4, 1e-5)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_changing_means_have_both_regrets():
    rows = np.array([[0.9, 0.5, 0.1], [0.1, 0.5, 0.8], [0.3, 0.6, 0.2]])
    means, policies = np.repeat(rows, [50, 100, 50], 0), [jb.Oracle(), jb.Windowed(jb.UCB1(), 40)]
    size = {"horizon": 200, "runs": 1, "choose": 2, "times": range(1, 201)}
    result = jb.simulate(jb.Piecewise(jb.Bernoulli(rows), [50, 150]), policies, **size)
    earned = (np.diff(result.pulls[:, 0], axis=1, prepend=0) * means).sum(-1).cumsum(1)
    np.testing.assert_allclose(
        result.dynamic_regret[:, 0, 0], np.sort(means)[:, 1:].sum(1).cumsum() - earned, atol=1e-4
    )
    np.testing.assert_allclose(result.regret[:, 0, 0], np.sort(means.cumsum(0))[:, 1:].sum(1) - earned, atol=1e-4)
    assert not result.dynamic_regret[0].any()
    drifting = jb.simulate(jb.Drifting(lambda t: jnp.asarray(means)[t], 3), policies[1], **size)
    np.testing.assert_allclose(drifting.dynamic_regret[0], result.dynamic_regret[1], rtol=1e-6)
    assert jb.summary(result)["mean"].iloc[0] == 0


def test_bayesian_regret_pools_instances_from_a_prior():
    instances = jb.draw_instances(lambda key: jb.Bernoulli(jax.random.uniform(key, (4,))), 2000)
    table = jb.summary(jb.simulate(instances, jb.Uniform(), horizon=100, runs=2), pool=True)
    assert table["mean"].item() == pytest.approx(100 * (4 / 5 - 1 / 2), abs=4 * table["stderr"].item())
    with pytest.raises(ValueError, match=r"means\[\d+, \d\] is"):
        jb.draw_instances(lambda key: jb.Bernoulli(jax.random.normal(key, (4,))), 10)


def test_capped_exponentials_pay_their_means():
    arms = jb.CappedExponential([0.2, 1], cap=10)
    pairs = jax.tree.map(lambda x: x.reshape(-1, 2), streams(200_000))
    paid = jax.vmap(lambda stream: arms.draw(stream, jnp.arange(2)))(pairs)
    assert_mean(paid, arms.means)
    assert paid.max() == 10
    # Knowing only the range, Bernoulli KL is a lower bound on K_inf, and the family's own KL an upper one.
    assert kl(*arms.means[::-1] / 10) < 1 / jb.bounds.draw_rates(arms)[1] < 0.2 - 1 - np.log(0.2)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_delays_add_up():
    nested, single = jb.Delayed(jb.Delayed(jb.UCB1(), 30), 20), jb.Delayed(jb.UCB1(), 50)
    result = jb.simulate(jb.Bernoulli([0.6, 0.4]), [nested, single], horizon=500, runs=8)
    assert (result.final_pulls[0] == result.final_pulls[1]).all()


def test_a_delayed_window_forgets_only_what_it_saw():
    policy = jb.Delayed(jb.Windowed(jb.UCB1(), 100), 30)
    result = jb.simulate(jb.Bernoulli([[0, 1], [1, 0]]), policy, horizon=500, runs=16)
    first, second = result.regret.isel(policy=0, time=-1).mean("run").values
    assert first == pytest.approx(second, abs=20)


def test_discounted_failures_fade_without_overflow():
    result = jb.simulate(jb.Bernoulli([0.999, 0.5, 0.1]), jb.Discounted(jb.KLCUCB(), 0.95), horizon=20_000, runs=8)
    assert (result.final_pulls.isel(arm=0) > 15_000).all()


def test_a_restarted_oracle_follows_a_drift_to_the_end_of_the_range():
    ramp = jb.Drifting(lambda t: jnp.array([0.5, 1 - t / 1000]), 2)
    result = jb.simulate(ramp, jb.Doubling(jb.Oracle()), horizon=1001, runs=2)
    assert result.dynamic_regret.max() < 1e-6


def test_only_statistics_can_be_forgotten():
    with pytest.raises(TypeError, match="wraps an index policy"):
        jb.Windowed(jb.EXP3(), 10)
