"""A batch of runs, and what every engine does with one.

A lane is one run of one instance under one policy's constants. In a batch, every array has the
lanes on its last axis. A kernel's thread holds a single lane, with no such axis.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.backends.batch import map_runs
from jaxbandits.environments import Environment
from jaxbandits.environments.base import Tally
from jaxbandits.game import Game
from jaxbandits.numerics.arms import total
from jaxbandits.numerics.keys import Stream
from jaxbandits.numerics.ranking import tie_breakers
from jaxbandits.policies import Policy
from jaxbandits.pytrees import Packed
from jaxbandits.records.watch import Watch


class Lanes(eqx.Module):
    """The inputs of a batch. The environment has a lane axis only if `instances_differ`."""

    policy: Packed
    environment: Packed
    instance: Array
    run: Array
    stream: Stream
    horizon: Array
    times: Array
    watch: Packed
    actions: Packed
    choose: int = eqx.field(static=True)
    pull: int = eqx.field(static=True)
    arms: int = eqx.field(static=True)
    instances_differ: bool = eqx.field(static=True)

    @property
    def own(self) -> dict[str, Any]:
        """The fields that have a lane axis."""
        return {
            name: getattr(self, name)
            for name in ("policy", "instance", "run", "stream", *["environment"] * self.instances_differ)
        }

    def with_own(self, own: dict[str, Any]) -> "Lanes":
        return dataclasses.replace(self, **own)


class Randomness(NamedTuple):
    """A run's randomness. Nothing in it depends on the policy, which makes comparisons paired."""

    priority: Array
    rewards: Stream
    select: Stream
    update: Stream
    pulls: Stream
    set_priority: Array | None = None


class Lane(NamedTuple):
    """One run's unchanging parts."""

    policy: Policy
    environment: Environment
    game: Game
    randomness: Randomness
    watch: Watch | None

    @property
    def origin(self) -> Any:
        """What the environment subtracts from its rewards."""
        return 0 if self.game.rewards.origin is None else self.game.rewards.origin

    def regrets(self, kept: "Snapshot", t: Array) -> tuple[Any, ...]:
        """Each kind of regret, from what was kept of the run after t rounds."""
        additive, chosen = self.environment.additive, kept.pulls if kept.chosen is None else kept.chosen
        return (kept.regret,) if additive is None else additive.regrets(kept.tally, chosen, t, self.game)

    def in_policy_units(self, rewards: Array, pulls: Array | int = 1) -> Array:
        """The environment's rewards, or sums of so many, as the policy wants them."""
        scale, units = self.game.rewards, self.policy.reward_units(self.game)
        if units == "unit" and not scale.binary:
            return scale.rescaled(rewards, pulls)
        return rewards + pulls * scale.origin if units == "raw" and scale.origin is not None else rewards


class Snapshot(NamedTuple):
    """What is kept of a run at one time.

    `chosen` is None if it equals `pulls`. `values` are the records that were asked for, and
    `stopped_at` is 0 until a stopping rule ends the run. `regret` is None if it follows from the rest.
    """

    pulls: Array
    chosen: Array | None
    tally: Tally | None
    values: dict[str, Array] | None = None
    stopped_at: Array | None = None
    regret: Array | None = None


class BatchState(NamedTuple):
    """A batch part of the way through: all that a checkpoint has to hold.

    `t` is one number, or one a lane. `records` has a leading axis of times.
    """

    t: Array
    randomness: Randomness
    runs: Any
    records: Snapshot


def draw_randomness(lanes: Lanes) -> Randomness:
    """Each lane's randomness, which depends only on the key, its instance and its run."""

    def draw(stream: Stream, instance: Array, run: Array) -> Randomness:
        own = stream.branch(instance).at(run)
        # These lie far enough apart for each to have a branch for every arm.
        ties, rewards, select, update, pulls = (own.branch(purpose << 28) for purpose in range(1, 6))
        sets = (actions := lanes.actions.unpack()) and actions.sets
        set_priority = tie_breakers(ties.branch(1), len(sets)) if sets else None
        return Randomness(tie_breakers(ties, lanes.arms), rewards, select, update, pulls, set_priority)

    return map_runs(draw)(lanes.stream, lanes.instance, lanes.run)


def each_lane(function: Callable[..., Any], lanes: Lanes, randomness: Randomness, *args: Any) -> Any:
    """Map `function(lane, *args)` over the lanes."""

    def for_one(
        constants: Packed, packed: Packed, instance: Array, randomness: Randomness, args: tuple[Any, ...]
    ) -> Any:
        environment = packed.unpack()
        if not environment.copied_to_lanes:
            environment = environment.instance(instance)
        game = Game(
            lanes.arms,
            lanes.choose,
            lanes.pull,
            lanes.horizon,
            environment.rewards,
            randomness.priority,
            actions=lanes.actions.unpack(),
            set_priority=randomness.set_priority,
        )
        return function(Lane(constants.unpack(), environment, game, randomness, lanes.watch.unpack()), *args)

    inputs = lanes.policy, lanes.environment, lanes.instance, randomness, args
    if jnp.ndim(lanes.run) == 0:
        return for_one(*inputs)
    return map_runs(for_one, (-1, -1 if lanes.instances_differ else None, -1, -1, -1))(*inputs)


def blank_records(lanes: Lanes, counts: Snapshot) -> Snapshot:
    return jax.tree.map(lambda x: jnp.zeros((len(lanes.times), *x.shape), x.dtype), counts)


def measure(lanes: Lanes, state: BatchState) -> dict[str, Array]:
    """Each kind of regret and each record, with the times on its first axis and the lanes on its last."""

    def regret(lane: Lane, t: Array, counts: Snapshot) -> dict[str, Array]:
        chosen = counts.pulls if counts.chosen is None else counts.chosen
        if counts.stopped_at is not None:
            t = jnp.where(counts.stopped_at > 0, counts.stopped_at, t)
        # A repeated arm, or one that does not exist, leaves the count short.
        complete = total(chosen) == t * lane.game.choose
        regrets = lane.regrets(counts, t)
        kinds = lane.environment.regret_kinds
        return {kind: jnp.where(complete, value, jnp.nan) for kind, value in zip(kinds, regrets, strict=True)}

    def at_one_time(t: Array, counts: Snapshot) -> dict[str, Array]:
        return each_lane(lambda lane, counts: regret(lane, t, counts), lanes, state.randomness, counts)

    return jax.vmap(at_one_time)(lanes.times, state.records._replace(values=None)) | (state.records.values or {})
