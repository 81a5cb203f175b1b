"""Time jaxbandits beside `baseline.py`, in one run. Needs the `benchmark` extra.

Each table shows nanoseconds for a round of one run, with compilation apart. For a
core-for-core ratio, pin the process: `taskset -c 0 python scripts/benchmark.py`.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from benchmark_gpu import gpu, limits
from features import features, growth, settings
from kernels import kernels
from matrix import STRATA, matrix
from timing import header, peak_megabytes, row, seconds, time_baseline, time_simulate
from workloads import CELLS, ENVIRONMENTS, PAPER, RELATIVES, WORKLOADS, OwnUCB

import jaxbandits as jb
from jaxbandits.execution.labels import describe


def headline(options: argparse.Namespace) -> None:
    """The papers' policies on four workloads, through `simulate`, fixed costs included."""
    header("policy", "workload", "baseline ns", "jaxbandits ns", "ratio", "compile s", "peak MB")
    for name, label, policy in [
        *((name, name, policy) for name, policy in PAPER.items()),
        ("ucb1", "own ucb1", OwnUCB()),
    ]:
        for workload in CELLS[name] if label in (options.only or [label]) else "":
            means, choose, horizon = WORKLOADS[workload]
            slow = workload == "D" and name in ("klcucb", "thompson", "inf")
            theirs = time_baseline(name, means, horizon, choose)
            ours = time_simulate(jb.Bernoulli(means), policy, horizon, 512, 1 if slow else 2, choose=choose)
            row(
                label,
                workload,
                theirs,
                ours.nanoseconds,
                theirs / ours.nanoseconds,
                ours.compile_seconds,
                peak_megabytes(),
            )


def families(options: argparse.Namespace) -> None:
    """Each environment, and each policy that the baseline lacks, on 10 arms."""
    means = np.random.default_rng(options.seed).uniform(0.1, 0.9, 10)
    header("environment", "klcucb ns", "thompson ns", "ucb1 ns")
    for name, make in ENVIRONMENTS.items():
        arms = make(means)
        usable = [PAPER["klcucb"], PAPER["thompson"], *[PAPER["ucb1"]] * arms.rewards.bounded]
        row(name, *(time_simulate(arms, policy, 10_000, 512, 1).nanoseconds for policy in usable))
    print()
    header("policy", "nearest", "its baseline ns", "jaxbandits ns", "ratio", "compile s")
    for name, policies in RELATIVES.items():
        theirs = time_baseline(name, means, 10_000)
        for policy in policies:
            arms = ENVIRONMENTS["FiniteSupport" if policy.name.startswith(("Empirical", "Multi")) else "Bernoulli"](
                means
            )
            ours = time_simulate(arms, policy, 10_000, 512, 1)
            row(describe(policy), name, theirs, ours.nanoseconds, theirs / ours.nanoseconds, ours.compile_seconds)


def leap(options: argparse.Namespace) -> None:
    """The leap engine against the scan, whose time is extrapolated from 10^5 rounds."""
    header("problem", "policy", "horizon", "scan ms a run", "leap ms a run", "ratio", "compile s")
    for name, policy, horizons in [
        ("simulation-2", jb.KLCUCB(), (10**5, 10**8, 10**12)),
        ("simulation-1", jb.KLCUCB(), (10**6,)),
        ("low-rewards", jb.KLCUCB(), (10**6,)),
        ("low-rewards", jb.MOSS(), (10**6,)),
        ("simulation-2", jb.UCB1(), (10**6,)),
        ("simulation-2", jb.ESCB(), (10**6,)),
        ("simulation-2", jb.Thompson(), (10**7,)),
    ]:
        arms, choose = (jb.scenario(name)[key] for key in ("environment", "choose"))
        each = time_simulate(
            arms, policy, 10**5 if policy.name != "ESCB" else 10**4, 256, 1, choose=choose, engine="scan"
        ).nanoseconds
        for horizon in horizons:
            ours = time_simulate(
                arms, policy, horizon, 64 if policy.name == "ESCB" else 256, 1, choose=choose, engine="leap"
            )
            row(
                name,
                policy.name,
                f"{horizon:.0e}",
                each * horizon / 1e6,
                ours.nanoseconds * horizon / 1e6,
                each / ours.nanoseconds,
                ours.compile_seconds,
            )


def interfaces(options: argparse.Namespace) -> None:
    """The same work through each entry point, and the fixed costs."""
    (means, choose, _), key = WORKLOADS["A"], jax.random.key(0)
    arms, size = jb.Bernoulli(means), {"horizon": 20_000, "choose": choose}
    header("call", "ns a round")

    def warm(label: str, work: Callable[[], Any], runs: int) -> None:
        seconds(work)
        row(label, seconds(work) / runs / size["horizon"] * 1e9)

    def loss(c: float) -> jax.Array:
        return jb.expected_regret(jb.KLCUCB(c), arms, key, runs=512, **size)

    gradient = jax.jit(jax.grad(loss))
    warm("simulate", lambda: jb.simulate(arms, jb.KLCUCB(), runs=2048, progress=False, **size), 2048)
    warm("rollout", lambda: jb.rollout(jb.KLCUCB(), arms, key, runs=2048, **size), 2048)
    warm("grad of expected_regret", lambda: gradient(0.0), 3 * 512)
    began = time.perf_counter()
    tuning = jb.tune(jb.KLCUCB(scale=2), arms, params="scale", steps=40, progress=False, **size)
    row("tune, compilation included", (time.perf_counter() - began) / tuning.rounds * 1e9)
    with tempfile.TemporaryDirectory() as folder:

        def command(runs: int) -> float:
            file = Path(folder, "job.toml")
            file.write_text(
                f'horizon=20000\nruns={runs}\n[[environments]]\nscenario="simulation-1"\n[[policies]]\ntype="KLCUCB"'
            )
            arguments = [sys.executable, "-m", "jaxbandits", "run", file, "--out", tempfile.mkdtemp(dir=folder)]
            return seconds(lambda: subprocess.run(arguments, check=True, capture_output=True))

        command(2048)
        row("jaxbandits run", (command(12_288) - command(2048)) / 10_240 / 20_000 * 1e9)
        print()
        header("fixed cost", "ms")
        command(1)
        row("jaxbandits run, a repeated small job", command(1) * 1e3)
        for label, setup, work in [
            ("import jaxbandits after jax", "import jax", "import jaxbandits"),
            *(
                (
                    f"a small simulate, {name}",
                    "import jaxbandits as jb",
                    f"jb.simulate(jb.Bernoulli([.5, .4, .3]), jb.{name}(), horizon=1000, runs=10, choose=2)",
                )
                for name in ("KLCUCB", "Thompson", "ESCB")
            ),
        ]:
            code = f"import time; {setup}; began = time.perf_counter(); {work}; print(time.perf_counter() - began)"
            own_cache = os.environ | {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder)}
            for process in ("first", "second"):
                taken = subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.DEVNULL, env=own_cache)
                row(f"{label}, in a {process} process", float(taken) * 1e3)
        row(
            "repeated tiny simulate",
            min(seconds(lambda: jb.simulate(arms, jb.MOSS(), horizon=100, runs=4)) for _ in range(20)) * 1e3,
        )
        large = jb.simulate(
            jb.Bernoulli(np.tile(means, (20, 1))),
            [jb.UCB1(x) for x in range(10)],
            horizon=200,
            runs=1000,
            progress=False,
        )
        path, label = Path(folder, "large.nc"), f"{large.nbytes / 1e6:.0f} MB"
        jb.plot.regret(large.isel(run=[0, 1])).figure.savefig(path.with_suffix(".png"))
        row(f"save {label}", seconds(lambda: jb.save(large, path)) * 1e3)
        row(f"load {label}", seconds(lambda: jb.load(path).regret.values) * 1e3)
        row(f"summary of {label}", seconds(lambda: jb.summary(large).size) * 1e3)
        row(f"plot {label}", seconds(lambda: jb.plot.regret(large).figure.savefig(path.with_suffix(".png"))) * 1e3)


def plain_thompson(means: np.ndarray, choose: int, horizon: int, runs: int) -> Callable[[], jax.Array]:
    """The obvious `vmap(scan)`, with `top_k`, scatter and `jax.random.beta`."""

    def one_round(counts: jax.Array, key: jax.Array) -> tuple[jax.Array, None]:
        for_draws, for_rewards = jax.random.split(key)
        arms = jax.lax.top_k(jax.random.beta(for_draws, counts[1], counts[0]), choose)[1]
        return counts.at[jax.random.bernoulli(for_rewards, jnp.asarray(means)[arms]).astype(int), arms].add(1), None

    def one_run(key: jax.Array) -> jax.Array:
        return jax.lax.scan(one_round, jnp.ones((2, len(means))), jax.random.split(key, horizon))[0]

    return functools.partial(jax.jit(jax.vmap(one_run)), jax.random.split(jax.random.key(0), runs))


def devices(options: argparse.Namespace) -> None:
    """Rounds a second on simulation 1 from 1 to 10^6 runs, on the default device and on the CPU."""
    (means, choose, _), cpu = WORKLOADS["A"], jax.devices("cpu")[0]
    default, overtakes = jax.local_devices()[0], None

    def rate(policy: jb.Policy, runs: int, device: jax.Device) -> float:
        horizon = int(np.clip((3e7 if device == cpu else 3e9) / runs, 100, 20_000))
        with jax.default_device(device):
            return (
                1e9
                / time_simulate(
                    jb.Bernoulli(means), policy, horizon, runs, 1, choose=choose, times=[horizon]
                ).nanoseconds
            )

    header("runs", f"KL-CUCB on {default.device_kind}", "KL-CUCB on the CPU", "Thompson", "plain Thompson")
    for runs in (10**power for power in range(7)):
        ours, rounds = rate(jb.KLCUCB(), runs, default), int(np.clip(3e5 / runs, 2 if default == cpu else 100, 1000))
        on_cpu = ours if default == cpu else rate(jb.KLCUCB(), runs, cpu)
        overtakes = overtakes or (runs if ours > on_cpu else None)
        plain = plain_thompson(means, choose, rounds, runs)
        seconds(plain)
        row(
            f"{runs:,}",
            *(f"{x:.2e}" for x in (ours, on_cpu, rate(jb.Thompson(), runs, default), runs * rounds / seconds(plain))),
        )
    verdict = f"overtakes the CPU at {overtakes:,} runs" if overtakes else "does not overtake the CPU"
    print("\nThere is no accelerator here." if default == cpu else f"\n{default.device_kind} {verdict}.")


def main() -> None:
    suites = {
        suite.__name__: suite
        for suite in (
            *(headline, families, matrix, leap, settings, features, growth, interfaces),
            *(devices, gpu, limits, kernels),
        )
    }
    listing = "\n".join(f"  {name}: {suite.__doc__}" for name, suite in suites.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=suites, nargs="?", default="headline")
    parser.add_argument(
        "--only", nargs="+", choices=[*PAPER, "own ucb1"], help="headline, gpu and limits: these policies"
    )
    parser.add_argument("--seed", type=int, default=0, help="families and matrix: draws the problems")
    parser.add_argument("--strata", nargs="+", choices=STRATA, help="matrix: these parts of the sample")
    options = parser.parse_args()
    # Programs from the disk would hide the time to compile.
    jax.config.update("jax_enable_compilation_cache", False)
    print(f"JAX {jax.__version__} on {jax.local_devices()[0].device_kind}\n")
    suites[options.suite](options)


if __name__ == "__main__":
    main()
