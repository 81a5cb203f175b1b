"""Tune a policy's constants with an optax optimiser."""

import contextlib
import functools
import itertools
import math
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxbandits.actions import Allowed
from jaxbandits.backends.choice import BackendName
from jaxbandits.checks import require, whole
from jaxbandits.environments import Environment
from jaxbandits.execution.job import in_enough_precision
from jaxbandits.execution.pieces import POLICY_FAULTS
from jaxbandits.execution.progress import progress_bar
from jaxbandits.files import exclusive
from jaxbandits.numerics.floats import is_double
from jaxbandits.policies import Policy
from jaxbandits.pytrees import with_numbers
from jaxbandits.records.watch import Record
from jaxbandits.tuning.checkpoint import Checkpoint, Position
from jaxbandits.tuning.descent import Descent, State
from jaxbandits.tuning.estimators import MOST_FOR_PAIRS, Estimation, Estimator
from jaxbandits.tuning.evaluation import Evaluation, interval
from jaxbandits.tuning.objectives import Objective, ObjectiveName
from jaxbandits.tuning.problems import Prior, Problem, Problems
from jaxbandits.tuning.result import Landscape, Tuning, history_of
from jaxbandits.tuning.schedule import STAGE, Schedule, Setting, Step, joined

if TYPE_CHECKING:
    import optax

_FIRST_RUNS = 256
# The final comparison has this many times the last step's runs.
_EVALUATION = 16


def tune(
    policy: Policy,
    environment: Environment | Prior | Sequence[Environment | Prior],
    *,
    horizon: int | Sequence[int],
    params: str | Sequence[str] | None = None,
    choose: int = 1,
    pull: int | None = None,
    actions: Allowed = None,
    seed: int = 0,
    objective: ObjectiveName = "mean",
    tail: float = 0.05,
    risk_aversion: float = 0.1,
    record: str | Record | None = None,
    steps: int | None = None,
    runs: int | None = None,
    tolerance: float | None = None,
    budget: float = 2e10,
    optimizer: "optax.GradientTransformation | None" = None,
    estimator: Estimator = "auto",
    width: float | None = None,
    backend: BackendName = "auto",
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Tuning:
    """Minimise the real policy's regret over its constants.

    The optimiser sees the gradient of log(objective) in about log(constant), so its settings do
    not depend on the scale of either. Its runs double whenever noise hides its gain. The result is
    the mean of the end of its path, compared with the start on fresh seeds. If that shows no gain,
    there is a warning.

    Args:
        policy: The policy to start from.
        environment: One instance, a batch, or a prior `key -> instance` to draw from; or a list of these.
        horizon: One, or a list. Every environment is played at every horizon, and a gain of 1% counts
            the same in each.
        params: Such as `["scale", "c"]` or `"f.weights"`; "f" is every constant under f. By default
            the policy's `default_params`.
        choose, pull: As in `simulate`.
        seed: Fixes all of the runs, and so the result.
        steps: A fixed number of steps, in place of stopping by `tolerance`.
        runs: A fixed number of runs in a step, shared out among the instances.
        tolerance: Stop when 20 steps gain less than this share of the objective, noise included. By
            default 0.003 for up to 8 constants, and 0.001 for more, whose gains come slowly.
        budget: The arms times the rounds simulated, past which the runs do not grow and tuning stops. The
            default is about two minutes of one core. A policy of over 32 numbers counts in proportion.
        optimizer: By default Adam, whose steps shrink as the runs grow.
        checkpoint: A folder in which progress is saved. The same call resumes from it.
        progress: Whether to show a progress bar.
        actions, objective, tail, risk_aversion, record, estimator, width, backend: As in `expected_regret`.

    Returns:
        A `Tuning`, with the tuned `policy`, the objective before and after, and the optimiser's path.

    >>> import jaxbandits as jb
    >>> tuning = tune(jb.UCB1(), jb.Bernoulli([0.7, 0.5]), horizon=1000, steps=20, runs=64)
    >>> tuning.improved, tuning.policy.scale < 1
    (True, True)

    Reference: Polyak and Juditsky (1992), https://doi.org/10.1137/0330046, on averaging;
    Byrd, Chin, Nocedal and Wu (2012) on growing the sample.
    """
    seed = whole("seed", seed, 0, 2**32 - 1)
    steps = None if steps is None else whole("steps", steps, 1, 10**6)
    runs = None if runs is None else whole("runs", runs, 2, 10**7)
    require(
        "tolerance", tolerance, tolerance is None or 0 < tolerance < 1, "give a share of the objective, between 0 and 1"
    )
    require("budget", budget, 0 < budget < math.inf, "give a positive number of arms times rounds")
    estimation = Estimation(Objective(objective, tail, risk_aversion, record), estimator, width, backend)
    names = [params] if isinstance(params, str) else params
    cases = list(itertools.product(_several("environment", environment), _several("horizon", horizon)))

    def build_problems() -> tuple[Problems, bool]:
        each = [Problem.of(policy, x, (n, choose, pull, actions), names, estimation) for x, n in cases]
        return Problems(each), is_double()

    problems, double = in_enough_precision(build_problems)
    with jax.enable_x64(double):
        problems, batches = _in_batches(problems, runs)
        most_batches = batches if runs else 10**6
        for_steps, for_evaluation = jax.random.split(jax.random.key(seed))
        evaluation = Evaluation(problems, for_evaluation, _EVALUATION * most_batches)
        scale, weights = evaluation.scale_and_weights()
        problems = evaluation.with_implied_bounds()
        descent = Descent(problems, weights, optimizer or _adam(problems), for_steps, most_batches)
        work = problems.simulations * problems.total(lambda problem: problem.work)
        tolerance = tolerance or (0.003 if len(problems.parameters.start) <= MOST_FOR_PAIRS else 0.001)
        schedule = Schedule(steps, tolerance, budget / work, runs is None, optimizer is None, width is None)

        with contextlib.ExitStack() as stack:
            saved = None
            if checkpoint is not None:
                folder = Path(checkpoint).expanduser()
                stack.enter_context(exclusive(folder))
                options = {"seed": seed, "params": problems.parameters.names, "steps": steps, "runs": runs}
                options |= {"objective": str(estimation.objective), "estimator": estimator, "width": width}
                saved = Checkpoint(folder, descent, options | {"tolerance": tolerance, "budget": budget})
            report = stack.enter_context(progress_bar(1, "tuning", shown=progress))
            end = _descend(descent, schedule, Setting(batches), scale, saved, report)

        tuning = _conclude(policy, descent, evaluation, schedule, end)
    if not tuning.improved:
        warnings.warn(f"Tuning did not help: the objective changed by {tuning.change}.", stacklevel=2)
    return tuning


def _several(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) else [value]
    if not values:
        raise ValueError(f"{name} is empty; give at least one.")
    return values


def _in_batches(problems: Problems, runs: int | None) -> tuple[Problems, int]:
    """The problems with a batch's runs set, and the batches in the first step."""
    objective, count = problems.estimation.objective, len(problems.parameters.start)
    # Small batches spread over many cores, but each must outweigh the cost of a call.
    size = 64 if sum(x.plan.horizon * x.working_size for x in problems.each) >= 5000 else 256
    # A batch finds its own worst runs or worst instance, and needs enough runs to do so.
    if objective.tail_weight:
        size = max(size, math.ceil(8 / objective.tail))
    if objective.name == "worst":
        size = max(size, _FIRST_RUNS)
    if runs is not None:
        batches = max(runs // size, 1)
        return problems.with_runs(math.ceil(runs / batches)), batches
    # A direction tells of one constant's worth, however many there are.
    wanted = _FIRST_RUNS * (math.sqrt(count) if problems.estimation.method(count) == "directions" else 1)
    return problems.with_runs(size), math.ceil(wanted / size)


def _adam(problems: Problems) -> "optax.GradientTransformation":
    import optax

    # Noise moves every constant at each step, so many constants take shorter ones.
    return optax.adam(0.25 / math.sqrt(min(len(problems.parameters.start), 32)), b1=0.8, b2=0.95)


def _descend(
    descent: Descent,
    schedule: Schedule,
    setting: Setting,
    scale: float,
    checkpoint: Checkpoint | None,
    report: Callable[[float], None],
) -> Position:
    """Take steps until the schedule stops, from where the checkpoint left off."""
    state = descent.start(scale)
    position = checkpoint.load(state) if checkpoint else None
    if position is None:
        setting = schedule.first(setting, functools.partial(descent.trial, state))
        position = _advance(descent, schedule, state, setting, None)
    try:
        shown = 0.0
        while not position.setting.stop:
            position = _advance(descent, schedule, *position)
            done = schedule.share_done(position.history)
            report(done - shown)
            shown = done
            if checkpoint:
                checkpoint.save(position)
    finally:
        if checkpoint:
            checkpoint.save(position, now=True)
    report(1)
    return position


def _advance(descent: Descent, schedule: Schedule, state: State, setting: Setting, history: Step | None) -> Position:
    """One step further, or on an accelerator to the end of the stage."""
    taken = 0 if history is None else len(history.point)
    state, new = descent.advance(state, setting, taken + 1, min(STAGE - taken % STAGE, schedule.most_steps - taken))
    for row in np.flatnonzero(~np.isfinite(new.gradient).all(1))[:1]:
        constants = descent.coordinates.vector(new.point[row])
        raise ValueError(
            f"The gradient is not finite at step {taken + row + 1}, near {np.array2string(constants, threshold=8)}. "
            f"There a record is NaN, a probability has no derivative, or the policy {POLICY_FAULTS}. "
            "Declare its constants' domains with jb.constant."
        )
    history = new if history is None else joined([history, new])
    return Position(state, schedule.after(setting, history), history)


def _conclude(policy: Policy, descent: Descent, evaluation: Evaluation, schedule: Schedule, end: Position) -> Tuning:
    """Compare the end of the path with its start, on fresh runs."""
    problems, weights, history = descent.problems, descent.weights, end.history
    parameters, count = problems.parameters, _EVALUATION * end.setting.batches
    vector = descent.coordinates.vector(schedule.average(history, end.state.point))
    before, after = (evaluation.checked_samples(x, count) for x in (parameters.start, vector))
    found = {name: value[()] for name, value in parameters.split(vector).items()}

    def evaluate(vectors: np.ndarray) -> np.ndarray:
        return np.array([interval(evaluation.samples(x, 2 * history.batches[0]), weights).mean for x in vectors])

    path = parameters.split(descent.coordinates.vector(history.point.astype(float)))
    runs = history.batches * problems.total(lambda _: 1)
    batches = problems.simulations * int(history.batches.sum()) + 2 * count
    # Defaults that depend on the game are kept as they were tuned with, if there was only one game.
    base = parameters.policy.unpack() if len(problems.each) == 1 else policy
    return Tuning(
        start=policy,
        candidate=with_numbers(base, found),
        found=found,
        objective=str(problems.estimation.objective),
        before=interval(before, weights),
        after=interval(after, weights),
        change=interval([new - old for new, old in zip(after, before, strict=True)], weights),
        history=history_of({**path, "objective": history.objective.astype(float), "runs": runs}),
        horizon=max(problem.plan.horizon for problem in problems.each),
        rounds=batches * problems.total(lambda problem: problem.plan.horizon),
        backend=", ".join(sorted({backend.name for backend in problems.backends})),
        stopped=str(end.setting.stop),
        landscape=Landscape(parameters, jax.enable_x64(is_double())(evaluate)),
    )
