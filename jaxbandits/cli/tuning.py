"""The work of `jaxbandits tune` and `jaxbandits reproduce tuning`."""

import functools
import hashlib
import json
import shutil
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import pandas as pd
import typer

from jaxbandits import plot
from jaxbandits.cli.output import write_text
from jaxbandits.execution.specification import specification
from jaxbandits.experiments import learning
from jaxbandits.experiments.experiment import Case, Experiment
from jaxbandits.experiments.reports import panels, save_figure
from jaxbandits.files import encode_path, exclusive
from jaxbandits.policies import Policy
from jaxbandits.tuning.parameters import Parameters
from jaxbandits.tuning.result import Tuning
from jaxbandits.tuning.storage import as_record
from jaxbandits.tuning.tune import tune


def _tune_to_file(path: Path, tuner: Callable[..., Tuning], experiment: Any, overwrite: bool, *, start: str) -> Tuning:
    """Write what `tuner` finds, resuming an interrupted call. `experiment` is all that decides it, as JSON."""
    identity = hashlib.sha256(json.dumps(experiment, sort_keys=True).encode()).hexdigest()
    if path.exists() and not overwrite and identity.encode() not in path.read_bytes():
        raise FileExistsError(f"{path} is from another experiment. Choose another folder, or give --overwrite.")
    checkpoint = path.with_name(f"{path.stem}-{identity:.8}.checkpoint")
    with warnings.catch_warnings():
        # The verdict is printed with the tuning.
        warnings.filterwarnings("ignore", "Tuning did not help")
        tuned = tuner(checkpoint=checkpoint)
    write_text(path, json.dumps({"experiment": identity, "start": start, **as_record(tuned)}))
    shutil.rmtree(checkpoint)
    return tuned


def _lack(policy: Policy, case: Case, params: list[str] | None) -> str | None:
    """Why the policy does not have these constants, or any to tune by default."""
    with jax.enable_x64(case.job.double):
        prepared, game = case.job.plan.prepare(policy), case.job.plan.game
    try:
        Parameters.of(prepared, params or prepared.unpack().default_params(game), game)
    except ValueError:
        return f"lacks one of {params}" if params else "has no constants"
    return None


def tune_experiment(experiment: Experiment, params: list[str] | None, folder: Path, overwrite: bool) -> None:
    """Write `CASE-tuning-N.json` and `.png` for the N-th policy on each case."""
    table = experiment.settings.tune
    options: dict[str, Any] = table.model_dump(exclude_none=True) if table else {}
    if params:
        options["params"] = params
    if experiment.settings.stop is not None:
        raise ValueError("The file has a `stop` rule, but tuning plays every run to the horizon; remove it to tune.")
    with exclusive(folder):
        for case in experiment.cases:
            job, plan = case.job, case.job.plan
            size: dict[str, Any] = {"horizon": plan.horizon, "choose": plan.choose, "pull": plan.pull}
            size["actions"] = plan.actions and (plan.actions.sets or plan.actions.maximise)
            lacks = {label: _lack(policy, case, options.get("params")) for label, policy in job.policies.items()}
            for number, (label, policy) in enumerate(job.policies.items(), 1):
                # If no policy has the constants, `tune` says which they do have.
                if lacks[label] and not all(lacks.values()):
                    typer.echo(f"Skipping {label}, which {lacks[label]}.")
                    continue
                path = folder / encode_path(f"{case.name}-tuning-{number}.json")
                arguments = size | options | {"seed": job.seed, "backend": job.backend}
                tuner = functools.partial(tune, policy, plan.environment, **arguments)
                tuned = _tune_to_file(path, tuner, [specification(job), options], overwrite, start=label)
                typer.echo(f"{case.name}, from {label}:\n{tuned}\n")
                figure, (ax,) = panels(size=(6.4, 4.6))
                plot.tuning(tuned, ax)
                save_figure(figure, path.with_suffix(".png"))
    typer.echo(f"Tunings and figures are in {folder}")


def _table(rows: Iterable[learning.Row], path: Path, caption: str) -> None:
    frame = pd.DataFrame(rows)
    write_text(path, frame.to_csv(index=False, lineterminator="\n"))
    typer.echo(f"{caption}\n{frame.to_string(index=False, na_rep='', float_format='{:.3f}'.format)}\n")


def reproduce_tuning(folder: Path, quick: bool, overwrite: bool) -> None:
    """Tune `LearnedIndex` for each trial, and write the tunings, a figure and two tables."""
    trials = learning.QUICK_TRIALS if quick else learning.TRIALS
    effort = {"steps": 10, "runs": 256} if quick else {}

    def learn(trial: learning.Trial, name: str, **options: Any) -> Tuning:
        tuner = functools.partial(tune, learning.START, trial.prior, **trial.size, **effort, **options)
        experiment = [trial.name, effort, options]
        tuned = _tune_to_file(folder / f"{name}.json", tuner, experiment, overwrite, start=learning.START.name)
        typer.echo(f"{name}:\n{tuned}\n")
        return tuned

    with exclusive(folder):
        tunings = [learn(trial, trial.name) for trial in trials]
        rows = [row for pair in zip(trials, tunings, strict=True) for row in learning.comparison(*pair)]
        caption = "Bayesian regret on fresh instances, and its paired excess over the tuned index, with 95% intervals."
        _table(rows, folder / "regret.csv", caption)

        shown = 0 if quick else 1
        trial, tuned = trials[shown], tunings[shown]
        figure, (left, right) = panels(1, 2)
        plot.tuning(tuned, left).set_title(f"{trial.arms} arms, {trial.horizon:,} rounds")
        plot.exploration(tuned.policy, trial.prior, right, **trial.size).set_title(
            "The index, for a sample mean of 0.5"
        )
        for suffix in ("png", "pdf"):
            save_figure(figure, folder / f"learned.{suffix}")

        safe = learn(trial, f"{trial.name}-safe", **learning.SAFE)
        rows = learning.risks(trial, {"tuned": tuned.policy, "safe": safe.policy})
        _table(rows, folder / "risks.csv", f"The policies for {trial.name}, on other priors.")
    typer.echo(f"Tunings, tables and figures are in {folder}")
