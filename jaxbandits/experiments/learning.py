"""The experiment of `jaxbandits reproduce tuning`: learn indices, then try them on fresh instances."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxbandits.environments import Bernoulli, draw_instances
from jaxbandits.execution.simulate import simulate
from jaxbandits.policies import KLCUCB, LearnedIndex, Plus, Policy, Thompson
from jaxbandits.results.summary import half_width, mean_and_error, regret_at
from jaxbandits.tuning.objectives import Objective
from jaxbandits.tuning.result import Tuning

Row = dict[str, Any]

START = LearnedIndex()
BASELINES = {"Thompson": Thompson(), "KL-CUCB Plus(0.7)": KLCUCB(f=Plus(0.7))}
SAFE: dict[str, Any] = {"objective": "mean-cvar", "tail": 0.01, "risk_aversion": 0.1}

# Instances are simulated in blocks of this many, which bounds the memory. The baselines play the first.
_BLOCK = 40_000


@dataclasses.dataclass(frozen=True)
class Trial:
    """Bernoulli arms whose means are uniform from `low` to `high`, with the number of fresh instances to play.

    `known` has the Bayesian regrets of the best known policies, which were computed by dynamic programming.
    """

    arms: int
    horizon: int
    instances: int
    choose: int = 1
    pull: int = 1
    low: float = 0
    high: float = 1
    known: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        plays = f"-choose-{self.choose}-pull-{self.pull}" if self.choose > 1 else ""
        return f"{self.arms}-arms-{self.horizon}-rounds{plays}"

    @property
    def size(self) -> dict[str, Any]:
        return {"horizon": self.horizon, "choose": self.choose, "pull": self.pull}

    def prior(self, key: jax.Array) -> Bernoulli:
        return Bernoulli(jax.random.uniform(key, (self.arms,), minval=self.low, maxval=self.high))

    def regrets(self, policy: Policy, instances: int) -> np.ndarray:
        """One run on each of the first so many instances, which are the same for every policy."""
        blocks = []
        # Tuning has seed 0.
        for seed, first in enumerate(range(0, instances, _BLOCK), 1):
            arms = draw_instances(self.prior, min(_BLOCK, instances - first), seed)
            result = simulate(arms, policy, **self.size, runs=1, seed=seed, times=[self.horizon], progress=False)
            blocks.append(regret_at(result).values.ravel().astype(float))
        return np.concatenate(blocks)


TRIALS = (
    Trial(2, 200, 2_000_000, known={"optimal": 2.239, "Gittins": 2.25}),
    Trial(10, 1000, 480_000, known={"Gittins": 15.17}),
    Trial(25, 400, 160_000, known={"Gittins": 17.87}),
    Trial(5, 10_000, 10_000, choose=2, pull=1),
    Trial(5, 10_000, 10_000, choose=2, pull=2),
)
QUICK_TRIALS = (Trial(2, 200, 2000, known=TRIALS[0].known),)


def surprises(trial: Trial) -> dict[str, Trial]:
    """The trial, and priors that a policy tuned for it does not expect."""
    usual = dataclasses.replace(trial, instances=min(trial.instances, _BLOCK))
    return {
        "as tuned": usual,
        "low rates": dataclasses.replace(usual, high=0.1),
        "near ties": dataclasses.replace(usual, low=0.45, high=0.55),
        "ten times the horizon": dataclasses.replace(usual, horizon=10 * trial.horizon, instances=usual.instances // 4),
    }


def _estimate(name: str, samples: np.ndarray) -> Row:
    """The mean, and half of its 95% interval."""
    mean, error = mean_and_error(samples)
    return {name: float(mean), f"{name} ±": float(half_width(error, len(samples), 0.95))}


def comparison(trial: Trial, tuning: Tuning) -> Iterator[Row]:
    """Each policy's regret, and by how much it exceeds the tuned index's on the same runs."""
    tuned = trial.regrets(tuning.policy, trial.instances)
    yield {"trial": trial.name, "policy": "tuned", **_estimate("regret", tuned)}
    for label, policy in {"untuned": START, **BASELINES}.items():
        regrets = trial.regrets(policy, min(trial.instances, _BLOCK) if label in BASELINES else trial.instances)
        figures = _estimate("regret", regrets) | _estimate("excess", regrets - tuned[: len(regrets)])
        yield {"trial": trial.name, "policy": label, **figures}
    for label, regret in trial.known.items():
        yield {"trial": trial.name, "policy": label, "regret": regret}


def risks(trial: Trial, policies: dict[str, Policy]) -> Iterator[Row]:
    """Each policy's mean regret, and that of its worst 1% of runs, on each of the `surprises`."""
    worst = Objective("cvar", 0.01, 1)
    for name, surprise in surprises(trial).items():
        for label, policy in {**policies, **BASELINES}.items():
            regrets = surprise.regrets(policy, surprise.instances)
            figures = _estimate("regret", regrets) | _estimate("worst 1%", worst.losses(regrets))
            yield {"prior": name, "policy": label, **figures}
