"""Label a job's arrays as an xarray dataset."""

import functools
import importlib.metadata
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxbandits.environments import Cascade, PositionBased
from jaxbandits.environments.stochastic import Stochastic
from jaxbandits.execution.best_sets import classify_arms
from jaxbandits.execution.job import Job
from jaxbandits.execution.labels import describe
from jaxbandits.execution.pieces import variables
from jaxbandits.execution.specification import specification
from jaxbandits.policies import Policy
from jaxbandits.pytrees import is_number, named_numbers

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1


@functools.cache
def _versions() -> str:
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jaxbandits", "jax", "jaxlib", "numpy"))


def platform(job: Job) -> str:
    """The back end and library versions in use."""
    return f"{job.devices[0].device_kind}: {_versions()}"


def _kind(policy: Policy) -> str:
    """The policy without its numbers, such as "Delayed(UCB1)"."""
    return describe(jax.tree.map(lambda x: None if is_number(x) else x, policy))


def _constants(job: Job, taken: Iterable[str]) -> dict[str, Any]:
    """The policies' single numbers as coordinates, NaN where a policy has no such constant."""
    columns: dict[str, np.ndarray] = {}
    for group in job.groups:
        for place, policy in zip(group.members, group.policies, strict=True):
            for name, value in named_numbers(policy.unpack()).items():
                if np.ndim(value) == 0:
                    if name not in columns:
                        columns[name] = np.full(len(job.policies), np.nan)
                    columns[name][place] = value
    return {f"policy.{name}" if name in taken else name: ("policy", column) for name, column in columns.items()}


def as_dataset(job: Job, arrays: dict[str, np.ndarray], platforms: Iterable[str]) -> "xr.Dataset":
    import xarray as xr

    plan, environment = job.plan, job.plan.environment
    coordinates: dict[str, Any] = {
        "policy": np.array(list(job.policies), object),
        "instance": np.arange(plan.instances),
        "run": np.arange(plan.runs),
        "time": job.times,
        "arm": np.arange(environment.arms) if environment.names is None else np.array(environment.names, object),
        "kind": ("policy", np.array(list(map(_kind, job.policies.values())), object)),
        "engine": ("policy", np.array(job.engines(), object)),
        "backend": ("policy", np.array([driver.backend.name for driver in job.drivers()], object)),
    }
    if isinstance(environment, Stochastic | Cascade | PositionBased):
        coordinates["means"] = ("instance", "arm"), np.atleast_2d(environment.means)
        if plan.actions is not None:
            with jax.enable_x64(job.double):
                in_any, in_every = classify_arms(environment, plan.actions)
            coordinates["in_any_best_set"] = ("instance", "arm"), in_any
            coordinates["in_every_best_set"] = ("instance", "arm"), in_every
    data = {name: (dimensions, arrays[name]) for name, (dimensions, *_) in variables(job).items()}
    attributes = {
        "format_version": FORMAT_VERSION,
        "horizon": plan.horizon,
        "choose": plan.choose,
        "pull": plan.pull,
        "seed": job.seed,
        "default_kind": environment.regret_kinds[-1],
        "regret_kinds": " ".join(environment.regret_kinds),
        "computed_on": "; ".join(sorted(platforms)),
        "specification": specification(job),
    }
    return xr.Dataset(data, coordinates | _constants(job, {*coordinates, *data, *attributes}), attributes)
