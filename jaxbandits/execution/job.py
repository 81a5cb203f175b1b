"""A checked simulation, cut into tiles and ready to run."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Literal

import jax
import numpy as np

from jaxbandits.actions import Allowed
from jaxbandits.backends.choice import BackendName, check_backend, local_devices
from jaxbandits.backends.cuda import device as cards
from jaxbandits.checks import NeedsFloat64, Numbers, whole
from jaxbandits.engines.driver import Driver, choose_driver
from jaxbandits.engines.identity import inspect_code
from jaxbandits.engines.plan import DEFAULT_TIMES, Plan
from jaxbandits.environments import Environment
from jaxbandits.execution import tiles
from jaxbandits.execution.labels import Policies, labelled
from jaxbandits.execution.programs import known_obstacle
from jaxbandits.execution.tiles import Devices
from jaxbandits.numerics.floats import is_double
from jaxbandits.numerics.keys import Stream
from jaxbandits.policies import Policy
from jaxbandits.records.watch import Records, Stop

Keep = Literal["runs", "statistics"]


def in_enough_precision[Result](build: Callable[[], Result]) -> Result:
    """`build()`, called again in float64 if it finds that float32 would give a wrong result."""
    try:
        return build()
    except NeedsFloat64:
        with jax.enable_x64(True):
            return build()


@dataclasses.dataclass(frozen=True)
class Job:
    """`plan.times` is `times`, then the horizon, repeated up to a length that programs share."""

    plan: Plan
    times: np.ndarray
    policies: dict[str, Policy]
    groups: list[tiles.Group]
    seed: int
    keep: Keep
    double: bool
    devices: Devices
    backend: BackendName
    engine: str

    @classmethod
    def of(
        cls,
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
    ) -> "Job":
        def build() -> Job:
            plan = Plan.of(environment, horizon, runs, choose, pull, times, record, stop, actions)
            return cls.of_plan(plan, named, seed, engine, keep, backend, few_times=times is not None)

        named = labelled(policies)
        return in_enough_precision(build)

    @classmethod
    def of_plan(
        cls,
        plan: Plan,
        policies: Policies,
        seed: int,
        engine: str,
        keep: Keep,
        backend: BackendName,
        *,
        few_times: bool,
    ) -> "Job":
        if keep not in ("runs", "statistics"):
            raise ValueError(f'keep is {keep!r:.80}; give "runs" or "statistics".')
        check_backend(backend)
        named = labelled(policies)
        prepared = [plan.prepare(policy) for policy in named.values()]
        groups = tiles.group_policies(prepared, [plan.engine_for(policy, engine) for policy in prepared])
        stops = np.union1d(plan.times, plan.horizon)
        length = 8 if few_times and len(stops) <= 8 else -(-len(stops) // DEFAULT_TIMES) * DEFAULT_TIMES
        padded = dataclasses.replace(plan, times=np.pad(stops, (0, length - len(stops)), "edge"))
        job = cls(
            padded,
            plan.times,
            named,
            groups,
            whole("seed", seed, 0, 2**32 - 1),
            keep,
            is_double(),
            local_devices(),
            backend,
            engine,
        )
        for group in groups:
            with jax.enable_x64(job.is_double(group)):
                job.equip(group)
        job._check_records()
        return job

    def _check_records(self) -> None:
        labels = list(self.policies)
        for name, first in self.groups[0].records.items():
            for group in self.groups:
                if group.records[name].shape != first.shape:
                    raise ValueError(
                        f"The record {name!r} has shape {first.shape} under {labels[0]}, and "
                        f"{group.records[name].shape} under {labels[group.members[0]]}; simulate them apart."
                    )

    @functools.cached_property
    def measures(self) -> dict[str, jax.ShapeDtypeStruct]:
        """Each kind of regret and each record, with the shape and type of its value for one run at one time."""
        measures = dict.fromkeys(self.plan.environment.regret_kinds, jax.ShapeDtypeStruct((), float))
        for name in self.plan.watch.names if self.plan.watch else ():
            dtype = np.result_type(*(group.records[name].dtype for group in self.groups))
            measures[name] = jax.ShapeDtypeStruct(self.groups[0].records[name].shape, dtype)
        return measures

    def equip(self, group: tiles.Group) -> None:
        """Give a group its back end and its width."""
        sample = tiles.Tile(group, 0, 1).lanes(self.plan, self.stream)
        group.code, group.records = inspect_code(self.plan, group.policies[0], group.engine)
        size = group.policies[0].unpack().working_size(self.plan.game)
        obstacle = functools.partial(known_obstacle, group.code)
        group.driver = choose_driver(group.engine, self.backend, self.devices[0], sample, size, obstacle)
        group.width = tiles.best_width(group, self.plan, self.devices)

    @property
    def stream(self) -> Stream:
        """The words of `jax.random.key(seed)`."""
        return Stream(np.zeros((), np.uint32), np.asarray(self.seed, np.uint32))  # pyright: ignore[reportArgumentType]

    @property
    def final_slot(self) -> int:
        """Where the horizon first stands in `plan.times`. A leaping run does not fill the records of its repeats."""
        return int(np.searchsorted(self.plan.times, self.plan.horizon))

    @property
    def reduces_on_device(self) -> bool:
        """A CPU's arrays are on the host already, and a TPU has no float64 to add in."""
        return cards.architecture(self.devices[0]) is not None

    def is_double(self, group: tiles.Group) -> bool:
        return self.double or self.plan.needs_64_bits(group.engine)

    def tiles(self) -> Iterator[tiles.Tile]:
        for group in self.groups:
            yield from tiles.cut(group, self.plan)

    def drivers(self) -> list[Driver]:
        """Each policy's engine and back end."""
        by_place = {place: group.driver for group in self.groups for place in group.members}
        return [by_place[place] for place in range(len(self.policies))]

    def engines(self) -> list[str]:
        return [driver.engine for driver in self.drivers()]
