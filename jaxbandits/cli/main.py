"""The commands `reproduce`, `run`, `tune`, `plot` and `check`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import jax
import typer

from jaxbandits.cli import output
from jaxbandits.cli.cache import replace_cut_off_entries
from jaxbandits.execution import cluster
from jaxbandits.experiments.experiment import read_experiment
from jaxbandits.experiments.running import run_experiment
from jaxbandits.results.kinds import regret_kind
from jaxbandits.results.storage import load

app = typer.Typer(
    help="Batched multi-armed-bandit simulation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ExperimentFile = Annotated[Path, typer.Argument(help="A TOML experiment file.", exists=True, dir_okay=False)]
Folder = Annotated[Path, typer.Option(help="The folder for results, tables and figures.", file_okay=False)]
Quick = Annotated[bool, typer.Option("--quick", help="Use the small size in the file's quick table.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what another experiment left in the folder.")]


class Paper(StrEnum):
    MULTIPLE_PLAY = "multiple-play"
    MINIMAX = "minimax"
    ASYMPTOTICS = "asymptotics"
    TUNING = "tuning"


class Chart(StrEnum):
    REGRET = "regret"
    DISTRIBUTION = "distribution"
    DRAWS = "draws"
    OPTIMAL_SHARE = "optimal-share"
    AGAINST = "against"
    HEATMAP = "heatmap"


@app.command()
def reproduce(
    paper: Annotated[Paper, typer.Argument(help="Which experiment.")] = Paper.MULTIPLE_PLAY,
    out: Annotated[Path | None, typer.Option(help="The folder; by default results/PAPER.", file_okay=False)] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A small size that takes seconds.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Run a paper's experiment, print its table and write its figures."""
    from jaxbandits.experiments import reports

    out = out or Path("results", paper + "-quick" * quick)
    if paper == Paper.TUNING:
        from jaxbandits.cli.tuning import reproduce_tuning

        reproduce_tuning(out, quick, overwrite)
        return
    experiment = read_experiment(Path(reports.__file__).with_name("papers") / f"{paper}.toml", quick=quick)
    finished = list(run_experiment(experiment, out, overwrite=overwrite))
    results = {case.name: result for case, result in finished}
    output.tables(finished, out / "summary", worst_only=paper == Paper.MINIMAX)
    for name, figure in reports.PAPERS[paper](results).items():
        for suffix in ("png", "pdf"):
            reports.save_figure(figure, out / f"{name}.{suffix}")
    typer.echo(f"Results, tables and figures are in {out}")


@app.command()
def run(
    file: ExperimentFile,
    out: Folder = Path("results"),
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the job's size, time and memory, and stop.")
    ] = False,
    quick: Quick = False,
    overwrite: Overwrite = False,
    checkpoint: Annotated[bool, typer.Option(help="Save work as it goes, so that the same command resumes.")] = True,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join the other tasks of a SLURM or MPI job.")
    ] = False,
    coordinator: Annotated[str | None, typer.Option(help="HOST:PORT of process 0, to join by hand.")] = None,
    processes: Annotated[int | None, typer.Option(help="With --coordinator: how many there are.")] = None,
    process: Annotated[int | None, typer.Option(help="With --coordinator: this one's number, from 0.")] = None,
) -> None:
    """Run an experiment file."""
    if distributed or coordinator:
        cluster.join(coordinator, processes, process)
    experiment = read_experiment(file, quick=quick)
    if dry_run:
        output.forecast(experiment)
        return
    finished = run_experiment(experiment, out, overwrite=overwrite, checkpoints=checkpoint)
    if output.tables(finished, out / f"{file.stem}-summary"):
        typer.echo(f"Results and tables are in {out}")
    # JAX allows five minutes between the first process's exit and the last's, and saving may take longer.
    cluster.wait_for_all()


@app.command()
def tune(
    file: ExperimentFile,
    out: Folder = Path("results"),
    params: Annotated[
        list[str] | None, typer.Option("--param", help="A constant to tune, in place of the file's.")
    ] = None,
    quick: Quick = False,
    overwrite: Overwrite = False,
) -> None:
    """Tune each policy of an experiment file on each of its environments, and plot the paths."""
    from jaxbandits.cli.tuning import tune_experiment

    tune_experiment(read_experiment(file, quick=quick), params, out, overwrite)


@app.command()
def plot(
    files: Annotated[
        list[Path], typer.Argument(help="A saved result; several for --chart against.", exists=True, dir_okay=False)
    ],
    out: Annotated[
        Path | None, typer.Option(help="The figure; by default beside the result, as PNG.", dir_okay=False)
    ] = None,
    chart: Annotated[Chart, typer.Option(help="What to draw.")] = Chart.REGRET,
    x: Annotated[str | None, typer.Option(help="For against and heatmap: a constant, or gap, arms, choose...")] = None,
    y: Annotated[str | None, typer.Option(help="For heatmap: the second constant.")] = None,
    policy: Annotated[list[str] | None, typer.Option(help="Draw only this policy; may be repeated.")] = None,
    instance: Annotated[int | None, typer.Option(help="Draw only this instance.")] = None,
    kind: Annotated[str | None, typer.Option(help="Draw this record or kind of regret.")] = None,
    bound: Annotated[bool, typer.Option("--bound", help="Overlay the lower bound on the regret.")] = False,
) -> None:
    """Draw a figure from saved results."""
    from jaxbandits import plot as plots
    from jaxbandits.experiments.reports import panels, save_figure

    results = [output.selection(load(file), policy, instance) for file in files]
    for result in results:
        result.attrs["default_kind"] = regret_kind(result, kind)
    if len(results) > 1 and chart != Chart.AGAINST:
        raise ValueError(f"--chart {chart} draws one result, but {len(results)} were given.")
    figure, (ax,) = panels(size=(6.8, 4.4))
    if chart == Chart.AGAINST:
        plots.against(results, x or "", ax)
    elif chart == Chart.HEATMAP:
        plots.heatmap(results[0], x or "", y or "", ax)
    else:
        getattr(plots, chart.replace("-", "_"))(
            results[0], ax=ax, **{"bounds": [0]} if bound and chart == Chart.REGRET else {}
        )
    out = out or files[0].with_name(f"{files[0].stem}-{chart}.png")
    save_figure(figure, out)
    typer.echo(f"Wrote {out}")


@app.command()
def check(
    policy: Annotated[list[str] | None, typer.Option(help="Check only this policy; may be repeated.")] = None,
    seed: Annotated[int, typer.Option(help="Another seed gives independent runs.", min=0, max=2**31 - 1)] = 0,
) -> None:
    """Test each back end on this machine against known regrets, and print what a bug report needs."""
    from jaxbandits.cli.check.cases import read_cases, select_cases
    from jaxbandits.cli.check.command import run_check

    if not run_check(select_cases(read_cases(), policy), seed):
        raise typer.Exit(1)


def main() -> None:
    if folder := jax.config.values["jax_compilation_cache_dir"]:
        replace_cut_off_entries(Path(folder))
    try:
        app()
    except (ValueError, TypeError, OSError, MemoryError) as error:
        sys.exit(f"Error: {error}")
