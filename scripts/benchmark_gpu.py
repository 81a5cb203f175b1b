"""Time a GPU: the generated kernel, plain XLA and the hand-written yardstick, in one run."""

import argparse
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from timing import header, row, seconds
from workloads import PAPER, WORKLOADS, create_linear

import jaxbandits as jb
from jaxbandits.backends.cuda import device, source, threads
from jaxbandits.engines import driver
from jaxbandits.experiments import reports
from jaxbandits.experiments.experiment import read_experiment
from jaxbandits.experiments.running import run_experiment

_MIN_SECONDS = 0.2
_MAX_HORIZON = 100_000


def create_yardstick(policy: str, means: np.ndarray, choose: int, runs: int) -> Callable[[int], jax.Array]:
    """A function from the horizon, under 2^24, to each arm's pulls in each run."""
    per_run = 1 if len(means) <= driver.MAX_THREAD_ARMS else source.THREADS
    macros = {policy.upper(): 1, "ARMS": len(means), "CHOOSE": choose, "THREADS": source.THREADS}
    text = "".join(f"#define {name} {value}\n" for name, value in (macros | {"THREADS_PER_RUN": per_run}).items())
    text += source.read_headers() + Path(__file__).with_name("yardstick.cu").read_text("utf-8")
    blocks, counts = -(-runs * per_run // source.THREADS), jax.ShapeDtypeStruct((len(means), runs), np.float32)
    architecture = device.architecture(jax.local_devices()[0])
    launch = jax.jit(lambda *inputs: threads.launch(text, architecture, blocks, list(inputs), [counts])[0])
    return lambda horizon: launch(np.int32([runs, horizon]), np.float32(means))


def time_round(play: Callable[[int], Any]) -> float:
    """The seconds that a further round adds, once `play` is compiled."""
    seconds(functools.partial(play, 8))
    horizon, fixed = 8, seconds(functools.partial(play, 8))
    while True:
        horizon = min(4 * horizon, _MAX_HORIZON)
        elapsed = seconds(functools.partial(play, horizon)) - fixed
        if elapsed > max(_MIN_SECONDS, fixed) or horizon == _MAX_HORIZON:
            return elapsed / (horizon - 8)


def create_player(policy: jb.Policy, environment: jb.Environment, **options: Any) -> Callable[[int], Any]:
    return lambda horizon: jb.simulate(
        environment, policy, horizon=horizon, times=[horizon], keep="statistics", progress=False, **options
    )


def require_gpu() -> None:
    if device.architecture(jax.local_devices()[0]) is None:
        raise SystemExit("There is no NVIDIA GPU here. The suite `kernels` needs none.")


def gpu(options: argparse.Namespace) -> None:
    """Rounds a second of the kernel, plain XLA and the yardstick; it needs an NVIDIA GPU."""
    require_gpu()
    problems = [WORKLOADS["A"][:2], *((np.linspace(0.1, 0.9, count), 1) for count in (32, 100, 512))]
    header("policy", "arms", "runs", "kernel", "us a round", "plain XLA", "by hand", "kernel / by hand")
    for means, choose in problems:
        for name in options.only or ("klcucb", "thompson", "ucb1"):
            for runs in (500, 5_000_000 // len(means)):
                create = functools.partial(create_player, PAPER[name], jb.Bernoulli(means), runs=runs, choose=choose)
                players = create(backend="cuda"), create(backend="xla"), create_yardstick(name, means, choose, runs)
                kernel, plain, by_hand = map(time_round, players)
                rates = [f"{runs / x:.2e}" for x in (kernel, plain, by_hand)]
                row(name, len(means), runs, rates[0], f"{kernel * 1e6:.2f}", *rates[1:], f"{by_hand / kernel:.2f}")

    def reproduce() -> None:
        experiment = read_experiment(Path(reports.__file__).with_name("papers") / "multiple-play.toml")
        with tempfile.TemporaryDirectory() as directory:
            list(run_experiment(experiment, Path(directory)))

    if not options.only:
        print(
            f"\nThe multiple-play experiment: {seconds(reproduce):.1f} s, and {seconds(reproduce):.1f} s once compiled."
        )


def limits(options: argparse.Namespace) -> None:
    """Microseconds a round of each layout and of plain XLA, near the limits of `auto`; it needs an NVIDIA GPU."""
    require_gpu()
    cells = [
        (PAPER[name], jb.Bernoulli(np.linspace(0.1, 0.9, count)), 1)
        for name in options.only or ("klcucb", "thompson", "ucb1")
        for count in (24, 48, 2048, 16_384)
    ]
    if not options.only:
        cells += [(jb.ESCB(), jb.Bernoulli(np.linspace(0.1, 0.9, count)), 3) for count in (8, 20, 50)]
        cells += [(jb.LinUCB(), create_linear(*size), 1) for size in ((10, 8), (100, 20), (1000, 50))]
    header("policy", "arms", "runs", "thread", "warp", "plain XLA")
    for policy, environment, choose in cells:
        is_small = environment.arms <= (48 if isinstance(policy, jb.IndexPolicy) else 10)
        for runs in (100, 100_000 if is_small else 2000):
            create = functools.partial(create_player, policy, environment, runs=runs, choose=choose)
            times = {"thread": np.nan}
            for layout in ("thread", "warp") if is_small else ("warp",):
                with mock.patch.object(driver, "choose_layout", return_value=layout):
                    times[layout] = time_round(create(backend="cuda")) * 1e6
            row(policy.name, environment.arms, runs, *times.values(), time_round(create(backend="xla")) * 1e6)
