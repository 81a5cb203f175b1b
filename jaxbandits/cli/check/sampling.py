"""Simulate a case on one back end, and measure its speed."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.backends.choice import BackendName
from jaxbandits.cli.check.cases import Case
from jaxbandits.execution.simulate import simulate

_MAX_SMALL_ARM_COUNT = 5
_REFERENCE_RUN_DIVISOR = 16
_MAX_TIMED_HORIZON = 10**6


class Workload(NamedTuple):
    """The runs in one call of `simulate` on a small and on a large problem, and the shortest interval to time."""

    small_problem_runs: int
    large_problem_runs: int
    min_timed_seconds: float

    def count_runs(self, case: Case, backend: BackendName) -> int:
        runs = self.small_problem_runs if len(case.means) <= _MAX_SMALL_ARM_COUNT else self.large_problem_runs
        return runs // _REFERENCE_RUN_DIVISOR if backend == "reference" else runs


def choose_workload(devices: list[Any]) -> Workload:
    """An H100 holds about 2^18 threads, or 2^13 warps. CPU devices share their cores, so they get no more runs.

    On a CPU the rounds take most of a call's time, so no longer horizon is timed.
    """
    if devices[0].platform == "cpu":
        return Workload(2**13, 2**10, 0)
    return Workload(2**18 * len(devices), 2**15 * len(devices), 0.5)


class Sample(NamedTuple):
    """Final regrets in shape [seed, run], and final pulls in shape [seed, run, arm]."""

    regrets: np.ndarray
    pulls: np.ndarray


class Measurement(NamedTuple):
    sample: Sample
    rounds_per_second: float
    compile_seconds: float


def measure_case(case: Case, backend: BackendName, workload: Workload, seed: int) -> Measurement:
    """The first call of `simulate` compiles, and the second is timed. The sample has the runs of both."""
    runs = workload.count_runs(case, backend)

    def time_simulation(horizon: int, seed: int = 0) -> tuple[float, Any]:
        arguments = case.build_arguments() | {"horizon": horizon, "times": [horizon]}
        start = time.perf_counter()
        result = simulate(**arguments, runs=runs, seed=seed, backend=backend, progress=False)
        return time.perf_counter() - start, result

    def time_horizon(horizon: int) -> float:
        return min(time_simulation(horizon)[0] for _ in range(2))

    first_seconds, first = time_simulation(case.horizon, 2 * seed)
    seconds, second = time_simulation(case.horizon, 2 * seed + 1)
    sample = Sample(
        np.stack([result["regret"].values[0, 0, :, -1] for result in (first, second)]),
        np.stack([result["final_pulls"].values[0, 0] for result in (first, second)]),
    )
    min_seconds = 0 if backend == "reference" else workload.min_timed_seconds
    rate = runs * estimate_round_rate(time_horizon, case.horizon, seconds, min_seconds)
    return Measurement(sample, rate, max(first_seconds - seconds, 0))


def estimate_round_rate(
    time_horizon: Callable[[int], float], horizon: int, seconds: float, min_seconds: float
) -> float:
    """One run's rounds a second, from the `seconds` that `horizon` took and a longer horizon's additional time.

    The difference excludes the fixed cost of a call, which on a GPU far exceeds the cost of `horizon` rounds.
    """
    long_horizon, long_seconds = horizon, seconds
    while long_seconds - seconds < min_seconds and long_horizon < _MAX_TIMED_HORIZON:
        factor = max(math.ceil((seconds + min_seconds) / long_seconds), 2)
        long_horizon = min(long_horizon * factor, _MAX_TIMED_HORIZON)
        long_seconds = time_horizon(long_horizon)
    if long_seconds <= seconds:
        return long_horizon / long_seconds
    return (long_horizon - horizon) / (long_seconds - seconds)
