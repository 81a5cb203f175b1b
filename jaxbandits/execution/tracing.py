"""The runs of `simulate`, round by round."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxbandits.actions import Allowed
from jaxbandits.backends.choice import BackendName
from jaxbandits.engines.plan import Plan
from jaxbandits.environments import Environment
from jaxbandits.execution.job import Job, in_enough_precision
from jaxbandits.execution.labels import Policies, labelled
from jaxbandits.execution.memory import available_bytes
from jaxbandits.execution.running import run_jobs
from jaxbandits.records.run import Round, Run
from jaxbandits.records.watch import Watch

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

# The result, and the copies that a tile holds while it plays.
_BYTES_AN_ENTRY = 24


@dataclasses.dataclass(frozen=True)
class Trace:
    """Every round of some runs. Rounds are counted from 1.

    Attributes:
        dataset: All the arrays below, as one `xarray.Dataset`.
        arms: The chosen arms' positions, over (policy, instance, run, round, slot).
        rewards: What each of those paid, or NaN if that was not seen.
        scores: Each arm's index or posterior draw before the round, over (policy, instance, run, round, arm), or NaN
            for a policy that has none.
        probabilities: Each arm's chance of being chosen, or NaN for a policy that states none.
        regret: The regret so far, over (policy, instance, run, round).
    """

    dataset: "xr.Dataset"
    arms: "xr.DataArray" = dataclasses.field(repr=False)
    rewards: "xr.DataArray" = dataclasses.field(repr=False)
    scores: "xr.DataArray" = dataclasses.field(repr=False)
    probabilities: "xr.DataArray" = dataclasses.field(repr=False)
    regret: "xr.DataArray" = dataclasses.field(repr=False)

    def to_pandas(self) -> "pd.DataFrame":
        """The trace as a log, which `read_log` reads.

        Returns:
            A DataFrame with a row for each reward that was seen, and the columns `policy`, `instance`, `run`, `round`,
                `slot`, `arm` and `reward`.
        """
        log = self.dataset[["arms", "rewards"]].reset_coords(drop=True).to_dataframe(self.arms.dims)
        log = log.dropna().reset_index().rename(columns={"arms": "arm", "rewards": "reward"})
        return log.assign(arm=self.dataset["arm"].values[log["arm"]])


def _arms(run: Run) -> Array:
    return run.last.arms


def _rewards(run: Run) -> Array:
    return run.last.rewards


def _scores(run: Run) -> Array:
    return run.last.scores


def _probabilities(run: Run) -> Array:
    return run.last.probabilities


def _require_memory(plan: Plan, policy_count: int) -> None:
    rounds = policy_count * plan.instances * plan.runs * plan.horizon
    needed = rounds * (2 * plan.choose + 3 * plan.environment.arms + 1) * _BYTES_AN_ENTRY
    if needed > 0.8 * available_bytes():
        raise MemoryError(
            f"A trace of {rounds:,} rounds would take {needed / 1e9:,.1f} GB, and {available_bytes() / 1e9:,.1f} GB "
            "of memory is free. Trace fewer runs or rounds, or give simulate a record=."
        )


def trace(
    environment: Environment,
    policies: Policies,
    *,
    horizon: int = 200,
    runs: int = 1,
    choose: int = 1,
    pull: int | None = None,
    seed: int = 0,
    actions: Allowed = None,
    backend: BackendName = "auto",
    progress: bool = True,
) -> Trace:
    """The runs that `simulate` plays with `engine="scan"`, with each round's arms, rewards and scores.

    Args:
        environment, policies, horizon, runs, choose, pull, seed, actions, backend, progress: As in `simulate`.

    Returns:
        A `Trace` with every round of every run.

    >>> import jaxbandits as jb
    >>> played = trace(jb.Bernoulli([1, 0], names=["good", "bad"]), jb.UCB1(), horizon=3)
    >>> played.to_pandas()[["round", "arm", "reward"]].values.tolist()
    [[1, 'good', 1.0], [2, 'bad', 0.0], [3, 'good', 1.0]]
    """

    def build_job() -> Job:
        plan = Plan.of(environment, horizon, runs, choose, pull, [horizon], actions=actions)
        _require_memory(plan, len(named))
        watch = Watch(Round._fields, (_arms, _rewards, _scores, _probabilities), None, rounds=True)
        plan = dataclasses.replace(plan, times=np.arange(1, plan.horizon + 1), watch=watch)
        return Job.of_plan(plan, named, seed, "scan", "runs", backend, few_times=False)

    named = labelled(policies)
    job = in_enough_precision(build_job)
    (result,) = run_jobs([job], [None], progress=progress)
    names = [*Round._fields, "regret"]
    dataset = result[[*Round._fields, *environment.regret_kinds]].rename(time="round")
    # It is not a result, which `save` and `summary` would take it for.
    del dataset.attrs["specification"]
    return Trace(dataset, *(dataset[name] for name in names))
