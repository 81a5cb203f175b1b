"""Jobs that are stopped, or that would take years."""

import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import jax
import pytest

import jaxbandits as jb
from jaxbandits.execution import runner, running
from jaxbandits.execution.job import Job

ARMS = jb.Bernoulli([0.7, 0.4])


@pytest.mark.slow
def test_sigterm_saves_and_stops_even_under_jax_distributed():
    Path("job.py").write_text(
        "import pathlib, socket, jax, jaxbandits as jb\nfrom jaxbandits.execution import runner\n"
        "with socket.create_server(('localhost', 0)) as free:\n    port = free.getsockname()[1]\n"
        "jax.distributed.initialize(f'localhost:{port}', 1, 0, coordinator_bind_address=f'localhost:{port}')\n"
        "advance = runner._TilePlay.advance\n"
        "runner._TilePlay.advance = lambda self: (advance(self), pathlib.Path('playing').touch())[0]\n"
        "jb.simulate(jb.Bernoulli([0.7, 0.4]), jb.Uniform(), horizon=2**31 - 1, runs=8, checkpoint='work')"
    )
    with subprocess.Popen([sys.executable, "job.py"]) as job:
        try:
            while not Path("playing").exists() and job.poll() is None:
                time.sleep(0.05)
            job.terminate()
            assert job.wait(60) == -signal.SIGTERM
        finally:
            job.kill()
    assert list(Path("work").glob("tile-*.npz"))


def test_a_chunk_is_sized_by_the_time_that_the_last_one_took(monkeypatch):
    """A policy that takes 0.1 s a round never gets more than a second of them, so Ctrl-C is prompt."""
    job, clock, chunks = Job.of(ARMS, jb.Uniform(), horizon=50, runs=8), [0.0], []
    play = runner._TilePlay([runner.Work(job, next(job.tiles()))], runner._FIRST_STEPS)
    advance = play._advance

    def slow(lanes, progress, steps):
        clock[0] += 0.1 * steps
        chunks.append(steps)
        return advance(lanes, progress, steps)

    play._advance = slow
    monkeypatch.setattr(runner, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    while not play.finished:
        play.advance()
    assert max(chunks) <= 10


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_group_that_leaps_counts_for_nothing_beside_one_that_takes_years():
    job = Job.of(ARMS, [jb.Oracle(), jb.Uniform()], horizon=10**15, runs=8)
    leaping, scanning = running.lane_weights([job]).values()
    assert leaping < 1e-3 * scanning


@pytest.mark.parametrize("means", [[0, 0, 0], [1, 1, 0.5], [1e-5, 1e-5, 0]])
def test_auto_scans_arms_that_tie_with_no_noise(means):
    assert Job.of(jb.Bernoulli(means), jb.KLCUCB(), horizon=10**6).engines() == ["scan"]
    assert Job.of(jb.Bernoulli([0.5, 0.5, 0]), jb.KLCUCB(), horizon=10**6).engines() == ["leap"]


def test_a_tpu_gets_a_program_with_no_64_bit_numbers(monkeypatch):
    monkeypatch.setattr("jaxbandits.engines.plan.local_devices", lambda: [types.SimpleNamespace(platform="tpu")])
    assert Job.of(ARMS, jb.KLCUCB(), horizon=10**6).engines() == ["scan"]
    play = jax.jit(lambda key: jb.rollout(jb.KLCUCB(), ARMS, key, horizon=10**6, engine="auto").regret)
    assert "f64" not in play.trace(jax.random.key(0)).lower(lowering_platforms=("tpu",)).as_text()
    for options in ({"horizon": 2**31}, {"horizon": 100, "engine": "leap"}):
        with pytest.raises(ValueError, match="a TPU lacks"):
            Job.of(ARMS, jb.KLCUCB(), **options)
