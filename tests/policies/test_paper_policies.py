"""The papers' policies against plain NumPy and SciPy versions."""

import functools
import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    SIMULATION_1,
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
)
from scipy import optimize, special

import jaxbandits as jb


def power_budget(t, pulls, power):
    return jnp.log(t) ** power / pulls**0.1


LOOPS = {
    "klcucb": (jb.KLCUCB(c=2, scale=0.3), kl_index(lambda t, n: 0.3 * np.log(t) + 2 * np.log(np.log(t)))),
    "own f": (
        jb.KLCUCB(f=functools.partial(power_budget, power=0.7)),
        kl_index(lambda t, n: np.log(t) ** 0.7 / n**0.1),
    ),
    "gaussian kl": (
        jb.KLCUCB(family=jb.families.Gaussian(0.2)),
        by_moments(lambda mean, n, t: mean + 0.2 * np.sqrt(2 * np.log(t) / n)),
    ),
    "ucb1": (jb.UCB1(), by_moments(lambda mean, n, t: mean + np.sqrt(2 * np.log(t) / n))),
    "moss": (
        jb.MOSS(0.5, 2),
        by_moments(lambda mean, n, t: mean + np.sqrt(0.5 * np.maximum(np.log(2 * 300 / (4 * n)), 0) / n)),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "choose"), [*((name, 1) for name in LOOPS), ("klcucb", 2), ("ucb1", 3), ("moss", 2)])
def test_index_policies_make_a_plain_loops_choices(name, choose):
    (policy, index), table = LOOPS[name], noisy_table()
    assert (choices_on(table, policy, choose) == index_loop(table, index, choose)).all()


def test_rewards_are_rescaled_from_their_range():
    table = noisy_table()
    assert (choices_on(table * 8 - 3, jb.UCB1(), range=(-3, 5)) == index_loop(table, LOOPS["ucb1"][1])).all()


@pytest.mark.slow
@pytest.mark.parametrize("gaussian", [False, True])
def test_escb_makes_a_plain_loops_choices(gaussian):
    sets = np.array(list(itertools.combinations(range(4), 2)))

    def index(mean, n, t):
        budget, p, n = np.log(t) + 0.5 * 2 * np.log(np.log(t)), mean[sets], n[sets]

        def best_q(log_price):
            weight = np.exp(log_price)[:, None] * n
            return (1 - weight + np.sqrt((1 - weight) ** 2 + 4 * p * weight)) / 2

        if gaussian:
            totals = p.sum(1) + 0.3 * np.sqrt(2 * budget * (1 / n).sum(1))
        else:
            totals = best_q(
                bisect(lambda x: (n * kl(p, best_q(x))).sum(1) < budget, np.full(6, -20.0), np.full(6, 5.0))
            ).sum(1)
        return np.isin(np.arange(4), sets[totals.argmax()])

    policy, table = jb.ESCB(c=0.5, family=jb.families.Gaussian(0.3) if gaussian else None), noisy_table(150)
    assert (choices_on(table, policy, 2) == index_loop(table, by_moments(index), 2)).all()


@pytest.mark.exhaustive
def test_empirical_klcucb_makes_a_plain_loops_choices():
    table = np.round(noisy_table(200, seed=4) * 0.95, 1)
    table[:4] = np.diag([0.1, 0.2, 0.3, 0.4])

    def bound(rewards, t):
        level = (np.log(t) + np.log(np.log(t))) / len(rewards)

        def dual(log_shift):
            top = 1 + np.exp(log_shift)
            return top - np.exp(np.log(top - rewards).mean() - level)

        return optimize.minimize_scalar(dual, bounds=(-25, 4), method="bounded", options={"xatol": 1e-7}).fun

    expected = index_loop(table, lambda seen, t: [bound(x, t) for x in seen])
    assert (choices_on(table, jb.EmpiricalKLCUCB()) == expected).all()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_empirical_klcucb_is_klcucb_on_binary_rewards():
    result = jb.simulate(
        jb.Bernoulli(SIMULATION_1), [jb.EmpiricalKLCUCB(), jb.KLCUCB(c=1)], horizon=1000, runs=64, choose=2
    )
    assert np.mean(final(result)[0] == final(result)[1]) > 0.9


def inf_loop(psi, table, arms):
    gains, rows = np.zeros(table.shape[1]), []
    for rewards, arm in zip(table, arms, strict=True):
        shift = optimize.brentq(lambda c: psi(gains - gains.max() - c).sum() - 1, 1e-9, 1e12, xtol=1e-12, maxiter=500)
        rows.append(psi(gains - gains.max() - shift))
        gains[arm] += rewards[arm] / rows[-1][arm]
    return np.array(rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "psi"),
    [
        (jb.INF(), lambda x: (9 * math.sqrt(3 * 4000) / -x) ** 3 / 4 + 3**0.75 / math.sqrt(4000)),
        (jb.INF(q=1.2), lambda x: (9 * math.sqrt(1.2 * 4000) / -x) ** 1.2 / 4 + 1.2**3 / math.sqrt(4000)),
        (jb.INF.without_floor(), lambda x: (2.5 * math.sqrt(4000) / -x) ** 1.5 / 4),
        (jb.INF(q=2, scale=0.1, floor=1), lambda x: (0.1 * math.sqrt(4000) / -x) ** 2 / 4 + 1 / math.sqrt(4000)),
        (jb.INF(psi=lambda x, n, k: 0.02 + jnp.exp(0.02 * x)), lambda x: 0.02 + np.exp(0.02 * x)),
        (jb.EXP3(eta=0.02), lambda x: 0.02 + np.exp(0.02 * x)),
        (jb.EXP3(), lambda x: (eta := 0.8 * math.sqrt(math.log(4) / 4000)) + np.exp(eta * x)),
    ],
)
def test_probabilities_match_a_plain_loop(policy, psi):
    table, arms = noisy_table(1000), np.random.default_rng(0).choice(4, 1000, p=[0.7, 0.1, 0.1, 0.1])
    np.testing.assert_allclose(probabilities_along(policy, table, arms), inf_loop(psi, table, arms), rtol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("policy", [jb.EXP3(), jb.INF()])
@pytest.mark.exhaustive(but=["policy0"])
def test_probabilities_keep_responding_after_1e7_rounds(policy):
    rounds, key = 10**7, jax.random.key(0, impl="threefry4x32")
    game = game_of(jb.Bernoulli([1, 0]), rounds)
    policy = policy.resolve(game)

    @jax.jit
    def play(state, paying, steps):
        def step(t, state):
            choice = policy.select(state, game, t, jax.random.fold_in(key, t))
            feedback = jb.Feedback(choice.arms, (choice.arms == paying).astype(float), choice.probabilities)
            return policy.update(state, game, t, feedback, key)

        state = jax.lax.fori_loop(0, steps, step, state)
        return state, policy.distribution(state, game, 0)

    state, before = play(policy.init(game, key), 0, rounds)
    assert float(state.sums.value[0]) == pytest.approx(rounds, rel=1e-3)
    assert before[0] > 0.99
    assert before.sum() == pytest.approx(1, abs=1e-6)
    assert play(state, 1, rounds * 11 // 10)[1][1] > 0.5


def test_doubling_restarts_with_doubled_horizons():
    table, parts, start = noisy_table(127), [], 0
    for length in 2 ** np.arange(7):
        index = by_moments(lambda mean, n, t, h=length: mean + np.sqrt(np.maximum(np.log(h / (4 * n)), 0) / n))
        parts.append(index_loop(table[start : start + length], index))
        start += length
    assert (choices_on(table, jb.Doubling(jb.MOSS())) == np.concatenate(parts)).all()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_doubling_starts_from_the_shortest_horizon():
    arms = jb.Bernoulli([0.9, 0.1])
    game = game_of(arms, 5)
    assert jb.Doubling(jb.INF()).init(game, jax.random.key(0)).length == 11
    short, long = (jb.simulate(arms, jb.Doubling(jb.INF()), horizon=n, runs=8, times=[5]) for n in (5, 500))
    assert (short.regret == long.regret).all()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_thompson_priors_may_differ_by_arm():
    result = jb.simulate(jb.Bernoulli([0.5, 0.5]), jb.Thompson(alpha=[3, 0.5], beta=[1, 1]), horizon=1, runs=20_000)
    # For Beta(a, 1) and Beta(b, 1), the first is larger with probability a / (a + b).
    assert_mean(result.final_pulls[0, 0, :, 0], 3 / 3.5)


def test_thompson_binarises_with_a_coin_of_the_rewards_bias():
    game, policy = game_of(jb.FiniteSupport([0.3], [[1], [1]]), 10), jb.Thompson()
    keys = jax.random.split(jax.random.key(0, impl="threefry4x32"), 20_000)
    feedback = jb.Feedback(jnp.array([0, 1]), jnp.array([0.3, 0.3]))
    totals = jax.vmap(lambda key: policy.update(policy.init(game, key), game, 0, feedback, key).total)(keys)
    assert set(np.unique(totals)) == {0, 1}
    assert_mean(totals, 0.3)
    assert_mean(totals.prod(1), 0.09)


def family_loop(means, sample, score, opening, horizon, runs):
    """Choose 2 and pull 1, all runs at once."""
    rng, rows, k = np.random.default_rng(1), np.arange(runs), len(means)
    pulls, sums, regret = np.zeros((runs, k)), np.zeros((runs, k)), np.zeros(runs)
    for t in range(horizon):
        if opening and t < k:
            chosen, slot = np.tile((t + np.arange(2)) % k, (runs, 1)), 0
        else:
            with np.errstate(all="ignore"):
                chosen = np.lexsort((rng.random((runs, k)), score(rng, sums, pulls, t)))[:, -2:]
            slot = rng.integers(0, 2, runs)
        arm = chosen[rows, slot]
        pulls[rows, arm] += 1
        sums[rows, arm] += sample(rng, means[arm])
        regret += (np.sort(means)[-2:].sum() - means[chosen].sum(1)) / 2
    return regret


def gamma_case(shape):
    return (
        lambda means: jb.Gamma(means, shape),
        lambda rng, mean: rng.gamma(shape, mean / shape),
        lambda p, q: shape * (p / q - 1 - np.log(p / q)),
        lambda rng, s, n: np.where(n > 0, shape * s / rng.gamma(shape * n + 1e-9), np.inf),
    )


FAMILY_CASES = {
    "gaussian": (
        lambda means: jb.Gaussian(means, 1.5),
        lambda rng, mean: rng.normal(mean, 1.5),
        lambda p, q: (p - q) ** 2 / 4.5,
        lambda rng, s, n: np.where(n > 0, s / n + 1.5 * rng.normal(size=n.shape) / np.sqrt(n), np.inf),
    ),
    "poisson": (
        jb.Poisson,
        lambda rng, mean: rng.poisson(mean),
        special.kl_div,
        lambda rng, s, n: np.where(n > 0, rng.gamma(s + 0.5) / n, np.inf),
    ),
    "exponential": (jb.Exponential, *gamma_case(1)[1:]),
    "gamma": gamma_case(2.5),
    "binomial": (
        lambda means: jb.Binomial(means, 6),
        lambda rng, mean: rng.binomial(6, mean / 6),
        lambda p, q: 6 * kl(p / 6, q / 6),
        lambda rng, s, n: rng.beta(1 + s, 1 + 6 * n - s),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILY_CASES)
@pytest.mark.exhaustive
def test_each_family_matches_a_plain_loop(name):
    environment, sample, divergence, posterior = FAMILY_CASES[name]
    means, size = np.array([1.0, 3.0, 2.0, 4.0]), {"horizon": 120, "runs": 1024}

    def upper(rng, sums, pulls, t):
        def too_far(log_gap):
            return ~(pulls * divergence(sums / pulls, sums / pulls + np.exp(log_gap)) <= np.log(t))

        return sums / pulls + np.exp(bisect(too_far, np.full_like(sums, -9), np.full_like(sums, 9), 16))

    ours = final(jb.simulate(environment(means), [jb.KLCUCB(), jb.Thompson()], choose=2, pull=1, **size))
    assert_same_mean(ours[0], family_loop(means, sample, upper, True, **size))
    assert_same_mean(ours[1], family_loop(means, sample, lambda rng, s, n, t: posterior(rng, s, n), False, **size))


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e-6), (0.5, 1e-6), (-1e6, 1e-3)])
@pytest.mark.exhaustive
def test_gaussian_arms_behave_as_their_rescaled_versions(shift, scale):
    means, policies = np.array([0.33, 0.31, 0.1, -0.4]), [jb.KLCUCB(), jb.Thompson(), jb.ESCB()]
    plain, moved = (
        final(jb.simulate(arms, policies, horizon=500, runs=64, choose=2))
        for arms in (jb.Gaussian(means), jb.Gaussian(shift + scale * means, scale))
    )
    assert np.isclose(moved / scale, plain, rtol=1e-4).mean(1).min() > 0.9


class Shifted(jb.families.Family):
    """Exponential rewards plus a known offset: a family from outside the package."""

    offset: float
    support = (0, math.inf)

    def kl(self, p, q):
        ratio = (p - self.offset) / (q - self.offset)
        return ratio - 1 - jnp.log(ratio)

    def sample(self, keys, means):
        return self.offset + (means - self.offset) * jax.vmap(jax.random.exponential)(keys)


@pytest.mark.slow
def test_a_users_own_family():
    own, built_in = jb.Arms(Shifted(5.0), [6, 7, 8]), jb.Exponential([1, 2, 3])
    assert_same_mean(*(final(jb.simulate(arms, jb.KLCUCB(), horizon=200, runs=1024))[0] for arms in (own, built_in)))
    assert jb.bounds.regret_rate(own) == pytest.approx(jb.bounds.regret_rate(built_in))
    with pytest.raises(ValueError, match="Shifted has no posterior"):
        jb.simulate(own, jb.Thompson(), horizon=10)


class Schedule(eqx.Module):
    weight: float

    def __call__(self, t, pulls):
        return self.weight * jnp.log(t)


@pytest.mark.exhaustive
def test_the_constants_of_f_are_swept():
    arms, weights = jb.Bernoulli(SIMULATION_1), (0.5, 2)
    own = jb.simulate(arms, [jb.KLCUCB(f=Schedule(w)) for w in weights], horizon=300, runs=32, choose=2)
    assert own["f.weight"].values.tolist() == [0.5, 2]
    assert (
        final(own) == final(jb.simulate(arms, [jb.KLCUCB(scale=w) for w in weights], horizon=300, runs=32, choose=2))
    ).all()
