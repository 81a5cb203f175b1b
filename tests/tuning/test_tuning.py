import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import SIMULATION_2, assert_mean, final

import jaxbandits as jb

pytestmark = pytest.mark.slow

KEYS = jax.random.split(jax.random.key(0), 16)
TWO = np.array([0.8, 0.3])


def gradients(make, start, arms, **options):
    """Independent estimates, so that their spread gives a standard error."""
    gradient = jax.jit(jax.grad(lambda x, key: jb.expected_regret(make(x), arms, key, **options)))
    return np.array([gradient(start, key) for key in KEYS])


def exact_exp3(eta, rounds, gains=(0.0, 0.0)):
    if not rounds:
        return 0.0
    weights = np.exp(eta * np.array(gains))
    total = 0.0
    for arm, p in enumerate((1 - 2 * eta) * weights / weights.sum() + eta):
        paid = exact_exp3(eta, rounds - 1, gains + np.eye(2)[arm] / p)
        total += p * (TWO[0] - TWO[arm] + TWO[arm] * paid + (1 - TWO[arm]) * exact_exp3(eta, rounds - 1, gains))
    return total


@pytest.mark.parametrize(
    ("estimator", "eta"),
    [("score", 0.1), ("pairs", 0.1), ("score", 0.0), ("pairs", 0.0), ("pairs", 0.5), ("directions", 0.0)],
)
@pytest.mark.exhaustive(but=["score-0.1"])
def test_exp3_gradient_is_its_exact_derivative(estimator, eta):
    exact = exact_exp3(eta + 1e-20j, 6).imag / 1e-20
    estimates = gradients(jb.EXP3, eta, jb.Bernoulli(TWO), horizon=6, runs=100_000, estimator=estimator, width=0.05)
    # Differences are one-sided at the edges, which adds a bias of the order of the width.
    assert_mean(estimates, exact, 0.015 * abs(exact) * (estimator != "score"))
    assert estimates.std() / 4 < 0.1 * abs(exact)


@pytest.mark.exhaustive
def test_the_score_follows_infs_normalising_constant():
    options = {"arms": jb.Bernoulli(TWO), "horizon": 40, "runs": 20_000}
    score, pairs = (
        gradients(lambda x: jb.INF(2, x, 0.5), 0.7, estimator=name, **options) for name in ("score", "pairs")
    )
    assert_mean(score, pairs.mean(), pairs.std() / 4)
    assert score.std() / 4 < 0.03 * abs(pairs.mean())


def exact_ucb1(scale, horizon):
    @functools.cache
    def remaining(t, pulls, wins, favourite):
        if t == horizon:
            return 0.0
        arm = t
        if t >= 2:
            index = np.array(wins) / pulls + np.sqrt(scale * np.log(t) / np.array(pulls))
            arm = favourite if index[0] == index[1] else index.argmax()
        step = np.eye(2, dtype=int)[arm]
        after = (remaining(t + 1, tuple(pulls + step), tuple(wins + step * paid), favourite) for paid in (0, 1))
        return TWO[0] - TWO[arm] + np.dot([1 - TWO[arm], TWO[arm]], list(after))

    return np.mean([remaining(0, (0, 0), (0, 0), favourite) for favourite in (0, 1)])


def test_an_index_policys_gradient_is_its_exact_difference():
    estimates = gradients(jb.UCB1, 1.0, jb.Bernoulli(TWO), horizon=25, runs=20_000, width=0.2)
    assert_mean(estimates, (exact_ucb1(1.2, 25) - exact_ucb1(0.8, 25)) / 0.4)
    assert estimates.std() / 4 < 0.01 * estimates.mean()


@pytest.mark.exhaustive
def test_gradients_match_the_slope_of_a_dense_sweep():
    arms, size, cs = jb.Bernoulli(SIMULATION_2), {"horizon": 3000, "choose": 3, "pull": 1}, np.linspace(-0.3, 0.3, 13)
    slopes = np.polyfit(cs, final(jb.simulate(arms, [jb.KLCUCB(c) for c in cs], runs=1024, **size)), 1)[0]
    for estimator in ("pairs", "directions"):
        estimates = gradients(jb.KLCUCB, 0.0, arms, runs=256, estimator=estimator, **size)
        assert_mean(estimates, slopes.mean(), slopes.std() / 32)


@pytest.mark.exhaustive
def test_the_value_is_the_real_policys_and_gradients_batch():
    arms, size = jb.Bernoulli([SIMULATION_2, SIMULATION_2[::-1]]), {"horizon": 300, "runs": 40}

    def regret(policy, **options):
        return jb.expected_regret(policy, arms, jax.random.key(3), **size, **options)

    runs = jb.simulate(arms, jb.MOSS(), seed=3, **size).regret.values[0, :, :, -1]
    assert regret(jb.MOSS(), objective="worst") == pytest.approx(runs.mean(1).max(), rel=1e-5)
    assert regret(jb.MOSS(), objective="cvar", tail=0.1) == pytest.approx(np.sort(runs.ravel())[-8:].mean(), rel=1e-5)
    value, whole = jax.value_and_grad(regret)(jb.MOSS())
    assert value == pytest.approx(runs.mean(), rel=1e-5)
    batched = jax.jit(jax.vmap(jax.grad(lambda root: regret(jb.MOSS(scale=root**2)))))(jnp.array([1.0, 2.0]))
    assert batched[0] == pytest.approx(2 * float(whole.scale), rel=1e-4)


class Bonus(jb.IndexPolicy):
    a: float = 3.0

    def index(self, statistics, t, game):
        return statistics.mean + jnp.sqrt(self.a * jnp.log(t) / statistics.pulls)


def loop_widths(function, *args):
    """The shapes of the arrays that the program's loops carry."""
    text = jax.jit(function).lower(*args).as_text()
    return "".join(line for line in text.splitlines() if "stablehlo.while" in line)


def test_a_gradient_costs_two_simulations_a_constant_and_no_memory_a_round():
    def gradient(horizon):
        return jax.grad(
            lambda c: jb.expected_regret(jb.KLCUCB(c=c), jb.Bernoulli(TWO), KEYS[0], horizon=horizon, runs=7)
        )

    assert "tensor<2x21xi32>" in loop_widths(gradient(100), 1.0)
    assert loop_widths(gradient(100), 1.0) == loop_widths(gradient(10**8), 1.0)


def test_what_cannot_be_differentiated_is_refused():
    size = {"horizon": 9, "runs": 2}
    with pytest.raises(TypeError, match="no derivative in the environment"):
        jax.grad(lambda p: jb.expected_regret(jb.UCB1(), jb.Bernoulli(p), KEYS[0], **size))(TWO)
    with pytest.raises(ValueError, match='unlike UCB1; use "pairs"'):
        jax.grad(lambda x: jb.expected_regret(jb.UCB1(x), jb.Bernoulli(TWO), KEYS[0], estimator="score", **size))(1.0)
    with pytest.raises(ValueError, match="Did you mean 'scale'"):
        jb.tune(jb.KLCUCB(), jb.Bernoulli(TWO), params="scal", horizon=9)


def test_a_constant_that_f_closes_over_is_differentiated():
    def gradient(make):
        return jax.grad(lambda a: jb.expected_regret(make(a), jb.Bernoulli(TWO), KEYS[0], horizon=200, runs=64))(1.0)

    closed = gradient(lambda a: jb.KLCUCB(f=lambda t, n: a * jnp.log(t)))
    assert closed == pytest.approx(float(gradient(lambda a: jb.KLCUCB(scale=a))), rel=1e-4)


@pytest.fixture(scope="module")
def problem():
    arms, size = jb.Bernoulli(SIMULATION_2), {"horizon": 2000, "choose": 3}
    grid = jb.simulate(
        arms, [jb.KLCUCB(scale=x) for x in np.geomspace(0.25, 1, 9)], runs=8192, seed=1, times=[2000], **size
    )
    return arms, size, final(grid).mean(1).min()


@pytest.mark.parametrize(
    ("scale", "params", "effort", "gain"),
    [(2, "scale", {}, 1), (0.1, "scale", {}, 1), (2, ["scale", "c"], {"steps": 150, "runs": 256}, 0.92)],
)
@pytest.mark.exhaustive
def test_it_ends_near_the_best_of_a_grid(problem, scale, params, effort, gain):
    """A grid over c as well is 8% better than one over scale alone, with its best near (0, 1.9)."""
    arms, size, best = problem
    tuning = jb.tune(jb.KLCUCB(scale=scale), arms, params=params, **effort, **size)
    assert tuning.improved
    regret = final(jb.simulate(arms, tuning.policy, runs=8192, seed=1, times=[2000], **size)).mean()
    assert regret < 1.05 * gain * best
    assert tuning.rounds < 900 * 2500 * 2000 / 10


@pytest.mark.exhaustive
def test_a_spline_is_learned_along_random_directions(problem):
    arms, size, best = problem
    tuning = jb.tune(jb.KLCUCB(f=jb.Spline([1.5] * 10)), arms, params="f.weights", steps=80, runs=512, **size)
    assert tuning.after.low < 1.1 * best
    assert tuning.history["f.weights"].shape[1:] == (10,)


@pytest.mark.exhaustive
def test_a_tail_objective_explores_more_than_the_mean():
    found = [
        jb.tune(
            Bonus(), jb.Bernoulli([0.6, 0.4]), horizon=1000, objective=objective, tail=0.01, steps=60, runs=800
        ).policy.a
        for objective in ("mean", "cvar")
    ]
    assert 0 < 1.3 * found[0] < found[1] < 3


@pytest.mark.exhaustive
def test_priors_worst_cases_and_other_optimisers():
    def prior(key):
        return jb.Bernoulli(jax.random.uniform(key, (3,)))

    small = {"horizon": 200, "steps": 15, "runs": 64}
    assert jb.tune(jb.Thompson(alpha=30), prior, params=["alpha"], optimizer=optax.sgd(1.0), **small).improved
    tuning = jb.tune(
        jb.EXP3(0.001), jb.hard_instances(3, 200), params="eta", objective="worst", estimator="score", **small
    )
    assert tuning.improved
    assert tuning.history.eta.max() <= 1 / 3


@pytest.mark.exhaustive
def test_tuning_says_when_it_did_not_help():
    start = Bonus(0.3)
    with pytest.warns(UserWarning, match="did not help"):
        tuning = jb.tune(start, jb.Bernoulli([0.6, 0.4]), params="a", horizon=1000, steps=6, optimizer=optax.scale(3.0))
    assert tuning.policy is start
    assert "did not help" in repr(tuning)
