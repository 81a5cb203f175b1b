"""The entry point for people."""

import os
from typing import TYPE_CHECKING

from jaxbandits.actions import Allowed
from jaxbandits.backends.choice import BackendName
from jaxbandits.checks import Numbers
from jaxbandits.environments import Environment
from jaxbandits.execution.job import Job, Keep
from jaxbandits.execution.labels import Policies
from jaxbandits.execution.running import run_jobs
from jaxbandits.records.watch import Records, Stop

if TYPE_CHECKING:
    import xarray as xr


def simulate(
    environment: Environment,
    policies: Policies,
    *,
    horizon: int,
    runs: int = 100,
    choose: int = 1,
    pull: int | None = None,
    seed: int = 0,
    times: Numbers = None,
    engine: str = "auto",
    keep: Keep = "runs",
    backend: BackendName = "auto",
    record: Records = None,
    stop: Stop = None,
    actions: Allowed = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> "xr.Dataset":
    """Play each policy on each instance `runs` times, and return the labelled results.

    In a round, a policy chooses `choose` arms and a uniformly random `pull` of them are pulled.
    The round adds (pull / choose) * the sum over the chosen arms of (mu* - mean) to the regret,
    where mu* is the average of the `choose` best means.

    Args:
        environment: One instance or several, such as `Bernoulli([0.5, 0.4])`.
        policies: One policy, a list, or a dict by label. Those that differ only in numbers compile once.
        horizon: The number of rounds in a run.
        runs: The number of independent runs of each policy on each instance.
        choose: The number of arms that a policy chooses in a round, which the formulas call m.
        pull: How many of the chosen arms are pulled; by default all.
        seed: A whole number from 0 to 2^32 - 1 that fixes all the randomness.
        times: The rounds to record; by default about 100, log-spaced up to the horizon.
        engine: "scan", "leap", or "auto", which leaps where it can from a horizon of 10^6.
        keep: "runs" gives `regret` (policy, instance, run, time), `pulls` (policy, instance, time, arm) and
            `final_pulls` (policy, instance, run, arm). "statistics" gives the much smaller `regret_mean`, `regret_std`,
            `final_regret` and `mean_final_pulls`.
        backend: "cuda" plays the time loop as one kernel on an NVIDIA GPU, "xla" as an ordinary program on any device,
            and "reference" as plain, slow `jax.numpy`. "auto" takes the kernel where it wins. The result's `backend`
            says which ran.
        record: More to keep at each recorded time: a list out of "reward", "estimates", "recommendation" and
            "simple_regret", or a dict of functions of a `Run` by name.
        stop: A function of a `Run` that says whether it is over, or a rule such as `GLR(0.05)`. The result then has
            `stopped` and `stopping_time`.
        actions: The sets that may be chosen, such as `[[0, 1], [2, 3]]`; or, if they are too many to list, a JAX
            function from the arms' weights to the set with the largest sum.
        checkpoint: A folder in which work is saved as it goes. The same call resumes from it.
        progress: Whether to show a bar for work that takes over two seconds.

    Returns:
        An `xarray.Dataset` with the variables that `keep`, `record` and `stop` ask for.

    >>> import jaxbandits as jb
    >>> result = simulate(jb.Bernoulli([0.5, 0.4, 0.3]), [jb.KLCUCB(c=c) for c in (0, 3)], horizon=1000, runs=8)
    >>> dict(result.regret.sizes), result.c.values.tolist()
    ({'policy': 2, 'instance': 1, 'run': 8, 'time': 100}, [0.0, 3.0])

    Reference: Luedtke, Kaufmann and Chambaz (2016), section 2, https://hal.science/hal-01338733v1.
    """
    job = Job.of(
        environment,
        policies,
        horizon=horizon,
        runs=runs,
        choose=choose,
        pull=pull,
        seed=seed,
        times=times,
        engine=engine,
        keep=keep,
        backend=backend,
        record=record,
        stop=stop,
        actions=actions,
    )
    return run_jobs([job], [checkpoint], progress=progress)[0]
