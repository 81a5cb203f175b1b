"""Run tiles from threads, in chunks short enough to report progress and to stop."""

import collections
import math
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from jaxbandits.execution import checkpoint as checkpoints
from jaxbandits.execution import tiles
from jaxbandits.execution.job import Job
from jaxbandits.execution.pieces import Piece, make_piece
from jaxbandits.execution.programs import advance_program, programs_for
from jaxbandits.execution.threads import interruptibly

_CHUNK_SECONDS = 0.3
# Nothing is known of a user's policy, so the first chunk is tiny, and later ones grow by at most this factor.
_FIRST_STEPS = 4
_GROWTH = 64


class Work(NamedTuple):
    job: Job
    tile: tiles.Tile
    checkpoint: checkpoints.Checkpoint | None = None

    @property
    def devices(self) -> tiles.Devices:
        """A resumed job keeps its widths, which this many devices divide."""
        return self.job.devices[: math.gcd(self.tile.group.width, len(self.job.devices))]


class ShareDone:
    """Estimate the share of a tile's steps that is done.

    The scan takes one step a round. Leaping takes between log t and t steps for t rounds, so the
    estimate extrapolates with the exponent seen over the last doubling of the steps.
    """

    def __init__(self, horizon: int, t: int) -> None:
        self.horizon, self.history = horizon, [(0, t)]

    def share(self, steps: int, t: int) -> float:
        self.history.append((self.history[-1][0] + steps, t))
        taken = self.history[-1][0]
        while len(self.history) > 2 and self.history[1][0] <= taken / 2:
            del self.history[0]
        earlier_steps, earlier_t = self.history[0]
        if not earlier_steps or t <= earlier_t or not earlier_t:
            return t / self.horizon
        return (t / self.horizon) ** min(math.log(taken / earlier_steps) / math.log(t / earlier_t), 1)


class _TilePlay:
    """Tiles on their devices, which one program advances together. `steps` is the length of the next chunk."""

    def __init__(self, works: Sequence[Work], steps: int) -> None:
        self.works, self.steps = works, steps
        lanes = [tile.lanes(job.plan, job.stream) for job, tile, _ in works]
        self.programs = [
            programs_for(work.tile.group.driver, own, work.tile.group.code, work.devices)
            for work, own in zip(works, lanes, strict=True)
        ]
        self._advance = advance_program(self.programs)
        self.lanes, self.states = [], []
        for (_, tile, checkpoint), own, programs in zip(works, lanes, self.programs, strict=True):
            self.lanes.append(jax.device_put(own, programs.on_devices(programs.lane_specs)))
            if saved := checkpoint and checkpoint.state(tile, programs.state_shapes):
                self.states.append(jax.device_put(saved, programs.on_devices(programs.state_specs)))
            else:
                self.states.append(programs.start.result()(self.lanes[-1]))
        self._estimates = [ShareDone(work.job.plan.horizon, t) for work, t in zip(works, self.rounds, strict=True)]

    @property
    def rounds(self) -> list[int]:
        """The rounds that each tile's slowest run has played."""
        return [int(np.min(np.asarray(state.t))) for state in self.states]

    @property
    def finished(self) -> bool:
        return self.rounds == [work.job.plan.horizon for work in self.works]

    def advance(self) -> list[float]:
        """Play a chunk, and estimate the share of each tile that is then done."""
        began, steps = time.monotonic(), self.steps
        self.states = self._advance(self.lanes, self.states, np.asarray(steps, self.lanes[0].times.dtype))
        if not self.finished:
            wanted = steps * _CHUNK_SECONDS / (time.monotonic() - began + 1e-6)
            self.steps = int(np.clip(wanted, 1, min(_GROWTH * steps, 2**30)))
        return [estimate.share(steps, t) for estimate, t in zip(self._estimates, self.rounds, strict=True)]

    def save(self) -> None:
        for (_, tile, checkpoint), state, t in zip(self.works, self.states, self.rounds, strict=True):
            if checkpoint and t:
                checkpoint.save_state(tile, state)

    def pieces(self) -> list[Piece]:
        pieces = []
        for work, programs, lanes, state in zip(self.works, self.programs, self.lanes, self.states, strict=True):
            measured = programs.measure.result()(lanes, state)
            pieces.append(make_piece(work.job, work.tile, measured, state.records))
        return pieces


def _parties(todo: Iterable[Work]) -> Iterator[list[Work]]:
    """Neighbouring tiles that fit on a card together share a launch. Any other tile is played alone."""

    def kind(work: Work) -> object:
        group = work.tile.group
        return group.driver, work.job.is_double(group), len(work.devices)

    party: list[Work] = []
    for work in todo:
        groups = [member.tile.group for member in (*party, work)]
        if party and (kind(work) != kind(party[0]) or not tiles.share_a_card(groups)):
            yield party
            party = []
        party.append(work)
    if party:
        yield party


class Runner:
    """`report` is told of each advance: the tile, and the share of it that was done."""

    def __init__(self, threads: int, report: Callable[[tiles.Tile, float], object]) -> None:
        self.threads, self.report = threads, report
        self._stop = threading.Event()
        self._steps: dict[tiles.Group, int] = {}

    def pieces(self, todo: Iterable[Work]) -> Generator[tuple[Work, Piece]]:
        """The tiles' pieces, in order. Only a few wait in memory at a time."""
        pool = ThreadPoolExecutor(self.threads, thread_name_prefix="jaxbandits-tile")
        waiting: collections.deque[tuple[list[Work], Future[list[Piece]]]] = collections.deque()
        writes = False
        try:
            for party in _parties(todo):
                writes |= party[0].checkpoint is not None
                waiting.append((party, pool.submit(self._pieces, party)))
                if len(waiting) > 4 * self.threads:
                    oldest, pieces = waiting.popleft()
                    yield from zip(oldest, interruptibly(pieces), strict=True)
            for party, pieces in waiting:
                yield from zip(party, interruptibly(pieces), strict=True)
        finally:
            self._stop.set()
            # Threads that may still write must end before the folder's lock is released.
            pool.shutdown(wait=writes, cancel_futures=True)

    def _pieces(self, party: list[Work]) -> list[Piece]:
        saved = [checkpoint and checkpoint.piece(tile) for _, tile, checkpoint in party]
        todo = [work for work, piece in zip(party, saved, strict=True) if not piece]
        played = iter(self._play_or_fall_back(todo) if todo else ())
        pieces = []
        for (_, tile, checkpoint), piece in zip(party, saved, strict=True):
            pieces.append(piece or next(played))
            if piece:
                self.report(tile, 1)
            elif checkpoint:
                checkpoint.add_piece(tile, pieces[-1])
        return pieces

    def _play_or_fall_back(self, works: list[Work]) -> list[Piece]:
        job, tile, _ = works[0]
        with jax.enable_x64(job.is_double(tile.group)):
            try:
                return self._play(works)
            except jax.errors.JaxRuntimeError as error:
                if tile.group.driver.backend.architecture is None or job.backend != "auto":
                    raise
                warnings.warn(f"Using plain XLA, as the CUDA kernel failed: {error!s:.300}", stacklevel=1)
            for work in works:
                work.tile.group.leave_the_kernel(work.job.devices[0])
            return [piece for work in works for piece in self._play([work])]

    def _play(self, works: list[Work]) -> list[Piece]:
        group = works[0].tile.group
        play = _TilePlay(works, self._steps.get(group, _FIRST_STEPS))
        reported, saved_at = np.zeros(len(works)), time.monotonic()
        while not play.finished:
            if self._stop.is_set():
                play.save()
                raise InterruptedError
            shares = np.maximum(play.advance(), reported)
            for work, gain in zip(works, shares - reported, strict=True):
                self.report(work.tile, gain)
            reported, self._steps[group] = shares, play.steps
            if not play.finished and time.monotonic() - saved_at > checkpoints.SECONDS_BETWEEN_SAVES:
                play.save()
                saved_at = time.monotonic()
        return play.pieces()


def tile_seconds(job: Job, group: tiles.Group) -> float:
    """How long one of the group's tiles takes once compiled, from playing the first for a moment."""
    with jax.enable_x64(job.is_double(group)):
        play = _TilePlay([Work(job, next(tiles.cut(group, job.plan)))], _FIRST_STEPS)
        began, (share,) = time.monotonic(), play.advance()
        while not play.finished and time.monotonic() - began < 2 * _CHUNK_SECONDS:
            (share,) = play.advance()
    return (time.monotonic() - began) / max(share, 1 / job.plan.horizon)


def estimate_seconds(job: Job) -> float:
    """How long the job will take once compiled."""
    seconds = 0.0
    for group in job.groups:
        at_once = group.width * tiles.workers(job.devices) * jax.process_count()
        seconds += tile_seconds(job, group) * math.ceil(tiles.lane_count(group, job.plan) / at_once)
    return seconds
