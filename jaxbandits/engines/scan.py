"""The scan engine, which plays every round, all runs in step."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.backends.batch import anywhere, time_loop
from jaxbandits.engines.lanes import BatchState, Lanes, Snapshot, blank_records, draw_randomness, each_lane
from jaxbandits.engines.round import RunState, begin_run, play_round, snapshot


def start(lanes: Lanes) -> BatchState:
    """The batch before its first round."""
    randomness, t = draw_randomness(lanes), jnp.zeros((), int)
    runs = each_lane(begin_run, lanes, randomness)
    first = each_lane(lambda lane, run: snapshot(lane, run, t), lanes, randomness, runs)
    return BatchState(t, randomness, runs, blank_records(lanes, first))


def _going(runs: RunState) -> Array:
    """Whether some run has not stopped."""
    return jnp.array(True) if runs.final is None else anywhere(jnp.atleast_1d(runs.final.stopped_at == 0))


def advance(lanes: Lanes, state: BatchState, steps: Array) -> BatchState:
    """Play up to `steps` more rounds, stopping at the last recorded time."""
    limit = state.t + jnp.minimum(steps, lanes.times[-1] - state.t)

    def one_round(carry: tuple[Array, RunState]) -> tuple[Array, RunState]:
        t, runs = carry
        return t + 1, each_lane(lambda lane, run: play_round(lane, run, t), lanes, state.randomness, runs)

    def until(carry: tuple[Array, RunState], slot: tuple[Array, Snapshot]) -> tuple[tuple[Array, RunState], Snapshot]:
        (t, runs), (time, old) = carry, slot

        def rounds(end: Array, runs: RunState) -> RunState:
            return lax.while_loop(lambda carry: (carry[0] < end) & _going(carry[1]), one_round, (t, runs))[1]

        end = jnp.clip(time, t, limit)
        runs = time_loop(rounds, end, runs)
        # Times beyond the limit get a record too, which a later call replaces.
        new = each_lane(lambda lane, run: snapshot(lane, run, end), lanes, state.randomness, runs)
        return (end, runs), jax.tree.map(lambda new, old: jnp.where(time > state.t, new, old), new, old)

    (t, runs), records = lax.scan(until, (state.t, state.runs), (lanes.times, state.records))
    # Once every run has stopped, the later records are already right.
    return BatchState(jnp.where(_going(runs), t, lanes.times[-1]), state.randomness, runs, records)
