"""Reduce each finished tile to a piece of the result, and put the pieces together."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.backends.versions import FEWEST_LANES
from jaxbandits.engines.diagnosis import diagnose
from jaxbandits.engines.lanes import Snapshot
from jaxbandits.engines.mistakes import has_users_code
from jaxbandits.engines.plan import Plan
from jaxbandits.environments.adversarial import Adversary
from jaxbandits.execution.cells import cell_sums, compute_cell_moments
from jaxbandits.execution.job import Job
from jaxbandits.execution.memory import available_bytes
from jaxbandits.execution.tiles import Tile
from jaxbandits.ops import in_listed_order

Piece = dict[str, np.ndarray]
"""Arrays with a row for each lane, and `sum_` arrays with one for each (policy, instance) cell."""

# Compiled code reports these by a NaN regret.
POLICY_FAULTS = (
    "chose an arm twice or one that does not exist, had a NaN index, or gave probabilities that do not sum to 1"
)


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: Any


def _own_axes(job: Job, name: str) -> dict[str, int]:
    """A vector with an entry for each arm, or for each chosen arm, is labelled so."""
    shape, plan = job.measures[name].shape, job.plan
    known = {(plan.choose,): "slot"} if name in ("recommendation", "arms", "rewards") else {}
    known = {(plan.environment.arms,): "arm"} | known
    return {known[shape]: shape[0]} if shape in known else {f"{name}_{axis}": size for axis, size in enumerate(shape)}


def variables(job: Job) -> dict[str, Variable]:
    """The result's variables."""
    plan, kept = job.plan, {}
    run, time, arm = {"run": plan.runs}, {"time": len(job.times)}, {"arm": plan.environment.arms}
    for name, value in job.measures.items():
        own, dtype = _own_axes(job, name), {"b": bool, "f": np.float64}.get(value.dtype.kind, np.int64)
        if job.keep == "runs":
            kept[name] = run | time | own, dtype
        else:
            # A record's mean can be large beside its differences, which float32 would blur.
            kept[f"{name}_mean"] = kept[f"{name}_std"] = time | own, np.float32 if _is_regret(job, name) else np.float64
            if not _is_regret(job, name):
                kept[f"{name}_count"] = time | own, np.int32
            kept[f"final_{name}"] = run | own, dtype
    if job.keep == "runs":
        kept |= {"pulls": (time | arm, np.float64), "final_pulls": (run | arm, np.int64)}
    else:
        kept["mean_final_pulls"] = arm, np.float64
    if isinstance(plan.environment, Adversary):
        kept["strong_regret"] = kept["weak_regret"] = time, np.float64
    if plan.watch and plan.watch.stop is not None:
        kept |= {"stopped": (run, bool), "stopping_time": (run, np.int64)}
    cell = {"policy": len(job.policies), "instance": plan.instances}
    return {
        name: Variable((*cell, *axes), (*cell.values(), *axes.values()), dtype) for name, (axes, dtype) in kept.items()
    }


def _is_regret(job: Job, name: str) -> bool:
    return name in job.plan.environment.regret_kinds


def is_whole(job: Job, result: Any) -> bool:
    """Whether a dataset has all of the job's variables in full, as a selection from it would not.

    The records' counts are optional, since earlier releases did not store them.
    """
    optional = {f"{name}_count" for name in job.measures}
    required = {name: variable.shape for name, variable in variables(job).items() if name not in optional}
    return all(name in result and result[name].shape == shape for name, shape in required.items())


def result_bytes(job: Job) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for _, shape, dtype in variables(job).values())


def check_fits(job: Job, *, will_save: bool = False) -> None:
    """Raise `MemoryError` if the result does not fit. With `will_save`, count the copy that `save` makes too."""
    needed, free = result_bytes(job) * (2 if will_save else 1), available_bytes()
    if needed > 0.8 * free:
        remedy = 'keep="statistics", fewer times=' if job.keep == "runs" else "fewer times="
        subject = "The result, with the copy that saving makes," if will_save else "The result"
        raise MemoryError(
            f"{subject} would take {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of memory is free. "
            f"Use {remedy}, or split the sweep."
        )


def _check_sound(job: Job, tile: Tile, regret: Array, records: Snapshot) -> None:
    count = tile.last - tile.first
    if not np.isnan(_final(regret, job)[:count]).any():
        return
    slot, lane = np.argwhere(np.isnan(np.asarray(regret)[:, :count]))[0].tolist()
    member, instance, run = (positions[lane] for positions in tile.positions(job.plan))
    label, time = list(job.policies)[tile.group.members[member]], int(job.plan.times[slot])
    place = f"of run {run} of instance {instance}, {label}"
    alone = Tile(dataclasses.replace(tile.group, width=FEWEST_LANES), tile.first + lane, tile.first + lane + 1)
    if found := diagnose(tile.group.driver, alone.lanes(job.plan, job.stream), time):
        raise ValueError(f"In round {found[0]:,} {place} {found[1]}. jb.Stepper replays it with numbers.")
    cause = POLICY_FAULTS
    if any(np.isnan(np.asarray(tally)[slot, ..., lane]).any() for tally in jax.tree.leaves(records.tally)):
        cause = f"was offered a reward or mean that is NaN or outside the environment's range=, or {cause}"
    elif job.plan.environment.additive is None and has_users_code(job.plan.environment):
        cause = f"was given a NaN regret, or a reward that the environment's `rewards` do not allow, or {cause}"
    raise ValueError(f"By round {time:,} {place} {cause}.")


def _near(array: Array, job: Job) -> Any:
    """The array where it is cheapest to slice: a GPU keeps it, since moving all of it is what takes time."""
    return array if job.reduces_on_device else np.asarray(array)


def _final(array: Array, job: Job) -> np.ndarray:
    return np.array(_near(array, job)[job.final_slot])


def make_piece(job: Job, tile: Tile, measured: dict[str, Array], records: Snapshot) -> Piece:
    """From arrays that have the times on their first axis and the lanes on their last."""
    count, times, runs = tile.last - tile.first, len(job.times), job.plan.runs
    _check_sound(job, tile, measured["regret"], records)
    layout = tile.first % runs, count, runs

    def sums(array: Any) -> np.ndarray:
        return cell_sums(array, *layout, on_device=job.reduces_on_device)

    def by_lane(array: Any) -> np.ndarray:
        return np.moveaxis(np.asarray(array)[..., :count], -1, 0)

    piece = {}
    for name, values in measured.items():
        if job.keep == "runs":
            piece[name] = by_lane(values)[:, :times]
            if _is_regret(job, name):
                piece[f"sum_{name}"] = sums(values)[:, :times]
        else:
            piece[f"final_{name}"] = by_lane(_final(values, job))
            moments = compute_cell_moments(values, *layout, on_device=job.reduces_on_device)
            for suffix, rows in zip(("_count", "", ".deviations"), moments, strict=True):
                piece[f"sum_{name}{suffix}"] = rows[:, :times]
    if records.stopped_at is not None:
        stopped_at = by_lane(_final(records.stopped_at, job))
        piece |= {"stopped": stopped_at > 0, "stopping_time": np.where(stopped_at > 0, stopped_at, job.plan.horizon)}
    if job.keep == "runs":
        piece["final_pulls"] = by_lane(_final(records.pulls, job))
        piece["sum_pulls"] = sums(records.pulls)[:, :times]
    else:
        piece["sum_mean_final_pulls"] = sums(_near(records.pulls, job)[job.final_slot])
    if isinstance(job.plan.environment, Adversary) and records.tally is not None:
        piece["sum_advantages"] = sums(records.tally.advantages)[:, :times]
    return piece


def _best_totals(plan: Plan, weights: np.ndarray) -> np.ndarray:
    """The largest sum over an allowed set, along the last axis."""
    actions = plan.actions
    if actions is None:
        return np.sort(weights)[..., -plan.choose :].sum(-1)
    priority = in_listed_order(len(actions.sets)) if actions.sets else None
    arms = jnp.vectorize(lambda row: actions.best(row, priority), signature="(k)->(m)")(weights)
    return np.take_along_axis(weights, np.asarray(arms), -1).sum(-1)


def _migrate_moments(sums: Piece, name: str, lane_counts: np.ndarray) -> None:
    """A checkpoint of an earlier release has sums of squares, and no counts for a regret, which is never NaN."""
    if (squares := sums.pop(f"{name}_squares", None)) is not None:
        counts = sums.setdefault(f"{name}_count", (np.ones(squares.T.shape) * lane_counts).T)
        sums[f"{name}.deviations"] = np.maximum(squares - sums[name] ** 2 / np.maximum(counts, 1), 0)


def _compute_between_deviations(earlier: Piece, sums: Piece, name: str) -> np.ndarray:
    """n m / (n + m) (mean_n - mean_m)^2, which joining a cell's `earlier` runs to the first row of `sums` adds."""
    n, m = earlier[f"{name}_count"], sums[f"{name}_count"][0]
    shift = earlier[name] / np.maximum(n, 1) - sums[name][0] / np.maximum(m, 1)
    return n * m / np.maximum(n + m, 1) * shift**2


class Collector:
    """The result's arrays, filled by adding the tiles' pieces in order."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.arrays = {name: np.empty(shape, dtype) for name, (_, shape, dtype) in variables(job).items()}
        self._open_cell: Piece = {}

    def add(self, tile: Tile, piece: Piece) -> None:
        plan = self.job.plan
        member, instance, run = tile.positions(plan)
        policy = np.asarray(tile.group.members[member[0] : member[-1] + 1])[member - member[0]]
        for name in piece.keys() & self.arrays.keys():
            self.arrays[name][policy, instance, run] = piece[name]

        # A cell's runs may continue into the next tile.
        ends = np.flatnonzero(run == plan.runs - 1)
        sums = {
            name.removeprefix("sum_"): rows.astype(np.float64)
            for name, rows in piece.items()
            if name.startswith("sum_")
        }
        if self.job.keep == "statistics":
            for name in self.job.measures:
                _migrate_moments(sums, name, np.diff(np.union1d(ends, len(run) - 1), prepend=-1))
                if self._open_cell:
                    sums[f"{name}.deviations"][0] += _compute_between_deviations(self._open_cell, sums, name)
        for name, earlier in self._open_cell.items():
            sums[name][0] += earlier
        self._open_cell = {name: rows[-1] for name, rows in sums.items() if len(rows) > len(ends)}
        for name, values in self._from_means(
            {name: rows[: len(ends)] / plan.runs for name, rows in sums.items()}
        ).items():
            self.arrays[name][policy[ends], instance[ends]] = values

    def _from_means(self, means: Piece) -> Piece:
        plan = self.job.plan
        values = {name: means[name] for name in ("pulls", "mean_final_pulls") if name in means}
        if self.job.keep == "statistics":
            for name in self.job.measures:
                # A record may be NaN in some runs, which its mean and deviation leave out.
                share = means[f"{name}_count"]
                with np.errstate(divide="ignore", invalid="ignore"):
                    mean, count = means[name] / share, np.round(share * plan.runs)
                    variance = np.where(count > 1, means[f"{name}.deviations"] * plan.runs / (count - 1), np.nan)
                values |= {f"{name}_mean": mean, f"{name}_std": np.sqrt(variance)}
                if not _is_regret(self.job, name):
                    values[f"{name}_count"] = count
        if "advantages" in means:
            best = _best_totals(plan, means["advantages"])
            values |= {"strong_regret": means["regret"], "weak_regret": best * (plan.pull / plan.choose)}
        return values
