"""Shifting or scaling the rewards, and switching to float64, leave the regret's distribution alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import ENVIRONMENTS, POLICIES, size_for
from helpers import UNOPTIMISED, assert_mean, assert_same_mean, final, game_of, noisy_table

import jaxbandits as jb

KEY = jax.random.key(0)
RATES = np.array([[0.6, 0.5, 0.45, 0.2], [1e-7, 0.01, 0.03, 0], 1 - np.array([0, 0.01, 0.03, 0.5])])
RATES = np.vstack([RATES, 1 - 1e-7 * np.arange(1, 5)])


def play(policy, environment, double=False, **size):
    size = {"horizon": 150, "runs": 128} | size
    program = jax.jit(
        lambda key: jb.rollout(policy, environment, key, times=[size["horizon"]], backend="reference", **size),
        compiler_options=UNOPTIMISED,
    )
    with jax.enable_x64(double):
        return jax.device_get(program(KEY))


def regrets(policy, environment, double=False, **size):
    """The last regret, with the runs first."""
    played = play(policy, environment, double, **size)
    return (played.regret if played.dynamic_regret is None else played.dynamic_regret)[..., -1].T


def assert_alike(first, second):
    # Near 1e6, even float64 holds a gap of 1e-7 to only two digits.
    differ = ~np.isclose(first.mean(0), second.mean(0), 0.03, 0)
    assert_same_mean(first * differ, second * differ)


@pytest.mark.slow
@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: policy.name)
@pytest.mark.exhaustive(but=["KLCUCB"])
def test_every_policy_plays_far_from_0_in_float32_as_near_it_in_float64(policy):
    masses, size = np.stack([1 - RATES, RATES / 4, 3 * RATES / 4], -1), size_for(policy) | {"horizon": 80, "runs": 32}
    masses[2:] = np.stack([1 - RATES, 0 * RATES, RATES], -1)[2:]
    values = np.array([0, 0.5, 1])
    near = regrets(policy, jb.FiniteSupport(values, masses), double=True, **size)
    far = regrets(policy, jb.FiniteSupport(1e6 + 0.3 + values / 4, masses), **size)
    assert_alike(4e7 * far, 1e7 * near)


MEANS, TABLE = np.array([0.3, 0.1, 0]), noisy_table(150)
# Each takes an offset and a scale, and ignores one that its rewards cannot have.
MOVABLE = {
    jb.Bernoulli: lambda b, a: jb.Bernoulli(1 - 1e-7 - 1e-7 * MEANS),
    jb.Binomial: lambda b, a: jb.Binomial(100 - MEANS, 100),
    jb.Poisson: lambda b, a: jb.Poisson(1e6 + 1e3 * MEANS),
    jb.Gaussian: lambda b, a: jb.Gaussian(b + a * MEANS, a / 2),
    jb.Gamma: lambda b, a: jb.Gamma(a * (1 + MEANS), 3),
    jb.Exponential: lambda b, a: jb.Exponential(a * (0.2 + MEANS)),
    jb.CappedExponential: lambda b, a: jb.CappedExponential((0.2 + MEANS) / a, 5 * a),
    jb.Resampled: lambda b, a: jb.Resampled(b + a * TABLE.T, range=(b, b + a)),
    jb.RewardTable: lambda b, a: jb.RewardTable(b + a * TABLE, range=(b, b + a)),
    jb.Oblivious: lambda b, a: jb.Oblivious(lambda t: b + a * jnp.asarray(TABLE)[t], 4, range=(b, b + a)),
    jb.Adaptive: lambda b, a: jb.Adaptive(
        lambda t, seen: b + a * (MEANS + seen.last.astype(float) / 2), 3, range=(b, b + a)
    ),
    jb.Piecewise: lambda b, a: jb.Piecewise(jb.Gaussian(b + a * np.array([MEANS, MEANS[::-1]]), a / 2), [70]),
    jb.Drifting: lambda b, a: jb.Drifting(
        lambda t: b + a * jnp.cos(t.astype(float) / 50) * MEANS, 3, family=jb.families.Gaussian(a / 2)
    ),
}


def test_no_environment_is_left_out():
    # Clicks are 0 or 1, a linear model has no offset, and Sleeping pays what its inner arms do.
    others = {jb.FiniteSupport, jb.Cascade, jb.PositionBased, jb.Linear, jb.Sleeping}
    assert {type(environment) for environment in ENVIRONMENTS} <= {*MOVABLE, *others}


@pytest.mark.slow
@pytest.mark.parametrize("kind", MOVABLE, ids=lambda kind: kind.__name__)
@pytest.mark.exhaustive(but=["RewardTable"])
def test_every_environment_pays_far_from_0_in_float32_as_near_it_in_float64(kind):
    scale = 1 if kind in (jb.Bernoulli, jb.Binomial, jb.Poisson) else 0.01
    near = regrets(jb.KLCUCB(), MOVABLE[kind](0, 1), double=True)
    assert_alike(regrets(jb.KLCUCB(), MOVABLE[kind](1e6 + 0.01, scale)) / scale, near)


def test_changing_means_keep_their_gaps():
    phases = jb.Bernoulli([[1 - 1e-7, 1 - 2e-7]] * 2)
    drift = jb.Drifting(lambda t: 1 - 1e-7 * jnp.array([1.0, 2.0]), 2)
    for environment in jb.Piecewise(phases, [50]), drift:
        assert_mean(regrets(jb.Uniform(), environment) * 1e7, 75)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_arms_far_ahead_do_not_drown_the_margin():
    for policy in jb.KLCUCB(), jb.ESCB():
        near, far = (play(policy, jb.Gaussian([lead, 0, 0.3]), choose=2).pulls[:, -1] for lead in (50, 1e9))
        assert_alike(far, near)


@pytest.mark.slow
def test_discounting_keeps_failures_apart_from_successes():
    policies = [jb.Discounted(jb.KLCUCB(), gamma) for gamma in (0.99, 0.9)]
    regret = final(jb.simulate(jb.Bernoulli([1, 0.99, 0.5]), policies, horizon=2000, runs=1024))
    assert_mean(regret.T, [1.23, 2.76], np.array([0.03, 0.07]))


@pytest.mark.slow
def test_a_long_discounted_memory_does_not_drift():
    result = jb.simulate(jb.Gaussian([90, 89.95]), jb.Discounted(jb.KLCUCB(), 0.99999), horizon=300_000, runs=32)
    assert_mean(final(result)[0], 932, 43)


@pytest.mark.parametrize("gamma", [1 - 1e-8, 1])
def test_discounted_pulls_count_past_2_to_the_24(gamma):
    policy, game = jb.Discounted(jb.UCB1(), gamma), game_of(jb.Bernoulli([0.5]), 10**9)
    state = policy.init(game, KEY)
    state = state._replace(inner=state.inner.observe(jnp.zeros(1), 2**25))
    feedback = jb.Feedback(jnp.zeros(1, int), jnp.ones(1))
    state = jax.lax.fori_loop(0, 10**4, lambda t, state: policy.update(state, game, t, feedback, KEY), state)
    assert state.inner.pulls[0] == pytest.approx(2**25 * gamma**10**4 + (gamma ** np.arange(10**4)).sum(), abs=4)


class RawVariance(jb.IndexPolicy):
    uses_variance = True
    units = "raw"

    def index(self, statistics, t, game):
        return statistics.mean + jnp.sqrt(2 * statistics.variance * jnp.log(t) / statistics.pulls)


def test_a_variance_does_not_feel_an_offset():
    regret = regrets(RawVariance(), jb.Gaussian(np.add.outer([0, 3000], [1, 0.5, 0])), horizon=1000, runs=512)
    assert_same_mean(*regret.T)


@pytest.mark.parametrize(
    ("policy", "weights"),
    [
        (jb.Windowed(RawVariance(), 30), np.arange(1000) >= 970),
        (jb.Discounted(RawVariance(), 0.9), 0.9 ** np.arange(1000)[::-1]),
    ],
    ids=["windowed", "discounted"],
)
def test_a_variance_recovers_from_huge_rewards(policy, weights):
    rewards = np.float32(np.random.default_rng(0).normal(np.where(np.arange(1000) < 500, 1e7, 3000)))
    game = game_of(jb.Gaussian([0]), 1000)

    def step(t, state):
        return policy.update(state, game, t, jb.Feedback(jnp.zeros(1, int), jnp.asarray(rewards)[t][None]), KEY)

    state = jax.lax.fori_loop(0, 1000, step, policy.init(game, KEY))
    assert state.inner.variance[0] == pytest.approx(np.cov(rewards, aweights=weights, ddof=0), rel=1e-3)


@pytest.mark.parametrize(
    ("environment", "policy", "why"),
    [
        (jb.Gaussian([1e7, 1e7 + 1]), RawVariance(), r"RawVariance cannot tell apart raw rewards near 1e\+07"),
        (jb.Piecewise(jb.Gaussian([[0, 1], [1e8, 1e8]]), [5]), jb.KLCUCB(), "too far to hold the noise"),
    ],
)
@pytest.mark.exhaustive
def test_what_float32_cannot_hold_is_refused_by_rollout_and_simulated_in_float64(environment, policy, why):
    with pytest.raises(ValueError, match=why):
        jb.rollout(policy, environment, KEY, horizon=10)
    assert jb.simulate(environment, policy, horizon=10, runs=2).regret.dtype == np.float64


@pytest.mark.parametrize(
    "family", [jb.families.Bernoulli(), jb.families.Poisson(), jb.families.Gamma()], ids=lambda x: type(x).__name__
)
def test_keys_made_from_seeds_give_fair_samples(family):
    assert_mean(jax.jit(family.sample)(jax.vmap(jax.random.key)(jnp.arange(4000)), jnp.full(4000, 0.3)), 0.3)


def test_a_function_is_sampled_in_float64_while_a_float32_program_holds_its_array():
    means = np.array([0.25, 0.5])
    program = jax.make_jaxpr(lambda x: means * x)(1.0)
    assert program.consts[0].dtype == np.float32
    environment = jb.Drifting(lambda t: 1e8 + means * jnp.cos(t.astype(float)), 2, family=jb.families.Gaussian())
    assert environment.in_float64
