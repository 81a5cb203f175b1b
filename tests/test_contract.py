"""What holds for every policy and every environment."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import ENVIRONMENTS, MEANS, POLICIES, SEEKERS, SPECIALISTS, assert_same_play, size_for
from helpers import UNOPTIMISED, assert_mean

import jaxbandits as jb
from jaxbandits import environments, policies
from jaxbandits.policies.base import Policy

pytestmark = pytest.mark.slow


def test_the_list_has_every_policy():
    listed = [*POLICIES, *SEEKERS, *(policy for own in SPECIALISTS.values() for policy in own)]
    public = {x for x in map(vars(policies).get, policies.__all__) if isinstance(x, type) and issubclass(x, Policy)}
    assert public - {type(policy) for policy in listed} == {jb.Policy, jb.IndexPolicy, jb.ProbabilityPolicy}


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: policy.name)
@pytest.mark.exhaustive(but=["KLCUCB", "EXP3"])
def test_contract(policy):
    size = size_for(policy)
    choose, pull = size["choose"], size["pull"]
    result = jb.simulate(jb.Bernoulli(MEANS), policy, runs=128, seed=5, **size).isel(policy=0)
    regret, pulls = result.regret.values, result.final_pulls.values

    assert (pulls.sum(-1) == 400 * pull).all()
    assert (np.diff(regret, prepend=0) >= 0).all()
    assert not regret[1].any(), "equal arms have no regret"
    assert_mean(pulls[1], 100 * pull)
    # The order in which the arms are listed does not matter.
    assert_mean(pulls[2] - pulls[3, :, ::-1], 0)
    chance = 400 * pull * (np.mean(np.sort(MEANS[2])[-choose:]) - np.mean(MEANS[2]))
    assert regret[2, :, -1].mean() < (1.05 if isinstance(policy, jb.Uniform) else 0.7) * chance

    # The pure core, with everything traced and in a batch of another size, plays the same runs.
    def play(policy, means, key):
        return jb.rollout(policy, jb.Bernoulli(means), key, runs=16, backend="reference", **size)

    plain = jax.jit(play, compiler_options=UNOPTIMISED)(policy, jnp.array(MEANS), jax.random.key(5))
    assert_same_play(policy, plain.pulls[:, :, -1], pulls[:, :16])


def test_the_list_has_every_environment():
    public = map(vars(environments).get, environments.__all__)
    public = {x for x in public if isinstance(x, type) and issubclass(x, jb.Environment)}
    assert public - set(map(type, ENVIRONMENTS)) == {jb.Environment, jb.Arms}


class OrUniform(jb.Policy):
    """A stateless policy or `Uniform`, chosen by a number so that both share one compiled program."""

    policy: jb.Policy
    is_uniform: float
    units, settings = "shifted", jb.Uniform.settings

    def select(self, state, game, t, key):
        uniform, other = (policy.select(state, game, t, key).arms for policy in (jb.Uniform(), self.policy))
        return jb.Choice(jnp.where(self.is_uniform > 0, uniform, other))


@pytest.mark.parametrize("environment", ENVIRONMENTS, ids=lambda environment: type(environment).__name__)
@pytest.mark.exhaustive(but=["Adaptive"])
def test_every_environments_contract(environment, monkeypatch):
    monkeypatch.setattr("jaxbandits.backends.choice.Backend.compiler_options", UNOPTIMISED)
    adversarial = isinstance(environment, jb.RewardTable | jb.Oblivious | jb.Adaptive)
    policies = [OrUniform(jb.Uniform() if adversarial else jb.Oracle(), is_uniform) for is_uniform in (0, 1)]
    played = jb.trace(environment, policies, horizon=300, runs=16, choose=2).dataset
    regret, rewards, limits = played[environment.regret_kinds[-1]].values, played.rewards.values, environment.rewards

    assert (played.arms[..., 0] != played.arms[..., 1]).all()
    assert np.isfinite(regret).all()
    assert np.nanmin(rewards) >= np.min(limits.low)
    assert np.nanmax(rewards) <= np.max(limits.high)
    if not adversarial:
        assert not regret[0].any(), "the oracle has no regret"
        assert (np.diff(regret[1], prepend=0) >= 0).all()
        assert regret[1].any()
    if not isinstance(environment, jb.RewardTable | jb.Adaptive):
        assert len(np.unique(np.nan_to_num(rewards[1, 0]), axis=0)) == 16, "runs do not share their rewards"
