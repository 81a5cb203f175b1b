"""Run an experiment into a folder, picking up whatever an earlier attempt finished."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxbandits.execution import cluster, pieces, tiles
from jaxbandits.execution.running import run_jobs
from jaxbandits.execution.specification import is_certain, specification
from jaxbandits.experiments.experiment import Case, Experiment
from jaxbandits.files import encode_path, exclusive
from jaxbandits.results.storage import check_replaceable, load, save

if TYPE_CHECKING:
    import xarray as xr


def _get_result_path(case: Case, directory: Path) -> Path:
    return directory / encode_path(f"{case.name}.nc")


def _finished(case: Case, folder: Path, overwrite: bool) -> bool:
    """Whether the folder has this case's result. Another experiment's is an error unless `overwrite`."""
    path = _get_result_path(case, folder)
    try:
        check_replaceable(path, specification(case.job), ignore_labels=True)
    except FileExistsError:
        if not overwrite:
            raise
        return False
    if not path.exists():
        return False
    result = load(path)
    trusted = not overwrite or is_certain(specification(case.job), result.attrs["specification"])
    return trusted and pieces.is_whole(case.job, result)


def _load_with_labels(case: Case, path: Path) -> "xr.Dataset":
    """A finished case under the labels that its policies have now, on which no run depends."""
    return load(path).assign_coords(policy=np.array(list(case.job.policies), object))


def _parties(cases: list[Case], finished: list[bool]) -> list[tuple[list[Case], bool]]:
    """The cases in order, with whether they are finished. Small neighbours that are not share a card."""
    parties: list[tuple[list[Case], bool]] = []
    for case, done in zip(cases, finished, strict=True):
        party, party_done = parties[-1] if parties else ([], True)
        groups = [group for member in (*party, case) for group in member.job.groups]
        if not done and not party_done and jax.process_count() == 1 and tiles.share_a_card(groups):
            party.append(case)
        else:
            parties.append(([case], done))
    return parties


def run_experiment(
    experiment: Experiment, folder: Path, *, overwrite: bool = False, checkpoints: bool = True
) -> Iterator[tuple[Case, "xr.Dataset"]]:
    """Yield each case with its result. Among several processes, only the first saves and yields."""
    leads = jax.process_index() == 0
    with exclusive(folder):
        for case in experiment.cases:
            pieces.check_fits(case.job, will_save=True)
        finished = cluster.first_process_decides(
            lambda: [_finished(case, folder, overwrite) for case in experiment.cases]
        )
        for party, done in _parties(experiment.cases, finished):
            paths = [_get_result_path(case, folder) for case in party]
            if done:
                yield from [(party[0], _load_with_labels(party[0], paths[0]))] if leads else []
                continue
            folders = [path.with_suffix(".checkpoint") if checkpoints else None for path in paths]
            title = party[0].name + (f" and {len(party) - 1} more" if len(party) > 1 else "")
            results = run_jobs([case.job for case in party], folders, title=title, overwrite=overwrite)
            for case, result, path, checkpoint in zip(party, results, paths, folders, strict=True) if leads else ():
                save(result, path, overwrite=True)
                if checkpoint:
                    shutil.rmtree(checkpoint)
                yield case, result
