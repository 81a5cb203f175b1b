"""Objectives, each written as the mean of a loss of single runs.

The loss is fitted to the unperturbed runs and then held fixed. By the envelope theorem its mean
has the objective's gradient, so one set of estimators serves every objective.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, get_args

from jaxbandits.actions import Allowed
from jaxbandits.checks import namespace, require
from jaxbandits.engines.plan import Plan
from jaxbandits.environments import Environment
from jaxbandits.records.watch import Record

ObjectiveName = Literal["mean", "worst", "cvar", "mean-cvar"]


@dataclasses.dataclass(frozen=True)
class Objective:
    """What to minimise over the runs' costs, which are their regrets unless a record is named."""

    name: ObjectiveName
    tail: float
    risk_aversion: float
    record: str | Record | None = None

    def __post_init__(self) -> None:
        if self.name not in get_args(ObjectiveName):
            raise ValueError(f'objective is {self.name!r:.80}; give "mean", "worst", "cvar" or "mean-cvar".')
        require("tail", self.tail, 0 < self.tail <= 1, "give the share of runs to average, above 0 and at most 1")
        require("risk_aversion", self.risk_aversion, 0 <= self.risk_aversion <= 1, "give the tail's weight, 0 to 1")
        if not (self.record is None or isinstance(self.record, str) or callable(self.record)):
            raise TypeError(f'record is {self.record!r:.80}; give one name, such as "reward", or a function of a run.')

    def __str__(self) -> str:
        cost = "minus reward" if self.record == "reward" else (self.record_name or "regret").replace("_", " ")
        tail = f"{cost} of the worst {100 * self.tail:g}% of runs"
        mixed = f"{1 - self.risk_aversion:g} mean + {self.risk_aversion:g} {tail}"
        return {"mean": f"mean {cost}", "worst": f"{cost} of the worst instance", "cvar": tail}.get(self.name, mixed)

    @property
    def record_name(self) -> str | None:
        return "record" if callable(self.record) else self.record

    def plan(
        self, environment: Environment, horizon: int, runs: int, choose: int, pull: int | None, actions: Allowed
    ) -> Plan:
        """The checked arguments of a simulation that measures the costs."""
        records = None if self.record is None else {str(self.record_name): self.record}
        plan = Plan.of(environment, horizon, runs, choose, pull, [horizon], records, actions=actions)
        plan.require_precision("scan")
        return plan

    @property
    def tail_weight(self) -> float:
        return {"cvar": 1, "mean-cvar": self.risk_aversion}.get(self.name, 0)

    def fit(self, costs: Any) -> Callable[[Any], Any]:
        """From costs of shape [instances, runs], the loss of arrays that end in that shape."""
        xp, weight = namespace(costs), self.tail_weight
        if self.name == "worst":
            is_worst = xp.arange(len(costs)) == costs.mean(1).argmax()
            weights = xp.where(is_worst, float(len(costs)), 0.0)[:, None]
            return lambda others: xp.broadcast_to(weights, others.shape) * others
        if not weight:
            return lambda others: others
        # Rockafellar and Uryasev's form, with the threshold at its minimiser.
        threshold = xp.sort(costs.ravel())[min(int((1 - self.tail) * costs.size), costs.size - 1)]
        return lambda x: (1 - weight) * x + weight * (threshold + xp.maximum(x - threshold, 0) / self.tail)

    def losses(self, costs: Any) -> Any:
        return self.fit(costs)(costs)
