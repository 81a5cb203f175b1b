import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SIMULATION_1, SIMULATION_2, assert_mean, game_of, streams, z_score
from scipy import stats

import jaxbandits as jb
from jaxbandits.execution import runner
from jaxbandits.execution.job import Job
from jaxbandits.policies.thinning import Flags, thinned_block


class Own(jb.IndexPolicy):
    a: float = 0.3
    monotone = True

    def index(self, statistics, t, game):
        return statistics.mean + jnp.sqrt(self.a * jnp.log(t) / statistics.pulls)


class Careless(Own):
    """Forgets that the chosen arms may pay badly during a block."""

    monotone = True

    def lead(self, state, game, t):
        proof = super().lead(state, game, t)
        return proof._replace(after=lambda rounds: proof.after(rounds // 8))


def disagreement(arms, policy, runs=2048, **size):
    """The least p-value of tests on the regret at two times and on each arm's pulls."""
    size = {"horizon": 1500, "times": [100, 1500], "runs": runs} | size
    results = [
        jb.simulate(arms, policy, engine=engine, seed=seed, **size) for seed, engine in enumerate(("scan", "leap"))
    ]
    scanned, leapt = (np.hstack([x.regret[0, 0].round(2), x.final_pulls[0, 0]]) for x in results)
    by_mean = 2 * stats.norm.sf(np.abs(z_score(scanned, leapt)))
    return min(by_mean.min(), stats.ks_2samp(scanned, leapt, method="asymp").pvalue.min())


RATINGS = jb.FiniteSupport([1, 2, 5], [[0.2, 0.3, 0.5], [0, 0.8, 0.2], [0.5, 0.1, 0.4]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arms", "policy", "choose", "pull"),
    [
        (jb.Bernoulli(SIMULATION_1), jb.KLCUCB(c=-2), 2, 2),
        (jb.Bernoulli(SIMULATION_2), jb.MOSS(), 3, 2),
        (jb.Bernoulli([0.9, 0.8, 0.5, 0.1]), jb.ESCB(), 2, 1),
        (jb.Binomial([3, 2.5, 1], 4), jb.KLCUCB(f=jb.Plus()), 1, 1),
        (RATINGS, jb.UCB1(0.5), 2, 2),
        (jb.Bernoulli([0.7, 0.5, 0]), Own(), 1, 1),
        (jb.Bernoulli([0.7, 0.6, 0.5]), jb.ExploreThenCommit(20), 2, 1),
        (jb.Bernoulli([0.9, 0.7, 0.3, 0.1]), jb.Thompson(0.5, 1), 2, 1),
    ],
    ids=["klcucb", "moss", "escb", "binomial", "finite", "own", "commit", "thompson"],
)
@pytest.mark.exhaustive
def test_leaping_has_the_scans_distribution(arms, policy, choose, pull):
    assert disagreement(arms, policy, 512 if policy.name == "ESCB" else 2048, choose=choose, pull=pull) > 1e-4


MEANS, HORIZON = np.array([0.7, 0.4]), 40


def exact_pulls():
    """The distribution of the worse arm's pulls under `Own(0.05)`, by enumeration."""
    layer = {(0, 0, 0, favourite): 0.5 for favourite in (0, 1)}
    for t in range(HORIZON):
        following = {}
        for (second, *wins, favourite), chance in layer.items():
            arm, pulls = t, np.array([t - second, second])
            if t >= 2:
                index = wins / pulls + np.sqrt(0.05 * np.log(t) / pulls)
                arm = favourite if index[0] == index[1] else index.argmax()
            for paid, odds in ((1, MEANS[arm]), (0, 1 - MEANS[arm])):
                key = second + arm, wins[0] + paid * (arm == 0), wins[1] + paid * (arm == 1), favourite
                following[key] = following.get(key, 0) + chance * odds
        layer = following
    return np.bincount([key[0] for key in layer], list(layer.values()), HORIZON + 1)


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "exact"), [(Own(0.05), True), (Careless(0.05), False)])
@pytest.mark.exhaustive
def test_leaping_matches_enumeration_unless_the_check_is_loosened(policy, exact):
    runs, expected = 100_000, exact_pulls()
    result = jb.simulate(jb.Bernoulli(MEANS), policy, horizon=HORIZON, runs=runs, times=[HORIZON], engine="leap")
    seen = np.bincount(result.final_pulls[0, 0, :, 1], minlength=HORIZON + 1)
    assert (stats.chisquare(seen[expected > 0], runs * expected[expected > 0]).pvalue > 1e-4) == exact


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_two_sample_test_fails_when_the_check_is_loosened():
    assert disagreement(jb.Bernoulli([0.7, 0.5, 0]), Careless(0.1)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("rival", "leader"), [((3, 9), (4000, 2000)), ((1.5, 30), (3000, 9000))])
@pytest.mark.exhaustive
def test_thinning_departs_at_the_posteriors_true_rate(float64, rival, leader):
    """With the posteriors held fixed, the rounds up to a departure are geometric."""
    game, (alpha, beta) = game_of(jb.Bernoulli([0.5, 0.5]), 10), jnp.array([leader, rival], float).T

    def count(stream):
        def step(carry, number):
            arms, rounds, flags = thinned_block(alpha, beta, 1, carry, game, jnp.array(10**9), stream.at(number))
            return flags, jnp.stack([rounds, rounds * arms[0].astype(int)])

        return jax.lax.scan(step, Flags.none(2), jnp.arange(400))[1].sum(0)

    rounds, departures = np.array(jax.jit(jax.vmap(count))(streams(4096))).T
    chance = stats.beta(*rival).sf(stats.beta(*leader).ppf((np.arange(2000) + 0.5) / 2000)).mean()
    assert rounds.mean() > 2000, "most rounds should be skipped"
    assert departures.sum() == pytest.approx(chance * rounds.sum(), abs=4 * np.sqrt(chance * rounds.sum()))
    assert departures.sum() > 10_000


@pytest.mark.slow
@pytest.mark.exhaustive
def test_1e15_rounds_come_near_the_asymptotic_bound():
    arms, times = jb.Bernoulli([0.8, 0.2]), [10**6, 10**12 + 1, 10**15]
    result = jb.simulate(arms, [jb.KLCUCB(), jb.Oracle()], horizon=10**15, runs=64, times=times)
    assert result.engine.values.tolist() == ["leap", "leap"]
    assert (result.final_pulls.sum("arm") == 10**15).all()
    assert_mean(result.regret[0, 0] / jb.bounds.regret(arms, times), 1, 0.03)
    assert not result.regret[1].any()
    assert not jax.config.jax_enable_x64


def test_auto_leaps_from_a_million_rounds_where_it_can():
    arms, policies = jb.Bernoulli(SIMULATION_2), [jb.MOSS(), jb.EXP3(), jb.KLCUCB(f=lambda t, n: jnp.log(t))]
    assert Job.of(arms, policies, horizon=10**6).engines() == ["leap", "scan", "scan"]
    assert Job.of(arms, policies, horizon=10**6 - 1).engines() == ["scan"] * 3
    for environment, policy, why in [
        (arms, policies[1], "EXP3 has no index"),
        (arms, policies[2], "monotone"),
        (jb.Gaussian([0, 1]), jb.KLCUCB(), "Gaussian does not"),
    ]:
        with pytest.raises(ValueError, match=why):
            jb.simulate(environment, policy, horizon=10, engine="leap")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_leaping_run_does_not_depend_on_tiles_chunks_or_the_entry_point(monkeypatch):
    arms, size = jb.Bernoulli(SIMULATION_2), {"horizon": 10**5, "choose": 3, "pull": 2, "engine": "leap"}
    play = functools.partial(jb.rollout, jb.KLCUCB(), arms, jax.random.key(0), runs=3, **size)
    with pytest.raises(ValueError, match="enable_x64"):
        play()
    with jax.enable_x64(True):
        pure = np.asarray(play().regret)
    monkeypatch.setattr(runner, "_GROWTH", 2)
    np.testing.assert_array_equal(jb.simulate(arms, jb.KLCUCB(), runs=40, **size).regret[0, 0, :3], pure)


@pytest.mark.parametrize("keep", ["runs", "statistics"])
@pytest.mark.exhaustive
def test_a_chunk_may_end_on_the_very_step_that_reaches_the_horizon(monkeypatch, keep):
    size = {"horizon": 500, "times": [50], "runs": 4, "engine": "leap", "keep": keep}
    play = functools.partial(jb.simulate, jb.Bernoulli(SIMULATION_2), jb.Oracle(), **size)
    in_long_chunks = play()
    monkeypatch.setattr(runner, "_FIRST_STEPS", 1)
    monkeypatch.setattr(runner, "_GROWTH", 1)
    assert play().equals(in_long_chunks)


class Forced(jb.UCB1):
    def choose_by(self, scores, game, t):
        choice = super().choose_by(scores, game, t)
        return choice._replace(arms=jnp.where(t % 10 == 9, 2, choice.arms))


def subclass(parent, **members):
    return type("Mine", (parent,), members)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_each_class_states_its_own_right_to_leap():
    arms, parents = jb.Bernoulli(SIMULATION_2), [jb.UCB1, jb.KLCUCB, jb.Thompson, jb.ESCB, jb.Oracle, jb.BayesUCB, Own]

    def engines(policies, environment=arms):
        return set(Job.of(environment, policies, horizon=10**9).engines())

    assert engines([parent() for parent in parents]) == {"leap"}
    assert engines([*(subclass(parent)() for parent in parents), jb.KLCUCB(f=subclass(jb.Plus)())]) == {"scan"}
    assert engines([subclass(jb.Thompson, leaps=True)(), subclass(jb.MOSS, monotone=True)()]) == {"leap"}
    assert engines([subclass(jb.KLCUCB, monotone=True)(c=-2), jb.KLCUCB(f=jb.PlusPlus())]) == {"leap"}
    assert engines(Own(), jb.FiniteSupport([1, 2], [[[0.5, 0.5], [0.1, 0.9]]] * 3)) == {"leap"}
    for environment in subclass(jb.Bernoulli)([0.5, 0.4]), jb.Arms(subclass(jb.families.Bernoulli)(), [0.5, 0.4]):
        assert engines(jb.UCB1(), environment) == {"scan"}


def test_a_subclass_that_forces_an_arm_pays_for_it():
    result = jb.simulate(jb.Bernoulli([0.6, 0.4, 0.3]), Forced(), horizon=10**6, runs=8)
    assert result.regret[0, 0, :, -1].mean() == pytest.approx(30_100, abs=60)


def claiming(formula):
    return subclass(Own, monotone=True, index=lambda self, statistics, t, game: formula(statistics, t))()


def clipped(self, state, game, t, feedback, key):
    return Own.update(self, state, game, t, feedback._replace(rewards=0 * feedback.rewards), key)


def fading(t, pulls):
    return 9 / jnp.log(t)


fading.monotone = True


@pytest.mark.parametrize(
    ("policy", "fault"),
    [
        (claiming(lambda seen, t: seen.mean + (2 + jnp.sin(t)) / seen.pulls), "falls as t grows"),
        (claiming(lambda seen, t: 1 / seen.pulls - seen.mean), "falls as the rewards grow"),
        (claiming(lambda seen, t: seen.mean - 1 / seen.pulls), "rises with a reward at the bottom"),
        (claiming(lambda seen, t: seen.mean + jnp.log(seen.pulls.sum()) / seen.pulls), "depends on other arms"),
        (subclass(Forced, monotone=True)(), "does not choose the largest"),
        (subclass(Own, monotone=True, update=clipped)(), "its update"),
        (jb.KLCUCB(f=fading), "f declares .* falls as t grows"),
    ],
)
def test_a_false_claim_to_be_monotone_is_an_error(policy, fault, float64):
    def play(key):
        return jb.rollout(policy, jb.Bernoulli(SIMULATION_2), key, horizon=10**9, engine="leap")

    with pytest.raises(ValueError, match=fault):
        jax.jit(play)(jax.random.key(0))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_runs_that_take_turns_in_a_tile_play_as_they_do_without(monkeypatch):
    # The instances need very different numbers of steps, and each run has constants and records of its own.
    arms, policies = jb.Bernoulli(np.random.default_rng(0).random((25, 3))), [jb.UCB1(0.5), jb.UCB1(2)]
    play = functools.partial(jb.simulate, arms, policies, horizon=50_000, runs=2, engine="leap", record="reward")
    in_turns = play()
    monkeypatch.setattr("jaxbandits.execution.tiles._CPU_LEAPERS", 64)
    alone = play()
    assert in_turns.pulls.equals(alone.pulls)
    assert in_turns.reward.equals(alone.reward)
