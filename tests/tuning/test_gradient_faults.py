"""Constants with no declared bound, and gradients that must not go wrong silently."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import final

import jaxbandits as jb

ARMS = jb.Bernoulli([0.7, 0.5, 0.3])
KEY = jax.random.key(0)


class LogBonus(jb.IndexPolicy):
    b: float = 0.5

    def index(self, statistics, t, game):
        return statistics.mean + jnp.sqrt(jnp.exp(self.b) * jnp.log(t) / statistics.pulls)


class Coin(jb.Policy):
    """Plays arm 1 with probability `chance(x)`, and otherwise arm 0."""

    x: float = 0.3
    stated: str = "every arm"

    def chance(self):
        return self.x

    def select(self, state, game, t, key):
        arms = (jax.random.uniform(key, (1,)) < self.chance()).astype(int)
        every = jnp.stack([1 - self.chance(), self.chance(), 0.0])
        return jb.Choice(arms, probabilities={"every arm": every, "two": every[:2]}[self.stated])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_constant_with_no_bound_changes_sign():
    tuning = jb.tune(LogBonus(), ARMS, params="b", horizon=1000)
    assert tuning.policy.b == pytest.approx(-1.6, abs=0.35)
    assert final(jb.simulate(ARMS, tuning.policy, horizon=1000, runs=8192, times=[1000])).mean() < 10.5


def test_the_gradient_near_zero_is_as_at_zero():
    gradient = jax.jit(jax.grad(lambda b: jb.expected_regret(LogBonus(b), ARMS, KEY, horizon=1000, runs=2048)))
    assert [gradient(b) for b in (0.0, 1e-4, -1e-4)] == pytest.approx([21] * 3, rel=0.06)


@pytest.mark.slow
def test_the_score_takes_a_probability_for_every_arm():
    def gradient(stated):
        size = {"horizon": 35, "runs": 20_000, "estimator": "score"}
        return jax.grad(lambda x: jb.expected_regret(Coin(x, stated), ARMS, KEY, **size))(0.3)

    # The regret is 35 * 0.2 * x.
    assert gradient("every arm") == pytest.approx(7.0, rel=0.04)
    with pytest.raises(ValueError, match=r"probabilities of shape \(2,\)"):
        gradient("two")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_gradient_that_is_not_a_number_stops_the_tuning():
    class Kinked(Coin):
        def chance(self):
            return 0.3 + jnp.sqrt(self.x - self.x)

    with pytest.raises(ValueError, match="not finite at step 1"):
        jb.tune(Kinked(0.0), ARMS, params="x", horizon=5, runs=8, estimator="score")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_undeclared_constant_under_a_root_stays_positive():
    class Root(jb.IndexPolicy):
        a: float = 0.5

        def index(self, statistics, t, game):
            return statistics.mean + jnp.sqrt(self.a * jnp.log(t) / statistics.pulls)

    tuning = jb.tune(Root(), jb.Bernoulli([0.9, 0.1]), params="a", horizon=50, steps=20, runs=64)
    assert 0 < np.min(tuning.history["a"]) < 0.1
