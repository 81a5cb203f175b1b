"""An edit to anything that a user's code reads makes another program and another experiment."""

import dataclasses
import json
import subprocess
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.execution import specification as specifications
from jaxbandits.execution.job import Job
from jaxbandits.execution.specification import differences, specification

ARMS = jb.Bernoulli([0.5, 0.4, 0.3])
WEIGHT, FLAG, WORD, KEY = 0.5, False, "low", jax.random.key(0)
TABLE = np.zeros(5000)


@dataclasses.dataclass
class Settings:
    a: float


NAMESPACE, SETTINGS = types.SimpleNamespace(a=0.5), Settings(0.5)
HELPERS = types.ModuleType("helpers_of_a_user")
exec("a = 0.5\ndef weight(): return a", vars(HELPERS))


def ucb(weight):
    class Base(jb.IndexPolicy):
        def index(self, statistics, t, game):
            return statistics.mean + jnp.sqrt(weight() * jnp.log(t) / statistics.pulls)

    class Mine(Base):
        def index(self, statistics, t, game):
            return super().index(statistics, t, game)

    return Mine()


def spec_of(policy, environment=ARMS, **options):
    return specification(Job.of(environment, {"mine": policy}, **{"horizon": 100} | options))


THIS = sys.modules[__name__]
EDITS = {
    "namespace": (lambda: NAMESPACE.a, NAMESPACE, "a", 8.0),
    "dataclass": (lambda: SETTINGS.a, SETTINGS, "a", 8.0),
    "bool": (lambda: 8 if FLAG else 0.5, THIS, "FLAG", True),
    "string": (lambda: {"low": 0.5, "high": 8}[WORD], THIS, "WORD", "high"),
    "comprehension": (lambda: sum(WEIGHT for _ in range(1)), THIS, "WEIGHT", 8.0),
    "one entry": (lambda: jnp.asarray(TABLE).max(), THIS, "TABLE", np.eye(1, 5000, 2500)[0]),
    "key": (lambda: jax.random.uniform(KEY), THIS, "KEY", jax.random.key(1)),
    "module": (lambda: HELPERS.weight(), HELPERS, "a", 8.0),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_another_experiment(edit, monkeypatch):
    weight, *change = EDITS[edit]
    before = spec_of(ucb(weight))
    assert not differences(spec_of(ucb(weight)), before)
    monkeypatch.setattr(*change)
    assert "your own code" in differences(spec_of(ucb(weight)), before)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_edit_is_not_served_by_the_old_program_checkpoint_or_file(monkeypatch):
    policy, size = ucb(lambda: NAMESPACE.a), {"horizon": 2000, "runs": 64}
    first = jb.simulate(ARMS, policy, checkpoint="work", **size)
    jb.save(first, "result.nc")
    jb.rollout(policy, ARMS, KEY, **size)
    monkeypatch.setattr(NAMESPACE, "a", 8.0)
    second = jb.simulate(ARMS, policy, **size)
    assert [x.regret[..., -1].mean() for x in (first, second)] == pytest.approx([33.3, 123.0], abs=0.05)
    np.testing.assert_allclose(jb.rollout(policy, ARMS, KEY, **size).regret, second.regret[0, 0], rtol=1e-6)
    with pytest.raises(FileExistsError, match="your own code"):
        jb.simulate(ARMS, policy, checkpoint="work", **size)
    with pytest.raises(FileExistsError, match="your own code"):
        jb.save(second, "result.nc")


@pytest.mark.slow
def test_a_second_process_gets_the_same_digest():
    Path("script.py").write_text(
        "import sys, jax, jaxbandits as jb\nfrom jaxbandits.execution.job import Job\n"
        "f = lambda t, pulls: jax.nn.relu(jax.random.normal(jax.random.key(0)) + jax.numpy.sort(pulls))\n"
        "print(Job.of(jb.Bernoulli([0.5, 0.4]), jb.KLCUCB(f=f), horizon=10**5).groups[0].code)"
    )
    first, second = (subprocess.check_output([sys.executable, "script.py"]).strip() for _ in range(2))
    assert first == second
    assert len(first) == 64


def test_a_value_that_a_policy_fills_in_counts_too(monkeypatch):
    class Resolved(jb.UCB1):
        def resolve(self, game):
            return self.replace(scale=HELPERS.weight())

    before = spec_of(Resolved())
    monkeypatch.setattr(HELPERS, "a", 8.0)
    assert differences(spec_of(Resolved()), before)


def test_an_upgrade_strands_no_checkpoint_and_hides_no_plain_edit(monkeypatch):
    policy = ucb(lambda: NAMESPACE.a)

    class Direct(jb.IndexPolicy):
        def index(self, statistics, t, game):
            return statistics.mean + NAMESPACE.a / statistics.pulls

    size = {"horizon": 2000, "runs": 64, "checkpoint": "work"}
    first, direct = jb.simulate(ARMS, policy, **size), spec_of(Direct())
    jb.save(first, "result.nc")
    monkeypatch.setattr(specifications, "tracer_version", lambda: "jax 99")
    monkeypatch.setattr("jaxbandits.execution.runner._TilePlay", None)
    resumed = jb.simulate(ARMS, policy, **size)
    assert resumed.equals(first)
    with pytest.raises(FileExistsError, match="other versions"):
        jb.save(resumed.assign(regret=resumed.regret + 1), "result.nc")
    jb.save(resumed, "result.nc")
    monkeypatch.setattr(NAMESPACE, "a", 8.0)
    assert differences(spec_of(Direct()), direct) == "policies"


def test_the_order_of_the_policies_matters():
    first, second = (
        specification(Job.of(ARMS, x, horizon=9)) for x in ([jb.UCB1(), jb.MOSS()], [jb.MOSS(), jb.UCB1()])
    )
    assert differences(first, second) == "policies"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_checkpoint_keeps_the_engine_that_auto_once_chose():
    size = {"horizon": 300, "runs": 4, "checkpoint": "work"}
    leapt = jb.simulate(ARMS, jb.UCB1(), engine="leap", **size)
    assert jb.simulate(ARMS, jb.UCB1(), **size).equals(leapt)
    assert json.loads(leapt.specification)["engines"] == ["leap"]
    with pytest.raises(FileExistsError, match="engines"):
        jb.simulate(ARMS, jb.UCB1(), engine="scan", **size)


@pytest.mark.parametrize("play", [jb.simulate, lambda arms, policy, **size: jb.rollout(policy, arms, KEY, **size)])
def test_numpys_randomness_is_an_error(play):
    np.random.seed(0)
    with pytest.raises(ValueError, match=r"np\.random.*jax\.random from a key"):
        play(ARMS, ucb(lambda: 1 + np.random.rand()), horizon=10)


def test_a_function_may_read_a_global_key():
    result = jb.simulate(ARMS, jb.KLCUCB(f=lambda t, pulls: jax.random.uniform(KEY) * jnp.log(t)), horizon=50, runs=2)
    assert (result.final_pulls.sum("arm") == 50).all()
