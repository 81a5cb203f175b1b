"""The benchmark's suites for ranked lists, features, records and readers, and for growth with size."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from timing import header, row, seconds, time_simulate, warm_seconds
from workloads import PAPER

import jaxbandits as jb

_SMALL = {"horizon": 100, "runs": 4}
_LARGE = {"horizon": 20_000, "runs": 512}


def _time_loop(run: Callable[[], float], horizon: int) -> tuple[float, float]:
    """Nanoseconds a round, and the mean regret, which shows that both sides do the same job."""
    run()
    regrets: list[float] = []
    count = int(np.clip(0.5 / seconds(run), 3, 200))
    return seconds(lambda: regrets.extend(run() for _ in range(count))) / count / horizon * 1e9, float(np.mean(regrets))


def settings(options: argparse.Namespace) -> None:
    """Cascades and LinUCB against Numba loops of the same policies."""
    import loops

    rng, horizon, cases = np.random.default_rng(options.seed), 10_000, []
    for items, shown in ((16, 2), (32, 8)):
        means = rng.uniform(0.02, 0.25, items)
        for number, name in enumerate(loops.CASCADE_POLICIES):
            loop = functools.partial(loops.cascade, number, means, shown, horizon)
            cases.append((f"cascade of {shown} from {items}", jb.Cascade(means), PAPER[name], shown, loop))
    for dimensions in (5, 20):
        theta, features = rng.normal(size=dimensions), rng.normal(size=(20, dimensions)) / dimensions**0.5
        loop = functools.partial(loops.linucb, theta, features, horizon)
        cases.append((f"20 arms in {dimensions} dimensions", jb.Linear(theta, features), jb.LinUCB(), 1, loop))
    header("problem", "policy", "Numba ns", "jaxbandits ns", "ratio", "compile s", "Numba's regret", "ours")
    for label, arms, policy, choose, loop in cases:
        theirs, regret = _time_loop(loop, horizon)
        ours = time_simulate(arms, policy, horizon, 512, 1, choose=choose)
        row(
            label,
            policy.name,
            theirs,
            ours.nanoseconds,
            theirs / ours.nanoseconds,
            ours.compile_seconds,
            regret,
            ours.regret,
        )


class Feature(NamedTuple):
    """A feature's arguments, and the same as the entries of an experiment file."""

    arms: jb.Environment
    policy: jb.Policy
    arguments: dict[str, Any]
    entry: dict[str, Any]
    settings: str = ""

    def file(self, horizon: int, runs: int) -> str:
        entry = ", ".join(f"{key} = {value!r}" for key, value in self.entry.items())
        lines = f"horizon = {horizon}", f"runs = {runs}", f"choose = {self.arguments.get('choose', 1)}", self.settings
        return "\n".join([*lines, f'policies = [{{ type = "{self.policy.name}" }}]', f"environments = [{{ {entry} }}]"])


def _features(seed: int, arms: int = 10, instances: int | None = None) -> dict[str, Feature]:
    rng, kl, two = np.random.default_rng(seed), jb.KLCUCB(), {"choose": 2}
    means = rng.uniform(0.1, 0.9, arms if instances is None else (instances, arms))
    plain, listed, examination = jb.Bernoulli(means), {"means": means.tolist()}, [0.9, 0.5]
    theta, vectors = means[..., :5], rng.normal(size=(arms, 5))
    sets = [[arm, (arm + step) % arms] for arm in range(arms) for step in (1, 2)]
    return {
        "KL-CUCB": Feature(plain, kl, {}, listed),
        "records": Feature(plain, kl, {"record": "simple_regret"}, listed, 'record = "simple_regret"'),
        "GLR stopping": Feature(plain, kl, {"stop": jb.GLR(1e-30)}, listed, 'stop = { type = "GLR", delta = 1e-30 }'),
        "LearnedIndex": Feature(plain, jb.LearnedIndex(), {}, listed),
        "Cascade": Feature(jb.Cascade(means), kl, two, {"type": "Cascade", **listed}),
        "PBM-UCB": Feature(
            jb.PositionBased(means, examination),
            jb.PBMUCB(),
            two,
            {"type": "PositionBased", **listed, "examination": examination},
        ),
        "allowed sets": Feature(plain, kl, {**two, "actions": sets}, {**listed, "actions": sets}),
        "Sleeping": Feature(jb.Sleeping(plain, 0.7), kl, {}, {**listed, "available": 0.7}),
        "LinUCB": Feature(
            jb.Linear(theta, vectors),
            jb.LinUCB(),
            {},
            {"type": "Linear", "theta": theta.tolist(), "features": vectors.tolist()},
        ),
    }


def _simulate_costs(feature: Feature) -> tuple[float, float, float]:
    """Seconds to compile, milliseconds for a small call, and nanoseconds for a round of a large one."""
    arms, policy, arguments, *_ = feature
    large = time_simulate(arms, policy, _LARGE["horizon"], _LARGE["runs"], **arguments)
    small = warm_seconds(functools.partial(jb.simulate, arms, policy, **_SMALL, **arguments))
    return large.compile_seconds, small * 1e3, large.nanoseconds


def _rollout_costs(feature: Feature) -> tuple[float, float]:
    play = functools.partial(jb.rollout, feature.policy, feature.arms, jax.random.key(0), **feature.arguments)
    small, large = (warm_seconds(functools.partial(play, **size)) for size in (_SMALL, _LARGE))
    return small * 1e3, large / _LARGE["horizon"] / _LARGE["runs"] * 1e9


def _tuning_costs(feature: Feature) -> tuple[float, float]:
    """Each call compiles, so a round's cost is the difference between a tuning of one step and a long one."""

    def work(steps: int) -> np.ndarray:
        began, size = time.perf_counter(), {"horizon": 10_000, "runs": 256, "steps": steps}
        with warnings.catch_warnings(action="ignore"):
            tuning = jb.tune(feature.policy, feature.arms, progress=False, **size, **feature.arguments)
        return np.array([time.perf_counter() - began, tuning.rounds])

    work(1)
    brief = work(1)
    taken, rounds = work(20) - brief
    return brief[0], taken / rounds * 1e9


def _command_costs(feature: Feature) -> tuple[float, float]:
    """With the program on disk: seconds for a job of 512 runs, and nanoseconds for each round of further runs."""
    horizon, runs = _LARGE.values()
    with tempfile.TemporaryDirectory() as folder:

        def command(runs: int) -> float:
            Path(folder, "job.toml").write_text(feature.file(horizon, runs))
            arguments = ["run", Path(folder, "job.toml"), "--out", tempfile.mkdtemp(dir=folder)]
            run = functools.partial(subprocess.run, check=True, capture_output=True)
            environment = os.environ | {"XDG_CACHE_HOME": folder}
            return seconds(lambda: run([sys.executable, "-m", "jaxbandits", *arguments], env=environment))

        command(runs)
        usual = command(runs)
        return usual, (command(17 * runs) - usual) / (16 * runs * horizon) * 1e9


def features(options: argparse.Namespace) -> None:
    """Each feature on 10 arms through each entry point, small and large; traces; and the readers."""
    entry_points = "simulate ms", "ns", "rollout ms", "ns", "tune s", "ns", "command s", "ns"
    header("feature", "compile s", *entry_points)
    for name, feature in _features(options.seed).items():
        tuning = ("", "") if "stop" in feature.arguments else _tuning_costs(feature)
        row(name, *_simulate_costs(feature), *_rollout_costs(feature), *tuning, *_command_costs(feature))

    print()
    counts = 1000, 10**5, 10**6
    header("call", *(f"ms for {count:,}" for count in counts))
    arms, policy, *_ = _features(options.seed)["KL-CUCB"]
    trace = functools.partial(jb.trace, arms, policy, horizon=1000, progress=False)
    row("trace, rounds", *(warm_seconds(functools.partial(trace, runs=count // 1000)) * 1e3 for count in counts))
    rng = np.random.default_rng(options.seed)
    tables = {
        jb.read_log: lambda rows: {"arm": rng.choice(list("abcde"), rows), "reward": rng.integers(2, size=rows)},
        jb.read_rewards: lambda rows: {arm: rng.random(rows).round(4) for arm in "abcde"},
        jb.read_arms: lambda rows: {"name": [f"ad {n}" for n in range(rows)], "rate": rng.random(rows).round(4)},
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for read, table in tables.items():
            times = []
            for count in counts:
                pd.DataFrame(table(count)).to_csv(path, index=False)
                times.append(warm_seconds(functools.partial(read, path)) * 1e3)
            row(f"{read.__name__}, rows", *times)


def growth(options: argparse.Namespace) -> None:
    """How many times as long each feature takes with ten times the arms, runs, instances, policies or times."""

    def job(
        name: str, arms: int = 10, runs: int = 512, instances: int = 1, policies: int = 1, times: int = 100
    ) -> float:
        environment, policy, arguments, *_ = _features(options.seed, arms, instances)[name]
        sweep, recorded = {str(n): policy for n in range(policies)}, np.linspace(0, 10_000, times + 1)[1:]
        size = {"horizon": 10_000, "runs": runs, "times": recorded, "progress": False}
        return warm_seconds(lambda: jb.simulate(environment, sweep, **size, **arguments))

    tenfold = {"arms": 100, "runs": 5120, "instances": 10, "policies": 10, "times": 1000}
    header("feature", *tenfold)
    for name in _features(options.seed):
        usual = job(name)
        row(name, *(job(name, **{what: size}) / usual for what, size in tenfold.items()))

    def rounds(arms: int) -> float:
        """The shuffle that breaks ties is a fixed cost, so the rounds' is a difference."""
        environment = jb.Bernoulli(np.random.default_rng(options.seed).random(arms))
        play = functools.partial(jb.simulate, environment, jb.UCB1(), runs=16, progress=False)
        brief, long = (warm_seconds(functools.partial(play, horizon=n, times=[n])) for n in (100, 2100))
        return long - brief

    print(f"\nA round of UCB1 takes {rounds(10**5) / rounds(10**4):.1f} times as long on 10^5 arms as on 10^4.")
