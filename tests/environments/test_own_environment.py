"""What a user's own environment gets for its mistakes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb


class Paying(jb.Environment):
    """Pays each arm's mean, and `late` from round 7 on."""

    means: jax.Array
    late: float = 0.5
    arms = 2
    rewards = jb.Rewards.between(0, 1)

    def step(self, state, game, turn):
        paid = jnp.where(turn.t < 7, self.means[turn.arms], self.late)
        return state, jb.Outcome(paid, self.means.max() - self.means[turn.arms[0]])


def play(environment, **options):
    return jb.simulate(environment, jb.UCB1(), horizon=10, runs=2, **options)


@pytest.mark.slow
@pytest.mark.parametrize("late", [1.01, -0.01, np.nan, np.inf])
@pytest.mark.exhaustive
def test_a_reward_outside_the_range_is_an_error(late):
    with pytest.raises(ValueError, match=r"By round 8 .* a reward that the environment's `rewards` do not allow"):
        play(Paying([0.5, 0.25], late))


def test_a_list_serves_as_an_array_and_a_number_is_shared_by_instances():
    class Several(Paying):
        instances = 2

    result = play(Several(np.array([[0.5, 0.25], [0.5, 0.5]]), 1.0))
    np.testing.assert_array_equal(result.regret[0, 0], play(Paying([0.5, 0.25], 1.0)).regret[0, 0])
    assert result.regret[0, 0].any()
    assert not result.regret[0, 1].any()


def test_binary_rewards_allow_only_0_and_1():
    allowed = jb.Rewards.of(jb.families.Bernoulli()).allows(jnp.array([0, 0.5, 1]))
    assert allowed.tolist() == [True, False, True]


def test_mistakes_are_named():
    class Stateless(Paying):
        def step(self, state, game, turn):
            return super().step(state, game, turn)[1]

    class Counting(Paying):
        def init(self, game, key):
            return jnp.zeros(2, int)

        def step(self, state, game, turn):
            return state.astype(float), super().step(state, game, turn)[1]

    with pytest.raises(TypeError, match="return its state and a jb"):
        play(Stateless([0.5, 0.25]))
    with pytest.raises(TypeError, match=r"int32\[2\] into float32\[2\]"):
        play(Counting([0.5, 0.25]))
    with pytest.raises(TypeError, match=r"turn\.pulled"):
        play(Paying([0.5, 0.25]), choose=2, pull=1)
    with pytest.raises(ValueError, match="names has 1 entries"):
        play(Paying([0.5, 0.25], names=("a",)))
    with pytest.raises(ValueError, match="from 1 to 0"):
        jb.Rewards.between(1, 0)
