import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_mean, choices_on, final, noisy_table, streams

import jaxbandits as jb


@pytest.mark.slow
@pytest.mark.parametrize("choose", [1, 2])
@pytest.mark.exhaustive
def test_regret_is_against_the_best_fixed_set_so_far(choose):
    table = noisy_table() * 10
    table[150:] = table[150:, ::-1]
    result = jb.simulate(jb.RewardTable(table), jb.MOSS(), horizon=300, runs=1, choose=choose, times=range(1, 301))
    earned = (choices_on(table, jb.MOSS(), choose) * table).sum(1).cumsum()
    expected = np.sort(table.cumsum(0))[:, -choose:].sum(1) - earned
    np.testing.assert_allclose(result.regret[0, 0, 0], expected, atol=1e-3)
    assert expected.min() < 0


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_function_of_the_round_is_its_table():
    def wave(t):
        return (t // jnp.array([7, 20, 50])) % 3 / 2

    arms = jb.Oblivious(wave, 3), jb.RewardTable(jax.vmap(wave)(jnp.arange(200)))
    np.testing.assert_array_equal(*(jb.simulate(x, jb.EXP3(), horizon=200, runs=8).regret for x in arms))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_punishing_optimism_defeats_only_the_deterministic_policies():
    n, policies = 200_000, [jb.UCB1(), jb.MOSS(), jb.EXP3(), jb.INF(), jb.INF.without_floor()]
    regret = jb.simulate(jb.punish_optimism(2), policies, horizon=n, runs=8).strong_regret.values[:, 0, -1]
    assert regret[:2] == pytest.approx(n / 2, abs=1)
    guarantees = [bound(n, 2) for bound in (jb.bounds.exp3, jb.bounds.inf, jb.bounds.inf_without_floor)]
    assert np.all(regret[2:] < guarantees)
    assert max(guarantees) < n / 2


def test_an_adaptive_adversary_sees_the_past_only():
    def offer(t, history):
        consistent = (
            (history.counts.sum() == t)
            & (history.last.any() == (t > 0))
            & (history.totals == history.counts.astype(float) / 2).all()
        )
        return jnp.where(consistent, jnp.full(2, 0.5), jnp.nan)

    assert not final(jb.simulate(jb.Adaptive(offer, 2), jb.EXP3(), horizon=50, runs=8)).any()


def test_weak_and_strong_regret_differ_as_the_footnote_says():
    coins = jb.Oblivious(lambda t, key: jax.random.bernoulli(key, 0.5, (2,)), 2, random=True)
    result = jb.simulate(coins, jb.EXP3(), horizon=400, runs=4000)
    # The larger of two independent totals exceeds their mean by about sqrt(n / (4 pi)).
    assert_mean(final(result)[0], np.sqrt(400 / (4 * np.pi)), 0.005)
    assert result.strong_regret[0, 0, -1] == pytest.approx(final(result).mean())
    assert abs(result.weak_regret[0, 0, -1]) < 0.7


@pytest.mark.slow
def test_a_reward_outside_the_range_is_reported():
    with pytest.raises(ValueError, match=r"By round 11 .* MOSS was offered .* range="):
        jb.simulate(
            jb.Oblivious(lambda t: jnp.array([0.5, 1.0]) + jnp.where(t >= 10, 1, 0), 2), jb.MOSS(), horizon=50, runs=2
        )


def test_finite_support_pays_its_probabilities():
    masses = np.array([[0.2, 0, 0.8], [0, 0.999, 0.001]])
    arms, count = jb.FiniteSupport([5, -1, 2], masses), 200_000
    pairs = jax.tree.map(lambda x: x.reshape(-1, 2), streams(2 * count))
    paid = jax.jit(jax.vmap(lambda arms, stream: arms.draw(stream, jnp.arange(2)), (None, 0)))(arms, pairs)
    assert_mean(np.asarray(paid)[..., None] == np.array([5, -1, 2]), masses)
