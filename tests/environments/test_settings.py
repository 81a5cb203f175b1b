"""Ranked lists, allowed sets, arms that come and go, and features, against plain NumPy loops."""

import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_mean, assert_same_mean, bisect, final, for_each, kl, noisy_table, streams
from scipy import optimize, stats
from typer.testing import CliRunner

import jaxbandits as jb
from jaxbandits.cli.main import app
from jaxbandits.families import examined

RUNS, ROUNDS = 1500, 250
EACH = np.arange(RUNS)[:, None]


def best(scores, count, rng):
    """Each run's arms, best first, with ties broken by a priority of its own."""
    priority = np.random.default_rng(1).random(scores.shape)
    return np.lexsort((priority, scores))[:, ::-1][:, :count]


def index_of(name, wins, pulls, t, rng):
    mean, safe = wins / np.maximum(pulls, 1), np.maximum(pulls, 1)
    if name == "Thompson":
        return rng.beta(1 + wins, 1 + pulls - wins)
    if name == "UCB1":
        index = mean + np.sqrt(2 * np.log(max(t, 1)) / safe)
    else:
        index = bisect(lambda q: safe * kl(mean, q) > np.log(max(t, 3)), mean, np.ones_like(mean), 16)
    return np.where(pulls > 0, index, 1e6)


def regrets_of(environment, policy, **options):
    return final(jb.simulate(environment, policy, horizon=ROUNDS, runs=2 * RUNS, times=[ROUNDS], **options))[0]


@pytest.mark.slow
@pytest.mark.parametrize(("shown", "regrets"), [(2, (1282, 359)), (4, (998, 271))])
@pytest.mark.exhaustive
def test_kveton_et_als_cascades(shown, regrets):
    result = jb.simulate(policies=[jb.UCB1(1.5), jb.KLCUCB(c=3)], runs=128, **jb.scenario(f"cascade-16-{shown}-0.15"))
    assert_mean(final(result).T, regrets, 3)
    assert len(jb.plot.regret(result, bounds=[0]).lines) == 3


@pytest.mark.slow
@pytest.mark.exhaustive
def test_thompson_on_a_cascade():
    means, rng = np.array([0.5, 0.4, 0.3, 0.1, 0.05]), np.random.default_rng(0)
    (wins, pulls), regret = np.zeros((2, RUNS, 5)), 0
    for t in range(ROUNDS):
        arms = best(index_of("Thompson", wins, pulls, t, rng), 3, rng)
        clicks = rng.random(arms.shape) < means[arms]
        seen = clicks.cumsum(1) - clicks == 0
        pulls[EACH, arms] += seen
        wins[EACH, arms] += seen & clicks
        regret += np.prod(1 - means[arms], 1) - np.prod(1 - means[:3])
    assert_same_mean(regrets_of(jb.Cascade(means), jb.Thompson(), choose=3), regret)


def test_the_cascades_bound_is_kveton_et_als():
    rate = jb.bounds.regret_rate(jb.scenario("cascade-16-4-0.15")["environment"], 4)
    assert rate == pytest.approx(12 * 0.15 * 0.8**3 / kl(0.05, 0.2))


MEANS, EXAMINATION = np.array([0.7, 0.5, 0.4, 0.15]), np.array([0.4, 0.9])


def position_based_choice(name, shown, clicked, t, rng):
    examinations = np.maximum(shown @ EXAMINATION, 1e-9)
    estimates, level = clicked.sum(-1) / examinations, np.log(max(t, 1))
    grid = (np.arange(200) + 0.5) / 200
    rates = EXAMINATION[:, None] * grid
    if name == "PBMUCB":
        index = estimates + np.sqrt(shown.sum(-1) / examinations) * np.sqrt(level / (2 * examinations))
        return best(np.where(shown.sum(-1) > 0, index, np.inf), 2, rng)[:, ::-1]
    likelihood = clicked @ np.log(rates) + (shown - clicked) @ np.log1p(-rates)
    if name == "PBMThompson":
        mass = np.exp(likelihood - likelihood.max(-1, keepdims=True)).cumsum(-1)
        cell = (mass < rng.random(estimates.shape)[..., None] * mass[..., -1:]).sum(-1)
        return best(cell + rng.random(cell.shape), 2, rng)[:, ::-1]
    if t < 4:
        return np.tile([t, (t + 1) % 4], (len(shown), 1))
    arms, rate = best(estimates, 2, rng), clicked / shown
    divergence = (stats.bernoulli.entropy(rate) * -shown).sum(-1)[..., None] - likelihood
    upper = np.where(divergence <= np.maximum(level, divergence.min(-1, keepdims=True)), grid, 0).max(-1) + 0.0025
    each = EACH[: len(arms)]
    rivals = upper >= np.minimum(estimates[each, arms[:, 1:]], 1)
    rivals[each, arms] = False
    explores = rivals.any(1) & (rng.random(len(arms)) < 0.5)
    arms[:, 1] = np.where(explores, (rivals * rng.random(rivals.shape)).argmax(1), arms[:, 1])
    return arms[:, ::-1]


@pytest.mark.slow
@pytest.mark.parametrize("policy", [jb.PBMUCB(), jb.PBMPIE(), jb.PBMThompson()], ids=lambda policy: policy.name)
@pytest.mark.exhaustive(but=["PBMUCB"])
def test_position_based_policies(policy):
    rng, (shown, clicked), regret, each = np.random.default_rng(0), np.zeros((2, 600, 4, 2)), 0, EACH[:600]
    for t in range(ROUNDS):
        arms = position_based_choice(policy.name, shown, clicked, t, rng)
        shown[each, arms, [0, 1]] += 1
        clicked[each, arms, [0, 1]] += rng.random(arms.shape) < EXAMINATION * MEANS[arms]
        regret += 0.9 * 0.7 + 0.4 * 0.5 - MEANS[arms] @ EXAMINATION
    assert_same_mean(regrets_of(jb.PositionBased(MEANS, EXAMINATION), policy, choose=2), regret)


@pytest.mark.slow
def test_the_position_based_posterior_is_exact(cpu_rules):
    clicks = np.array([0, 3, 0, 40, 500, 30_000.0])
    silences, chances = np.array([[0, 2, 900, 0, 5000, 9e4], [0, 9, 50, 0, 900, 1e6]]), np.array([1, 0.05])
    data = tuple(map(jnp.asarray, (clicks, silences, chances)))
    draws = for_each(lambda stream: examined.draw(stream, examined.envelope(*data), *data), streams(50_000))
    grid = (np.arange(10**5) + 0.5) / 10**5
    density = clicks[:, None] * np.log(grid) + silences.T @ np.log1p(-chances[:, None] * grid)
    for column, mass in zip(draws.T, np.exp(density - density.max(1, keepdims=True)).cumsum(1), strict=True):
        assert stats.kstest(np.interp(column, grid + 0.5e-5, mass / mass[-1]), "uniform").pvalue > 1e-4


def test_the_position_based_bound_matches_an_enumeration_of_lists():
    means, chances = np.array([0.45, 0.35, 0.25, 0.15, 0.05]), np.array([0.9, 0.6, 0.3])
    expected = 0
    for arm in (3, 4):
        lists = [np.insert([0, 1], place, arm) for place in range(3)]
        costs = [chances @ (means[:3] - means[shown]) for shown in lists]
        expected += np.min(costs / kl(chances * means[arm], chances * means[2]))
    assert jb.bounds.regret_rate(jb.PositionBased(means[::-1], chances[::-1]), 3) == pytest.approx(expected)


SETS = np.array([[0, 1], [2, 3], [1, 2], [0, 4]])


@pytest.mark.slow
@pytest.mark.parametrize("policy", [jb.KLCUCB(), jb.Thompson()], ids=lambda policy: policy.name)
@pytest.mark.exhaustive
def test_allowed_sets(policy):
    means, rng = np.array([0.9, 0.2, 0.6, 0.6, 0.1]), np.random.default_rng(0)
    (wins, pulls), regret = np.zeros((2, RUNS, 5)), 0
    for t in range(ROUNDS):
        arms = SETS[best(index_of(policy.name, wins, pulls, t, rng)[:, SETS].sum(-1), 1, rng)[:, 0]]
        pulls[EACH, arms] += 1
        wins[EACH, arms] += rng.random(arms.shape) < means[arms]
        regret += 1.2 - means[arms].sum(1)
    assert_same_mean(regrets_of(jb.Bernoulli(means), policy, choose=2, actions=SETS), regret)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_escb_takes_the_allowed_set_with_the_largest_joint_bound():
    table = noisy_table(40, (0.6, 0.5, 0.45, 0.3, 0.5))
    played = jb.trace(jb.RewardTable(table), jb.ESCB(), horizon=40, choose=2, actions=SETS).dataset.squeeze()
    pulled = np.eye(5)[played.arms].sum(1)
    for t in range(4, 40):
        pulls = pulled[:t].sum(0)
        means = (pulled * table)[:t].sum(0) / pulls

        def bound(first, second, t=t, pulls=pulls, means=means):
            budgets = np.linspace(0, 1, 401) * [[1], [-1]] * np.log(t) + [[0], [np.log(t)]]
            mean, count = means[[first, second], None], pulls[[first, second], None]
            return bisect(lambda q: count * kl(mean, q) > budgets, mean + 0 * budgets, 1 + 0 * budgets).sum(0).max()

        assert bound(*played.arms.values[t]) >= max(itertools.starmap(bound, SETS)) - 1e-3
    assert played.regret[-1] == pytest.approx(table.sum(0)[SETS].sum(1).max() - (pulled * table).sum(), abs=1e-4)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_maximising_function_plays_as_its_list_does():
    def one_of_each_pair(weights):
        return weights.reshape(2, 2).argmax(1) + jnp.array([0, 2])

    arms, size = jb.Gaussian([1, 0.5, 0, 0.2]), {"horizon": 100, "runs": 50, "choose": 2}
    listed, found = (
        jb.simulate(arms, jb.Thompson(0, 1), actions=x, **size)
        for x in ([[0, 2], [0, 3], [1, 2], [1, 3]], one_of_each_pair)
    )
    np.testing.assert_allclose(found.regret, listed.regret, atol=1e-5)


def test_matchings_and_paths():
    weights = np.random.default_rng(0).random((3, 4))
    assert len(jb.matchings(3, 4)) == len(jb.matchings(4, 3)) == 24
    assert weights.ravel()[jb.matchings(3, 4)].sum(1).max() == pytest.approx(
        weights[optimize.linear_sum_assignment(-weights)].sum()
    )
    assert jb.matchings(2, edges=[(0, 0), (0, 1), (1, 0)]).tolist() == [[1, 2]]
    paths = jb.grid_paths(2, 3)
    assert (paths.shape, len(np.unique(paths))) == ((10, 5), 17)
    assert [0, 1, 2, 12, 16] in paths.tolist()
    assert [9, 13, 6, 7, 8] in paths.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("policy", [jb.UCB1(), jb.Thompson()], ids=lambda policy: policy.name)
@pytest.mark.exhaustive(but=["UCB1"])
def test_arms_that_come_and_go(policy):
    means, chances, rng = np.array([0.8, 0.6, 0.4, 0.2]), np.array([0.3, 0.6, 0.9, 0.5]), np.random.default_rng(0)
    (wins, pulls), regret = np.zeros((2, RUNS, 4)), 0
    for t in range(ROUNDS):
        available = rng.random((RUNS, 4)) < chances
        arms = best(np.where(available, index_of(policy.name, wins, pulls, t, rng), -1), 2, rng)
        pulls[EACH, arms] += available[EACH, arms]
        wins[EACH, arms] += available[EACH, arms] & (rng.random(arms.shape) < means[arms])
        regret += np.sort(means * available)[:, -2:].sum(1) - (means * available)[EACH, arms].sum(1)
    assert_same_mean(regrets_of(jb.Sleeping(jb.Bernoulli(means), chances), policy, choose=2), regret)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_availability_by_a_table_or_a_function_around_a_cascade():
    table = np.arange(60)[:, None] % np.array([2, 3, 1]) == 0
    arms, size = jb.Cascade([0.9, 0.5, 0.1]), {"horizon": 60, "runs": 3, "choose": 2}
    by_table, by_function = (
        jb.trace(jb.Sleeping(arms, x), jb.Uniform(), **size).dataset
        for x in (table, lambda t: t % jnp.array([2, 3, 1]) == 0)
    )
    assert by_table.equals(by_function)
    means = np.take_along_axis((arms.means * table)[None], by_table.arms.values[0, 0], -1)
    assert np.isnan(by_table.rewards.values[0, 0][means == 0]).all()
    lost = np.prod(1 - means, -1) - np.prod(1 - np.sort(arms.means * table)[:, -2:], -1)
    np.testing.assert_allclose(by_table.regret[0, 0], lost.cumsum(-1), rtol=1e-5, atol=1e-6)


FEATURES, THETA = np.random.default_rng(0).normal(size=(80, 6, 3)), np.array([0.5, -0.3, 0.2])


@pytest.mark.slow
@pytest.mark.parametrize(("delay", "choose"), [(0, 1), (4, 2)])
@pytest.mark.exhaustive
def test_linucb_matches_a_plain_loop(delay, choose):
    arms = jb.Linear(THETA, lambda t, key: jnp.asarray(FEATURES)[t], sigma=0.3)
    policy = jb.Delayed(jb.LinUCB(0.7, 2), delay) if delay else jb.LinUCB(0.7, 2)
    played = jb.trace(arms, policy, horizon=80, choose=choose).dataset.isel(policy=0, instance=0, run=0)
    chosen = np.take_along_axis(FEATURES, played.arms.values[..., None], 1)
    for t, features in enumerate(FEATURES):
        known = max(t - delay, 0)
        seen, rewards = chosen[:known].reshape(-1, 3), played.rewards.values[:known].ravel()
        inverse = np.linalg.inv(2 * np.eye(3) + seen.T @ seen)
        bounds = features @ inverse @ seen.T @ rewards + 0.7 * np.sqrt(np.sum(features @ inverse * features, 1))
        np.testing.assert_allclose(played.scores[t], bounds, atol=1e-5)
        if known or not delay:
            assert set(played.arms.values[t]) == set(np.argsort(bounds)[-choose:])
    # Until the first feedback arrives, the arms take turns.
    assert len(np.unique(played.arms.values[:delay])) == min(delay * choose, 6)
    lost = np.sort(FEATURES @ THETA)[:, -choose:].sum(1) - (chosen @ THETA).sum(1)
    np.testing.assert_allclose(played.regret, lost.cumsum(), atol=1e-5)
    assert np.std(played.rewards - chosen @ THETA) == pytest.approx(0.3, rel=0.25)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_linear_thompson_matches_a_plain_loop():
    features, rng, regret = FEATURES[0], np.random.default_rng(0), 0
    gram, moment = np.tile(2 * np.eye(3), (RUNS, 1, 1)), np.zeros((RUNS, 3, 1))
    for _ in range(ROUNDS):
        inverse = np.linalg.inv(gram)
        theta = inverse @ moment + 0.7 * np.linalg.cholesky(inverse) @ rng.normal(size=(RUNS, 3, 1))
        chosen = features[(features @ theta)[..., 0].argmax(1)]
        gram += chosen[:, :, None] * chosen[:, None]
        moment += (chosen * (chosen @ THETA + rng.normal(size=RUNS))[:, None])[..., None]
        regret += (features @ THETA).max() - chosen @ THETA
    assert_same_mean(regrets_of(jb.Linear(THETA, features), jb.LinearThompson(0.7, 2)), regret)


@pytest.mark.slow
def test_a_million_rounds_of_regression_stay_right_in_float32():
    features, records = (
        FEATURES[0],
        {"bounds": lambda run: run.state.theta.value, "total": lambda run: run.statistics.total},
    )
    records["widths"] = lambda run: jnp.linalg.norm(features @ run.state.root.value, axis=1)
    size = {"horizon": 10**6, "runs": 1, "times": [10**6]}
    result = jb.simulate(jb.Linear(THETA, features), jb.LinUCB(), record=records, **size).squeeze()
    inverse = np.linalg.inv(np.eye(3) + features.T * result.final_pulls.values @ features)
    widths = np.sqrt(np.sum(features @ inverse * features, 1))
    np.testing.assert_allclose(result.widths, widths, rtol=1e-3)
    error = features @ (result.bounds.values - inverse @ features.T @ result.total.values)
    assert (np.abs(error) < 0.01 * widths).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "policy"),
    [
        (lambda key: jb.Linear(jax.random.normal(key, (3,)), jax.random.normal(key, (5, 3))), jb.LinUCB()),
        (lambda key: jb.Sleeping(jb.Cascade(jax.random.uniform(key, (5,))), 0.5), jb.UCB1()),
    ],
    ids=["linear", "sleeping"],
)
@pytest.mark.exhaustive
def test_instances_from_a_prior_are_each_played_as_if_alone(prior, policy):
    batch, key = jb.draw_instances(prior, 2), jax.random.key(0)
    alone = prior(jax.random.split(key, 2)[0])
    together, first = (jb.rollout(policy, x, key, horizon=50, runs=4, choose=2).regret for x in (batch, alone))
    np.testing.assert_allclose(together[0], first, atol=1e-4)
    assert not np.allclose(together[1], first)


class Stubborn(jb.Policy):
    def select(self, state, game, t, key):
        return jb.Choice(jnp.array([0, 3]))


ARMS, CLICKS = jb.Bernoulli([0.5, 0.4, 0.3, 0.2]), jb.PositionBased(MEANS, EXAMINATION)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("environment", "policy", "options", "message"),
    [
        (CLICKS, jb.Delayed(jb.KLCUCB(), 3), {}, "KLCUCB would take an unexamined position.*PBMUCB"),
        (CLICKS, jb.PBMUCB(), {"choose": 3}, "give choose=2"),
        (ARMS, jb.PBMPIE(), {}, "plays only PositionBased"),
        (ARMS, jb.LinUCB(), {}, "needs arms with features"),
        (jb.Cascade(MEANS), jb.EXP3M(), {}, "misread a cascade"),
        (jb.Cascade(MEANS), jb.UCB1(), {"pull": 1}, "leave pull out"),
        (jb.Cascade(MEANS), jb.UCB1(), {"engine": "leap"}, "decides in each round what is seen"),
        (ARMS, jb.UCB1(), {"actions": [[0, 1]], "engine": "leap"}, "do not cover actions"),
        (ARMS, jb.UCB1(), {"actions": [[0, 1, 2]]}, "have 3 arms, but choose is 2"),
        (ARMS, jb.UCB1(), {"actions": [[0, 4]]}, r"actions\[0, 1\] is 4"),
        (ARMS, jb.ESCB(), {"actions": lambda weights: jnp.arange(2)}, "list the sets"),
        (ARMS, Stubborn(), {"actions": [[0, 1]]}, r"round 1 .* \[0, 3\].* not allowed"),
        (jb.Sleeping(ARMS, [1, 1, 1, 0]), Stubborn(), {}, r"round 1 .* \[0, 3\].* not allowed"),
        (jb.Sleeping(ARMS, np.ones((5, 4))), jb.UCB1(), {}, "available has 5 rounds"),
        (jb.Sleeping(ARMS, 0.5), jb.ESCB(), {}, "cannot keep to the available"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(environment, policy, options, message):
    with pytest.raises(ValueError, match=message):
        jb.simulate(environment, policy, **{"horizon": 20, "runs": 2, "choose": 2} | options)


def test_too_many_sets_are_refused_at_once():
    for make in (lambda: jb.matchings(30), lambda: jb.grid_paths(40, 40)):
        with pytest.raises(ValueError, match="a function from the arms' weights"):
            make()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_experiment_file_takes_the_new_settings():
    Path("mine.py").write_text("import jax\ndef features(t, key):\n    return jax.random.uniform(key, (3, 2))\n")
    Path("job.toml").write_text(
        'horizon = 40\nruns = 2\nchoose = 2\n[[policies]]\ntype = "Oracle"\n'
        '[[environments]]\nname = "sets"\nmeans = [0.9, 0.8, 0.5, 0.1]\nactions = { type = "matchings", rows = 2 }\n'
        '[[environments]]\nname = "both"\ntype = "Linear"\ntheta = [1, 2]\nfeatures = "mine.py:features"\n'
        "available = [1, 0, 1]\n"
    )
    assert CliRunner().invoke(app, ["run", "job.toml"], catch_exceptions=False).exit_code == 0
    assert jb.load("results/sets.nc").final_pulls[0, 0, 0].values.tolist() == [0, 40, 40, 0]
    assert jb.load("results/both.nc").final_pulls[0, 0, 0].values.tolist() == [40, 0, 40]
