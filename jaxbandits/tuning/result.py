"""What `tune` found."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxbandits.execution.labels import describe
from jaxbandits.policies import Policy
from jaxbandits.tuning.parameters import Parameters

if TYPE_CHECKING:
    import xarray as xr

_STOPS = {
    "converged": "as it no longer gained",
    "steps": "at the last step allowed",
    "budget": "at the end of its budget",
    "noise": "as its runs were too few to gain more",
}


class Interval(NamedTuple):
    """An estimate and its 95% confidence interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.4g} (95% interval {self.low:.4g} to {self.high:.4g})"


class Landscape(NamedTuple):
    """`evaluate` simulates the objective at each row of an array of vectors of the `parameters`."""

    parameters: Parameters
    evaluate: Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True, repr=False)
class Tuning:
    """What `tune` found.

    Attributes:
        start: The policy that was given.
        candidate: The policy where the optimiser ended.
        found: The candidate's tuned constants, by name.
        objective: What was minimised, in words.
        before, after: The objective of the start and of the candidate, on the same fresh runs.
        change: Their paired difference.
        history: Each step's `objective`, `runs` and constants.
        horizon: The horizon tuned for, or the longest of them.
        rounds: How many were simulated in all.
        backend: The back end that ran: "xla", "cuda" or "reference".
        stopped: Why: "converged", "steps", "budget", or "noise" if the runs were fixed and too few.
        landscape: For plots. It is not saved.
    """

    start: Policy
    candidate: Policy
    found: dict[str, Any]
    objective: str
    before: Interval
    after: Interval
    change: Interval
    history: "xr.Dataset"
    horizon: int
    rounds: int
    backend: str
    stopped: str
    landscape: Landscape | None = None

    @property
    def policy(self) -> Policy:
        """The candidate, or the start if that did better."""
        return self.candidate if self.change.mean < 0 else self.start

    @property
    def improved(self) -> bool:
        """Whether the whole interval of the change is below 0."""
        return self.change.high < 0

    def __repr__(self) -> str:
        effort = f"{self.history.sizes['step']} steps and {self.rounds:.2g} rounds on {self.backend}"
        figures = [f"{name:6} {getattr(self, name)}" for name in ("before", "after", "change")]
        verdict = "Tuning helped." if self.improved else "Tuning did not help: no gain shows on fresh seeds."
        kept = "" if self.policy is self.candidate else f" Keeping {describe(self.policy)}."
        summary = f"Objective: {self.objective}. It took {effort}, and stopped {_STOPS[self.stopped]}."
        return "\n".join([describe(self.candidate), summary, *figures, verdict + kept])


def history_of(columns: dict[str, Any]) -> "xr.Dataset":
    """A dataset of these arrays, which have a row for each step."""
    import xarray as xr

    variables = {
        name: (("step", *(f"{name}_{axis}" for axis in range(np.ndim(column) - 1))), np.asarray(column))
        for name, column in columns.items()
    }
    return xr.Dataset(variables, {"step": np.arange(len(columns["objective"]))})
