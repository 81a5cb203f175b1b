"""What the commands print, and the tables that they write."""

import datetime
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import typer

from jaxbandits.execution import pieces, tiles
from jaxbandits.execution.runner import estimate_seconds
from jaxbandits.experiments.experiment import Case, Experiment
from jaxbandits.experiments.schema import nearest
from jaxbandits.files import atomically, encode_path
from jaxbandits.results.kinds import Direction, get_direction, kinds_of
from jaxbandits.results.summary import summary
from jaxbandits.results.tables import MOST_INSTANCES, render

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_MOST_PRINTED = 60


class _Part(NamedTuple):
    """One case's summary: with every row for a CSV file, and averaged over any great number of instances for people."""

    whole: "pd.DataFrame"
    readable: "pd.DataFrame"
    direction: Direction | None


def write_text(path: Path, text: str) -> None:
    """Write a file, whole or not at all.

    Args:
        path: The file.
        text: What it will hold, as UTF-8.
    """
    with atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def tables(results: Iterable[tuple[Case, "xr.Dataset"]], stem: Path, *, worst_only: bool = False) -> bool:
    """Print the results' summaries, and write them as CSV, Markdown and LaTeX.

    Args:
        results: Each case with its result.
        stem: The path of the regret's files, without a suffix. A record's files have its name added.
        worst_only: Summarise only the instance on which each policy has the most regret.

    Returns:
        Whether there was any result.
    """
    by_kind: dict[str | None, dict[tuple[str, int], _Part]] = {}
    for case, result in results:
        if worst_only:
            worst = result["final_regret"].mean("run").argmax("instance")
            result = result.isel(instance=worst).drop_vars("instance")
        records = [kind for kind in kinds_of(result) if kind not in case.job.plan.environment.regret_kinds]
        for kind in (None, *records):
            part = _summarise(result, kind, pool=case.from_prior)
            # Cases may end in different rounds, so each row names its own.
            by_kind.setdefault(kind, {})[case.name, part.whole.attrs["round"]] = part
    for kind, parts in by_kind.items():
        name = encode_path(f"{stem.name}-{kind}") if kind else stem.name
        heading = kind or ("worst-case regret" if worst_only else "regret")
        whole = _joined({case: part.whole for case, part in parts.items()}, heading)
        readable = _joined({case: part.readable for case, part in parts.items()}, heading)
        write_text(stem.with_name(f"{name}.csv"), render(whole, "csv"))
        write_text(stem.with_name(f"{name}.md"), render(readable, "markdown"))
        write_text(stem.with_name(f"{name}.tex"), render(readable, "latex"))
        direction = next(iter(parts.values())).direction
        printed = _best_rows(readable, direction)
        if len(printed) < len(whole):
            selected = "The leading rows" if direction else "The first rows"
            which = selected if len(printed) < len(readable) else "Means over the instances"
            typer.echo(f"{which}; {name}.csv has all {len(whole):,} rows.")
        typer.echo(render(printed, "markdown"))
    return bool(by_kind)


def _summarise(result: "xr.Dataset", kind: str | None, *, pool: bool) -> _Part:
    whole = readable = summary(result, pool=pool, kind=kind)
    instances = result.sizes.get("instance", 1)
    if instances > (1 if pool else MOST_INSTANCES):
        readable = _with_instance(whole if pool else summary(result, pool=True, kind=kind), f"mean of {instances:,}")
    return _Part(readable if pool else whole, readable, get_direction(result, whole.attrs["kind"]))


def _with_instance(rows: "pd.DataFrame", label: str) -> "pd.DataFrame":
    """The rows with a level for the instance just before the policy's, if they had none."""
    if "instance" in rows.index.names:
        return rows
    return rows.assign(instance=label).set_index("instance", append=True).swaplevel()


def _joined(parts: dict[tuple[str, int], "pd.DataFrame"], heading: str) -> "pd.DataFrame":
    import pandas as pd

    if any("instance" in part.index.names for part in parts.values()):
        parts = {case: _with_instance(part, "all") for case, part in parts.items()}
    rows = pd.concat(parts)
    rows.index.names = ["case", "round", *rows.index.names[2:]]
    rows.attrs = {"kind": heading}
    return rows


def _best_rows(rows: "pd.DataFrame", direction: Direction | None) -> "pd.DataFrame":
    """At most a screenful. Policies are ranked within an instance, since across them the easiest one would win."""
    if len(rows) <= _MOST_PRINTED:
        return rows
    groups = rows["mean"].groupby(level=rows.index.names[:-1], sort=False)
    ranks = groups.cumcount() + 1
    if direction:
        ranks = groups.rank(method="first", ascending=direction == "lower", na_option="bottom")
    return rows.loc[ranks <= max(_MOST_PRINTED // groups.ngroups, 1)].head(_MOST_PRINTED)


def forecast(experiment: Experiment) -> None:
    """Print each case's size, and a time from playing a sample of it for a moment.

    Args:
        experiment: The experiment, which is not run.
    """
    seconds = 0.0
    for case in experiment.cases:
        job, plan = case.job, case.job.plan
        runs = len(job.policies) * plan.instances * plan.runs
        working = max(tiles.lane_bytes(group, plan) * group.width for group in job.groups) * tiles.workers(job.devices)
        typer.echo(
            f"{case.name}: {len(job.policies):,} policies x {plan.instances:,} instances x {plan.runs:,} runs x "
            f"{plan.horizon:,} rounds = {runs * plan.horizon:.3g} rounds; "
            f"memory {pieces.result_bytes(job) / 1e6:,.1f} MB for the result and {working / 1e6:,.1f} MB to work in"
        )
        pieces.check_fits(job, will_save=True)
        seconds += estimate_seconds(job)
    typer.echo(f"Estimated time: {datetime.timedelta(seconds=round(min(seconds, 1e13)))}")


def selection(result: "xr.Dataset", policies: list[str] | None, instance: int | None) -> "xr.Dataset":
    """The part of a result that the options ask for.

    Args:
        result: A saved result.
        policies: The labels to keep; by default all.
        instance: The instance to keep; by default all.

    Returns:
        That part, with all of its dimensions.
    """
    for label in set(policies or ()) - set(result["policy"].values):
        raise ValueError(f"The result has no policy {label!r}; {nearest(label, result['policy'].values)}")
    if instance is not None and instance not in result["instance"]:
        raise ValueError(f"--instance is {instance}; give a number from 0 to {result.sizes['instance'] - 1}.")
    return result.sel(
        ({"policy": policies} if policies else {}) | ({} if instance is None else {"instance": [instance]})
    )
