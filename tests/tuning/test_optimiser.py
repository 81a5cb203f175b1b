"""The optimiser's schedule, devices, objectives and files, on policies whose regret has a formula."""

import json
from pathlib import Path
from unittest import mock

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from host_build import emulate_gpu
from typer.testing import CliRunner

import jaxbandits as jb
from jaxbandits.cli.main import app
from jaxbandits.engines.plan import Plan
from jaxbandits.experiments.experiment import read_experiment
from jaxbandits.pytrees import named_numbers
from jaxbandits.tuning.descent import Descent
from jaxbandits.tuning.objectives import Objective
from jaxbandits.tuning.schedule import STAGE, Schedule, Setting, Step

ARMS = jb.Bernoulli([1.0, 0.0])


class Bowl(jb.Policy):
    """Plays the second arm in a share of the rounds that is least, 0.1, where f is 0."""

    f: object

    def init(self, game, key):
        return jax.random.key_data(key)[0] % 1000 / 1000

    def select(self, state, game, t, key):
        share = 0.1 + 0.5 * jnp.tanh(self.f(game.horizon))
        return jb.Choice(((t.astype(float) + state) / game.horizon < share).astype(int)[None])


class Target(eqx.Module):
    x: float = 1.0

    def __call__(self, horizon):
        return (self.x + horizon / 400) ** 2


class Layer(eqx.Module):
    weights: np.ndarray
    bias: float

    def __call__(self, horizon):
        return (self.bias + 0.3) ** 2 + ((self.weights + 0.2) ** 2).mean()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_hundreds_of_constants_change_sign_and_come_back_from_a_file():
    start = Bowl(Layer(np.full(200, 0.3), 0.2))
    tuning = jb.tune(start, ARMS, horizon=100, params="f", tolerance=0.01)
    assert (tuning.stopped, tuning.backend) == ("converged", "xla")
    assert tuning.after.mean < 10.6
    assert (tuning.policy.f.weights < 0).mean() > 0.95

    jb.save_tuning(tuning, "bowl.json")
    loaded = jb.load_tuning("bowl.json", like=Bowl(Layer(np.zeros(200), 0.0)))
    assert eqx.tree_equal((loaded.policy, loaded.start), (tuning.policy, start))
    assert loaded.history.identical(tuning.history)
    assert repr(loaded) == repr(tuning)
    with pytest.raises(ValueError, match="but not your code"):
        jb.load_tuning("bowl.json")
    with pytest.raises(ValueError, match=r"f.weights has shape \(3,\)"):
        jb.load_tuning("bowl.json", like=Bowl(Layer(np.zeros(3), 0.0)))
    Path("notes.json").write_text("[1]")
    with pytest.raises(FileExistsError):
        jb.save_tuning(tuning, "notes.json")
    with pytest.raises(ValueError, match="not a whole tuning"):
        jb.load_tuning("notes.json")


def test_a_networks_label_is_short_and_its_constants_are_the_default():
    policy = jb.KLCUCB(f=eqx.nn.MLP(2, 1, 8, 1, key=jax.random.key(0)))
    assert jb.execution.labels.describe(policy) == "KLCUCB(f=MLP(33 constants))"
    game = Plan.of(ARMS, 9, 1, 1, 1, None).game
    assert jb.Delayed(policy, 3).default_params(game) == ["policy.f"]


@pytest.fixture(scope="module")
def on_the_host():
    return jb.tune(Bowl(Target()), ARMS, horizon=100, steps=45, runs=512)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_interrupted_tuning_resumes_to_the_same_result(on_the_host):
    advance, numbers = Descent.advance, []

    def until_step_30(self, state, setting, number, most):
        numbers.append(number)
        if numbers.count(30) == 1 and number == 30:
            raise KeyboardInterrupt
        return advance(self, state, setting, number, most)

    options = {"horizon": 100, "steps": 45, "runs": 512, "checkpoint": "saved"}
    with mock.patch.object(Descent, "advance", until_step_30):
        with pytest.raises(KeyboardInterrupt):
            jb.tune(Bowl(Target()), ARMS, **options)
        resumed = jb.tune(Bowl(Target()), ARMS, **options)
    assert numbers.count(29) == 1
    assert resumed.history.identical(on_the_host.history)
    edited = mock.patch.object(Target, "__call__", lambda self, horizon: self.x**2)
    with edited, pytest.raises(FileExistsError, match="differs in: your own code"):
        jb.tune(Bowl(Target()), ARMS, **options)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_card_takes_a_stage_of_steps_in_each_call():
    with emulate_gpu(), mock.patch.object(Descent, "advance", autospec=True, side_effect=Descent.advance) as calls:
        tuning = jb.tune(Bowl(Target()), ARMS, horizon=100, steps=65, runs=512)
    assert tuning.backend == "cuda"
    assert [call.args[3:] for call in calls.call_args_list[-4:]] == [(1, 20), (21, 20), (41, 20), (61, 5)]
    assert tuning.policy.f.x == pytest.approx(-0.25, abs=0.03)
    # Each step's objective is the formula's, at that step's constants.
    exact = 10 + 50 * np.tanh((tuning.history["f.x"] + 0.25) ** 2)
    np.testing.assert_allclose(tuning.history["objective"], exact, atol=0.1)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_several_horizons_count_alike_and_reward_is_maximised():
    tuning = jb.tune(Bowl(Target()), ARMS, horizon=[40, 160], steps=60, runs=256, record="reward")
    # Alone, they would choose -0.1 and -0.4; a plain sum would choose -0.34.
    assert tuning.found["f.x"] == pytest.approx(-0.25, abs=0.02)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_records_and_risk_as_objectives():
    def pulls(run):
        return run.statistics.pulls[1]

    value, slope = jax.value_and_grad(
        lambda x: jb.expected_regret(Bowl(Target(x)), ARMS, jax.random.key(0), horizon=100, runs=999, record=pulls)
    )(0.25)
    assert (value, slope) == pytest.approx((10 + 50 * np.tanh(0.25), 50 / np.cosh(0.25) ** 2), rel=0.02)
    # Only the second arm is allowed, so every round is its.
    size = {"horizon": 100, "runs": 2, "record": pulls, "actions": [[1]], "backend": "reference"}
    assert jb.expected_regret(jb.Uniform(), ARMS, jax.random.key(0), **size) == 100
    with pytest.raises(ValueError, match="a single number"):
        jb.expected_regret(jb.Uniform(), ARMS, jax.random.key(0), horizon=9, runs=2, record="estimates")
    costs = np.arange(100.0).reshape(4, 25)
    assert Objective("mean-cvar", 0.1, 0.25).losses(costs).mean() == pytest.approx(0.75 * 49.5 + 0.25 * 94.5)


@pytest.mark.parametrize(
    ("moved", "slope", "noise", "budget", "expected"),
    [
        (1, -0.1, 0.01, 1e9, Setting(4, 2.0)),
        (0.1, 0, 1, 1e9, Setting(8, 0.7)),
        (0.001, 0, 1, 1e9, Setting(4, stop="converged")),
        (0.1, 0, 1, 250, Setting(4, stop="budget")),
    ],
)
def test_the_schedule_follows_the_gain_and_the_noise(moved, slope, noise, budget, expected):
    steps = np.arange(3 * STAGE)[:, None]
    history = Step(moved * steps / STAGE, steps, slope + noise * (-1.0) ** steps, 0 * steps, np.full(3 * STAGE, 4))
    assert Schedule(None, 0.001, budget, True, True, True).after(Setting(4), history) == expected


@pytest.mark.slow
@pytest.mark.exhaustive
def test_reproduce_writes_a_tuning_that_an_experiment_file_can_name():
    result = CliRunner().invoke(app, ["reproduce", "tuning", "--quick", "--out", "out"], catch_exceptions=False)
    assert "ten times the horizon" in result.output
    assert Path("out/learned.png").exists()
    rows = dict(line.split(",")[1:3] for line in Path("out/regret.csv").read_text().splitlines())
    assert float(rows["Thompson"]) == pytest.approx(3.55, abs=0.25)

    Path("mine.toml").write_text(
        'horizon = 9\n[[environments]]\nmeans = [0.5, 0.4]\n[[policies]]\ntype = "Delayed"\nrounds = 2\n'
        'policy = { tuned = "out/2-arms-200-rounds.json" }'
    )
    (delayed,) = read_experiment(Path("mine.toml")).cases[0].job.policies.values()
    record = json.loads(Path("out/2-arms-200-rounds.json").read_text())
    candidate = jb.load_tuning("out/2-arms-200-rounds.json").candidate
    assert {name: np.array(x).tolist() for name, x in named_numbers(candidate).items()} == record["found"]
    assert eqx.tree_equal(delayed.policy, candidate if record["change"]["mean"] < 0 else jb.LearnedIndex())
