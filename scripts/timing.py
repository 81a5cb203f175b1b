"""Time `simulate` and `baseline.py`, and print Markdown tables."""

import functools
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxbandits as jb
from jaxbandits.execution import programs


class Timing(NamedTuple):
    nanoseconds: float
    compile_seconds: float
    regret: float


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - began


def warm_seconds(work: Callable[[], Any]) -> float:
    """Of a second call, which compiles nothing."""
    seconds(work)
    return seconds(work)


def time_simulate(
    arms: jb.Environment, policy: jb.Policy, horizon: int, runs: int, repeats: int = 2, **options: Any
) -> Timing:
    play = functools.partial(jb.simulate, arms, policy, runs=runs, progress=False, **options)
    # Otherwise an earlier cell's program would hide the time to compile.
    programs._kept.clear()
    results = []
    first = seconds(lambda: results.append(play(horizon=horizon)))
    whole = min(seconds(lambda: play(horizon=horizon)) for _ in range(repeats))
    return Timing(whole / horizon / runs * 1e9, max(first - whole, 0), jb.summary(results[0])["mean"].mean())


def time_baseline(name: str, means: np.ndarray, horizon: int, choose: int = 1, pull: int | None = None) -> float:
    # Only this needs Numba.
    import baseline

    def once(runs: int) -> float:
        return seconds(lambda: baseline.regrets(name, means, horizon, runs, choose, pull, c=3 * (name == "inf")))

    baseline.regrets("ucb1", [0.5, 0.4], 10, 1)
    single = once(1)
    runs = int(np.clip(0.1 / single, 1, 1000))
    return min([single] if single > 0.3 else [once(runs) / runs for _ in range(3)]) / horizon * 1e9


def peak_megabytes() -> float:
    """Of the device if it says, otherwise of this process so far."""
    device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return (
        device or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    ) / 1e6


def row(*cells: Any) -> None:
    print("|", " | ".join(f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))
