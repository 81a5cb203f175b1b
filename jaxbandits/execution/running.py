"""Run checked jobs to their results."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jax

from jaxbandits.execution import cluster, tiles
from jaxbandits.execution.checkpoint import Checkpoint
from jaxbandits.execution.dataset import as_dataset, platform
from jaxbandits.execution.job import Job
from jaxbandits.execution.pieces import Collector, check_fits
from jaxbandits.execution.progress import progress_bar
from jaxbandits.execution.runner import Runner, Work, tile_seconds

if TYPE_CHECKING:
    import xarray as xr

# A job with a scan of this many rounds in all takes long enough for its groups to be timed first.
_ROUNDS_WORTH_TIMING = 10**10


class _Terminated(BaseException):
    """SIGTERM arrived."""


@contextlib.contextmanager
def _saving_on_sigterm() -> Iterator[None]:
    """Let SIGTERM, which a scheduler sends and `jax.distributed` swallows, unwind the work before it kills."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def lane_weights(jobs: Sequence[Job]) -> dict[tiles.Group, float]:
    """What a lane of each group counts for in the progress bar. One group can cost 10^9 times another."""
    groups = [(job, group) for job in jobs for group in job.groups]
    scanned = (job.plan.horizon * tiles.lane_count(group, job.plan) for job, group in groups if group.engine == "scan")
    if len(groups) == 1 or sum(scanned) < _ROUNDS_WORTH_TIMING or tiles.share_a_card([group for _, group in groups]):
        return {group: 1.0 for _, group in groups}
    return {group: tile_seconds(job, group) / group.width for job, group in groups}


def run_jobs(
    jobs: Sequence[Job],
    checkpoints: Sequence[str | os.PathLike[str] | None],
    *,
    progress: bool = True,
    title: str | None = None,
    overwrite: bool = False,
) -> list["xr.Dataset"]:
    """Each job's result. Several processes can share one job, and one process can run several."""
    processes = jax.process_count()
    for job in jobs:
        check_fits(job)
        if processes > 1:
            cluster.agree(job)
    with contextlib.ExitStack() as stack:
        if processes > 1 or any(folder is not None for folder in checkpoints):
            stack.enter_context(_saving_on_sigterm())
        saved = [
            None if folder is None else stack.enter_context(Checkpoint.open(Path(folder).expanduser(), job, overwrite))
            for job, folder in zip(jobs, checkpoints, strict=True)
        ]
        weights = lane_weights(jobs) if progress else {group: 1.0 for job in jobs for group in job.groups}
        total = sum(weights[group] * tiles.lane_count(group, job.plan) for job in jobs for group in job.groups)
        report = stack.enter_context(progress_bar(total / processes, title, shown=progress))
        runner = Runner(
            tiles.workers(jobs[0].devices),
            lambda tile, share: report(share * (tile.last - tile.first) * weights[tile.group]),
        )
        todo = (Work(job, tile, own) for job, own in zip(jobs, saved, strict=True) for tile in cluster.own_tiles(job))
        played = stack.enter_context(contextlib.closing(runner.pieces(todo)))
        pieces = ((work.tile, piece) for work, piece in played)
        if processes > 1:
            own = [piece for _, piece in pieces]
            if saved[0]:
                saved[0].flush()
            pieces = cluster.all_pieces(jobs[0], own)
        collectors = [Collector(job) for job in jobs]
        by_group = {group: collector for collector in collectors for group in collector.job.groups}
        for tile, piece in pieces:
            by_group[tile.group].add(tile, piece)
    return [
        as_dataset(collector.job, collector.arrays, own.platforms if own else [platform(collector.job)])
        for collector, own in zip(collectors, saved, strict=True)
    ]
