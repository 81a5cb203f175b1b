"""The benchmark's seeded sample of policies, environments and sizes."""

import argparse
import contextlib
import functools
import statistics
from typing import NamedTuple

import jax
import numpy as np
from timing import header, peak_megabytes, row, seconds, time_baseline
from workloads import ENVIRONMENTS, PAPER, RELATIVES

import jaxbandits as jb
from jaxbandits.execution import programs, tiles
from jaxbandits.execution.labels import describe


class Cell(NamedTuple):
    """`nearest` is the policy of `baseline.py` to compare with, which always plays Bernoulli arms."""

    policy: jb.Policy
    nearest: str
    environment: str
    means: np.ndarray
    choose: int
    pull: int
    runs: int
    bits: int


class Measured(NamedTuple):
    baseline_ns: float
    ns: float
    fixed_seconds: float
    compile_seconds: float

    @property
    def ratio(self) -> float:
        return self.baseline_ns / self.ns


class Stratum(NamedTuple):
    """What a part of the sample is drawn from. Each policy gets `each` cells."""

    policies: list[tuple[str, jb.Policy]]
    environments: list[str]
    runs: list[int]
    bits: list[int]
    each: int


_MANY = [500, 500, 20_000]
_PAPER = list(PAPER.items())
_OTHERS = [(name, policy) for name, policies in RELATIVES.items() for policy in policies]
STRATA = {
    "float32": Stratum(_PAPER, ["Bernoulli"], _MANY, [32], 6),
    "float64": Stratum(_PAPER, ["Bernoulli"], _MANY, [64], 3),
    "32 runs": Stratum(_PAPER, ["Bernoulli"], [32], [32], 1),
    "1 run": Stratum(_PAPER, ["Bernoulli"], [1], [32], 1),
    "others": Stratum(_PAPER + _OTHERS, list(ENVIRONMENTS), _MANY, [32], 1),
}


def _draw(rng: np.random.Generator, stratum: Stratum, nearest: str, policy: jb.Policy) -> Cell:
    """A cell that the policy can play, with a number of arms that is uniform in its logarithm."""
    while True:
        arms = round(np.exp(rng.uniform(np.log(2), np.log(16 if nearest == "escb" else 1000))))
        choose = min(int(rng.choice([1, 3, arms // 2])), arms - 1, 3 if nearest == "escb" else arms)
        pull, means = int(rng.choice([1, choose])), rng.beta(*[(1, 1), (1, 20), (20, 20)][rng.integers(3)], arms)
        environment, runs, bits = (rng.choice(x).item() for x in (stratum.environments, stratum.runs, stratum.bits))
        with contextlib.suppress(ValueError):
            play = functools.partial(jb.rollout, policy, ENVIRONMENTS[environment](means), choose=choose, pull=pull)
            jax.eval_shape(functools.partial(play, horizon=20_000, runs=1, backend="reference"), jax.random.key(0))
            return Cell(policy, nearest, environment, means, choose, pull, runs, bits)


def _measure(cell: Cell) -> Measured:
    """The cost of further rounds is the difference between two horizons, both past the opening."""
    game = (1, 1) if cell.nearest in ("exp3", "inf") else (cell.choose, cell.pull)
    short = max(1000, 6 * len(cell.means)) if cell.nearest == "inf" else max(200, len(cell.means))
    guess = time_baseline(cell.nearest, cell.means, 2 * short, *game)
    # Tiles are played in turn, so beyond a few of them more runs cost the same each.
    runs = cell.runs if cell.runs <= 32 else int(np.clip(1e9 / guess / short // 64 * 64, 64, cell.runs))
    longest = 20_000 if cell.environment == "RewardTable" else 200_000
    long = int(np.clip(1.5e9 / guess / max(runs, 16), 3 * short, longest))
    arms = ENVIRONMENTS[cell.environment](cell.means)

    def play(horizon: int) -> float:
        size = {"horizon": horizon, "runs": runs, "choose": cell.choose, "pull": cell.pull, "times": [horizon]}
        with jax.enable_x64(cell.bits == 64):
            return seconds(lambda: jb.simulate(arms, cell.policy, progress=False, **size))

    programs._kept.clear()
    first, brief, whole = play(short), min(play(short), play(short)), play(long)
    whole = min(whole, play(long)) if whole < 2 else whole
    each = (whole - brief) / (long - short)
    theirs = [time_baseline(cell.nearest, cell.means, horizon, *game) * horizon for horizon in (short, long)]
    return Measured(
        (theirs[1] - theirs[0]) / (long - short), each / runs * 1e9, max(brief - each * short, 0), first - brief
    )


def matrix(options: argparse.Namespace) -> None:
    """A seeded sample of policies, problems and sizes, ranked by the ratio to the baseline."""
    # A brief job would get a tile of the usual width, and so another program than the long one.
    tiles._NEGLIGIBLE_SECONDS = 0
    columns = "policy", "environment", "arms", "choose", "pull", "runs", "bits"
    summary = []
    for number, (name, stratum) in enumerate(STRATA.items()):
        if name not in (options.strata or STRATA):
            continue
        rng = np.random.default_rng([options.seed, number])
        cells = [_draw(rng, stratum, *entry) for entry in stratum.policies * stratum.each]
        results = sorted(((cell, _measure(cell)) for cell in cells), key=lambda pair: pair[1].ratio)
        header(*columns, "baseline ns", "ns", "ratio", "fixed ms", "compile s")
        for cell, found in results:
            size = len(cell.means), cell.choose, cell.pull, cell.runs, cell.bits
            costs = *found[:2], f"{found.ratio:.2f}", found.fixed_seconds * 1e3, found.compile_seconds
            row(describe(cell.policy), cell.environment, *size, *costs)
        print()
        ratios, compiling = zip(*((found.ratio, found.compile_seconds) for _, found in results), strict=True)
        spread = statistics.median(compiling), max(compiling)
        summary.append((name, len(cells), f"{min(ratios):.2f}", statistics.geometric_mean(ratios), *spread))
    header("stratum", "cells", "least ratio", "geometric mean", "median compile s", "longest")
    for line in summary:
        row(*line)
    print(f"\nPeak memory: {peak_megabytes():,.0f} MB")
