"""Policies inside wrappers and restricted games, on problems whose right result is known."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from combinations import Forwarding, Rotating, choose_one_of_each_pair
from helpers import UNOPTIMISED, assert_mean, game_of

import jaxbandits as jb
from jaxbandits.execution.job import Job
from jaxbandits.execution.specification import differences, specification

pytestmark = pytest.mark.slow

COUNTS = jb.Binomial([5, 4, 3], 10)


def play(policy, environment, horizon, runs=64, **options):
    def compute_trajectories(key):
        arguments = {"horizon": horizon, "runs": runs, "times": [horizon], "backend": "reference"} | options
        return jb.rollout(policy, environment, key, **arguments)

    return jax.device_get(jax.jit(compute_trajectories, compiler_options=UNOPTIMISED)(jax.random.key(0)))


class TestAPolicyInAField:
    def test_it_gets_its_units(self):
        assert_mean(play(Forwarding(jb.KLCUCB()), COUNTS, 2000).regret, 49, 1)

    @pytest.mark.parametrize("policy", [jb.Thompson(), jb.EXP3(), jb.Oracle()], ids=lambda policy: policy.name)
    @pytest.mark.exhaustive(but=["EXP3"])
    def test_it_gets_its_defaults(self, policy):
        np.testing.assert_array_equal(*(play(x, COUNTS, 100).pulls for x in (policy, Forwarding(policy))))

    def test_it_is_found_in_a_container_and_checked(self):
        game = game_of(COUNTS, 100)
        assert Forwarding({"experts": [jb.EXP3()]}).resolve(game).held["experts"][0].eta > 0
        with pytest.raises(ValueError, match="EXP3 plays one arm a round"):
            jb.simulate(COUNTS, Forwarding(jb.EXP3()), horizon=100, choose=2)

    def test_conflicting_units_are_refused_where_they_differ(self):
        class Converting(Forwarding):
            def reward_units(self, game):
                return "raw"

        experts = [jb.UCB1(), jb.KLCUCB(family=jb.families.Gaussian())]
        with pytest.raises(ValueError, match=r'"unit" units, but the KLCUCB that it holds reads "shifted"'):
            Forwarding(experts).check(game_of(COUNTS, 100))
        Converting(experts).check(game_of(COUNTS, 100))
        Forwarding(experts).check(game_of(jb.Bernoulli([0.5, 0.4]), 100))


@pytest.mark.exhaustive
def test_explore_then_commit_does_not_wait_for_a_rarely_available_arm():
    environment = jb.Sleeping(jb.Bernoulli([0.5, 0.4, 0.3, 0.2]), [1, 1, 1, 0.01])
    # 100 pulls of arms 1 and 2 cost 30, and about 50 of arm 3 cost 15. Arm 1 wins in 7.7% of runs, at a cost of 465.
    assert_mean(play(jb.ExploreThenCommit(100), environment, 5000, 512).regret, 45 + 0.077 * 465, 2)


@pytest.mark.parametrize("actions", [[[0, 1], [2, 3]], choose_one_of_each_pair], ids=["listed", "function"])
@pytest.mark.parametrize(
    "policy",
    [jb.Delayed(jb.UCB1(), 1000), jb.Batched(jb.ExploreThenCommit(100), 1000), jb.Delayed(jb.LinUCB(), 1000)],
    ids=lambda policy: policy.policy.name,
)
@pytest.mark.exhaustive(but=["UCB1-listed"])
def test_sets_that_await_feedback_take_turns(policy, actions):
    environment = jb.Linear(np.arange(4), np.diag([1, 1, 2, 3]))
    pulls = play(policy, environment, 1000, 8, choose=2, actions=actions).pulls
    assert pulls.min() == (250 if callable(actions) else 500)


@pytest.mark.parametrize("wrapper", [jb.Batched, jb.Delayed])
@pytest.mark.exhaustive
def test_sequential_halving_drops_no_arm_that_it_has_not_observed(wrapper):
    environment = jb.Bernoulli([0.5, 0.4, 0.3] + [0.2] * 5)
    played = play(wrapper(jb.SequentialHalving(), 100), environment, 1200, 512, record="recommendation")
    assert played.pulls.min() >= 50
    assert np.mean(played.records["recommendation"] != 0) < 0.035


@pytest.mark.parametrize("wrapper", [jb.Delayed, jb.Batched])
@pytest.mark.exhaustive(but=["Batched"])
def test_a_stopping_rule_waits_for_the_feedback(wrapper):
    options = {"stop": jb.GLR(0.05), "record": ["reward", "estimates"], "times": [999, 3000]}
    played = play(wrapper(jb.Uniform(), 1000), jb.Bernoulli([0.1, 0.5]), 3000, backend="auto", **options)
    assert np.isnan(played.records["estimates"][:, 0]).all()
    assert_mean(played.records["reward"][:, 0], 0.3 * 999)
    if wrapper is jb.Batched:
        assert (played.stopping_time == 1000).all()
    else:
        assert_mean(played.stopping_time, 1077, 2)


def test_a_batch_keeps_the_changes_that_select_makes():
    pulls = play(jb.Batched(jb.Batched(Rotating(), 2), 3), COUNTS, 30).pulls
    assert (pulls == 10).all()


class CountingUCB(jb.Policy):
    """Counts its pulls in `select`. `pending` is changed by `update` too."""

    def init(self, game, key):
        return {name: jnp.zeros(game.arms) for name in ("pulls", "pending", "total")}

    def select(self, state, game, t, key):
        arms = game.choice((state["total"] + 2) / (state["pulls"] + 1))
        return jb.Choice(arms, state=state | {name: state[name].at[arms].add(1) for name in ("pulls", "pending")})

    def update(self, state, game, t, feedback, key):
        changes = {"pending": -1, "total": feedback.rewards}
        return state | {name: state[name].at[feedback.arms].add(change) for name, change in changes.items()}


@pytest.mark.exhaustive
def test_counts_that_select_keeps_are_those_of_the_arms_played():
    played = play(
        jb.Batched(CountingUCB(), 20),
        COUNTS,
        200,
        record={"state": lambda run: jnp.stack([run.state.inner[x] for x in ("pulls", "pending")])},
    )
    np.testing.assert_array_equal(played.records["state"][:, :, 0], played.pulls)
    assert not played.records["state"][:, :, 1].any()


class Ensemble(jb.Policy):
    members: list

    def init(self, game, key):
        return [member.init(game, key) for member in self.members]

    def select(self, state, game, t, key):
        return jb.Choice(self.members[0].select(state[0], game, t, key).arms)

    def update(self, state, game, t, feedback, key):
        return [member.update(x, game, t, feedback, key) for member, x in zip(self.members, state, strict=True)]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (Ensemble([jb.Delayed(jb.Uniform(), 150), jb.Batched(jb.Uniform(), 200)]), [0, 49, 200, 200]),
        # The epoch that starts after round 127 is the first to hold a whole batch.
        (jb.Doubling(jb.Batched(jb.UCB1(), 100)), [0, 0, 0, 227]),
    ],
    ids=["ensemble", "doubling"],
)
@pytest.mark.exhaustive
def test_feedback_arrives_when_some_inner_policy_gets_it(policy, expected):
    record = {"count": lambda run: run.statistics.pulls.sum()}
    played = play(policy, jb.Bernoulli([0.1, 0.5]), 300, 2, record=record, times=[100, 199, 226, 300])
    np.testing.assert_array_equal(played.records["count"], [expected] * 2)


@pytest.mark.parametrize(
    ("policy", "environment", "expected"),
    [
        (
            jb.UCB1(),
            jb.Sleeping(jb.Bernoulli([0.5, 0.4, 0.3]), lambda t: jnp.array([t % 2 == 0, True, True])),
            [200, 500, 500],
        ),
        (jb.PBMPIE(), jb.PositionBased([0.5, 0.4, 0.3], [1]), [400] * 3),
    ],
    ids=["periodic", "PBMPIE"],
)
@pytest.mark.exhaustive
def test_arms_share_the_first_batch(policy, environment, expected):
    pulls = play(jb.Batched(policy, 1200), environment, 1200, 8).pulls[:, -1]
    np.testing.assert_allclose(pulls, [expected] * 8, atol=6)


SWAP = jb.Piecewise(jb.Bernoulli([[0.9, 0.1], [0.1, 0.9]]), [1500])


@pytest.mark.parametrize(
    ("policy", "environment", "times"),
    [
        (jb.SequentialHalving(), jb.Bernoulli([0.6, 0.4, 0.3, 0.2]), [1000, 1002]),
        (jb.Doubling(jb.SequentialHalving()), jb.Bernoulli([0.6, 0.4, 0.3, 0.2]), [1016, 1020]),
        (jb.Discounted(jb.UCB1()), SWAP, [2000]),
        (jb.Windowed(jb.UCB1(), 200), SWAP, [2000]),
        (jb.LinUCB(), jb.Linear([1, -0.5], lambda t, key: jax.random.normal(key, (3, 2))), [2000]),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
@pytest.mark.exhaustive
def test_a_recommendation_uses_what_the_policy_knows(policy, environment, times):
    played = play(policy, environment, 2000, record="simple_regret", times=times)
    assert played.records["simple_regret"].mean(0).max() < 0.02


def test_an_arm_counts_as_absent_only_if_it_is_unavailable_up_to_the_horizon():
    def create(available):
        return jb.Sleeping(jb.Bernoulli([0.9, 0.5, 0.1]), available)

    table = np.arange(1000)[:, None] >= [700, 0, 0]
    for environment in create(table), create(lambda t: t >= jnp.array([700, 0, 0])):
        assert [game_of(environment, horizon).reachable_count for horizon in (700, 701)] == [2, 3]
    drawn = jb.draw_instances(lambda key: create(jnp.array([0.0, 1, 1]) * jax.random.uniform(key)), 3)
    assert drawn.resolve(10).rewards.never_available == (0,)


def test_a_prior_keeps_the_digits_of_what_it_does_not_draw():
    drawn = jb.draw_instances(lambda key: jb.Linear([1e6 + 0.03, 1e6], np.eye(2), jax.random.uniform(key)), 2)
    np.testing.assert_array_equal(drawn.theta, [[1e6 + 0.03, 1e6]] * 2)


def test_stored_runs_that_used_feedback_too_early_are_not_reused():
    def describe(policy):
        return json.loads(specification(Job.of(COUNTS, policy, horizon=9, stop=jb.GLR())))

    corrected = describe(jb.Delayed(jb.Uniform(), 5))
    stored = {name: corrected[name] for name in describe(jb.Uniform())}
    assert differences(json.dumps(corrected), json.dumps(stored)).startswith("a correction")


def test_a_list_of_delays_is_refused_by_name():
    with pytest.raises(ValueError, match=r"Delayed's rounds is \[5, 50\]; give one number"):
        jb.Delayed(jb.UCB1(), [5, 50])


def test_a_loop_may_start_from_a_constant_flag():
    class Looping(jb.Policy):
        def select(self, state, game, t, key):
            def step(state):
                arm = jnp.where(state[0], state[1] + 1, state[1])
                return arm < 2, arm

            return jb.Choice(jb.ops.repeat_while(lambda state: state[0], step, (jnp.array(True), 0 * t))[1][None])

    assert (jb.rollout(Looping(), COUNTS, jax.random.key(0), horizon=5, runs=2).pulls[:, -1, 2] == 5).all()


@pytest.mark.parametrize("offset", [1e6, 1e8])
@pytest.mark.exhaustive
def test_records_of_rewards_far_from_0_keep_their_differences(offset):
    environment, options = jb.Gaussian([offset + 0.03, offset], 0.1), {"horizon": 2000, "times": [2000]}
    result = jb.simulate(environment, [jb.Uniform(), jb.Oracle()], record=["reward", "estimates"], **options)
    uniform, oracle = result.reward.values[:, 0, :, -1]
    assert_mean(uniform - oracle, -30)
    assert_mean(result.estimates.values[0, 0, :, -1] - offset, [0.03, 0])
    with pytest.raises(ValueError, match=r"A record or a stopping rule cannot resolve .*enable_x64"):
        play(jb.Uniform(), environment, 2000, record="reward")
