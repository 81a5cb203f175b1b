"""Choose the runs, the step size and the end from what the steps so far have shown.

Steps come in stages. Between the mean points of two stages, the gradients say how much the
objective fell, and their scatter says how much of that could be noise. While the gain stands out,
nothing changes. Once it does not, the runs double and the steps shrink, until both are negligible.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

STAGE = 20
MOST_STEPS = 1000
# Differences give the gradient of the objective plus the harm that their perturbations do, so the
# optimiser would trade a real gain for less harm. It must stay as small as the gains that are sought.
HARM = 0.004

_WILD_HARM = 0.15
_LEAST_RADIUS = 0.02
_FEWEST_STAGES = 3
_SLOWING = 0.7
_SLOWEST = 0.1
# The most for rate * radius.
_FASTEST = 2.0
# The first runs grow, up to this many times, until a step's squared gradient is this share of its variance.
_MOST_FIRST_GROWTH = 3
_FIRST_SIGNAL = 0.25


class Step(NamedTuple):
    """One step, or with a leading axis several. `gradient` and `harm` are shares of the objective's scale."""

    point: Any
    objective: Any
    gradient: Any
    harm: Any
    batches: Any


class Setting(NamedTuple):
    """A stage's batches a step. `rate` multiplies the steps, and `radius` both them and the perturbations."""

    batches: int
    rate: float = 1.0
    radius: float = 1.0
    stop: str | None = None
    """Why to stop, if the time has come."""


def joined(parts: list[Step]) -> Step:
    return Step(*map(np.concatenate, zip(*parts, strict=True)))


def _stage(history: Step, back: int) -> Step:
    end = len(history.point) - back * STAGE
    return jax.tree.map(lambda column: column[end - STAGE : end].astype(float), history)


def _radius(radius: float, harm: np.ndarray) -> float:
    """The harm grows as the radius squared. Only a clear departure from its target counts."""
    mean, error = harm.mean(), harm.std() / np.sqrt(len(harm))
    nearest = np.clip(HARM, mean - 2 * error, mean + 2 * error)
    factor = np.sqrt(HARM / np.clip(nearest, HARM / 4, HARM * 16))
    return float(np.clip(radius * factor, _LEAST_RADIUS, 1))


@dataclasses.dataclass(frozen=True)
class Schedule:
    """`steps` is None unless the user fixed it. `budget` is the batches that all the steps may play."""

    steps: int | None
    tolerance: float
    budget: float
    adapts_runs: bool
    adapts_rate: bool
    adapts_radius: bool

    @property
    def most_steps(self) -> int:
        return self.steps or MOST_STEPS

    def share_done(self, history: Step) -> float:
        """At least this much of the work is behind."""
        by_steps = len(history.point) / self.most_steps
        return by_steps if self.steps else min(max(by_steps, history.batches.sum() / self.budget), 1)

    def first(self, setting: Setting, trial: Callable[[Setting, int], Step]) -> Setting:
        """The first stage's setting, from `trial(setting, count)`, which takes steps that do not move."""
        still = setting._replace(rate=0.0)
        # A large network's perturbations add up, and can be too wild to tell anything.
        while self.adapts_radius and still.radius > _LEAST_RADIUS and trial(still, 1).harm[0] > _WILD_HARM:
            still = still._replace(radius=max(still.radius / 2, _LEAST_RADIUS))
        setting = setting._replace(radius=still.radius)
        if self.most_steps < 2 * STAGE:
            return setting

        steps = trial(still, STAGE // 2)
        if self.adapts_radius:
            setting = setting._replace(radius=_radius(setting.radius, steps.harm))
        variance = steps.gradient.var(0, ddof=1).sum()
        signal = np.square(steps.gradient.mean(0)).sum() - variance / len(steps.gradient)
        if self.adapts_runs and signal < _FIRST_SIGNAL * variance:
            wanted = _FIRST_SIGNAL * variance / max(signal, _FIRST_SIGNAL * variance / _MOST_FIRST_GROWTH)
            affordable = self.budget / (self.steps or 2 * _FEWEST_STAGES * STAGE)
            setting = setting._replace(batches=int(max(min(wanted * setting.batches, affordable), setting.batches)))
        return setting

    def after(self, setting: Setting, history: Step) -> Setting:
        """The next step's setting."""
        taken = len(history.point)
        if taken == self.most_steps:
            return setting._replace(stop="steps")
        if taken % STAGE:
            return setting
        last = _stage(history, 0)
        if self.adapts_radius:
            setting = setting._replace(radius=_radius(setting.radius, last.harm))
        if taken == STAGE:
            return setting

        previous = _stage(history, 1)
        moved = last.point.mean(0) - previous.point.mean(0)
        gain = -moved @ (last.gradient.mean(0) + previous.gradient.mean(0)) / 2
        noise = np.abs(moved) @ last.gradient.std(0) / np.sqrt(STAGE)
        may_stop = self.steps is None and taken >= _FEWEST_STAGES * STAGE
        if may_stop and max(gain, noise) < self.tolerance:
            return setting._replace(stop="converged")

        # What a batch more in each step would take out of the budget: to the end, if that is known.
        affordable = (self.budget - history.batches.sum()) / (max(self.steps - taken, 1) if self.steps else STAGE)
        if may_stop and affordable < setting.batches:
            return setting._replace(stop="budget")
        if gain > 2 * noise and self.adapts_rate:
            return setting._replace(rate=min(2 * setting.rate, _FASTEST / setting.radius))
        if gain > noise:
            return setting
        if may_stop and not self.adapts_runs and (setting.rate == _SLOWEST or not self.adapts_rate):
            return setting._replace(stop="noise")
        if self.adapts_runs and noise > self.tolerance:
            setting = setting._replace(batches=int(np.clip(affordable, setting.batches, 2 * setting.batches)))
        return setting._replace(rate=max(setting.rate * _SLOWING, _SLOWEST)) if self.adapts_rate else setting

    def average(self, history: Step, last: np.ndarray) -> np.ndarray:
        """The result: the mean of the end of the path, in which a point counts by its runs."""
        count = max(self.steps // 3, 1) if self.steps else 3 * STAGE // 2
        points = np.vstack([history.point[1:], last])
        return np.average(points[-count:].astype(float), 0, history.batches[-count:])
