"""The problems that the check plays, with their regrets under the independent simulator `scripts/baseline.py`."""

import csv
import math
from pathlib import Path
from typing import Any, NamedTuple

from jaxbandits import policies
from jaxbandits.environments import Bernoulli

TABLE_PATH = Path(__file__).with_name("known_regrets.csv")


class KnownRegret(NamedTuple):
    """The mean of `runs` final regrets, each clipped to the interval from `low` to `high`, and its standard error."""

    runs: int
    mean: float
    stderr: float
    low: float
    high: float

    @property
    def standard_deviation(self) -> float:
        return self.stderr * math.sqrt(self.runs)


class Case(NamedTuple):
    """A policy on Bernoulli arms."""

    policy: policies.Policy
    means: tuple[float, ...]
    choose: int
    pull: int
    horizon: int
    known: KnownRegret

    @property
    def title(self) -> str:
        pulled = f", pulling {self.pull}" if self.pull < self.choose else ""
        return f"{self.policy.name}, {self.choose} of {len(self.means)} arms{pulled}"

    def build_arguments(self) -> dict[str, Any]:
        """The arguments of `simulate` and `Job.of` that define this problem."""
        return {
            "environment": Bernoulli(self.means),
            "policies": self.policy,
            "choose": self.choose,
            "pull": self.pull,
            "horizon": self.horizon,
            "times": [self.horizon],
            "engine": "scan",
        }


def read_cases(path: Path = TABLE_PATH) -> list[Case]:
    """One case for each row. The policies get their default constants, so the check also covers those."""
    return [
        Case(
            getattr(policies, row["policy"])(),
            tuple(map(float, row["means"].split())),
            int(row["choose"]),
            int(row["pull"]),
            int(row["horizon"]),
            KnownRegret(int(row["runs"]), *(float(row[name]) for name in ("mean", "stderr", "low", "high"))),
        )
        for row in csv.DictReader(path.read_text("utf-8").splitlines())
    ]


def select_cases(cases: list[Case], policy_names: list[str] | None) -> list[Case]:
    """The cases of these policies; by default all."""
    available_names = list(dict.fromkeys(case.policy.name for case in cases))
    for name in policy_names or ():
        if name not in available_names:
            raise ValueError(f"--policy is {name!r}; give one of {', '.join(available_names)}.")
    return [case for case in cases if not policy_names or case.policy.name in policy_names]
