"""Laws that every combination of features obeys, unless it is refused with a clear message.

`pytest --exhaustive --draws 100 -n auto tests/test_combinations.py` checks each law on 100 combinations.
"""

import contextlib
import itertools
import traceback
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from combinations import (
    ARM_COUNT,
    COPY_COUNT,
    HORIZON,
    MEANS,
    SHIFTABLE_ENVIRONMENTS,
    Forwarding,
    draw_combination,
    draw_item,
)
from helpers import UNOPTIMISED

import jaxbandits as jb
from jaxbandits.policies.base import get_inner_policies

pytestmark = [pytest.mark.slow, pytest.mark.usual_promotion]

RUN_COUNT, TIMES = 512, [3, 20, HORIZON]
MAX_ATTEMPTS = 300


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("draws")))


@pytest.fixture
def generator(request, seed):
    return np.random.default_rng([seed, *request.node.originalname.encode()])


class Refusal(Exception):
    """The combination cannot be played, so another is drawn."""


@contextlib.contextmanager
def allow_refusal():
    """A clear refusal is raised by the package itself, and has a remedy after its reason."""
    try:
        yield
    except (TypeError, ValueError) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        is_deliberate = Path(frame.filename).is_relative_to(Path(jb.__file__).parent) and "raise" in frame.line
        if is_deliberate and ("; " in str(error) or ". " in str(error)):
            raise Refusal from error
        raise


def check_first_accepted(check_law, generator, **options):
    for _ in range(MAX_ATTEMPTS):
        with contextlib.suppress(Refusal):
            with allow_refusal():
                combination = draw_combination(generator, **options)
            try:
                return check_law(combination)
            except Refusal:
                raise
            except Exception as error:
                error.add_note(repr(combination).replace("\n", " ")[:2000])
                raise
    pytest.fail(f"All {MAX_ATTEMPTS} combinations were refused.")


def play(combination, backend="reference"):
    """Each run's results by name, with the runs first."""
    environment, arguments = combination.create_environment(), combination.arguments

    def compute_trajectories(key):
        return jb.rollout(
            combination.policy, environment, key, runs=RUN_COUNT, times=TIMES, backend=backend, **arguments
        )

    played = jax.device_get(jax.jit(compute_trajectories, compiler_options=UNOPTIMISED)(jax.random.key(0)))
    assert np.isfinite(played.regret).all()
    results = played._asdict() | played.records
    return {name: x for name, x in results.items() if x is not None and name not in ("times", "records")}


def simulate(combination, runs=RUN_COUNT, **options):
    arguments = combination.arguments | options | {"runs": runs, "times": TIMES, "progress": False}
    return jb.simulate(combination.create_environment(), combination.policy, **arguments).isel(policy=0)


def collect_runs(dataset):
    """The variables that have a value for each run, with the runs of all instances first."""
    return {
        name: x.values.reshape(-1, *x.shape[2:]) for name, x in dataset.data_vars.items() if x.dims[1:2] == ("run",)
    }


def assert_same_distribution(actual, expected):
    """Each mean, and each share of missing values, is within 5 standard errors."""
    assert actual.keys() & expected.keys()
    for name in actual.keys() & expected.keys():
        for transform in np.nan_to_num, np.isnan:
            first, second = (transform(x[name].astype(float)).astype(float) for x in (actual, expected))
            # An event too rare to occur in one of the samples must not count as impossible.
            error = np.sqrt(np.concatenate([first, second]).var(0) * (1 / len(first) + 1 / len(second)))
            tolerance = 5 * error + 1e-4 * (1 + np.abs(second.mean(0)))
            assert (np.abs(first.mean(0) - second.mean(0)) <= tolerance).all(), (name, first.mean(0), second.mean(0))


def assert_same_runs(actual, expected, min_share):
    """Rounding may decide a tie differently in two programs, after which a run diverges."""
    assert_same_distribution(actual, expected)
    for name in actual.keys() & expected.keys():
        is_close = np.isclose(actual[name], expected[name], 1e-4, 1e-4, equal_nan=True)
        assert is_close.reshape(len(is_close), -1).all(1).mean() >= min_share, name


def get_base_policy(policy):
    is_wrapper = get_inner_policies(policy) and not isinstance(policy, jb.TopTwo)
    return get_base_policy(get_inner_policies(policy)[0]) if is_wrapper else policy


def get_min_share(policy):
    """The share of runs that rounding leaves alone. ESCB has many exact ties, and EXP3.M one in every round."""
    return {jb.ESCB: 0.5, jb.EXP3M: 0}.get(type(get_base_policy(policy)), 0.8)


@pytest.mark.exhaustive(but=["0"])
def test_a_wrapper_that_does_nothing_changes_nothing(generator):
    def check_law(combination):
        policy, min_share = combination.policy, get_min_share(combination.policy)
        changes = [{"policy": x} for x in (jb.Delayed(policy, 0), jb.Batched(policy, 1), Forwarding(policy))]
        if combination.available is None and combination.actions is None:
            always = [1, np.ones((HORIZON, ARM_COUNT), bool), lambda t: jnp.ones(ARM_COUNT, bool)]
            changes.append({"available": draw_item(generator, always)})
            changes.append({"actions": list(itertools.combinations(range(ARM_COUNT), combination.choose))})
        change = draw_item(generator, changes)
        with allow_refusal():
            actual = play(combination.replace(**change), "xla") if "available" in change else None
            expected = play(combination)
        actual = actual or play(combination.replace(**change), "xla")
        if "available" in change:
            # `Sleeping` measures regret against each round's best arms, and random sets are drawn by another method.
            expected["regret"] = expected.get("dynamic_regret", expected["regret"])
            min_share *= not isinstance(get_base_policy(policy), jb.Uniform | jb.EpsilonGreedy)
        assert_same_runs(actual, expected, min_share)

    check_first_accepted(check_law, generator)


@pytest.mark.exhaustive
def test_an_arm_that_is_never_available_is_absent(generator):
    def check_law(combination):
        index = generator.integers(ARM_COUNT + 1)
        available = np.ones(ARM_COUNT) if combination.available is None else combination.available
        extended = combination.replace(
            means=np.insert(MEANS, index, 0.9), available=np.insert(available, index, 0, axis=-1)
        )
        with allow_refusal():
            actual = play(extended)
        expected = play(combination)
        expected["regret"] = expected.get("dynamic_regret", expected["regret"])
        assert not actual["pulls"][..., index].any()
        # An unavailable arm fills the slots for which too few are available.
        del actual["chosen"]
        for name in actual.keys() & {"pulls", "estimates"}:
            actual[name] = np.delete(actual[name], index, -1)
        if "recommendation" in actual:
            assert (actual["recommendation"] != index).all()
            actual["recommendation"] = actual["recommendation"] - (actual["recommendation"] > index)
        assert_same_distribution(actual, expected)

    check_first_accepted(check_law, generator)


def run_simulate(combination, runs):
    return collect_runs(simulate(combination, runs))


def run_trace(combination, runs):
    played = jb.trace(
        combination.create_environment(), combination.policy, runs=runs, progress=False, **combination.game_arguments
    )
    results = collect_runs(played.dataset.isel(policy=0))
    reward = np.nan_to_num(results["rewards"]).sum(-1).cumsum(-1)
    chosen = (results["arms"][..., None] == np.arange(ARM_COUNT)).sum(-2).cumsum(1)
    by_round = {"regret": results["regret"], "reward": reward, "chosen": chosen}
    return {name: x[:, np.array(TIMES) - 1] for name, x in by_round.items()}


@pytest.mark.exhaustive(but=["0"])
def test_entry_points_agree(generator, seed):
    entry_point = ["statistics", "tune", "trace", "simulate"][seed % 4]

    def check_law(combination):
        if entry_point in ("trace", "tune"):
            combination = combination.replace(stop=None, record={"reward": "reward"})
        batch = combination.replace(copy_count=draw_item(generator, [None, COPY_COUNT]))
        runs = 2 if batch.copy_count else RUN_COUNT
        if entry_point == "tune":
            with allow_refusal(), warnings.catch_warnings(action="ignore", category=UserWarning):
                options = {"steps": 1, "runs": 128, "progress": False} | batch.game_arguments
                before = jb.tune(batch.policy, batch.create_environment(), **options).before
            regrets = play(combination)["regret"][:, -1]
            error = np.hypot((before.high - before.low) / 4, regrets.std() / np.sqrt(RUN_COUNT))
            assert before.mean == pytest.approx(regrets.mean(), abs=5 * error + 1e-3)
            return
        with allow_refusal():
            actual = (run_trace if entry_point == "trace" else run_simulate)(batch, runs)
        if entry_point == "statistics":
            kept = simulate(batch, runs, keep="statistics")
            for name in ("regret", *combination.record):
                values = np.ma.masked_invalid(actual[name].reshape(-1, runs, *actual[name].shape[1:]))
                np.testing.assert_allclose(kept[f"{name}_mean"], values.mean(1).filled(np.nan), 1e-5, 1e-5)
        expected = play(combination)
        expected["final_pulls"] = expected["pulls"][:, -1]
        if batch.copy_count:
            assert_same_distribution(actual, expected)
        else:
            assert_same_runs(actual, expected, get_min_share(combination.policy))

    check_first_accepted(check_law, generator)


@pytest.mark.exhaustive
def test_shifting_the_rewards_shifts_the_records_and_leaves_the_regret(generator, monkeypatch):
    monkeypatch.setattr("jaxbandits.backends.choice.Backend.compiler_options", UNOPTIMISED)

    def check_law(combination):
        offset = draw_item(generator, [-20, 1e3, 1e6, 1e8])
        record = combination.record | {"pull_count": lambda run: run.paid.pulls.sum(), "reward": "reward"}
        combination = combination.replace(record=record)
        with allow_refusal():
            expected = play(combination)
        actual = collect_runs(simulate(combination.replace(offset=offset), backend="reference"))
        actual["reward"] = actual["reward"] - offset * actual["pull_count"]
        for name in actual.keys() & {"estimates", "best_estimate"}:
            actual[name] = actual[name] - offset
        assert_same_distribution(actual, expected)

    check_first_accepted(check_law, generator, environment_names=SHIFTABLE_ENVIRONMENTS)


class Tampered(jb.Environment):
    """Pays the least possible reward from the round `start` on."""

    environment: jb.Environment
    start: jax.Array

    arms = property(lambda self: self.environment.arms)
    rewards = property(lambda self: self.environment.rewards)

    def check(self, horizon, choose=None):
        self.environment.check(horizon, choose)

    def init(self, game, key):
        return self.environment.init(game, key)

    def show(self, state, game, t, key):
        return self.environment.show(state, game, t, key)

    def truth(self, game, t):
        return self.environment.truth(game, t)

    def step(self, state, game, turn):
        state, outcome = self.environment.step(state, game, turn)
        rewards = jnp.where(turn.t < self.start, outcome.rewards, jnp.maximum(game.rewards.as_paid.low, -5))
        return state, outcome._replace(rewards=rewards, regret=0.0)


@pytest.mark.exhaustive(but=["0"])
def test_nothing_uses_feedback_before_it_arrives(generator):
    def check_law(combination):
        start, delay = generator.integers(0, 30), generator.integers(1, 40)
        if generator.random() < 0.5:
            policy, arrival = jb.Delayed(combination.policy, delay), start + delay + 1
        else:
            policy, arrival = jb.Batched(combination.policy, delay), (start // delay + 1) * delay
        policy = draw_item(generator, [policy, Forwarding(policy)])
        combination = combination.replace(policy=policy, record=combination.record | {"reward": "reward"})
        times = np.arange(1, HORIZON + 1)

        def compute_trajectories(start):
            environment = combination.create_environment(lambda environment: Tampered(environment, start))
            options = combination.arguments | {"runs": 32, "times": times, "backend": "reference"}
            return jb.rollout(policy, environment, jax.random.key(0), **options)

        with allow_refusal():
            program = jax.jit(compute_trajectories, compiler_options=UNOPTIMISED)
            original, tampered = jax.device_get([program(HORIZON), program(int(start))])
        if combination.stop and original.stopping_time.max() <= start:
            raise Refusal
        assert (original.records.pop("reward") != tampered.records.pop("reward")).any()
        np.testing.assert_array_equal(original.chosen[:, :arrival], tampered.chosen[:, :arrival])
        for name, values in original.records.items():
            np.testing.assert_array_equal(values[:, : arrival - 1], tampered.records[name][:, : arrival - 1], name)
        if combination.stop:
            np.testing.assert_array_equal(*(np.minimum(x.stopping_time, arrival) for x in (original, tampered)))

    check_first_accepted(check_law, generator)


@pytest.mark.exhaustive
def test_arms_that_await_feedback_share_the_pulls(generator):
    def check_law(combination):
        if isinstance(get_base_policy(combination.policy), jb.Oracle | jb.LinearThompson):
            raise Refusal
        policy = draw_item(generator, [jb.Delayed, jb.Batched])(combination.policy, HORIZON)
        with allow_refusal():
            chosen = play(combination.replace(policy=policy, stop=None, record={}))["chosen"][:, -1]
        is_listed = isinstance(combination.actions, list)
        chosen = chosen[:, np.unique(combination.actions)] if is_listed else chosen
        assert np.median(chosen.min(1)) >= HORIZON * combination.choose / ARM_COUNT / 3

    check_first_accepted(check_law, generator)
