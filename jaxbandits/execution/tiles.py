"""Cut a sweep into tiles: batches of lanes that share a compiled program."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandits.backends.choice import REFERENCE, xla_backend
from jaxbandits.backends.cpu.tiling import TURN_WIDTH, cpu_width, even_width
from jaxbandits.engines.driver import Driver, Engine
from jaxbandits.engines.lanes import Lanes
from jaxbandits.engines.plan import Plan
from jaxbandits.numerics.keys import Stream
from jaxbandits.pytrees import Packed, stack

Devices = Sequence[Any]

_CPU_BYTES = 2**27
# Leaping runs take turns in the vector lanes, and this many keep them full until near the end.
_CPU_LEAPERS = 8 * TURN_WIDTH
# An accelerator's time goes on launching kernels until each has about this many entries.
_ACCELERATOR_ENTRIES = 2**23
# An H100 runs about this many threads at once, so smaller tiles leave room for others.
_CARD_LANES = 2**16
_MOST_SHARING = 16
# However long its arrays, a tile of a kernel with a warp for each run needs about this many to fill an H100.
_MIN_WARPS = 2**12
# A job this short on a CPU takes the usual width, so that jobs of many sizes share one compiled program.
_NEGLIGIBLE_SECONDS = 0.05
_SECONDS_AN_ENTRY = 5e-9
# What the intermediate arrays of a round take, for each entry that the policy works on.
_WORKING_BYTES = 160


@dataclasses.dataclass(eq=False)
class Group:
    """Policies that differ only in numbers, with their places in the user's list.

    `code` stands for whatever the user wrote of them and of the environment.
    """

    number: int
    driver: Driver
    members: list[int]
    policies: list[Packed]
    code: str = ""
    records: dict[str, jax.ShapeDtypeStruct] = dataclasses.field(default_factory=dict)
    width: int = 1

    @property
    def engine(self) -> Engine:
        return self.driver.engine

    def leave_the_kernel(self, device: Any) -> None:
        self.driver = Driver(self.engine, xla_backend(device))


class Tile(NamedTuple):
    """Lanes `first` up to `last` of a group, which counts through members, instances and runs."""

    group: Group
    first: int
    last: int

    @property
    def name(self) -> str:
        return f"{self.group.number}-{self.first}"

    def positions(self, plan: Plan) -> tuple[np.ndarray, ...]:
        """Each lane's member of the group, instance and run."""
        return np.unravel_index(np.arange(self.first, self.last), (len(self.group.members), plan.instances, plan.runs))

    def lanes(self, plan: Plan, stream: Stream) -> Lanes:
        """The tile's inputs, padded to the group's width with copies of its last lane."""
        member, instance, run = (np.pad(x, (0, self.group.width - len(x)), "edge") for x in self.positions(plan))
        return plan.lanes(
            stack(self.group.policies[member[0] : member[-1] + 1]), stream, member - member[0], instance, run
        )


def group_policies(policies: Sequence[Packed], engines: Sequence[Engine]) -> list[Group]:
    groups: dict[object, Group] = {}
    for place, (policy, engine) in enumerate(zip(policies, engines, strict=True)):
        kind = engine, jax.tree.structure(policy), tuple(np.shape(number) for number in policy.numbers)
        group = groups.setdefault(kind, Group(len(groups), Driver(engine, REFERENCE), [], []))
        group.members.append(place)
        group.policies.append(policy)
    return list(groups.values())


def lane_count(group: Group, plan: Plan) -> int:
    return len(group.members) * plan.instances * plan.runs


def cut(group: Group, plan: Plan) -> Iterator[Tile]:
    lanes = lane_count(group, plan)
    return (Tile(group, first, min(first + group.width, lanes)) for first in range(0, lanes, group.width))


def share_a_card(groups: Sequence[Group]) -> bool:
    """Whether a tile of each of these groups should be played at once, in one kernel."""
    in_kernels = all(group.driver.backend.architecture is not None for group in groups)
    return in_kernels and len(groups) <= _MOST_SHARING and sum(group.width for group in groups) <= _CARD_LANES


def workers(devices: Devices) -> int:
    """How many tiles to run at once. XLA does not spread a small round over a CPU's cores."""
    if devices[0].platform != "cpu":
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // len(devices), 1)


def lane_bytes(group: Group, plan: Plan) -> int:
    """Roughly the device memory that one lane takes, with a copy of all that it stores."""
    policy, game = group.policies[0].unpack(), plan.game
    recorded = sum(value.size for value in group.records.values())
    stored = policy.stored_size(game) + 2 * len(plan.times) * (game.arms + recorded)
    return (policy.working_size(game) * _WORKING_BYTES + stored * 8) * (2 if plan.needs_64_bits(group.engine) else 1)


def best_width(group: Group, plan: Plan, devices: Devices) -> int:
    """The lanes in a tile, on which results do not depend."""
    size, lanes = group.policies[0].unpack().working_size(plan.game), lane_count(group, plan)
    at_once = workers(devices) * jax.process_count() * len(devices)
    if devices[0].platform != "cpu":
        memory = (devices[0].memory_stats() or {}).get("bytes_limit", 2**33)
        most = max(_ACCELERATOR_ENTRIES // size, _MIN_WARPS if group.driver.backend.layout == "warp" else 0)
        most = min(most, memory // 3 // lane_bytes(group, plan))
        return even_width(lanes, most, at_once) * len(devices)
    most = cpu_width(size)
    if group.engine == "leap" and most >= TURN_WIDTH:
        most = _CPU_LEAPERS
    most = min(most, _CPU_BYTES // lane_bytes(group, plan))
    usual = even_width(most, most, 1)
    # Nothing is known of what a user's code costs.
    is_short = not group.code and usual * size * plan.horizon * _SECONDS_AN_ENTRY < _NEGLIGIBLE_SECONDS
    return (usual if is_short else even_width(lanes, most, at_once)) * len(devices)
